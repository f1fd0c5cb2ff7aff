"""The metrics catalogue, and its rendering for Prometheus."""
