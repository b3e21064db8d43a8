"""Specs round-trip, vary a base model, name the nearest valid word, and import nothing unless allowed to."""

import json
import sys
from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.distributions import constraints, transforms
from sklearn.base import clone

import latentia as lt
from latentia.inference.engines import Engine
from latentia.models.bases import Base
from latentia.models.forward import ForwardModel
from latentia.models.noise import Noise
from latentia.models.parts import Part
from latentia.models.populations import Population
from latentia.specs import SHIPPED, from_spec, from_toml, functions_of, to_spec, to_toml, variants_from_spec

RANGE = {"slope": dist.Normal(0.0, 1.0)}


def line(t, slope):
    return slope * t


class Louder(lt.GaussianNoise):
    gain: float = 2.0


def round_trips(model, **options):
    """By way of JSON and of TOML."""
    return from_spec(json.loads(json.dumps(to_spec(model))), **options), from_toml(to_toml(model), **options)


def assert_round_trips(model, **options):
    for copy in round_trips(model, **options):
        assert type(copy) is type(model)
        assert copy.get_params() == model.get_params()


positive = st.floats(1e-3, 1e3)
values = st.none() | positive | st.builds(dist.Gamma, positive, positive) | st.builds(dist.HalfNormal, positive)
locs = st.none() | st.lists(st.floats(-5, 5), min_size=1, max_size=3).map(np.array)
bases = st.builds(lt.NormalInverseWishart, locs, values, values, values) | st.builds(lt.SemiConjugate, spread=values)
populations = st.builds(lt.Gaussian, bases) | st.builds(lt.DirichletProcess, bases, st.integers(2, 50), values)
classes = st.text(max_size=6) | st.sampled_from(["1", '"1"', "type", "true", "NaN", "a.b", "<b>", "Gibbs", -1, 1, 2.5])
noises = st.builds(lt.SpeckleNoise, values) | st.builds(lt.GaussianNoise, values)


@given(populations, noises | st.dictionaries(classes, noises, max_size=3), st.dictionaries(classes, positive))
def test_models_round_trip(population, noise, class_prior):
    options = {"noise": noise, "population": population, "class_prior": class_prior, "random_state": None}
    assert_round_trips(lt.SignalClassifier(lt.Brown("altika", "free"), inference=lt.NUTS(chains=2), **options))


