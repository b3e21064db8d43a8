"""Axes, colours and names, as all plots have them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from latentia.models.parts import Array

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For users' names, in which matplotlib would take dollar signs for mathematics."""
MOST_NAMED = 20
"""With more classes than this, legends and counts are left out."""


def panels(axes: Any, count: int, size: tuple[float, float]) -> Array:
    """The axes given, or as many of this size, in rows of up to three, on the figure given or on a new one."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.figure()
    if isinstance(axes, Figure):
        columns = min(count, 3 - (count == 4))
        rows = -(-count // columns)
        axes.set_size_inches(size[0] * columns, size[1] * rows)
        axes.set_layout_engine("constrained")
        axes = [axes.add_subplot(rows, columns, k + 1) for k in range(count)]
    if np.size(axes) < count:
        raise ValueError(f"This plot needs {count} axes; got {np.size(axes)}.")
    return np.ravel(axes)[:count]


def one_axes(ax: Axes | None) -> Axes:
    return panels(ax, 1, (6.4, 4.8))[0]


def colour_of(k: int) -> Any:
    return colormaps["tab20"]((2 * k + k // 10) % 20)


def add_legend(ax: Axes, names: Iterable[Any], colours: Iterable[Any]) -> None:
    handles = [Line2D([], [], color=colour, linewidth=3) for colour in colours]
    if 1 < len(handles) <= MOST_NAMED:
        # Names are set afterwards, since matplotlib drops those that start with an underscore.
        for text, name in zip(ax.legend(handles, ["name"] * len(handles)).get_texts(), names, strict=True):
            text.set(text=str(name), **AS_TYPED)


def name_ticks(ax: Axes, places: Array, names: Iterable[Any]) -> None:
    names = [str(name) for name in names]
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, names, **AS_TYPED | (slanted if sum(map(len, names)) > 30 else {}))
    ax.set_yticks(places, names, **AS_TYPED)
