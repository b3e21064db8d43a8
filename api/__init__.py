"""Bayesian classifiers for things that are seen only indirectly: noisy signals and dissimilarities."""

import sys
import warnings

import lazy_loader

if "ipykernel" in sys.modules:
    # NumPyro imports this, which in a notebook without widgets warns about a progress bar that we don't use.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "IProgress not found")
        import tqdm.auto  # noqa: F401

# The public names stand in __init__.pyi. Each is imported on first use, so that `latentia --help` need not load JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
