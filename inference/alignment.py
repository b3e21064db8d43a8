"""Distances fix coordinates only up to rotation, reflection and shift. This puts all draws in one frame."""

import numpy as np

from latentia.inference.problem import Draw, Posterior
from latentia.models.mixture import Mixture
from latentia.models.parts import Array


def _align(draws: Draw, reference: Array) -> Draw:
    """Each draw's Procrustes fit to a centred reference, with its mixture carried along."""
    centre = draws.coordinates.mean(-2, keepdims=True)
    centred = draws.coordinates - centre
    left, _, right = np.linalg.svd(centred.mT @ reference)
    rotation, mixture = left @ right, draws.mixture
    if mixture is not None:
        turned = mixture.tril.mT @ rotation[:, None, None]
        upper: Array = np.linalg.qr(turned, mode="r")
        tril = upper.mT * np.sign(np.diagonal(upper, axis1=-2, axis2=-1))[..., None, :]
        mixture = Mixture(mixture.log_weights, (mixture.mean - centre[:, None]) @ rotation[:, None], tril)
    return draws._replace(coordinates=centred @ rotation, mixture=mixture)


def align(posterior: Posterior, reference: Array) -> Posterior:
    reference = reference - reference.mean(0)
    return posterior._replace(
        draws=_align(posterior.draws, reference), snapshots=_align(posterior.snapshots, reference)
    )
