"""Models, parts and distributions as plain data, and back. An object is its `type` and its constructor's arguments."""

import inspect
import json
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, reduce
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.distributions import constraints, transforms
from sklearn.base import BaseEstimator

import latentia
from latentia.models.parts import Part, require_choice

TYPE = "type"
NUMPYRO = (dist.Distribution, transforms.Transform, constraints.Constraint)
OBJECTS = (BaseEstimator, Part, *NUMPYRO)
WORDS = {"class_prior": ["uniform"], "n_components": ["auto"]}
"""A part checks its own words when it is built, but an estimator would wait until `fit`."""


def _is_kind(value: Any, kinds: Any) -> bool:
    return isinstance(value, type) and issubclass(value, kinds)


@cache
def vocabulary() -> dict[str, Any]:
    """All that a `type` can name without an import: what latentia exports, and what NumPyro makes priors from."""
    found = {name: getattr(module, name) for module in (constraints, transforms) for name in module.__all__}
    found |= {name: getattr(latentia, name) for name in latentia.__all__ if name[0].isupper()}
    known = {name: x for name, x in found.items() if _is_kind(x, OBJECTS) or isinstance(x, constraints.Constraint)}
    # Some distributions, such as TruncatedNormal, are functions.
    return {"None": None} | {name: getattr(dist, name) for name in dist.__all__ if name[0].isupper()} | known


def _parameters(maker: Any) -> dict[str, inspect.Parameter]:
    if not callable(maker) or isinstance(maker, constraints.Constraint):
        return {}
    found = inspect.signature(maker if inspect.isfunction(maker) else maker.__init__).parameters
    return {k: p for k, p in found.items() if k not in ("self", "validate_args") and p.kind.name[:3] != "VAR"}


def _mentioned(annotation: Any) -> list[Any]:
    """Every class in an annotation."""
    return [get_origin(annotation) or annotation, *(x for inner in get_args(annotation) for x in _mentioned(inner))]


def _read_key(key: Any) -> Any:
    """Keys of TOML and JSON are text, and classes need not be: 1 is the number, and "1" with its quotes the text."""
    with suppress(ValueError, TypeError):
        if isinstance(value := json.loads(key), str | int | float):
            return value
    return key


def _write_key(key: Any) -> str:
    key = key.item() if isinstance(key, np.generic) else key
    if not isinstance(key, str | int | float):
        raise TypeError(f"A spec can't hold the key {key!r}: only text and numbers.")
    return (
        key if isinstance(key, str) and key != TYPE and _read_key(key) == key else json.dumps(key, ensure_ascii=False)
    )


class Writer(NamedTuple):
    code: dict[str, Any]
    """The user's own functions and classes by name; writing adds those that it meets."""

    def write(self, value: Any) -> Any:
        if value is None:
            return {TYPE: "None"}
        if isinstance(value, OBJECTS):
            return self._object(value)
        if isinstance(value, Mapping):
            return {_write_key(key): self.write(item) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [self.write(item) for item in value]
        if hasattr(value, "tolist"):
            return self.write(value.tolist())
        if isinstance(value, str | int | float):
            return value
        if callable(value):
            return self._name(value)
        raise TypeError(f"A spec can't hold {value!r}: only parts, distributions, functions, numbers and text.")

    def _object(self, value: Any) -> dict[str, Any]:
        names = [name for wanted in (value, type(value)) for name, known in vocabulary().items() if known is wanted]
        parameters = _parameters(vocabulary()[names[0]] if names else type(value))
        table = {TYPE: names[0] if names else self._name(type(value))}
        for name, parameter in parameters.items():
            if name.endswith("_matrix") and "scale_tril" in parameters:
                continue  # other ways to give the same matrix
            item = getattr(value, "base_dist" if name == "base_distribution" else name)
            if isinstance(value, BaseEstimator) and isinstance(item, pd.Series):
                item = item.to_dict()
            if callable(item) and not isinstance(item, OBJECTS) and Callable not in _mentioned(parameter.annotation):
                raise TypeError(f"A spec can't hold a function as {name} of {table[TYPE]}, unless that is a Callable.")
            written = self.write(item)
            # A distribution reads better with all of its numbers.
            shown = isinstance(value, dist.Distribution) and item is not None
            if shown or parameter.default is parameter.empty or written != Writer({}).write(parameter.default):
                table[name] = written
        return table

    def _name(self, code: Any) -> str:
        """`module:function` if that leads back to this very object, and otherwise a bare name that imports nothing."""
        for name, known in self.code.items():
            if known is code:
                return name
        module, path = getattr(code, "__module__", ""), getattr(code, "__qualname__", "function")
        found = reduce(lambda owner, step: getattr(owner, step, None), path.split("."), sys.modules.get(module))
        name = stem = f"{module}:{path}" if found is code else path.rpartition(".")[2].strip("<>")
        count = 1
        while name in self.code:
            name = f"{stem}_{(count := count + 1)}"
        self.code[name] = code
        return name


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"In {place}: {error}") from error


