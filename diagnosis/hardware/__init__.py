"""How GPUs are connected, and how the signs of one hardware fault become one finding."""
