"""A fit's results as ArviZ data and as a printed summary."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from latentia.inference.diagnostics import Diagnostic, spread_out
from latentia.inference.members import Variant
from latentia.inference.problem import Draw
from latentia.inference.stacking import Ranking
from latentia.models.parts import Array


class Variable(NamedTuple):
    values: Array  # (chain, draw, ...)
    coords: dict[str, Any]  # of the other axes, in order


def population_variables(draws: Draw, classes: Array, axis: str = "class") -> dict[str, Variable]:
    if draws.concentration is None:
        return {}
    return {
        "n_clusters": Variable(draws.n_clusters, {axis: classes}),
        "concentration": Variable(draws.concentration, {}),
    }


def inference_data(variables: dict[str, Variable]) -> xr.DataTree:
    """Groups of classes that ran for different lengths are thinned to the shortest."""
    from arviz_base import from_dict

    n_draws = min(variable.values.shape[1] for variable in variables.values())
    posterior = {
        name: values if values.shape[1] == n_draws else values[:, spread_out(values.shape[1], n_draws)]
        for name, (values, _) in variables.items()
    }
    coords = {axis: index for variable in variables.values() for axis, index in variable.coords.items()}
    dims = {name: list(variable.coords) for name, variable in variables.items()}
    return from_dict({"posterior": posterior}, coords=coords, dims=dims, check_conventions=False)


def diagnostics_table(found: list[Diagnostic]) -> pd.DataFrame:
    rows = {d.name: {"worst R-hat": d.rhat, "lowest ESS": round(d.ess), "converged": d.good} for d in found}
    return pd.DataFrame.from_dict(rows, orient="index")


def variants_table(variants: list[Variant], ranking: Ranking, leader: int, stacked: bool) -> pd.DataFrame:
    """Best first. `log_loss` is each variant's own, on held-out training objects."""
    rows = [
        (dim, "DirichletProcess" if clustered else "Gaussian", error.scale, error.power)
        for dim, clustered, error in variants
    ]
    table = pd.DataFrame(rows, columns=["n_components", "population", "scale", "power"])
    sampled = table.index == leader
    table = table.assign(log_loss=ranking.losses, weight=ranking.weights if stacked else 1.0 * sampled, sampled=sampled)
    return table.sort_values("log_loss", kind="stable", ignore_index=True)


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
