"""A simulated node. `stories` says what happens on it, and `simulation.simulate` plays one."""
