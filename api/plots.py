"""Plots of a fit or a comparison. Each draws on the matplotlib axes given, or on new ones, and returns them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import linalg, special, stats
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from latentia.checks import examine
from latentia.distance_examination import DistanceExamination
from latentia.examination import Snapshots
from latentia.inference.diagnostics import spread_out
from latentia.models.mixture import Mixture
from latentia.models.parts import Array
from latentia.performance import performance, scored

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For users' names, in which matplotlib would take dollar signs for mathematics."""
MOST_OBJECTS = 300
MOST_POINTS = 5000
MOST_NAMED = 20
"""With more classes than this, legends and counts are left out."""


def _new_axes(count: int, size: tuple[float, float], figure: Figure | None = None) -> Array:
    """`count` axes of this size each, in rows of up to three."""
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    columns = min(count, 3)
    rows = -(-count // columns)
    figure.set_size_inches(size[0] * columns, size[1] * rows)
    figure.set_layout_engine("constrained")
    return np.array([figure.add_subplot(rows, columns, k + 1) for k in range(count)])


def _one(ax: Axes | None) -> Axes:
    return _new_axes(1, (6.4, 4.8))[0] if ax is None else ax


def _colour(k: int) -> Any:
    return colormaps["tab20"]((2 * k + k // 10) % 20)


def _legend(ax: Axes, names: Iterable[Any], colours: Iterable[Any]) -> None:
    handles = [Line2D([], [], color=colour, linewidth=3) for colour in colours]
    if 1 < len(handles) <= MOST_NAMED:
        # Names are set afterwards, since matplotlib drops those that start with an underscore.
        for text, name in zip(ax.legend(handles, ["name"] * len(handles)).get_texts(), names, strict=True):
            text.set(text=str(name), **AS_TYPED)


def _name_ticks(ax: Axes, places: Array, names: Iterable[Any]) -> None:
    names = [str(name) for name in names]
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, names, **AS_TYPED | (slanted if sum(map(len, names)) > 30 else {}))
    ax.set_yticks(places, names, **AS_TYPED)


def _examine(model: Any, kind: Any, plot: str) -> Any:
    if not isinstance(examination := examine(model), kind):
        raise TypeError(f"{plot} does not apply to a {type(model).__name__}.")
    return examination


def plot_confusion(model: Any, ax: Axes | None = None) -> Axes:
    """Held-out objects by true and predicted class. The shade is the share of the true class."""
    if (found := performance(model.held_out_, model._labels)) is None:
        raise ValueError("No labelled object could be held out, so there is no confusion to plot.")
    ax, counts = _one(ax), found.confusion.to_numpy()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts) if len(counts) <= MOST_NAMED else ():
        ax.text(column, row, str(count), ha="center", va="center", color="w" if shares[row, column] > 0.6 else "k")
    _name_ticks(ax, np.arange(len(counts)), model.classes_)
    title = f"Held-out error {found.error:.1%} (majority class: {found.majority_error:.1%})"
    ax.set(xlabel="predicted", ylabel="true", title=title)
    return ax


def plot_reliability(model: Any, ax: Axes | None = None) -> Axes:
    """How often a class was the true one, against its held-out probability, with 90% intervals."""
    probabilities, labels = scored(model.held_out_, model._labels)
    if not len(labels):
        raise ValueError("No labelled object could be held out, so there is no reliability to plot.")
    table = pd.DataFrame({"said": probabilities.ravel(), "true": np.eye(probabilities.shape[1])[labels].ravel()})
    bins = table.groupby(np.digitize(table["said"], np.linspace(0, 1, 11 if len(table) > 500 else 6)[1:-1]))
    means, hits, sizes = bins.mean(), bins["true"].sum(), bins.size()
    ax = _one(ax)
    ax.plot([0, 1], [0, 1], color="0.6", linestyle="--", linewidth=1)
    ax.vlines(means["said"], *(stats.beta.ppf(q, hits + 0.5, sizes - hits + 0.5) for q in (0.05, 0.95)))
    ax.plot(means["said"], means["true"], "o-")
    ax.set(xlabel="held-out probability of a class", ylabel="share in which it is the true class", aspect="equal")
    ax.set_title(f"Reliability, on {len(labels)} held-out objects")
    return ax


def _log_clusters(mixture: Mixture, points: Array) -> Array:
    """log p(point, cluster) as (cluster, point), for the leading coordinates that the points have."""
    dim = points.shape[1]
    tril = mixture.tril[:, :dim, :dim].astype(float)
    white = np.linalg.solve(tril, (points - mixture.mean[:, None, :dim]).mT)
    constant = mixture.log_weights - np.log(np.diagonal(tril, axis1=1, axis2=2)).sum(1) - dim / 2 * np.log(2 * np.pi)
    return constant[:, None] - (white**2).sum(1) / 2


def shared_clusters(group: Snapshots, label: int, places: Array) -> Array:
    """For these of a group's objects, taken to be of its class `label`, the chance that two share a cluster."""
    shared, dim = np.zeros((len(places), len(places))), group.mixtures.mean.shape[-1]
    for k, points in enumerate(group.coordinates[:, places, :dim]):
        # Given a draw's coordinates and mixture, the objects' clusters are independent.
        chances = special.softmax(_log_clusters(group.mixtures.take((k, label)), points), axis=0)
        shared += chances.T @ chances / len(group.coordinates)
    np.fill_diagonal(shared, 1)
    return shared


def plot_clusters(model: Any, ax: Axes | None = None) -> Axes:
    """How often two training objects share a cluster. They are ordered by class, then by likeness; at most 300 show."""
    examination, blocks = examine(model), {}
    classes = examination.classes
    shown = np.argsort(classes, kind="stable")[spread_out(len(classes), MOST_OBJECTS)]
    for group in examination.snapshots():
        for label, index in enumerate(group.classes):
            if len(places := np.flatnonzero(np.isin(group.rows, shown) & (classes[group.rows] == index))):
                blocks[index] = _in_order(shared_clusters(group, label, places))
    ax, sizes = _one(ax), np.array([len(block) for block in blocks.values()])
    image = ax.imshow(linalg.block_diag(*blocks.values()), cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="chance of sharing a cluster")
    _name_ticks(ax, np.cumsum(sizes) - (sizes + 1) / 2, model.classes_[list(blocks)])
    ax.set_title(f"Clusters of {sizes.sum()} training {examination.noun}s")
    return ax


def _in_order(shared: Array) -> Array:
    if len(shared) < 3:
        return shared
    order = hierarchy.leaves_list(hierarchy.linkage(squareform((1 - shared).clip(0), checks=False), "average"))
    return shared[np.ix_(order, order)]


def plot_embedding(model: Any, ax: Axes | None = None) -> Axes:
    """The first two coordinates of the training objects, with 90% ellipses, and contours of 50% and 90% of each class.

    An unlabelled object is hollow, in the colour of its inferred class.
    """
    examination = _examine(model, DistanceExamination, "plot_embedding")
    if model.n_components_ < 2:
        raise ValueError("plot_embedding needs at least two components.")
    ax, shown = _one(ax), spread_out(len(model._labels), MOST_POINTS)
    coordinates = model.idata_["posterior"]["coordinates"].values
    draws = np.array([coordinates[place][shown, :2] for place in examination.places(200)], float)
    centres, colours = draws.mean(0), np.array([_colour(k) for k in examination.classes[shown]])
    offsets = (draws - centres).swapaxes(0, 1)
    variances, directions = np.linalg.eigh(offsets.mT @ offsets / len(draws))
    minor, major = 2 * np.sqrt(stats.chi2.ppf(0.9, 2) * variances.clip(0)).T
    angles = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
    placing: dict[str, Any] = {"units": "xy", "offsets": centres, "offset_transform": ax.transData, "rasterized": True}
    ax.add_collection(EllipseCollection(minor, major, angles, **placing, facecolors=colours, alpha=0.2))
    faces = np.where(model._labels[shown, None] < 0, 1.0, colours)
    ax.scatter(centres[:, 0], centres[:, 1], 14, faces, edgecolors=list(colours), linewidths=0.8, rasterized=True)

    margin, mixtures = 0.3 * np.ptp(centres, axis=0).max(), examination.snapshots()[0].mixtures
    x, y = np.meshgrid(*np.linspace(centres.min(0) - margin, centres.max(0) + margin, 100).T)
    grid = np.c_[x.ravel(), y.ravel()] / model._coordinate_unit
    for k in range(len(model.classes_)):
        masses = sum(np.exp(_log_clusters(mixtures.take((draw, k)), grid)).sum(0) for draw in range(len(mixtures.mean)))
        masses *= np.prod(grid[101] - grid[0]) / len(mixtures.mean)
        highest = np.sort(masses)[::-1]
        levels = highest[np.searchsorted(np.cumsum(highest), [0.9, 0.5]).clip(0, len(highest) - 1)]
        ax.contour(x, y, masses.reshape(x.shape), np.unique(levels), colors=[_colour(k)], linewidths=[0.7, 1.4])
    _legend(ax, model.classes_, map(_colour, range(len(model.classes_))))
    more = f": 2 of {model.n_components_} components" * (model.n_components_ > 2)
    ax.set(xlabel="component 0", ylabel="component 1", aspect="equal", title=f"Embedding{more}")
    return ax


def plot_distances(model: Any, ax: Axes | None = None) -> Axes:
    """Observed distances against the posterior means of the true ones, for at most 5,000 pairs."""
    examination = _examine(model, DistanceExamination, "plot_distances")
    ax, pairs, classes = _one(ax), examination.sample(MOST_POINTS), examination.classes
    fitted = np.mean([examination.distances(examination.fitted(x, pairs)[0]) for x in examination.places(32)], 0)
    within, colours = classes[pairs.first] == classes[pairs.second], np.array(["#d95f02", "#4d4d4d"])
    observed = examination.distances(pairs.distances)
    ax.scatter(fitted, observed, s=6, c=colours[1 - within], alpha=0.35, linewidths=0, rasterized=True)
    ax.axline((0, 0), (fitted.max(), fitted.max()), color="k", linewidth=1)
    _legend(ax, ["within a class", "between classes"], colours[: 1 + (~within).any()])
    ax.set(
        xlabel="fitted distance", ylabel="observed distance", title=f"{len(fitted):,} of {examination.n_pairs:,} pairs"
    )
    return ax


def plot_comparison(table: pd.DataFrame, ax: Axes | None = None, *, by: str | None = None) -> Axes:
    """Each variant's gap to the best, with one and two standard errors, on the "data" or the "labels".

    By default, on what the table was ranked by.
    """
    by = by or table.attrs.get("by", "data")
    prefix = {"data": "", "labels": "label_"}.get(by)
    if prefix is None or table[prefix + "elpd"].isna().all():
        raise ValueError(f'by must be "data" or "labels", and the table must have such scores; got {by!r}.')
    ax, places = _one(ax), np.arange(len(table))
    gaps, errors = table[prefix + "elpd_diff"], table[prefix + "dse"]
    ax.axvline(0, color="0.6", linestyle="--", linewidth=1)
    for multiple, width in ((2, 1), (1, 3)):
        ax.hlines(places, gaps - multiple * errors, gaps + multiple * errors, linewidth=width)
    ax.plot(gaps, places, "o")
    names = [f"{name}{' (failed)' * bool(why)}" for name, why in table["failure"].items()]
    ax.set_yticks(places, names, **AS_TYPED)
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel="held-out log probability, less the best variant's")
    ax.set_title(f"Prediction of the {by}")
    return ax
