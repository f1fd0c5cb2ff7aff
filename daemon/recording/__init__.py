"""Snapshots saved to a file, so that the diagnosis can be run on them again anywhere."""

from gpuwhy.daemon.recording.format import MAX_BYTES
from gpuwhy.daemon.recording.reader import Recording, load_recording, read_recording
from gpuwhy.daemon.recording.writer import encode_recording

__all__ = ["MAX_BYTES", "Recording", "encode_recording", "load_recording", "read_recording"]
