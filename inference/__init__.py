"""Samplers, optimisers and prediction integrals, on arrays alone."""
