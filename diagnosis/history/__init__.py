"""What the diagnosis remembers of GPUs, jobs and their logs."""
