"""The hub's diagnosis: one verdict for a job on many nodes, from what their agents report."""
