"""`save` and `load`: what a fitted model keeps in its file, under which names, and what is rebuilt from that.

The names here are the format, which docs/saving.md describes. They outlive those in the code: when a class or a field
changes, its `Kind` keeps the stored fields, and gets a `build` that takes them.
"""

import copy
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from latentia.classifier import LatentClassifier
from latentia.columns import Columns
from latentia.declarations import Writer, vocabulary
from latentia.dissimilarity_classifier import DissimilarityClassifier, program_of
from latentia.fingerprints import Fingerprint
from latentia.inference.calibration import Calibration
from latentia.inference.completion import Completion
from latentia.inference.discriminants import Discriminants, Forest
from latentia.inference.distance_novelty import DistanceNovelty
from latentia.inference.distance_prediction import DistancePredictor, pad_objects
from latentia.inference.mds import ClassicalScaling
from latentia.inference.members import Classes, Members, Scales, Variant
from latentia.inference.novelty import Novelty
from latentia.inference.problem import Draw
from latentia.inference.rows import RowModel, Screen
from latentia.inference.signal_prediction import SignalPredictor
from latentia.inference.signal_sampler import SignalProblem
from latentia.inference.stacking import Stack
from latentia.inputs import reading
from latentia.model_files import OWN, Contents, arrays_of, groups_of, idata_of, read_file, write_file
from latentia.models import altimetry
from latentia.models.distances import DistanceModel
from latentia.models.forward import Curve
from latentia.models.identity import Features, Resolution
from latentia.models.mixture import Mixture
from latentia.models.samples import Layout
from latentia.models.signals import SignalModel
from latentia.models.transients import LightCurve
from latentia.signal_classifier import SignalClassifier, joint_program
from latentia.signal_folds import Judge
from latentia.signal_groups import Group, Reading
from latentia.signals import Signals, in_days
from latentia.specs import Functions, from_spec
from latentia.trees import Kind, Packer, Schema, Unpacker

KINDS = {
    "draws": Kind(Draw, "coordinates labels noise n_clusters concentration mixture"),
    "mixture": Kind(Mixture, "log_weights mean tril"),
    "novelty": Kind(Novelty, "centre scale counts scores"),
    # Signals
    "signals": Kind(Signals, "samples lengths info"),
    "reading": Kind(Reading, "forward columns layout double"),
    "columns": Kind(Columns, "names levels timed grid"),
    "layout": Kind(Layout, "width grid constants paddable"),
    "signal_model": Kind(SignalModel, "curve noises population n_classes"),
    "curve": Kind(Curve, "function names units n_classed priors centre spread constants guess of_noise times sizes"),
    "light_curve": Kind(LightCurve, "channel bands"),
    "features": Kind(Features, "names"),
    "resolution": Kind(Resolution, "deviations"),
    "judge": Kind(Judge, "novelty calibration discriminants"),
    "calibration": Kind(Calibration, "power weights log_prior"),
    "discriminants": Kind(Discriminants, "knots forest slopes intercepts usual_sharpness"),
    "forest": Kind(Forest, "roots children feature threshold shares"),
    "fingerprint": Kind(Fingerprint, "rows coordinates noise sums"),
    # Distances
    "distance_model": Kind(DistanceModel, "error population n_classes dim"),
    "distance_novelty": Kind(DistanceNovelty, "quantiles reach novelty"),
    "stack": Kind(Stack, "completion members weights"),
    "completion": Kind(Completion, "anchors powers models screen outlier_share paths"),
    "row_model": Kind(RowModel, "mean precision"),
    "screen": Kind(Screen, "model deviation block"),
    "members": Kind(Members, "variants scalings classes scales"),
    "variant": Kind(Variant, "dim clustered error"),
    "scaling": Kind(ClassicalScaling, "mean basis eigenvalues"),
    "classes": Kind(Classes, "whiten members width"),
    "scales": Kind(Scales, "error anchors labels within between"),
}
FUNCTIONS = {
    "free_slope_echo": altimetry.free_slope_echo,
    "antenna_echo": altimetry.antenna_echo,
    "peaked_echo": altimetry.peaked_echo,
    "guess_echo": altimetry.guess_echo,
    "guess_peaked_echo": altimetry.guess_peaked_echo,
}
SCHEMA = Schema(KINDS, FUNCTIONS)  # type: ignore[arg-type]
ATTRIBUTES = {
    "classes": "classes_",
    "labels": "_labels",
    "label_distributions": "label_distributions_",
    "held_out_scores": "_held_out_scores",
    "grouped": "_grouped",
    "seed": "_seed",
    "engine": "_engine",
    "sweeps": "_sweeps",
    "diagnostics": "_diagnostics",
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    # Signals
    "judge": "_judge",
    # Distances
    "ids": "ids_",
    "unit": "unit_",
    "sparse": "_sparse",
    "model": "_model",
    "stack": "_stack",
    "novelty": "_novelty",
    "variants": "variants_",
    "choice": "_choice",
    "non_euclidean": "non_euclidean_",
    "outlier_share": "outlier_share_",
}
"""Those of a classifier that are stored as they are, if it has them."""


def save(model: LatentClassifier, path: str | os.PathLike) -> None:
    check_is_fitted(model)
    declared, writer = copy.copy(model), Writer({})
    if isinstance(model.random_state, np.random.RandomState):
        declared.random_state = None  # the seed that it gave is stored
    spec = writer.write(declared)
    state = {name: getattr(model, attribute) for name, attribute in ATTRIBUTES.items() if hasattr(model, attribute)}
    state |= _signal_state(model) if isinstance(model, SignalClassifier) else _distance_state(model)

    groups = groups_of(model.idata_)
    packer = Packer(SCHEMA, writer, arrays_of(groups), OWN)
    packed = {name: packer.pack(value, name) for name, value in state.items()}
    contents = Contents({"spec": spec, "supplied": list(writer.code), "state": packed}, groups, packer.arrays)
    _restore(contents, writer.code)  # a file that could not be loaded must not replace one that can
    write_file(path, contents)


