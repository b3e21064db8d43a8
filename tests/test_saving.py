"""Saved models: the round trip, the files of every format so far, and files that must be refused."""

import dataclasses
import errno
import json
import os
import pickle
import re
from pathlib import Path

import h5netcdf
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import saved_models
import xarray as xr
from arviz_stats import summary
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpyro import handlers
from saved_models import FUNCTIONS, SAVED, line, read_new, scatter
from sklearn.exceptions import NotFittedError

import latentia as lt
from latentia import saving
from latentia.declarations import Writer
from latentia.model_files import FORMAT, OWN, Contents, arrays_of, groups_of, read_file, write_file
from latentia.report import Variable, inference_data
from latentia.trees import Packer, Unpacker

CURVES, DISTANCES = (SAVED / "format1" / f"{name}.nc" for name in ("curves", "distances"))
NOT_NEEDED = {"stats", "features"}
QUICK_TO_PREDICT = ("curves", "distances", "echoes")


@pytest.fixture(scope="module", params=["curves", "distances"])
def fitted(request):
    """A model with an unlabelled object, and new data for it."""
    if request.param == "distances":
        matrix, labels, new = saved_models.distances()
        return lt.DissimilarityClassifier(**saved_models.QUICK).fit(matrix, labels.mask(labels.index == "001")), new
    signals, labels = lt.Signals.from_frame(saved_models.curves(12, 0))
    model = saved_models.curve_model().set_params(random_state=np.random.RandomState(1))
    return model.fit(signals, labels), lt.Signals.from_frame(saved_models.curves(6, 1))[0]


def observed(model):
    sites = handlers.trace(handlers.substitute(handlers.seed(model.program_, 0), substitute_fn=typical)).get_trace()
    return {name: site["value"] for name, site in sites.items() if site.get("is_observed")}


def typical(site):
    """Values that need no sampler compiled."""
    if site["type"] == "sample" and not site["is_observed"]:
        return site["fn"].support.feasible_like(np.ones(site["fn"].shape(), np.float32))


def test_a_loaded_model_is_the_saved_one(fitted, tmp_path):
    model, new = fitted
    model.set_params(class_prior=dict(zip(model.classes_, [3, 1, 2], strict=False)))
    model.save(tmp_path / "first.nc")
    lt.load(tmp_path / "first.nc", functions=FUNCTIONS).save(tmp_path / "second.nc")
    loaded = pickle.loads(pickle.dumps(lt.load(tmp_path / "second.nc", functions=FUNCTIONS)))

    assert vars(loaded).keys() == vars(model).keys()
    pd.testing.assert_frame_equal(loaded.predictions(new), model.predictions(new), check_exact=True)
    np.testing.assert_array_equal(loaded.transform(new), model.transform(new))
    np.testing.assert_array_equal(loaded.transduction_, model.transduction_, strict=True)
    xr.testing.assert_equal(loaded.idata_, model.idata_)
    assert (repr(loaded.summary()), repr(loaded.check())) == (repr(model.summary()), repr(model.check()))
    ours, theirs = observed(loaded), observed(model)
    assert ours.keys() == theirs.keys() != set()
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, rtol=1e-6)

    written = (tmp_path / "first.nc").read_bytes()
    assert not re.search(rb"latentia\.[a-z]|patient|98765", written)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.nc")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_format_still_loads(path):
    def table(kind):
        return pd.read_csv(path.with_name(f"{path.stem}_{kind}.csv"), index_col=0, converters={0: str})

    model = lt.load(path, functions=FUNCTIONS)
    np.testing.assert_allclose(model.held_out_, table("held_out"), atol=1e-12)
    assert f"on {len(model.transduction_)} objects" in repr(model.summary())
    if path.stem in QUICK_TO_PREDICT or os.environ.get("LATENTIA_ALL_SAVED"):
        found, expected = model.predictions(read_new(model, path.with_name(f"{path.stem}_new.csv"))), table("expected")
        assert found.index.tolist() == expected.index.tolist()
        # Only the stack is free of Monte Carlo integrals, which another version may draw differently.
        room = 1e-9 if path.stem == "distances" else 0.05
        np.testing.assert_allclose(found.filter(regex="^p_"), expected.filter(regex="^p_"), atol=room)
        np.testing.assert_allclose(found["novelty"], expected["novelty"], atol=max(100 * room, 0.01))  # float32


