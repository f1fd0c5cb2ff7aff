"""How a job ended: decided here once, and read by every rule, command and message."""
