"""Ranking variants of a model by how well they predict objects that they were not fitted to."""

import dataclasses
import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.parallel import Parallel, delayed

from latentia.checks import examine, judge_convergence
from latentia.classifier import LatentClassifier, NoveltyWarning
from latentia.folds import Data
from latentia.inference.engines import NUTS, Gibbs
from latentia.models.parts import Array, require_choice, require_count

COLUMNS = ("elpd", "se", "elpd_diff", "dse", "weight")
BRIEF = 128
"""Draws a chain, in a refit for the few signals on which leave-one-out is unreliable."""
LOWEST = -1e30
"""Stands for the log of zero, so that sums and deviations stay finite."""


class Scores(NamedTuple):
    """What one fit says of the objects in `rows`. NaN is no answer."""

    rows: Array
    data: Array  # log p(object | its class)
    label: Array  # log p(its class | object)
    wrong: Array
    measure: Hashable  # fits whose densities are of the same quantities have the same
    converged: bool | None


def compare(
    variants: Mapping[Any, LatentClassifier],
    X: Any,
    labels: Any = None,
    *,
    groups: Any = None,
    by: str = "auto",
    method: str = "auto",
    folds: int = 5,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Fit copies of the variants, and rank them by held-out prediction: a table indexed by name, best first.

    Parameters
    ----------
    variants : classifiers of one kind, by name.
    X, labels, groups : as for `fit`. Each group is held out whole, and counts once in the standard errors.
    by : rank on the "data", log p(object | its class), or on the "labels", log p(its class | object). "auto" takes
        the data, unless the variants give densities of different things.
    method : "folds" refits every variant for each fold. "auto" does so for distances, with `groups`, and for engines
        that are not exact; otherwise it uses PSIS-LOO, and refits only for the signals on which that is unreliable.
    folds : how many.
    n_jobs : as in joblib, whose `parallel_config` can send the fits to a cluster.
    random_state : deals the folds. Each variant is fitted with its own seed.

    A variant that raises comes last, with the message under "failure". `describe_comparison` gives the table as text.
    """
    _check_arguments(variants, by, method, folds)
    data = Data.read(next(iter(variants.values())), X, labels, groups)
    exact = all(isinstance(model.inference, Gibbs | NUTS | None) for model in variants.values())
    approximate = method == "auto" and exact and not (data.pairwise or data.grouped)
    if by == "labels" and not data.labels.max():
        raise ValueError('by="labels" needs labels of at least two classes.')

    runs, wanted = _Runs(variants, data, n_jobs), data.labels >= 0
    if approximate:
        runs.add(_leave_one_out, [()])
        wanted &= np.isnan(runs.pointwise("data")).any(axis=1).to_numpy()
    splits = data.folds(folds, check_random_state(random_state).randint(2**30), wanted)
    runs.add(_refit_briefly if approximate else _refit, splits)

    table = _table(runs, by)
    table.attrs["refitted"] = refitted = sum(len(held) for _, held in splits)
    how = f"{len(splits)} folds of {'whole groups' if data.grouped else 'objects, not grouped'}"
    if approximate:
        how = "PSIS-LOO, not grouped" + f", and by refits for the {refitted} on which it is unreliable" * (refitted > 0)
    table.attrs["notes"].insert(0, f"Held out by {how}.")
    return table


def _check_arguments(variants: Any, by: str, method: str, folds: int) -> None:
    if not (isinstance(variants, Mapping) and variants):
        raise TypeError(f'variants must map names to classifiers, as in {{"dp": a, "gaussian": b}}; got {variants!r}.')
    for name, model in variants.items():
        if not isinstance(model, LatentClassifier):
            raise TypeError(f"The variant {name!r} must be a SignalClassifier or a DissimilarityClassifier: {model!r}.")
    if len({get_tags(model).input_tags.pairwise for model in variants.values()}) > 1:
        raise ValueError("The variants mix classifiers of signals and of dissimilarities, which take different data.")
    require_choice("by", by, ("auto", "data", "labels"))
    require_choice("method", method, ("auto", "folds"))
    require_count("folds", folds, 2)


def _scores(model: Any, data: Data, rows: Array, log_likelihood: Array, log_proba: Array, measure: Hashable) -> Scores:
    """The arrays are (object, class), or for `log_likelihood` perhaps of each object's own class alone."""
    own = (
        np.zeros(len(rows), int)
        if data.classes is None
        else model.classes_.searchsorted(data.classes[data.labels[rows]])
    )
    log_likelihood, label = (x[np.arange(len(rows)), own] if x.ndim > 1 else x for x in (log_likelihood, log_proba))
    wrong = np.where(np.isnan(label), np.nan, log_proba.argmax(1) != own)
    return Scores(rows, log_likelihood, label, wrong, measure, judge_convergence(model)[0])


def _refit(variant: LatentClassifier, data: Data, fitted: Array, held: Array) -> Scores:
    model, new = data.fit(variant, fitted), data.take(held, fitted)
    predictions = model.class_log_likelihood(new), model.predict_log_proba(new)
    return _scores(model, data, held, *predictions, examine(model).measure())


def _refit_briefly(variant: LatentClassifier, data: Data, fitted: Array, held: Array) -> Scores:
    """A predictive density settles long before the number of clusters does. The whole fit tells of convergence."""
    engine = variant.inference or Gibbs()
    if not isinstance(engine, Gibbs) or engine.draws is not None:
        return _refit(variant, data, fitted, held)
    brief = engine.replace(draws=min(BRIEF, engine.max_sweeps - engine.warmup))
    return _refit(clone(variant).set_params(inference=brief), data, fitted, held)._replace(converged=True)


def _leave_one_out(variant: LatentClassifier, data: Data) -> Scores:
    model, rows = data.fit(variant, np.arange(len(data.labels))), np.flatnonzero(data.labels >= 0)
    examination = examine(model)
    log_proba = special.log_softmax(model._held_out_scores[rows] + model._log_prior(), axis=1)
    return _scores(model, data, rows, examination.leave_one_out()[rows], log_proba, examination.measure())


def _attempt(task: Callable[..., Scores], *arguments: Any) -> Scores | Exception:
    try:
        return task(*arguments)
    except Exception as error:
        # An error of any class may not survive the way back from a worker.
        return RuntimeError(f"{type(error).__name__}: {error}")


class _Runs:
    """The scores of each variant that has not failed, one for each fit."""

    def __init__(self, variants: Mapping[Any, LatentClassifier], data: Data, n_jobs: int | None) -> None:
        self.variants, self.data, self.n_jobs = variants, data, n_jobs
        self.scores: dict[Any, list[Scores]] = {name: [] for name in variants}
        self.failures: dict[Any, str] = {}

    def add(self, task: Callable[..., Scores], splits: list[Any]) -> None:
        jobs = [(name, split) for name in self.scores for split in splits]
        with warnings.catch_warnings():
            # The table says which variants converged, and how well each did on what was new to it.
            for category in (ConvergenceWarning, NoveltyWarning):
                warnings.simplefilter("ignore", category)
            calls = (delayed(_attempt)(task, self.variants[name], self.data, *split) for name, split in jobs)
            results = Parallel(self.n_jobs)(calls)
        for (name, _), result in zip(jobs, results, strict=True):
            if isinstance(result, Exception):
                self.failures.setdefault(name, str(result))
            else:
                self.scores[name].append(result)
        self.scores = {name: scores for name, scores in self.scores.items() if name not in self.failures}
        if not self.scores:
            raise ValueError("Every variant failed. " + " ".join(f"{k!r}: {why}" for k, why in self.failures.items()))

    def pointwise(self, field: str) -> pd.DataFrame:
        """(object, variant) values. A later fit's replace an earlier one's."""
        values = np.full((len(self.data.labels), len(self.scores)), np.nan)
        for column, fits in enumerate(self.scores.values()):
            for scores in fits:
                values[scores.rows, column] = getattr(scores, field)
        return pd.DataFrame(values)


def rank_pointwise(pointwise: pd.DataFrame) -> pd.DataFrame:
    """For each column of log densities: their sum, its gap to the best, standard errors, and a stacking weight."""
    from arviz_stats import compare as arviz_compare
    from arviz_stats.utils import ELPDData

    pointwise = pointwise.clip(lower=LOWEST)
    totals, errors = pointwise.sum(), np.sqrt(len(pointwise)) * pointwise.std(ddof=0)
    # ArviZ exponentiates what it is given, and a whole signal's density is far beyond the range of a float.
    centred = pointwise.sub(pointwise.max(axis=1), axis=0)
    # ELPDData's fields differ between versions of ArviZ.
    blank: dict[str, Any] = {f.name: None for f in dataclasses.fields(ELPDData) if f.default is dataclasses.MISSING}
    blank |= {"p": 0.0, "n_data_points": len(centred), "warning": False}
    estimates = {
        str(name): ELPDData(**blank | {"elpd": x.sum(), "se": errors[name]}, elpd_i=xr.DataArray(x.to_numpy()))
        for name, x in centred.items()
    }
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The inplace keyword")  # pandas, about ArviZ 0.8
        found = arviz_compare(estimates).loc[list(estimates)].set_axis(pointwise.columns)
    weights = found["weight"].clip(lower=0)  # newer versions round them
    columns = totals, errors, totals - totals.max(), found["dse"], weights / weights.sum()
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)), dtype=float)