def test_the_current_format_has_its_files_and_its_description():
    states = "".join(json.dumps(read_file(path).document) for path in (SAVED / f"format{FORMAT}").glob("*.nc"))
    page = (Path(__file__).parent.parent / "docs" / "saving.md").read_text(encoding="utf-8")
    for name, (cls, stored, build) in saving.KINDS.items():
        own = getattr(cls, "_fields", None) if issubclass(cls, tuple) else [f.name for f in dataclasses.fields(cls)]
        assert build or set(own) - NOT_NEEDED == set(stored.split()), f"{cls.__name__} has changed: see api/saving.py"
        assert f'"type": "{name}"' in states
        (row,) = (row for row in page.splitlines() if row.startswith(f"| `{name}` | "))
        assert set(stored.split()) <= set(re.findall(r"`(\w+)`", row))


def test_arviz_opens_the_file():
    with xr.open_datatree(DISTANCES, engine="h5netcdf") as tree:
        assert len(summary(tree, var_names="coordinates", kind="stats")) >= 24
        assert lt.from_spec(json.loads(tree.attrs["spec"])).population == lt.Gaussian()


def test_any_names_and_ids_can_be_written(tmp_path):
    contents, ids = read_file(DISTANCES), pd.Index([("a", 1), pd.Timestamp(0), "", "é"])
    groups = groups_of(inference_data({"mg/L": Variable(np.ones((1, 2, 4), bool), {"AGN/QSO_signal": ids})}))
    write_file(tmp_path / "names.nc", Contents(contents.document, groups, arrays_of(groups)))
    found = read_file(tmp_path / "names.nc").groups["/posterior"]
    assert found["mg_L"]["AGN_QSO_signal"].values.tolist() == list(map(str, ids))


def test_the_signals_are_stored_once():
    contents = read_file(SAVED / "format1" / "echoes.nc")
    assert [name for name, array in contents.arrays.items() if array.size == 12 * 104 and array.dtype.kind == "f"] == [
        "/observed_data/y"
    ]


def test_functions_must_be_supplied_and_give_the_same_values():
    with pytest.raises(ValueError, match=r"holds no code.*functions=\{'line': \.\.\., 'scatter': \.\.\.\}"):
        lt.load(CURVES)
    rewritten = lambda t, level, slope, arm: slope * (t - 2 * arm * t) + level  # noqa: E731
    assert lt.load(CURVES, functions={"line": rewritten, "scatter": scatter}).forward.function is rewritten

    # The first differs only where no training signal lies.
    steep = lambda t, level, slope, arm: line(t, level, jnp.maximum(slope, -1.5), arm)  # noqa: E731
    for functions, message in [
        ({"line": steep}, "forward function gives other values"),
        ({"scatter": lambda mean, width: dist.Normal(mean, 1.01 * width)}, "noise function gives other values"),
        ({"line": lambda t, level, slope, arm: np.sin(t)}, "fails on the training signals"),
        ({"line": lambda t, height: t}, "must take t and then the parameters"),
    ]:
        with pytest.raises(ValueError, match=message):
            lt.load(CURVES, functions=FUNCTIONS | functions)


