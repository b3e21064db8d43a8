"""Plots of a fit or a comparison. Each draws on the matplotlib axes given, or on new ones, and returns them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from scipy import linalg, special, stats
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from latentia.checks import examine
from latentia.distance_examination import DistanceExamination
from latentia.drawing import AS_TYPED, MOST_NAMED, add_legend, colour_of, name_ticks, one_axes, panels
from latentia.examination import Snapshots
from latentia.inference.diagnostics import spread_out
from latentia.models.mixture import Mixture
from latentia.models.parts import Array
from latentia.performance import performance, scored
from latentia.signal_examination import Piece, SignalExamination

MOST_OBJECTS = 300
MOST_POINTS = 5000
MOST_PANELS = 12


def _examine(model: Any, kind: Any, plot: str) -> Any:
    if not isinstance(examination := examine(model), kind):
        raise TypeError(f"{plot} does not apply to a {type(model).__name__}.")
    return examination


def plot_confusion(model: Any, ax: Axes | None = None) -> Axes:
    """Held-out objects by true and predicted class. The shade is the share of the true class."""
    if (found := performance(model.held_out_, model._labels)) is None:
        raise ValueError("No labelled object could be held out, so there is no confusion to plot.")
    ax, counts = one_axes(ax), found.confusion.to_numpy()
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts) if len(counts) <= MOST_NAMED else ():
        ax.text(column, row, str(count), ha="center", va="center", color="w" if shares[row, column] > 0.6 else "k")
    name_ticks(ax, np.arange(len(counts)), model.classes_)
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
    ax = one_axes(ax)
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


def _shared_clusters(group: Snapshots, label: int, places: Array) -> Array:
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
                blocks[index] = _in_order(_shared_clusters(group, label, places))
    ax, sizes = one_axes(ax), np.array([len(block) for block in blocks.values()])
    image = ax.imshow(linalg.block_diag(*blocks.values()), cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="chance of sharing a cluster")
    name_ticks(ax, np.cumsum(sizes) - (sizes + 1) / 2, model.classes_[list(blocks)])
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
    ax, shown = one_axes(ax), spread_out(len(model._labels), MOST_POINTS)
    coordinates = model.idata_["posterior"]["coordinates"].values
    draws = np.array([coordinates[place][shown, :2] for place in examination.places(200)], float)
    centres, colours = draws.mean(0), np.array([colour_of(k) for k in examination.classes[shown]])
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
        ax.contour(x, y, masses.reshape(x.shape), np.unique(levels), colors=[colour_of(k)], linewidths=[0.7, 1.4])
    add_legend(ax, model.classes_, map(colour_of, range(len(model.classes_))))
    more = f": 2 of {model.n_components_} components" * (model.n_components_ > 2)
    ax.set(xlabel="component 0", ylabel="component 1", aspect="equal", title=f"Embedding{more}")
    return ax


def plot_distances(model: Any, ax: Axes | None = None) -> Axes:
    """Observed distances against the posterior means of the true ones, for at most 5,000 pairs."""
    examination = _examine(model, DistanceExamination, "plot_distances")
    ax, pairs, classes = one_axes(ax), examination.sample(MOST_POINTS), examination.classes
    fitted = np.mean([examination.distances(examination.fitted(x, pairs)[0]) for x in examination.places(32)], 0)
    within, colours = classes[pairs.first] == classes[pairs.second], np.array(["#d95f02", "#4d4d4d"])
    observed = examination.distances(pairs.distances)
    ax.scatter(fitted, observed, s=6, c=colours[1 - within], alpha=0.35, linewidths=0, rasterized=True)
    ax.axline((0, 0), (fitted.max(), fitted.max()), color="k", linewidth=1)
    add_legend(ax, ["within a class", "between classes"], colours[: 1 + (~within).any()])
    ax.set(
        xlabel="fitted distance", ylabel="observed distance", title=f"{len(fitted):,} of {examination.n_pairs:,} pairs"
    )
    return ax


def plot_signals(model: Any, ids: Sequence[Any] | None = None, axes: Any = None) -> Array:
    """Training signals, one a panel, with their fitted means and 90% predictive bands, in a colour for each channel.

    Without `ids`: one of median fit for each class, and the worst. `axes` are one for each, or a figure to fill.
    """
    examination = _examine(model, SignalExamination, "plot_signals")
    if ids is None:
        misfit = pd.Series(examination.misfit()).dropna().sort_values()
        typical = [own.index[len(own) // 2] for _, own in misfit.groupby(examination.classes[misfit.index])]
        rows = list(dict.fromkeys([*typical[: MOST_PANELS - 1], misfit.index[-1]]))
    else:
        if missing := [name for name in ids if name not in examination.ids]:
            raise ValueError(f"No training signal has the ids {missing}.")
        rows = examination.ids.get_indexer_for(ids).tolist()
    axes = panels(axes, len(rows), (3.8, 2.8))
    for piece in map(examination.uncertain, examination.pieces(rows)):
        replicas = list(piece.replicas(200, model._seed))
        bands = np.quantile([replica.simulated for replica in replicas], [0.05, 0.95], axis=0)
        curves = np.vstack([piece.table.seen, np.mean([replica.mean for replica in replicas], 0), bands]) * piece.units
        for ax, row in zip(axes, rows, strict=True):
            if row in piece.rows:
                _draw_signal(ax, piece, np.searchsorted(piece.rows, row), curves)
                ax.set_title(f"{examination.ids[row]}, class {model.transduction_[row]}", **AS_TYPED)
    return axes


def _draw_signal(ax: Axes, piece: Piece, place: int, curves: Array) -> None:
    """`curves` are the observed values, the mean and the band's edges, for all the piece's samples."""
    table, channels = piece.table, piece.channels
    t = table.columns["t"][piece.used] + np.broadcast_to(table.origin, len(piece.rows))[place]
    own = np.flatnonzero(table.owner[piece.used] == place)
    shown = np.unique(channels.codes[own])
    for code in shown:
        samples, colour = own[channels.codes[own] == code], colour_of(code)
        observed, mean, low, high = curves[:, samples]
        ax.fill_between(t[samples], low, high, color=colour, alpha=0.25, linewidth=0, rasterized=True)
        ax.plot(t[samples], mean, color=colour, linewidth=1)
        ax.plot(t[samples], observed, ".", color=colour if len(shown) > 1 else "k", markersize=3, rasterized=True)
    add_legend(ax, channels.categories[shown], map(colour_of, shown))
    ax.set_xlabel("t")
    ax.locator_params("x", nbins=5)


def plot_parameters(model: Any, names: Sequence[str] | None = None, axes: Any = None) -> Array:
    """Each parameter's density in each class, with a tick for each training signal. Nuisances have none.

    Without `names`: the first twelve. `axes` are one for each, or a figure to fill.
    """
    examination = _examine(model, SignalExamination, "plot_parameters")
    curves = [group.model.curve for group in model._groups]
    known = list(dict.fromkeys(name for curve in curves for name in curve.names[: curve.n_classed]))
    if unknown := [name for name in names or () if name not in known]:
        raise ValueError(f"The classes have no density of {unknown}; they have of {known}.")
    names = names or known[:MOST_PANELS]
    axes = panels(axes, len(names), (3.8, 2.8))
    for ax, name in zip(axes, names, strict=True):
        found = list(examination.marginals(name))
        low, high = np.quantile(np.concatenate([marginal.fitted for marginal in found]), [0.01, 0.99])
        logged = high > 30 * low > 0 and all(marginal.edges[0] > 0 for marginal in found)
        for k, (label, edges, masses, fitted) in enumerate(found):
            widths = np.diff(np.log10(edges) if logged else edges)
            ax.plot((edges[1:] + edges[:-1]) / 2, masses / np.where(widths > 0, widths, np.nan), color=colour_of(label))
            ticks = fitted[spread_out(len(fitted), MOST_OBJECTS)]
            height = np.full(len(ticks), 0.025 + 0.1 * k / max(len(found), 3))
            ax.plot(ticks, height, "|", color=colour_of(label), transform=ax.get_xaxis_transform(), rasterized=True)
        curve = next(curve for curve in curves if name in curve.names)
        unit = "relative to the signal" if name in curve.times + curve.sizes else curve.units[curve.names.index(name)]
        ax.set_xlabel(name + f" ({unit})" * bool(unit), **AS_TYPED)
        ax.set(xscale="log" if logged else "linear", ylabel="density", yticks=[], ylim=(-0.15 * ax.get_ylim()[1], None))
    add_legend(axes[0], model.classes_, map(colour_of, range(len(model.classes_))))
    return axes


def plot_comparison(table: pd.DataFrame, ax: Axes | None = None, *, by: str | None = None) -> Axes:
    """Each variant's gap to the best, with one and two standard errors, on the "data" or the "labels".

    By default, on what the table was ranked by.
    """
    by = by or table.attrs.get("by", "data")
    prefix = {"data": "", "labels": "label_"}.get(by)
    if prefix is None or table[prefix + "elpd"].isna().all():
        raise ValueError(f'by must be "data" or "labels", and the table must have such scores; got {by!r}.')
    ax, places = one_axes(ax), np.arange(len(table))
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
