"""Whether a model's chains converged, whether it fits its data, and how well it classifies what it has not seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from latentia.distance_examination import DistanceExamination
from latentia.examination import Examination
from latentia.inference.diagnostics import MAX_RHAT, MIN_ESS, spread_out
from latentia.inference.engines import NUTS, Gibbs
from latentia.models.parts import require_count
from latentia.performance import Performance, performance
from latentia.report import dataset
from latentia.signal_examination import SignalExamination

DRAWS = 200
LEVEL = 0.005
"""A statistic is flagged if its p-value is this close to 0 or 1. With several statistics, 0.05 would cry wolf."""
NAMED = 5
MOST_VALUES = 25_000_000
"""By default, a group that `extend_idata` adds holds no more numbers than this."""


def examine(model: Any) -> Examination:
    check_is_fitted(model)
    return DistanceExamination(model) if get_tags(model).input_tags.pairwise else SignalExamination(model)


@dataclass(frozen=True, repr=False)
class Check:
    """Prints as text.

    `converged` is None for an engine without chains. `statistics` has each statistic's mean over the posterior for
    the data and for simulated data, and the p-value: the chance that the simulated one is the larger. `worst` lists
    all training objects, worst fit first. `held_out` is None if no labelled object could be held out.
    """

    lines: list[str]
    converged: bool | None
    statistics: pd.DataFrame
    worst: pd.DataFrame
    held_out: Performance | None

    @property
    def flagged(self) -> list[str]:
        """The statistics that the model fails to reproduce."""
        return self.statistics.index[self.statistics["flagged"]].tolist()

    @property
    def fits(self) -> bool:
        return not self.flagged

    def __repr__(self) -> str:
        tables = [self.statistics.to_string(float_format="{:.3f}".format)]
        tables += [self.held_out.confusion.to_string()] if self.held_out else []
        return "\n\n".join(["\n".join(self.lines), *tables])


def check(model: Any) -> Check:
    """Convergence, posterior predictive checks, the objects that fit worst and held-out accuracy, with no refit."""
    examination = examine(model)
    converged, convergence = judge_convergence(model)
    statistics, faults = _statistics(examination)
    worst = pd.DataFrame({"class": model.transduction_, "residual": examination.misfit()}, examination.ids)
    worst = worst.sort_values("residual", ascending=False, kind="stable")
    named = ", ".join(f"{name} ({size:.2f})" for name, size in worst["residual"].dropna().head(NAMED).items())
    found = performance(model.held_out_, model._labels)
    lines = [
        f"Convergence: {convergence}",
        f"Fit: {'the model does not fit.' if faults else 'no statistic shows a misfit.'}",
        *faults,
        f"Worst {examination.noun}s, by the size of their residuals in units of the noise: {named}.",
        *_accuracy(examination, found),
    ]
    return Check(lines, converged, statistics, worst, found)


def judge_convergence(model: Any) -> tuple[bool | None, str]:
    """Whether the chains converged, and a sentence that says so."""
    table = model._diagnostics
    if not isinstance(model._engine, Gibbs | NUTS):
        return None, f"{type(model._engine).__name__} has no chains to judge. It is approximate, so p-values are rough."
    if not len(table):
        return False, "the chains are too short to judge."
    sampler = model.idata_["sample_stats"].data_vars if "sample_stats" in model.idata_ else {}
    divergences = sum(int(values.sum()) for name, values in sampler.items() if name.endswith("diverging"))
    figures = f"worst R-hat {table['worst R-hat'].max():.3f}, lowest ESS {table['lowest ESS'].min()}"
    if table["converged"].all() and not divergences:
        return True, f"the chains converged ({figures})."
    lagging = [*table.index[~table["converged"]], *[f"{divergences} divergences"] * (divergences > 0)]
    wanted = f"wanted {MAX_RHAT} and {MIN_ESS}"
    return False, f"the chains have not converged ({figures}; {wanted}): {', '.join(lagging)}."


def _statistics(examination: Examination) -> tuple[pd.DataFrame, list[str]]:
    draws, rows, faults = list(examination.discrepancies(DRAWS)), {}, []
    for name, meaning in examination.meanings.items():
        values = np.array([draw[name] for draw in draws], float)
        observed, simulated = values[~np.isnan(values).any(1)].T
        if len(observed):
            p_value = np.mean((simulated > observed) + 0.5 * (simulated == observed))
            fault = meaning.high if p_value < LEVEL else meaning.low if p_value > 1 - LEVEL else None
            rows[name] = observed.mean(), simulated.mean(), p_value, fault is not None
            faults += [f"  {name}: {fault}."] if fault else []
    return pd.DataFrame.from_dict(rows, orient="index", columns=["data", "simulated", "p_value", "flagged"]), faults


def _accuracy(examination: Examination, found: Performance | None) -> list[str]:
    model, noun = examination.model, examination.noun
    if found is None:
        reason = "there is one class" if len(model.classes_) == 1 else f"no labelled {noun} could be held out"
        return [f"Held out: no accuracy to report, since {reason}."]
    folds = (
        "Folds kept each group whole."
        if model._grouped
        else f"Folds were not grouped: if {noun}s share a subject, pass groups=."
    )
    return [
        f"Held out: error {found.error:.1%}, balanced error {found.balanced_error:.1%}, log loss {found.log_loss:.3f};"
        f" always answering the majority class has error {found.majority_error:.1%}.",
        f"  On {found.n_objects} of {np.sum(model._labels >= 0)} labelled {noun}s, by {examination.held_out_source()}.",
        f"  {folds}",
    ]


def extend_idata(
    model: Any,
    *,
    posterior_predictive: bool = True,
    prior: bool = False,
    log_likelihood: bool = False,
    draws: int | None = None,
) -> xr.DataTree:
    """Add ArviZ's groups of these names to `model.idata_`, and return it. `prior` adds "prior_predictive" too.

    `draws` is the number for each chain, evenly spaced: by default 100, or fewer if the data are large.
    """
    examination, idata = examine(model), model.idata_
    sizes = idata["posterior"].sizes
    if draws is None:
        size = sum(values.size for values in idata["observed_data"].data_vars.values())
        draws = int(np.clip(MOST_VALUES // (size * sizes["chain"]), 1, 100))
    require_count("draws", draws, 1)
    kept = spread_out(sizes["draw"], draws)
    if prior:
        idata["prior"], idata["prior_predictive"] = map(dataset, examination.prior(sizes["chain"] * draws))
    if posterior_predictive:
        idata["posterior_predictive"] = examination.posterior_predictive(kept)
    if log_likelihood:
        idata["log_likelihood"] = examination.log_likelihood(kept)
    return idata
