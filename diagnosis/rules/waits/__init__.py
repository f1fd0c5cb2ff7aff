"""Ranks that wait for one another, and jobs that have stopped."""
