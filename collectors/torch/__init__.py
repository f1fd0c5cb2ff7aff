"""Reads what PyTorch records in a job's own memory: its collectives and its backward passes."""
