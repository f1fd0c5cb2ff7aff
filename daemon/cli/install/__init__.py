"""The parts of `gpuwhy install`."""