@pytest.mark.parametrize(
    "prior",
    [
        dist.LogNormal(1, 2),
        dist.Uniform(1e-19, 2e-9),
        dist.InverseGamma(3.0, 2.0),
        dist.Beta(2.0, 3.0),
        dist.TruncatedNormal(1.0, 2.0, low=0.0, high=3.0),
        dist.Gamma(np.array([1.0, 2.0]), 1.0),
        dist.Exponential(2.0).expand([2]),
        dist.Wishart(4.0, np.array([[2.0, 0.5], [0.5, 1.0]])),
        dist.TransformedDistribution(dist.LogNormal(), transforms.AffineTransform(3.0, 1.0, constraints.positive)),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_distributions_round_trip(prior):
    model = lt.DissimilarityClassifier(2, population=lt.Gaussian(lt.SemiConjugate(scale=prior)))
    for copy in round_trips(model):
        found = copy.population.base.scale
        assert (type(found), found.shape(), repr(found.support)) == (type(prior), prior.shape(), repr(prior.support))
        for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(prior), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_every_exported_part_round_trips():
    made = [
        lt.Forward(line, RANGE, units={"slope": "m/s"}, t=range(3)),
        lt.Forward(lambda t, slope, type: t, RANGE, levels={"type": ["Gibbs", "1", 2]}),
        lt.CustomNoise(lambda mean, a, b: dist.Laplace(mean, a * b), {"a": dist.HalfNormal(), "b": 2.0}),
        lt.Brown("jason"),
        lt.BrownWithPeak("envisat"),
    ]
    kinds = {kind for kind in vars(lt).values() if isinstance(kind, type) and issubclass(kind, Part)}
    for part in made + [kind() for kind in kinds - set(map(type, made))]:
        keys = {"forward": ForwardModel, "noise": Noise, "population": Population, "inference": Engine}
        options = {key: part for key, kind in keys.items() if isinstance(part, kind)}
        model = lt.SignalClassifier(**options)
        if not options:
            options = {"population": lt.Gaussian(part)} if isinstance(part, Base) else {"error": part}
            model = lt.DissimilarityClassifier(**options)
        assert_round_trips(model, functions=functions_of(model))


def test_defaults_are_left_out_and_parameters_keep_their_order():
    params = {"slope": dist.HalfNormal(), "a": dist.Normal(0.0, 1.0)}
    model = lt.SignalClassifier(lt.Forward(lambda t, slope, a: a, params, ["a"], t=pd.Series([0.5, 2.0])))
    assert list(to_spec(model)) == ["type", "forward"]
    assert 'a = {type = "Normal", loc = 0.0, scale = 1.0}' in to_toml(model)
    copy = from_toml(to_toml(model), functions=functions_of(model))
    assert (list(copy.forward.params), copy.forward.t) == (["slope", "a"], [0.5, 2.0])
    assert from_spec(to_spec(lt.SignalClassifier(class_prior=pd.Series([1, 3], [7, 9])))).class_prior == {7: 1, 9: 3}


DOCUMENT = """
type = "SignalClassifier"
population = "DirichletProcess"
forward = { type = "Brown", mission = "jason" }
noise.-1 = { type = "SpeckleNoise", looks = 90, detection_limit = 0.5 }
noise.1 = "SpeckleNoise"

[variants]
short.population.truncation = 5
plain.population = "Gaussian"
fewer.noise.-1.looks = 50
learned.noise.-1.looks.type = "None"
additive.noise = { type = "GaussianNoise" }
"""


def test_variants_override_only_what_they_name(tmp_path):
    path = tmp_path / "models.toml"
    path.write_text(DOCUMENT, encoding="utf-8")
    noise = {-1: lt.SpeckleNoise(90, 0.5), 1: lt.SpeckleNoise()}
    base = lt.SignalClassifier(lt.Brown("jason"), noise=noise, population=lt.DirichletProcess()).get_params()
    assert {name: model.get_params() for name, model in variants_from_spec(path).items()} == {
        "base": base,
        "short": base | {"population": lt.DirichletProcess(truncation=5)},
        "plain": base | {"population": lt.Gaussian()},
        "fewer": base | {"noise": noise | {-1: lt.SpeckleNoise(50, 0.5)}},
        "learned": base | {"noise": noise | {-1: lt.SpeckleNoise(None, 0.5)}},
        "additive": base | {"noise": lt.GaussianNoise()},
    }
    assert from_spec(str(path)).get_params() == base
    with pytest.raises(ValueError, match="nearest valid one is 'plain'"):
        from_spec(path, "plane")
    path.write_text("type = ", encoding="utf-8")
    with pytest.raises(ValueError, match=r"models\.toml is not a TOML document"):
        from_spec(path)


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_specs_round_trip(name):
    models = variants_from_spec(name)
    assert len({to_toml(model) for model in models.values()}) == len(models) > 1
    for model in models.values():
        assert_round_trips(clone(model))
    with pytest.raises(ValueError, match=f"nearest valid one is '{name}'"):
        from_spec(name[1:])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"type": "SignalClasifier"}, "nearest valid one is 'SignalClassifier'"),
        ({"type": "Gibbs"}, "Unknown type 'Gibbs'"),
        ({"populaton": "Gaussian"}, "In spec: Unknown key 'populaton'. The nearest valid one is 'population'"),
        ({"population": "dirichlet_process"}, "nearest valid one is 'DirichletProcess'"),
        ({"noise": "Gaussian"}, "nearest valid one is 'GaussianNoise'"),
        ({"noise": {"type": "SpeckleNoise", "look": 3}}, "In spec.noise: .* nearest valid one is 'looks'"),
        ({"noise": {"type": "SpeckleNoise", "looks": {"type": "Gama"}}}, "nearest valid one is 'Gamma'"),
        ({"noise": {"type": "SpeckleNoise", "looks": {"type": "Gamma", "rat": 1}}}, "nearest valid one is 'rate'"),
        ({"noise": {"type": "SpeckleNoise", "looks": {"type": "HalfNormal", "scale": "1"}}}, "must be a number"),
        ({"noise": {"type": "SpeckleNoise", "looks": -1}}, "In spec.noise: looks must be finite and above 0"),
        ({"class_prior": "unifrom"}, "nearest valid one is 'uniform'"),
        ({"forward": "Brown"}, r"needs the keys \['mission'\]"),
        ({"inference": {"chains": 2}}, "In spec.inference: Expected a table with a `type`"),
        ({"inference": {"type": "collections:Counter"}}, "not a class of the kind"),
        ({"forward": {"type": "Forward", "function": "math:pi", "params": RANGE}}, "not a function"),
        ({"forward": {"type": "Forward", "function": "math:line", "params": RANGE}}, "can't be imported"),
        ({"variant": {}}, "nearest valid one is 'variants'"),
        ({"variants": {"a": 1}}, "a table of changes"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        from_spec({"type": "SignalClassifier"} | changes)


def test_a_part_s_own_words_get_the_nearest_too():
    with pytest.raises(ValueError, match=r"In spec\.error: .* nearest valid one is 'per_class'"):
        from_spec({"type": "DissimilarityClassifier", "error": {"type": "DistanceError", "scale": "perclass"}})


def test_functions_and_parts_of_the_user_are_named_by_module():
    model = lt.SignalClassifier(lt.Forward(line, RANGE), noise=Louder(gain=3.0))
    spec = to_spec(model)
    assert (spec["forward"]["function"], spec["noise"]["type"]) == (f"{__name__}:line", f"{__name__}:Louder")
    assert_round_trips(model)
    assert_round_trips(model, functions={"line": line, "Louder": Louder}, imports=False)
    assert to_spec(model, functions={"mine": line})["forward"]["function"] == "mine"


def test_functions_that_no_import_would_find_must_be_supplied():
    def impostor(t, slope):
        return -slope

    impostor.__qualname__ = "line"
    functions = [lambda t, slope: slope, lambda t, slope: 2 * slope, partial(line), impostor]
    model = lt.SignalClassifier({k: lt.Forward(function, RANGE) for k, function in enumerate(functions)})
    assert functions_of(model) == dict(zip(["lambda", "lambda_2", "function", "line"], functions, strict=True))
    assert_round_trips(model, functions=functions_of(model), imports=False)
    with pytest.raises(ValueError, match=r"functions=\{'lambda': "):
        from_spec(to_spec(model))


@pytest.mark.parametrize(
    "forward", ["own_curves:Curve", {"type": "Forward", "function": "own_curves:f", "params": RANGE}]
)
def test_nothing_is_imported_when_imports_are_off(forward, tmp_path, monkeypatch):
    (tmp_path / "own_curves.py").write_text("def f(t, slope): return slope", encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="imports are off"):
        from_spec({"type": "SignalClassifier", "forward": forward}, imports=False)
    assert "own_curves" not in sys.modules


def test_what_a_spec_cannot_hold_is_refused():
    with pytest.raises(TypeError, match="can't hold RandomState"):
        to_spec(lt.SignalClassifier(random_state=np.random.RandomState(0)))
