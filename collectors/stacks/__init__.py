"""Python stacks of a job's processes, read from outside and only on request."""