class Reader(NamedTuple):
    code: Mapping[str, Any]
    imports: bool

    def read(self, value: Any, annotation: Any, place: str) -> Any:
        """The annotation of the argument that the value is for says whether text names a part or a function."""
        mentioned = _mentioned(annotation)
        kinds = tuple(kind for kind in mentioned if _is_kind(kind, (Part, BaseEstimator)))
        if isinstance(value, str) and kinds:
            value = {TYPE: value}
        if isinstance(value, Mapping) and TYPE in value:
            return self._object(value, kinds, place)
        if isinstance(value, Mapping) and (not kinds or Mapping in mentioned):
            return {_read_key(key): self.read(item, annotation, f"{place}.{key}") for key, item in value.items()}
        with _at(place):
            if kinds and value is not None and not isinstance(value, kinds):
                raise ValueError(f"Expected a table with a `{TYPE}`, one of {_names(kinds)}; got {value!r}.")
            if isinstance(value, str) and Callable in mentioned:
                return self._find(value)
        return [self.read(item, Any, place) for item in value] if isinstance(value, list) else value

    def _object(self, table: Mapping[str, Any], kinds: tuple[type, ...], place: str) -> Any:
        given = {key: value for key, value in table.items() if key != TYPE}
        with _at(place):
            maker = self._maker(str(table[TYPE]), kinds)
            parameters = _parameters(maker)
            for key, value in given.items():
                require_choice("key", key, [*parameters, TYPE])
                if _is_kind(maker, BaseEstimator) and key in WORDS and isinstance(value, str):
                    require_choice(key, value, WORDS[key])
            if missing := [k for k, p in parameters.items() if p.default is p.empty and k not in given]:
                raise ValueError(f"{table[TYPE]} needs the keys {missing}.")
        if maker is None or isinstance(maker, constraints.Constraint):
            return maker
        ours = _is_kind(maker, (Part, BaseEstimator))
        given = {k: self.read(x, parameters[k].annotation if ours else Any, f"{place}.{k}") for k, x in given.items()}
        with _at(place):
            return maker(**(given if ours else {key: _for_numpyro(key, value) for key, value in given.items()}))

    def _maker(self, name: str, kinds: tuple[type, ...]) -> Any:
        if ":" not in name and (name in vocabulary() or name not in self.code):
            require_choice(TYPE, name, _names(kinds) if kinds and name != "None" else vocabulary())
            return vocabulary()[name]
        if not _is_kind(maker := self._find(name), kinds or OBJECTS):
            raise ValueError(f"{name!r} is not a class of the kind that belongs here.")
        return maker

    def _find(self, name: str) -> Any:
        short = name.rpartition(":")[2]
        remedy = f"Supply it with functions={{{short!r}: ...}}."
        if name in self.code or short in self.code:
            found = self.code.get(name, self.code.get(short))
        elif not self.imports:
            raise ValueError(f"The spec names {name!r}, and imports are off. {remedy}")
        elif ":" not in name:
            raise ValueError(f'{name!r} is not of the form "module:function", so it can\'t be imported. {remedy}')
        else:
            try:
                found = pkgutil.resolve_name(name)
            except (ImportError, AttributeError) as error:
                raise ValueError(f"{name!r} can't be imported: {error}. {remedy}") from error
        if not callable(found):
            raise ValueError(f"{name!r} is not a function; it is {found!r}.")
        return found


def _names(kinds: tuple[type, ...]) -> list[str]:
    return [name for name, maker in vocabulary().items() if _is_kind(maker, kinds)]


def _for_numpyro(key: str, value: Any) -> Any:
    if isinstance(value, str | Mapping):
        raise ValueError(f"{key} must be a number; got {value!r}.")
    if not isinstance(value, list) or any(isinstance(item, NUMPYRO) for item in value):
        return value
    return tuple(value) if key.endswith("_shape") else np.asarray(value, float)
