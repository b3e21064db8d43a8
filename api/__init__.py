"""Bayesian classifiers for things that are seen only indirectly: noisy signals and dissimilarities."""

from latentia import plots
from latentia.classifier import NoveltyWarning
from latentia.comparison import compare, describe_comparison
from latentia.dissimilarity_classifier import DissimilarityClassifier
from latentia.distance_files import read_distances
from latentia.inference.engines import NUTS, Gibbs, PlugIn
from latentia.inference.variational import SVI
from latentia.metadata import read_labels
from latentia.models.altimetry import Brown, BrownWithPeak
from latentia.models.bases import NormalInverseWishart, SemiConjugate
from latentia.models.distances import DistanceError
from latentia.models.forward import Forward
from latentia.models.identity import Identity
from latentia.models.noise import CustomNoise, GaussianNoise, LogNormalNoise, PoissonNoise, StudentTNoise
from latentia.models.populations import DirichletProcess, FiniteMixture, Gaussian
from latentia.models.speckle import SpeckleNoise
from latentia.models.transients import Bazin
from latentia.pages import html_report
from latentia.signal_classifier import SignalClassifier
from latentia.signal_files import read_signals
from latentia.signals import Signals
from latentia.specs import from_spec, from_toml, to_spec, to_toml, variants_from_spec

__all__ = [
    "NUTS",
    "SVI",
    "Bazin",
    "Brown",
    "BrownWithPeak",
    "CustomNoise",
    "DirichletProcess",
    "DissimilarityClassifier",
    "DistanceError",
    "FiniteMixture",
    "Forward",
    "Gaussian",
    "GaussianNoise",
    "Gibbs",
    "Identity",
    "LogNormalNoise",
    "NormalInverseWishart",
    "NoveltyWarning",
    "PlugIn",
    "PoissonNoise",
    "SemiConjugate",
    "SignalClassifier",
    "Signals",
    "SpeckleNoise",
    "StudentTNoise",
    "compare",
    "describe_comparison",
    "from_spec",
    "from_toml",
    "html_report",
    "plots",
    "read_distances",
    "read_labels",
    "read_signals",
    "to_spec",
    "to_toml",
    "variants_from_spec",
]