def _table(runs: _Runs, by: str) -> pd.DataFrame:
    data, notes = runs.data, []
    pointwise = {field: runs.pointwise(field).dropna() for field in ("data", "label", "wrong")}
    has_labels = data.labels.max() > 0 and len(pointwise["label"]) > 0
    comparable = len({tuple(scores.measure for scores in fits) for fits in runs.scores.values()}) == 1
    if by == "auto":
        by = "data" if comparable or not has_labels else "labels"
    if not comparable:
        verdict = "their scores of the data are left out" if by == "labels" else "distrust the scores of the data"
        notes.append(f"The variants transform, mask or censor the data differently, so {verdict}.")
    if not len(scored := pointwise["data" if by == "data" else "label"]):
        raise ValueError("No object can be held out, since each would take its whole class with it.")

    table = pd.DataFrame(index=range(len(runs.scores)))
    for prefix, field, shown in (("", "data", comparable or by == "data"), ("label_", "label", has_labels)):
        sums = pointwise[field].groupby(data.groups[pointwise[field].index]).sum()
        table = table.join(
            (rank_pointwise(sums) if shown else pd.DataFrame(columns=COLUMNS, dtype=float)).add_prefix(prefix)
        )
    table["error"] = pointwise["wrong"].mean() if has_labels else np.nan
    verdicts = [[scores.converged for scores in fits] for fits in runs.scores.values()]
    table["converged"] = pd.array([None if None in own else all(own) for own in verdicts], "boolean")
    table = table.sort_values("elpd" if by == "data" else "label_elpd", ascending=False, kind="stable")

    names = [*runs.scores, *runs.failures]
    table = table.reindex([*table.index, *range(len(table), len(names))])
    table.index = pd.Index([names[k] for k in table.index], tupleize_cols=False)
    table.insert(0, "rank", np.arange(len(table)))
    table["failure"] = [runs.failures.get(name, "") for name in table.index]
    notes.append(f"Ranked by prediction of the {by}, over {len(scored)} of {np.sum(data.labels >= 0)} objects.")
    if has_labels:
        majority = 1 - np.bincount(data.labels[pointwise["wrong"].index]).max() / len(pointwise["wrong"])
        notes.append(f"Always answering the majority class has error {majority:.1%}.")
    table.attrs = {"by": by, "notes": notes}
    return table


