"""The hub's one collector: the agents that Prometheus names."""