@pytest.mark.parametrize(
    "node",
    [
        {"type": "marker:leave"},
        {"type": "function", "name": "marker:leave"},
        {"type": "supplied", "name": "marker:leave"},
        {"type": "part", "name": "marker:leave", "fields": {"type": "mapping", "keys": [], "values": []}},
        {"type": "prior", "spec": {"type": "marker:leave"}},
    ],
)
def test_loading_imports_nothing_that_the_file_names(node, tmp_path, monkeypatch):
    (tmp_path / "marker.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    contents = read_file(DISTANCES)
    contents.document["state"]["engine"] = node
    write_file(tmp_path / "edited.nc", contents)
    with pytest.raises(ValueError, match="marker:leave"):
        lt.load(tmp_path / "edited.nc")
    assert not (tmp_path / "ran").exists()


def test_foreign_newer_and_edited_files_are_refused(tmp_path):
    path = tmp_path / "model.nc"
    for content, message in [(b"", "empty"), (pickle.dumps([]), "not a saved"), (b"id,y\n", "not a saved")]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"model.nc: it is {message}"):
            lt.load(path)
    xr.Dataset({"y": ("x", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a saved latentia model"):
        lt.load(path)

    path.write_bytes(DISTANCES.read_bytes())
    with h5netcdf.File(path, "a") as file:
        file["observed_data/distances"][0] = 1.0
    with pytest.raises(ValueError, match="not what was saved"):
        lt.load(path)
    with h5netcdf.File(path, "a") as file:
        file.attrs["latentia_format"] = FORMAT + 1
    with pytest.raises(ValueError, match=f"in format {FORMAT + 1}.*Upgrade"):
        lt.load(path)


@settings(max_examples=20)
@given(st.floats(0.001, 0.99999))
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path_factory, share):
    whole, path = DISTANCES.read_bytes(), tmp_path_factory.getbasetemp() / "cut.nc"
    path.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(ValueError, match="damaged or cut short"):
        lt.load(path)


@pytest.mark.parametrize("mishap", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(mishap, tmp_path, monkeypatch):
    def fail(descriptor):
        raise mishap

    (path := tmp_path / "model.nc").write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(type(mishap)):
        lt.load(DISTANCES).save(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_users_forward_model_is_supplied_as_its_class(tmp_path):
    class Tilted(lt.Forward):
        def resolve(self, table):
            return super().resolve(table).replace(function=lambda t, **given: line(t, **given))

    model = lt.load(CURVES, functions=FUNCTIONS)
    (group,), model.forward = model._groups, Tilted(line, model.forward.params)
    group.reading = group.reading._replace(forward=model.forward)
    model.save(tmp_path / "model.nc")
    with pytest.raises(ValueError, match="'Tilted': "):
        lt.load(tmp_path / "model.nc", functions=FUNCTIONS)
    loaded = lt.load(tmp_path / "model.nc", functions=FUNCTIONS | {"Tilted": Tilted})
    assert loaded._groups[0].model.curve.function.__name__ == "<lambda>"


def test_dates_that_a_forward_model_takes_are_kept_as_days(tmp_path):
    model = lt.load(SAVED / "format1" / "echoes.nc")
    model._signals.info["launch"] = pd.date_range("1970-01-01", periods=12, tz="UTC")
    model._groups[0].reading.columns.names.append("launch")
    model.save(tmp_path / "model.nc")
    assert lt.load(tmp_path / "model.nc")._signals.info["launch"].tolist() == list(range(12))


def test_only_a_fitted_model_is_saved(tmp_path):
    with pytest.raises(NotFittedError):
        lt.DissimilarityClassifier().save(tmp_path / "model.nc")


def round_trip(value):
    packer = Packer(saving.SCHEMA, Writer({}), {}, OWN)
    node = json.loads(json.dumps(packer.pack(value, "it")))
    return Unpacker(saving.SCHEMA, packer.declared.code, packer.arrays).unpack(node)


PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.just("type")


@given(
    st.recursive(
        PLAIN, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(PLAIN | st.tuples(PLAIN), x), max_leaves=8
    )
)
def test_nested_values_come_back(value):
    assert repr(round_trip(value)) == repr(value)


@given(
    arrays.arrays(
        st.sampled_from(["f4", "f8", "i8", "u1", "?"]), arrays.array_shapes(min_dims=0, min_side=0, max_side=9)
    )
)
def test_arrays_come_back_with_their_type_and_order(array):
    for given_array, found in zip((array, array.T), round_trip([array, array.T]), strict=True):
        np.testing.assert_array_equal(found, given_array, strict=True)
        assert found.flags.f_contiguous == given_array.flags.f_contiguous


def test_parts_keep_their_defaults_and_a_users_subclass_is_supplied():
    class Wider(lt.GaussianNoise):
        pass

    parts = [lt.StudentTNoise(), Wider(dist.Gamma(2.0, np.array(3.0))), lt.SemiConjugate(spread=np.ones(2))]
    assert round_trip(parts) == parts
    assert "df" in Packer(saving.SCHEMA, Writer({}), {}, OWN).pack(parts[0], "it")["fields"]["keys"]
    with pytest.raises(TypeError, match="no name in the format"):
        round_trip(saving.save)
