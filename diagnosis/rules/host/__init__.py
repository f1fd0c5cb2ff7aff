"""The host's settings, its resources and what is left running on it."""
