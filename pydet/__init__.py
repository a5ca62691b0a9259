"""Fast detection operators for PyTorch, and the detectors built on them."""

__version__ = "0.1.0"
