"""Says why multi-GPU training is slow or stuck."""

__version__ = "0.3.0"
