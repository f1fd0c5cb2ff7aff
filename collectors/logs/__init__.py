"""Finds logs, follows them, and splits what is new in them into events."""
