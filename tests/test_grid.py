"""Every population, measurement and engine together, through the same calls. Compiling is the cost, so all is tiny."""

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.spatial.distance import pdist, squareform

import latentia as lt
from latentia.inference.variants import Selection, Survey

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

BASE = lt.NormalInverseWishart(loc=0.0, kappa=0.1, df=4.0, scale=0.1)
POPULATIONS = [lt.Gaussian(BASE), lt.FiniteMixture(BASE, 2), lt.DirichletProcess(BASE, 2)]
ENGINES = [
    lt.Gibbs(chains=1, warmup=30, draws=20),
    lt.NUTS(chains=1, warmup=60, draws=20, max_tree_depth=5),
    lt.SVI(steps=300, draws=20),
    lt.PlugIn(draws=20),
]

RNG = np.random.default_rng(0)
TRUTH = np.array(["low", "high"] * 8)
HIDDEN = np.where(TRUTH == "low", -1.0, 1.0)[:, None] + 0.2 * RNG.normal(size=(16, 1))
LABELS = [None, *TRUTH[1:12]]


def line(t, slope):
    return slope * t


def signals(**parts):
    X = HIDDEN * np.arange(5) + 0.2 * np.random.default_rng(1).normal(size=(16, 5))
    return lt.SignalClassifier(lt.Forward(line, {"slope": dist.Normal(0.0, 1.0)}), **parts), X[:12], X[12:]


def distances(scale="shared", **parts):
    X = squareform(np.abs(pdist(HIDDEN) + 0.1 * np.random.default_rng(1).normal(size=120)))
    return lt.DissimilarityClassifier(1, error=lt.DistanceError(scale), **parts), X[:12, :12], X[12:, :12]


def name(part):
    return type(part).__name__


@pytest.mark.parametrize("engine", ENGINES, ids=name)
@pytest.mark.parametrize("population", POPULATIONS, ids=name)
@pytest.mark.parametrize("measurement", [signals, distances])
def test_every_combination_fits_and_predicts(measurement, population, engine):
    model, train, new = measurement(population=population, inference=engine)
    model.fit(train, LABELS)
    assert list(model.transduction_) == list(TRUTH[:12])
    assert list(model.predict(new)) == list(TRUTH[12:])
    assert abs(np.corrcoef(np.ravel(model.transform(new)), HIDDEN[12:, 0])[0, 1]) > 0.95
    assert ("n_clusters" in model.idata_["posterior"]) == (population.n_slots > 1)


def test_distances_have_no_minibatches():
    model, train, _ = distances(population=POPULATIONS[0], inference=lt.SVI(batch_size=4))
    with pytest.raises(ValueError, match="batch_size is for signals"):
        model.fit(train, LABELS)


@pytest.mark.parametrize("engine", ENGINES[1:3], ids=name)
def test_the_program_s_engines_refuse_labels_that_cannot_be_summed_out(engine):
    model, train, _ = distances("within_between", inference=engine)
    with pytest.raises(ValueError, match=f"{name(engine)} can't sample unknown labels"):
        model.fit(train, LABELS)


def test_a_finite_mixture_predicts_for_itself_once_the_closed_forms_have_ranked_dimensions():
    train, labels = distances()[1], np.arange(12) % 2
    survey = Survey.build(train, None, lt.DistanceError("shared", "normal"))
    selection = Selection.build(survey, labels, np.arange(12), None, lt.FiniteMixture())
    assert (selection.stacked, selection.population) == (False, lt.FiniteMixture())
    assert {variant.clustered for variant in selection.training.variants} == {False, True}