def load(path: str | os.PathLike, *, functions: Functions = None) -> Any:
    """The fitted model that `save` wrote. No code that the file names is run.

    A model with your own functions needs them again, as in `functions={"growth": growth}`, and refuses any that gives
    other values than at saving. If it has only one, the name does not matter.
    """
    with reading(path) as file:
        contents = read_file(file)
        supplied = _matched(contents.document["supplied"], functions or {})
        try:
            return _restore(contents, supplied)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"the model can't be rebuilt from it: {type(error).__name__}: {error}") from error


def _matched(names: list[str], functions: Mapping[str, Any]) -> dict[str, Any]:
    if len(names) == len(functions) == 1:
        return dict(zip(names, functions.values(), strict=True))
    short = {name: name.rpartition(":")[2] for name in names}
    found = {name: functions.get(name, functions.get(short[name])) for name in names}
    if missing := [name for name in names if found[name] is None]:
        example = ", ".join(f"{short[name]!r}: ..." for name in missing)
        raise ValueError(
            f"the model uses your own {', '.join(missing)}, and a saved model holds no code. "
            f"Supply it with functions={{{example}}}."
        )
    return found


def _restore(contents: Contents, supplied: dict[str, Any]) -> Any:
    model = from_spec(contents.document["spec"], functions=supplied, imports=False)
    unpacker = Unpacker(SCHEMA, supplied, contents.arrays)
    state = {name: unpacker.unpack(node) for name, node in contents.document["state"].items()}
    vars(model).update({attribute: state[name] for name, attribute in ATTRIBUTES.items() if name in state})
    model.classes_, model.idata_ = np.array(model.classes_.tolist()), idata_of(contents.groups)
    model.class_count_ = np.bincount(model._labels[model._labels >= 0])
    model._n_unlabelled = int(np.sum(model._labels < 0))
    (_restore_signals if isinstance(model, SignalClassifier) else _restore_distances)(model, state)
    model.transduction_ = model.classes_[model.label_distributions_.argmax(1)]
    return model


def _signal_state(model: SignalClassifier) -> dict[str, Any]:
    """Columns that no forward model takes are left out: they may be private."""
    signals = model._signals
    used = ["t", "y", "yerr", *(name for group in model._groups for name in group.reading.columns.names)]
    samples, info = (
        frame[[]].assign(**{name: in_days(frame[name]).to_numpy() for name in frame if name in used})
        for frame in (signals.samples, signals.info)
    )

    def stored(group: Group) -> dict[str, Any]:
        curve, own = group.model.curve, Writer({})
        own.write([group.reading.forward, *(noise for noise in group.model.noises if type(noise) is not Resolution)])
        if type(group.reading.forward) not in vocabulary().values():
            curve = curve.replace(function=None, guess=None)  # a user's subclass gives them again
        return {
            "prefix": group.prefix,
            "classes": group.classes,
            "rows": group.rows,
            "labels": group.problem.labels[: len(group.rows)],
            "reading": group.reading,
            "model": group.model.replace(curve=curve),
            "noise_estimates": group.problem.noise,
            "snapshots": group.snapshots,
            "noise_means": group.predictor.noise,
            "pooled_mixture": group.predictor.mixture,
            "misfit": group.misfit,
            "fingerprint": Fingerprint.take(group, signals) if own.code else None,
        }

    return {"signals": Signals(samples, signals.lengths, info), "groups": list(map(stored, model._groups))}


def _restore_signals(model: SignalClassifier, state: dict[str, Any]) -> None:
    model._signals, model._groups = state["signals"], []
    for stored in state["groups"]:
        reading, resolved, snapshots = stored["reading"], stored["model"], stored["snapshots"]
        table = reading.table(model._signals[stored["rows"]])
        if resolved.curve.function is None:
            given = reading.forward.resolve(table)
            resolved = resolved.replace(curve=resolved.curve.replace(function=given.function, guess=given.guess))
        # Only sampling needs the padding and the patchwork, and a refit makes its own.
        rest = snapshots.coordinates[0], stored["noise_estimates"], reading.samples(table, resolved), None
        problem = SignalProblem(resolved, stored["labels"], *rest)  # type: ignore[arg-type]
        predictor = SignalPredictor(resolved.replace(population=None), stored["noise_means"], stored["pooled_mixture"])
        place = stored["prefix"], stored["classes"], stored["rows"]
        group = Group(*place, reading, problem, snapshots, predictor, stored["misfit"])
        if stored["fingerprint"] is not None:
            stored["fingerprint"].verify(group, model._signals)
        model._groups.append(group)
    model.program_ = partial(joint_program, {group.prefix: group.problem for group in model._groups})


def _distance_state(model: Any) -> dict[str, Any]:
    draws, n = model._predictor.draws, len(model._labels)
    return {
        "snapshots": draws._replace(coordinates=draws.coordinates[:, :n], labels=draws.labels[:, :n]),
        "prior_precision": model._predictor.prior_precision,
    }


def _restore_distances(model: DissimilarityClassifier, state: dict[str, Any]) -> None:
    model.n_components_ = model._model.dim
    model._predictor = DistancePredictor(model._model.error, pad_objects(state["snapshots"]), state["prior_precision"])
    model.program_ = program_of(model)
