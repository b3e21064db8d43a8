"""Bayesian classifiers for things that are seen only indirectly: noisy signals and dissimilarities."""

import lazy_loader

# The public names stand in __init__.pyi. Each is imported on first use, so that `latentia --help` need not load JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