def comparison_parts(table: pd.DataFrame) -> tuple[list[str], dict[str, pd.DataFrame]]:
    """What a comparison shows in sentences, and its tables of the data and of the labels, by title."""
    done = table[table["failure"] == ""]
    tables = {
        "Prediction of the data": done[list(COLUMNS)],
        "Prediction of the labels": done.filter(regex="^label_|^error$").rename(
            columns=lambda x: x.removeprefix("label_")
        ),
    }
    ranked = tables[f"Prediction of the {table.attrs.get('by', 'data')}"]
    best, close = ranked["elpd"].idxmax(), ranked.index[-ranked["elpd_diff"] <= 2 * ranked["dse"]]
    lines = [f"Best: {best}."]
    if len(done) > 1:
        others = ", ".join(str(name) for name in close if name != best)
        lines[0] += (
            f" Within two standard errors of it: {others}." if others else " It leads by over two standard errors."
        )
    lines += table.attrs.get("notes", [])
    if len(lagging := done.index[~done["converged"].fillna(True)]):
        lines.append(f"Chains did not converge in some fit of: {', '.join(map(str, lagging))}.")
    lines += [f"{name} failed with {why}" for name, why in table["failure"].items() if why]
    return lines, {title: part for title, part in tables.items() if part["elpd"].notna().any()}


def describe_comparison(table: pd.DataFrame) -> str:
    """The result of `compare` as plain text."""
    lines, tables = comparison_parts(table)
    parts = [f"{title}\n{part.to_string(float_format='{:.3f}'.format)}" for title, part in tables.items()]
    return "\n\n".join(["\n".join(lines), *parts])
