"""Specs: a whole model, and named variants of it, as a dict or a TOML document."""

import difflib
import tomllib
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import tomlkit
from sklearn.base import BaseEstimator

from latentia.declarations import TYPE, Reader, Writer, vocabulary
from latentia.models.parts import require_choice

Source: TypeAlias = Mapping[str, Any] | str | PathLike[str]
Functions: TypeAlias = Mapping[str, Callable[..., Any]] | None

BASE = "base"
SHIPPED = {
    "davy_tourneret": """
        type = "SignalClassifier"
        forward = { type = "Brown", mission = "jason" }
        noise = { type = "SpeckleNoise", looks = 100.0 }
        population = { type = "DirichletProcess", base = "NormalInverseWishart" }
        inference = "Gibbs"
        class_prior = "uniform"
        calibrate = false

        [variants]
        parametric.population = { type = "Gaussian", base = "NormalInverseWishart" }
    """,
    "saint_pierre": """
        type = "DissimilarityClassifier"
        n_components = 2
        error = { type = "DistanceError", scale = "within_between", tails = "normal", power = 1.0 }
        population = "Gaussian"
        inference = { type = "PlugIn", maximum_likelihood = true }

        [variants]
        shared.error.scale = "shared"
        per_class.error.scale = "per_class"
        joint.inference = "Gibbs"
    """,
}


def from_spec(source: Source, variant: str = BASE, *, functions: Functions = None, imports: bool = True) -> Any:
    """An unfitted model from a dict, the path of a TOML file, or a name: "davy_tourneret" or "saint_pierre".

    A function that the spec names as "module:function" is taken from `functions`, by that name or by its last part, or
    else imported, which runs that module. With `imports=False`, no code runs but the library's, NumPyro's and yours.
    """
    tables = _tables(source)
    require_choice("variant", variant, tables)
    place = "spec" if variant == BASE else f"spec.variants.{variant}"
    if TYPE not in tables[variant] or tables[variant][TYPE] == "None":
        raise ValueError(f'A spec needs {TYPE} = "SignalClassifier" or {TYPE} = "DissimilarityClassifier".')
    return Reader(functions or {}, imports).read(tables[variant], BaseEstimator, place)


def variants_from_spec(source: Source, *, functions: Functions = None, imports: bool = True) -> dict[str, Any]:
    """Every model of a spec by name, "base" first. The arguments are those of `from_spec`."""
    document = _document(source)
    return {name: from_spec(document, name, functions=functions, imports=imports) for name in _tables(document)}


def from_toml(text: str, variant: str = BASE, *, functions: Functions = None, imports: bool = True) -> Any:
    """`from_spec` for the text of a TOML document."""
    return from_spec(tomllib.loads(text), variant, functions=functions, imports=imports)


def to_spec(model: BaseEstimator, *, functions: Functions = None) -> dict[str, Any]:
    """What was declared, without the defaults, as data that JSON and TOML can hold.

    A function takes its name in `functions`, or else "module:function". One that no import would find, such as a
    lambda, gets a bare name, and must be supplied to `from_spec`.
    """
    return Writer(dict(functions or {})).write(model)


def functions_of(model: BaseEstimator) -> dict[str, Callable[..., Any]]:
    """The user's functions and classes under their names in `to_spec(model)`: what `from_spec` would have to find."""
    writer = Writer({})
    writer.write(model)
    return writer.code


def to_toml(model: BaseEstimator, *, functions: Functions = None) -> str:
    """`to_spec` as the text of a TOML document."""
    return tomlkit.dumps(_laid_out(to_spec(model, functions=functions), section=True))


def _document(source: Source) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    if isinstance(source, str) and source in SHIPPED:
        return tomllib.loads(SHIPPED[source])
    if isinstance(source, str) and source.isidentifier() and not Path(source).exists():
        require_choice("spec", source, SHIPPED)
    with Path(source).open("rb") as file:
        try:
            return tomllib.load(file)
        except ValueError as error:
            raise ValueError(f"{source} is not a TOML document in UTF-8: {error}") from error


def _tables(source: Source) -> dict[str, Any]:
    base = dict(_document(source))
    variants = base.pop("variants", {})
    for key in difflib.get_close_matches("variants", map(str, base), cutoff=0.75):
        require_choice("key", key, ["variants"])
    if not (isinstance(variants, Mapping) and all(isinstance(changes, Mapping) for changes in variants.values())):
        raise ValueError(f"variants must hold a table of changes for each name; got {variants!r}.")
    return {BASE: base} | {name: _override(base, changes) for name, changes in variants.items()}


def _override(base: Any, changes: Any) -> Any:
    """A table without a type changes only the keys that it has. Anything else replaces what was there."""
    if isinstance(base, str) and base in vocabulary():
        base = {TYPE: base}
    if not (isinstance(base, Mapping) and isinstance(changes, Mapping)) or TYPE in changes:
        return changes
    return {**base, **{key: _override(base.get(key), value) for key, value in changes.items()}}


def _laid_out(value: Any, section: bool) -> Any:
    """Tables that hold tables are sections, and the rest take one line each."""
    if not isinstance(value, dict):
        return value
    nested = {key: isinstance(x, dict) and any(isinstance(y, dict) for y in x.values()) for key, x in value.items()}
    if TYPE not in value:
        # Sections must follow plain keys, and the order of a mapping matters, so its entries are all laid out alike.
        nested = dict.fromkeys(value, any(nested.values()) and all(isinstance(x, dict) for x in value.values()))
    table = tomlkit.table() if section else tomlkit.inline_table()
    for key in sorted(value, key=lambda key: section and nested[key]):
        table[key] = _laid_out(value[key], section and nested[key])
    return table
