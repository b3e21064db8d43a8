"""A fit's results as ArviZ data and as a printed summary."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from latentia.inference.diagnostics import Diagnostic, spread_out
from latentia.inference.problem import Draw
from latentia.inference.variants import MOST_SAMPLED, Selection
from latentia.models.parts import Array
from latentia.signals import Signals


class Variable(NamedTuple):
    values: Array  # (chain, draw, ...), but data have no such axes
    coords: dict[str, Any]  # of the other axes, in order


def population_variables(draws: Draw, classes: Array, axis: str = "class") -> dict[str, Variable]:
    if draws.concentration is None:
        return {}
    return {
        "n_clusters": Variable(draws.n_clusters, {axis: classes}),
        "concentration": Variable(draws.concentration, {}),
    }


def sampler_statistics(draws: Draw, prefix: str = "") -> dict[str, Variable]:
    return {prefix + name: Variable(values, {}) for name, values in (draws.stats or {}).items()}


def signal_data(signals: Signals) -> dict[str, dict[str, Variable]]:
    """ArviZ's groups of data, with a place for every row of the signals' samples."""
    sample, times = {"sample": range(len(signals.samples))}, ["t"] * ("t" in signals.samples)
    constants = {name: signals.column(name) for name in times}
    constants["signal_index"] = signals.owner.astype(np.min_scalar_type(len(signals)))
    return {
        "observed_data": {"y": Variable(signals.column("y"), sample)},
        "constant_data": {name: Variable(values, sample) for name, values in constants.items()},
    }


def dataset(variables: dict[str, Variable]) -> xr.Dataset:
    """One ArviZ group. Groups of classes that ran for different lengths are thinned to the shortest."""
    arrays = {}
    lengths = [values.shape[1] for values, coords in variables.values() if values.ndim > len(coords)]
    for name, (values, coords) in variables.items():
        if values.ndim > len(coords):
            values = values if values.shape[1] == min(lengths) else values[:, spread_out(values.shape[1], min(lengths))]
            coords = {"chain": range(len(values)), "draw": range(min(lengths))} | coords
        # A range stays one, since an array of millions of pairs' numbers would outweigh their distances.
        indexes = {axis: pd.Index(x) if isinstance(x, range) else np.asarray(x) for axis, x in coords.items()}
        arrays[name] = xr.DataArray(values, indexes, list(indexes))
    # A class or a feature may have a slash in its name, which a DataTree and netCDF keep for paths.
    group = xr.Dataset(arrays)
    return group.rename({name: name.replace("/", "_") for name in map(str, group.variables) if "/" in name})


def inference_data(variables: dict[str, Variable], **groups: dict[str, Variable]) -> xr.DataTree:
    """The posterior of these variables, and ArviZ's other groups by name. Empty ones are left out."""
    posterior = dataset(variables)
    return xr.DataTree.from_dict({"posterior": posterior} | {name: dataset(g) for name, g in groups.items() if g})


def diagnostics_table(found: list[Diagnostic]) -> pd.DataFrame:
    rows = {d.name: {"worst R-hat": d.rhat, "lowest ESS": round(d.ess), "converged": d.good} for d in found}
    return pd.DataFrame.from_dict(rows, orient="index")


def variants_table(selection: Selection) -> pd.DataFrame:
    """Best first. `log_loss` is each variant's own, on held-out training objects."""
    variants, ranking = selection.training.variants, selection.ranking
    rows = [(v.dim, "DirichletProcess" if v.clustered else "Gaussian", v.error.scale, v.error.power) for v in variants]
    sampled = np.array([variant == selection.leader for variant in variants])
    weights = ranking.weights if selection.stacked else 1.0 * sampled
    table = pd.DataFrame(rows, columns=["n_components", "population", "scale", "power"])
    table = table.assign(log_loss=ranking.losses, weight=weights, sampled=sampled)
    return table.sort_values("log_loss", kind="stable", ignore_index=True)


def describe_choice(selection: Selection, table: pd.DataFrame, grouped: bool) -> list[str]:
    lines = [
        f"non-Euclidean share of the spectrum: {selection.survey.spectrum.non_euclidean:.1%}",
        f"pairs screened out as gross outliers: {selection.survey.completion.outlier_share:.1%}",
        f"probabilities: from {'the weighted stack of variants' if selection.stacked else 'the sampled model'}",
    ]
    if len(table) == 1:
        return lines
    if table["log_loss"].isna().all():
        return [*lines, "no label could be held out, so the simplest variant that spans the spectrum is sampled"]
    # Beyond the matrix's rank, more dimensions only repeat a variant.
    repeated = table.duplicated(["population", "scale", "power", "log_loss"])
    return [
        *lines,
        f"variants by the log loss of held-out {'groups' if grouped else 'objects'}; sampled is the best with at most"
        f" {MOST_SAMPLED} coordinates, or a simpler one that does about as well:",
        table[table["sampled"] | (~repeated & ((~repeated).cumsum() <= 8))].to_string(
            index=False, float_format="{:.3f}".format
        ),
    ]


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as text. `estimates` and `diagnostics` are DataFrames."""

    lines: list[str]
    estimates: pd.DataFrame
    diagnostics: pd.DataFrame

    @classmethod
    def build(cls, lines: list[str], idata: xr.DataTree, diagnostics: pd.DataFrame) -> "Summary":
        rows = {}
        for name, variable in idata["posterior"].data_vars.items():
            if any(str(axis).endswith(("signal", "object")) for axis in variable.dims):
                continue
            suffixes = [f"[{index}]" for index in variable[variable.dims[2]].values] if variable.ndim > 2 else [""]
            for suffix, values in zip(
                suffixes, variable.values.reshape(-1, len(suffixes)).T.astype(float), strict=True
            ):
                rows[f"{name}{suffix}"] = [values.mean(), values.std(), *np.quantile(values, [0.05, 0.95])]
        return cls(
            lines, pd.DataFrame.from_dict(rows, orient="index", columns=["mean", "sd", "5%", "95%"]), diagnostics
        )

    def __repr__(self) -> str:
        tables = [t.to_string(float_format="{:.4g}".format) for t in (self.estimates, self.diagnostics) if len(t)]
        return "\n\n".join(["\n".join(self.lines), *tables])
