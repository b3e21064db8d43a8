"""Parts: small immutable pytrees that print and compare by what they declare."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias, dataclass_transform

import jax
import numpy as np
import numpyro
from numpyro.distributions import Distribution

Array: TypeAlias = Any
"""A JAX or NumPy array. Kernels take either, and everything that a fit keeps is NumPy."""

Value: TypeAlias = Any
"""A number or array (fixed), a NumPyro distribution (learned under it), or None (learned under a default)."""


def static(**options: Any) -> Any:
    """A field that shapes the computation, so that changing it recompiles. Other fields are traced."""
    return dataclasses.field(metadata={"static": True}, **options)


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass
class _Ordered:
    """Flattens a distribution by its fields' names, and unflattens to the distribution itself.

    NumPyro takes them in the order of a set, so each process would compile its own code and miss the cache on disk.
    """

    prior: Distribution

    def tree_flatten(self) -> tuple[list[Any], Any]:
        values, rest = self.prior.tree_flatten()
        fields = dict(zip(self.prior.gather_pytree_data_fields(), values, strict=True))
        return [_in_order(fields)], (type(self.prior), rest)

    @staticmethod
    def tree_unflatten(settings: Any, children: Any) -> Distribution:
        (kind, rest), (fields,) = settings, children
        return kind.tree_unflatten(rest, [fields[name] for name in kind.gather_pytree_data_fields()])


def _in_order(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_in_order, value))
    if type(value) is dict:
        return {name: _in_order(item) for name, item in value.items()}
    return _Ordered(value) if isinstance(value, Distribution) else value


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static, dataclasses.field))
class Part:
    """Subclasses are frozen dataclasses and pytrees. `check` runs when a user builds one, not when JAX does."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        traced = [f.name for f in cls._fields() if not f.metadata.get("static")]
        fixed = [f.name for f in cls._fields() if f.metadata.get("static")]

        def flatten(part: Part) -> tuple[list[Any], tuple[Any, ...]]:
            return [_in_order(getattr(part, name)) for name in traced], tuple(getattr(part, name) for name in fixed)

        def unflatten(settings: tuple[Any, ...], leaves: Any) -> Part:
            part = object.__new__(cls)
            vars(part).update(zip([*fixed, *traced], [*settings, *leaves], strict=True))
            return part

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    @classmethod
    def _fields(cls: Any) -> tuple[dataclasses.Field[Any], ...]:
        return dataclasses.fields(cls)

    def __post_init__(self) -> None:
        self.check()

    def check(self) -> None:
        """Raise if the declared values make no sense."""

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        part = object.__new__(type(self))
        vars(part).update(vars(self), **changes)
        return part

    def with_defaults(self, **defaults: Any) -> Self:
        """A copy in which the fields left as None take these values."""
        return self.replace(**{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and _spec(self) == _spec(other)

    def __hash__(self) -> int:
        return hash(_spec(self))

    def __repr__(self) -> str:
        shown = {f.name: getattr(self, f.name) for f in self._fields() if _spec(getattr(self, f.name)) != f.default}
        return _call(type(self).__name__, shown)


def _arguments(value: Part | Distribution) -> dict[str, Any]:
    if isinstance(value, Part):
        return {f.name: getattr(value, f.name) for f in value._fields()}
    names = [name for name in value.arg_constraints if name not in ("rate_matrix", "scale_tril")]
    if names:
        return {name: getattr(value, name) for name in names}
    base = {"base": value.base_dist} if hasattr(value, "base_dist") else {}
    steps = getattr(value, "transforms", [])
    return base | {type(step).__name__: np.array(jax.tree.leaves(step)) for step in steps}


def _spec(value: Any) -> Any:
    """A hashable value that is equal for equal declarations. NumPyro's distributions compare by identity."""
    if isinstance(value, Part):
        return type(value), _spec(_arguments(value))
    if isinstance(value, Distribution):
        return type(value), value.shape(), _spec(jax.tree.leaves(value))
    if isinstance(value, Mapping):
        return tuple((name, _spec(item)) for name, item in value.items())
    if hasattr(value, "tolist"):
        return _spec(value.tolist())
    return tuple(map(_spec, value)) if isinstance(value, list | tuple | range) else value


def _call(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={_show(item)}' for key, item in arguments.items())})"


def _show(value: Any) -> str:
    if isinstance(value, Distribution):
        return _call(type(value).__name__, _arguments(value))
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_show(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float | np.ndarray | np.generic | jax.Array):
        text = np.array2string(np.asarray(value), separator=", ", threshold=12, formatter={"all": "{:.4g}".format})
        return " ".join(text.split())
    return getattr(value, "__name__", None) or repr(value)


def is_learned(value: Value) -> bool:
    return isinstance(value, Distribution)


def sample_or_fix(name: str, value: Value) -> Array:
    """In a program: a site if the value is learned, and the value itself if it is fixed."""
    return numpyro.sample(name, value.to_event()) if is_learned(value) else value


def require_above(name: str, value: Value, bound: float = 0.0) -> None:
    """Raise unless a fixed value, or the whole support of its prior, lies above the bound."""
    if value is None:
        return
    if is_learned(value):
        if not np.all(np.asarray(getattr(value.support, "lower_bound", -np.inf)) >= bound):
            raise ValueError(f"The prior of {name} must allow only values above {bound:g}; got {_show(value)}.")
    elif np.asarray(value).dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a number or a NumPyro distribution; got {value!r}.")
    elif not np.all(np.isfinite(value) & (np.asarray(value) > bound)):
        raise ValueError(f"{name} must be finite and above {bound:g}; got {_show(value)}.")


def require_choice(name: str, value: Any, options: Iterable[Any]) -> None:
    """Raise unless the value is one of the options, and name the nearest of them."""
    if value in (options := list(options)):
        return
    words = {str(option).lower(): option for option in options if option is not None}
    nearest = [words[word] for word in difflib.get_close_matches(str(value).lower(), words, 8, cutoff=0)]
    hint = f" The nearest valid one is {nearest[0]!r}." if nearest else ""
    others = f" Others are {', '.join(map(repr, nearest[1:]))}." if nearest[1:] else ""
    raise ValueError(f"Unknown {name} {value!r}.{hint}{others}")


def require_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}.")
