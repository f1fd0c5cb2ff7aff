"""The parts of `gpuwhy top`: follow the agent or the node, and draw a frame that fits."""
