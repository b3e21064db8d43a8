"""Nested values as JSON and named arrays, and back. Every JSON object has a `type`; docs/saving.md lists them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpyro.distributions import Distribution

from latentia.declarations import TYPE, Reader, Writer, vocabulary
from latentia.models.parts import Array, Part

INLINE = 64
"""Arrays of up to this many values stand in the JSON, since a netCDF variable costs a kilobyte."""
TEXT = "text"


class Kind(NamedTuple):
    """A class of ours as files know it. `build` takes the fields by name, where the class itself no longer does."""

    cls: type
    fields: str
    build: Callable[..., Any] | None = None


class Schema(NamedTuple):
    """What a file can name, besides the public parts and NumPyro's distributions."""

    kinds: Mapping[str, Kind]
    functions: Mapping[str, Callable[..., Any]]


def _public_parts() -> dict[str, type]:
    return {name: x for name, x in vocabulary().items() if isinstance(x, type) and issubclass(x, Part)}


def _name_in(table: Mapping[str, Any], wanted: Any) -> str | None:
    return next((name for name, known in table.items() if known is wanted), None)


def storable(values: Any) -> Array:
    """Numbers as they are, and anything else as text."""
    array = np.asarray(values)
    return array if array.dtype.kind in "biuf" else np.array([str(item) for item in values], object)


class Packer:
    """`arrays` are those that the file holds already, by path. It adds its own below `group`, each of them once."""

    def __init__(self, schema: Schema, declared: Writer, arrays: dict[str, Array], group: str) -> None:
        self.schema, self.declared, self.arrays, self.group = schema, declared, arrays, group

    def pack(self, value: Any, name: str) -> Any:
        if isinstance(value, np.str_):
            return str(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self._array(storable(value), name)
        if value is None or isinstance(value, str | int | float):
            return value
        if kind := _name_in({key: kind.cls for key, kind in self.schema.kinds.items()}, type(value)):
            return self._node(kind, name, {key: getattr(value, key) for key in self.schema.kinds[kind].fields.split()})
        if isinstance(value, Part):
            maker = _name_in(_public_parts(), type(value)) or self._supplied(type(value))
            fields = {field.name: getattr(value, field.name) for field in value._fields()}
            return {TYPE: "part", "name": maker, "fields": self.pack(fields, name)}
        if isinstance(value, Distribution):
            return {TYPE: "prior", "spec": self.declared.write(value)}
        if isinstance(value, Mapping):
            steps = [key if isinstance(key, str) and key.isidentifier() else k for k, key in enumerate(value)]
            values = [self.pack(item, f"{name}.{step}") for step, item in zip(steps, value.values(), strict=True)]
            return {TYPE: "mapping", "keys": self.pack(list(value), f"{name}.keys"), "values": values}
        if type(value) in (list, tuple, range):
            items = [self.pack(item, f"{name}.{k}") for k, item in enumerate(value)]
            return items if isinstance(value, list) else {TYPE: "tuple", "items": items}
        if isinstance(value, pd.Index | pd.Series | pd.DataFrame):
            return self._pandas(value, name)
        if function := _name_in(self.schema.functions, value):
            return {TYPE: "function", "name": function}
        if callable(value):
            return {TYPE: "supplied", "name": self._supplied(value)}
        raise TypeError(f"A saved model can't hold the {type(value).__name__} at {name.strip('.')}.")

    def _node(self, kind: str, name: str, fields: dict[str, Any]) -> dict[str, Any]:
        return {TYPE: kind} | {key: self.pack(item, f"{name}.{key}") for key, item in fields.items()}

    def _supplied(self, code: Any) -> str:
        # Our modules move between versions, so a file must not learn their paths from us.
        if str(getattr(code, "__module__", "")).startswith("latentia.") and not _name_in(self.declared.code, code):
            raise TypeError(f"{code!r} has no name in the format of saved models.")
        return self.declared.write(code)

    def _array(self, array: Array, name: str) -> dict[str, Any]:
        node: dict[str, Any] = {TYPE: "array"}
        if array.size <= INLINE:
            dtype = TEXT if array.dtype == object else array.dtype.name
            node |= {"dtype": dtype, "shape": array.shape, "values": array.ravel().tolist()}
        else:
            alike = (path for path, held in self.arrays.items() if _same(held, array))
            node["variable"] = next(alike, f"{self.group}/{name.strip('.')}")
            self.arrays.setdefault(node["variable"], array)
        # BLAS rounds a transposed matrix differently, and predictions are to come back bit for bit.
        return node | {"order": "F"} if array.flags.f_contiguous and not array.flags.c_contiguous else node

    def _pandas(self, value: pd.Index | pd.Series | pd.DataFrame, name: str) -> Any:
        if isinstance(value, pd.DataFrame):
            return self._node("frame", name, {"index": value.index, "columns": dict(value.items())})
        if isinstance(value, pd.Index):
            title = None if value.name is None else str(value.name)
            if isinstance(value, pd.RangeIndex):
                return {TYPE: "range", "start": value.start, "stop": value.stop, "step": value.step, "name": title}
            return self._node("index", name, {"values": storable(value), "name": title})
        if (column := np.asarray(value)).dtype.kind in "biuf":
            return self._array(column, name)
        codes, levels = pd.factorize(value)
        plain = [level if isinstance(level, str | int | float) else str(level) for level in levels.tolist()]
        return self._node("coded", name, {"codes": codes.astype(np.int32), "levels": plain})


def _same(first: Array, second: Array) -> bool:
    alike = (first.dtype, first.shape) == (second.dtype, second.shape)
    return alike and np.array_equal(first, second, equal_nan=first.dtype.kind == "f")


class Unpacker(NamedTuple):
    """It calls only what the schema lists, the public parts, NumPyro's distributions, and the `supplied` classes."""

    schema: Schema
    supplied: Mapping[str, Any]
    arrays: Mapping[str, Array]

    def unpack(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.unpack(item) for item in node]
        if not isinstance(node, dict):
            return node
        if node[TYPE] == "prior":
            return Reader(self.supplied, imports=False).read(node["spec"], Any, "a prior")
        if node[TYPE] == "array":
            return self._array(node)
        fields = {key: self.unpack(item) for key, item in node.items() if key != TYPE}
        if kind := self.schema.kinds.get(node[TYPE]):
            return (kind.build or kind.cls)(**fields)
        builders: dict[str, Callable[..., Any]] = {
            "part": self._part,
            "function": lambda name: self.schema.functions[name],
            "supplied": lambda name: self.supplied[name],
            "mapping": lambda keys, values: dict(zip(keys, values, strict=True)),
            "tuple": lambda items: tuple(items),
            "range": pd.RangeIndex,
            "index": lambda values, name: pd.Index(values.tolist() if values.dtype == object else values, name=name),
            "coded": lambda codes, levels: np.array([*levels, None], object)[codes],
            "frame": lambda index, columns: pd.DataFrame(columns, index, copy=False),
        }
        return builders[node[TYPE]](**fields)

    def _part(self, name: str, fields: dict[str, Any]) -> Part:
        maker = _public_parts().get(name) or self.supplied[name]
        if not (isinstance(maker, type) and issubclass(maker, Part)):
            raise TypeError(f"{name!r} must be the subclass of a part that the model was fitted with.")
        return maker(**fields)

    def _array(self, node: dict[str, Any]) -> Array:
        if "variable" in node:
            array = storable(self.arrays[node["variable"]])
        else:
            array = np.array(node["values"], object if node["dtype"] == TEXT else node["dtype"]).reshape(node["shape"])
        return np.asarray(array, order=node.get("order", "C"))[()]
