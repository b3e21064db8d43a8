"""Bayesian classifiers for things that are seen only indirectly: noisy signals and dissimilarities."""

from latentia.dissimilarity_classifier import DissimilarityClassifier
from latentia.inference.engines import NUTS, Gibbs, PlugIn
from latentia.models.altimetry import Brown
from latentia.models.bases import NormalInverseWishart, SemiConjugate
from latentia.models.distances import DistanceError
from latentia.models.forward import Forward
from latentia.models.noise import GaussianNoise, SpeckleNoise
from latentia.models.populations import DirichletProcess, Gaussian
from latentia.signal_classifier import SignalClassifier
from latentia.signals import Signals

__all__ = [
    "NUTS",
    "Brown",
    "DirichletProcess",
    "DissimilarityClassifier",
    "DistanceError",
    "Forward",
    "Gaussian",
    "GaussianNoise",
    "Gibbs",
    "NormalInverseWishart",
    "PlugIn",
    "SemiConjugate",
    "SignalClassifier",
    "Signals",
    "SpeckleNoise",
]
