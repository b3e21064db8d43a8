# The public names. `__init__.py` reads this list too.

from . import plots as plots
from . import simulate as simulate
from .classifier import NoveltyWarning as NoveltyWarning
from .comparison import compare as compare
from .comparison import describe_comparison as describe_comparison
from .dissimilarity_classifier import DissimilarityClassifier as DissimilarityClassifier
from .distance_files import read_distances as read_distances
from .inference.engines import NUTS as NUTS
from .inference.engines import Gibbs as Gibbs
from .inference.engines import PlugIn as PlugIn
from .inference.shards import sharded as sharded
from .inference.variational import SVI as SVI
from .metadata import read_labels as read_labels
from .models.altimetry import Brown as Brown
from .models.altimetry import BrownWithPeak as BrownWithPeak
from .models.bases import NormalInverseWishart as NormalInverseWishart
from .models.bases import SemiConjugate as SemiConjugate
from .models.distances import DistanceError as DistanceError
from .models.forward import Forward as Forward
from .models.identity import Identity as Identity
from .models.noise import CustomNoise as CustomNoise
from .models.noise import GaussianNoise as GaussianNoise
from .models.noise import LogNormalNoise as LogNormalNoise
from .models.noise import PoissonNoise as PoissonNoise
from .models.noise import StudentTNoise as StudentTNoise
from .models.populations import DirichletProcess as DirichletProcess
from .models.populations import FiniteMixture as FiniteMixture
from .models.populations import Gaussian as Gaussian
from .models.speckle import SpeckleNoise as SpeckleNoise
from .models.transients import Bazin as Bazin
from .pages import html_report as html_report
from .saving import load as load
from .signal_classifier import SignalClassifier as SignalClassifier
from .signal_files import read_signals as read_signals
from .signals import Signals as Signals
from .specs import from_spec as from_spec
from .specs import from_toml as from_toml
from .specs import to_spec as to_spec
from .specs import to_toml as to_toml
from .specs import variants_from_spec as variants_from_spec

__all__: list[str]
