"""The netCDF file of a saved model: ArviZ's groups, a group of further arrays, JSON attributes and a checksum."""

import json
import os
import zlib
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from latentia.inputs import format_of
from latentia.models.parts import Array
from latentia.outputs import replacing
from latentia.trees import storable

FORMAT = 1
"""It goes up whenever an earlier version would misread what is written. Every earlier format stays readable."""
OWN = "/latentia"
COMPRESSED = range(2**12, 2**24)
"""In bytes. Smaller arrays would grow, and larger ones of floats would take long and hardly shrink."""


class Contents(NamedTuple):
    document: dict[str, Any]  # what JSON can hold, under the names `spec`, `supplied` and `state`
    groups: dict[str, xr.Dataset]  # ArviZ's, by path
    arrays: dict[str, Array]  # every variable, by path


def groups_of(idata: xr.DataTree) -> dict[str, xr.Dataset]:
    """With text for labels that are not numbers, and without those that only count a long axis."""
    groups = {}
    for node in idata.descendants:
        group = node.to_dataset()
        labels = {axis: index for axis, index in group.indexes.items() if axis not in ("chain", "draw")}
        counted = [axis for axis, x in labels.items() if isinstance(x, pd.RangeIndex) and axis in ("pair", "sample")]
        kept = {axis: storable(index) for axis, index in labels.items() if axis not in counted}
        groups[node.path] = group.drop_vars(counted).assign_coords(kept).drop_encoding()
    return groups


def idata_of(groups: Mapping[str, xr.Dataset]) -> xr.DataTree:
    def counted(group: xr.Dataset) -> xr.Dataset:
        return group.assign_coords({axis: pd.RangeIndex(n) for axis, n in group.sizes.items() if axis not in group})

    return xr.DataTree.from_dict({path: counted(group) for path, group in groups.items()})


def arrays_of(groups: Mapping[str, xr.Dataset]) -> dict[str, Array]:
    return {f"{path}/{name}": x.values for path, group in groups.items() for name, x in group.variables.items()}


def _checksum(texts: Mapping[str, str], arrays: Mapping[str, Array]) -> str:
    total = zlib.crc32("".join(texts[name] for name in sorted(texts)).encode())
    for array in (arrays[path] for path in sorted(arrays)):
        if array.dtype.kind in "biuf":
            total = zlib.crc32(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data, total)
        elif array.dtype.kind in "OU":
            total = zlib.crc32("".join(map(str, array.ravel())).encode(), total)
    return f"{total:08x}"


def write_file(path: str | os.PathLike, contents: Contents) -> None:
    texts = {name: json.dumps(value, separators=(",", ":")) for name, value in contents.document.items()}
    own = {
        name.removeprefix(f"{OWN}/"): ([f"axis{k}_of_{size}" for k, size in enumerate(array.shape)], array)
        for name, array in contents.arrays.items()
        if name.startswith(f"{OWN}/")
    }
    header = {"latentia_format": FORMAT, "latentia_version": version("latentia"), "spec": texts["spec"]}
    hidden = {"supplied": texts["supplied"], "state": texts["state"], "checksum": _checksum(texts, contents.arrays)}
    groups = {"/": xr.Dataset(attrs=header), **contents.groups, OWN: xr.Dataset(own, attrs=hidden)}
    encoding = {path: {name: _encoding(x) for name, x in group.variables.items()} for path, group in groups.items()}
    # HDF5 does not survive a full disk or an interrupt well, so it writes to memory.
    image = xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf", encoding=encoding)
    with replacing(path) as draft:
        draft.write_bytes(image)


def _encoding(variable: xr.Variable) -> dict[str, Any]:
    kind, size = variable.dtype.kind, variable.nbytes
    worth = size in COMPRESSED if kind == "f" else kind in "biu" and size >= COMPRESSED.start
    return {"_FillValue": None} | ({"zlib": True, "complevel": 1, "shuffle": True} if worth else {})


def read_file(path: Path) -> Contents:
    foreign = "it is not a saved latentia model. One is written by `latentia fit` or `model.save`."
    if format_of(path) != "netcdf4":
        raise ValueError(foreign if path.stat().st_size else "it is empty.")
    # An open file, since xarray would take some paths for addresses, and HDF5 would lock a named one.
    with path.open("rb") as file:
        try:
            with h5py.File(file) as peek:
                header = {name: peek.attrs.get(f"latentia_{name}") for name in ("format", "version")}
            number = None if header["format"] is None else int(np.ravel(header["format"])[0])
            contents = _read(file) if number is not None and number <= FORMAT else None
        except MemoryError:
            raise
        except Exception as error:  # HDF5's have no common class
            raise ValueError(f"it is damaged or cut short ({error}).") from error
    if number is None:
        raise ValueError(foreign)
    if contents is None:
        raise ValueError(
            f"it was saved by latentia {header['version']} in format {number}, and this version reads formats up to "
            f"{FORMAT}. Upgrade latentia."
        )
    return contents


def _read(file: Any) -> Contents:
    with xr.open_datatree(file, engine="h5netcdf") as tree:
        groups = {node.path: node.to_dataset().load() for node in tree.descendants}
    arrays, attributes = arrays_of(groups), tree.attrs | groups.pop(OWN).attrs
    texts = {name: attributes[name] for name in ("spec", "supplied", "state")}
    if _checksum(texts, arrays) != attributes["checksum"]:
        raise ValueError("its content is not what was saved")
    return Contents({name: json.loads(text) for name, text in texts.items()}, groups, arrays)
