"""Echoes from radar altimeters' netCDF products: CryoSat-2 Level 1B, and Jason's sensor records in both layouts."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from latentia.inputs import format_of, refuse_too_many
from latentia.models.parts import Array
from latentia.signals import Signals


@dataclass(frozen=True)
class Layout:
    """Where a product keeps each variable. Power is echoes x factor x 2 ** exponent."""

    echoes: str
    time: str
    latitude: str
    longitude: str
    surface: str
    surface_index: str | None = None
    factor: str | None = None
    exponent: str | None = None
    confidence: str | None = None


LAYOUTS = (
    Layout(
        *("pwr_waveform_20_ku", "time_20_ku", "lat_20_ku", "lon_20_ku", "surf_type_01"),
        surface_index="ind_meas_1hz_20_ku",
        factor="echo_scale_factor_20_ku",
        exponent="echo_scale_pwr_20_ku",
        confidence="flag_mcd_20_ku",
    ),
    Layout("waveforms_20hz_ku", "time_20hz", "lat_20hz", "lon_20hz", "surface_type"),
    Layout(
        *("data_20/ku/power_waveform", "data_20/time", "data_20/latitude", "data_20/longitude"),
        surface="data_20/surface_classification_flag",
    ),
)


@contextmanager
def _variables(path: Path) -> Iterator[dict[str, xr.Variable]]:
    """Every variable by its path, not decoded."""
    # netCDF-3 is read whole: SciPy leaves a damaged file's memory map open, and warns about it later.
    if is_old := format_of(path) == "netcdf3":
        refuse_too_many(path.stat().st_size / 8)
    try:
        if is_old:
            groups = {"/": xr.open_dataset(path, engine="scipy", decode_cf=False, mmap=False)}
        else:
            groups = xr.open_groups(path, engine="h5netcdf", decode_cf=False, phony_dims="access")
    except (OSError, TypeError, ValueError, IndexError, KeyError):
        raise ValueError("it is damaged or cut short, or is a kind of netCDF that can't be read.") from None
    try:
        yield {
            f"{where}/{name}".lstrip("/"): variable
            for where, group in groups.items()
            for name, variable in group.variables.items()
        }
    except OSError as error:
        raise ValueError(f"it is damaged or cut short ({error}).") from None
    finally:
        for group in groups.values():
            group.close()


def _layout(variables: dict[str, xr.Variable]) -> Layout:
    for layout in LAYOUTS:
        if layout.echoes in variables:
            return layout
    raise ValueError(
        f"it has no echoes: none of {[layout.echoes for layout in LAYOUTS]}. They are in CryoSat-2's Level 1B products "
        "and in Jason's sensor records (SGDR), not in Level 2 products or saved models."
    )


def has_echoes(path: Path) -> bool:
    """True, or an error that says what the file lacks."""
    with _variables(path) as variables:
        return bool(_layout(variables))


def _decoded(variables: dict[str, xr.Variable], name: str) -> Array:
    """With the declared fill value and scale applied. netCDF's default fill is not: CryoSat-2's peaks equal it."""
    if name not in variables:
        raise ValueError(f"it has echoes, but not the variable {name}.")
    return xr.decode_cf(xr.Dataset({"it": variables[name]}), decode_coords=False, decode_timedelta=False)["it"].values


def _surfaces(variables: dict[str, xr.Variable], layout: Layout, shape: tuple[int, ...]) -> Array:
    """The mask's own word for each echo's surface."""
    flags, attributes = _decoded(variables, layout.surface), variables[layout.surface].attrs
    if layout.surface_index:
        flags = pd.Series(flags).reindex(_decoded(variables, layout.surface_index)).to_numpy()
    flags = np.broadcast_to(flags.T, shape[::-1]).T.ravel()
    codes = attributes.get("flag_values", [])
    codes = codes.replace(",", " ").replace("b", "").split() if isinstance(codes, str) else np.atleast_1d(codes)
    meanings = dict(zip(map(float, codes), attributes.get("flag_meanings", "").split(), strict=False))
    return np.array([np.nan if np.isnan(flag) else meanings.get(flag, f"{flag:g}") for flag in flags.tolist()], object)


def read_echoes(path: Path) -> Signals:
    """A product's echoes, but for those that are all fill values or that it says must not be used."""
    with _variables(path) as variables:
        layout = _layout(variables)
        refuse_too_many(variables[layout.echoes].size)
        if "data_20/ku/waveform_scale_factor" in variables:
            raise ValueError("it is not a Jason product: its echoes have a waveform_scale_factor.")
        echoes = _decoded(variables, layout.echoes).astype(float)
        shape, echoes = echoes.shape[:-1], echoes.reshape(-1, echoes.shape[-1])
        if layout.factor and layout.exponent:
            echoes *= (_decoded(variables, layout.factor) * 2.0 ** _decoded(variables, layout.exponent))[:, None]
        info = pd.DataFrame({"file": path.name, "record": np.arange(len(echoes))})
        for name in ("time", "latitude", "longitude"):
            info[name] = _decoded(variables, getattr(layout, name)).ravel()
        if layout.surface in variables:
            info["surface"] = _surfaces(variables, layout, shape)
        kept = ~np.isnan(echoes).all(axis=1)
        if layout.confidence in variables and (degraded := variables[layout.confidence].values < 0).any():
            # The sign bit is block_degraded.
            warnings.warn(f"{path} flags {degraded.sum()} echoes as degraded, and they are left out.", stacklevel=3)
            kept &= ~degraded
    if not kept.any():
        raise ValueError("it has no echo that can be used.")
    ids = pd.Index([f"{path.stem}:{record}" for record in np.flatnonzero(kept)], name="id")
    return Signals.from_array(echoes[kept], ids=ids, info=dict(info[kept].items()))
