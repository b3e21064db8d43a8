"""A fitted `SignalClassifier` beside its signals. Draws are each group's snapshots."""

import zlib
from collections.abc import Hashable, Iterator
from typing import ClassVar, NamedTuple

import jax
import numpy as np
import numpyro
import pandas as pd
import xarray as xr
from scipy import stats

from latentia.examination import Examination, Meaning, Snapshots
from latentia.inference.diagnostics import spread_out
from latentia.inference.engines import PlugIn
from latentia.inference.leave_one_out import integrated_log_likelihood, leave_one_out, own_clouds
from latentia.inference.problem import Draw
from latentia.inference.signal_blocks import Batch, Stacks, take_rows
from latentia.inference.signal_fit import parameters_at
from latentia.inference.signal_residuals import Replica, replicate, statistics
from latentia.models.parts import Array
from latentia.models.samples import Table
from latentia.report import Variable, dataset
from latentia.signal_groups import Group

MOST_SAMPLES = 30_000
"""Statistics use a random set of signals with about this many samples."""
SLICE = 2048
"""Passes over all signals take this many at a time."""


class Piece(NamedTuple):
    """Some of one group's training signals."""

    group: Group
    rows: Array  # among all training signals
    table: Table
    batch: Batch
    draws: Draw  # (draw, ...), with these signals' coordinates alone

    @property
    def used(self) -> Array:
        return ~np.isnan(self.table.y)

    @property
    def units(self) -> Array:
        """What each used sample was divided by."""
        return np.broadcast_to(self.table.unit, len(self.rows))[self.table.owner[self.used]]

    @property
    def channels(self) -> pd.Categorical:
        """Of each used sample."""
        names = np.full(self.used.sum(), "", object)
        for k, name in enumerate(name for name in self.table.levels if name != "t"):
            names += " " * (k > 0) + np.array(self.table.levels[name], object)[self.table.columns[name][self.used]]
        return pd.Categorical(names)

    @property
    def owner(self) -> Array:
        """Each used sample's row among all training signals."""
        return self.rows[self.table.owner[self.used]]

    def at(self, coordinates: Array) -> "Piece":
        return self._replace(draws=self.draws._replace(coordinates=coordinates))

    def replicas(self, count: int, seed: int | None) -> Iterator[Replica]:
        """For `count` evenly spaced draws, used more than once if they are fewer. Without a seed, none simulates."""
        stacks, draws = Stacks(self.batch), self.draws
        for k, draw in enumerate(np.resize(spread_out(len(draws.coordinates), count), count)):
            with self.group.reading.precision():
                # Counts can be drawn only with the default generator.
                key = None if seed is None else jax.random.key(seed + k)
                found = replicate(
                    self.group.predictor.model, key, stacks, *take_rows((draws.coordinates, draws.noise), draw)
                )
            yield found


class Marginal(NamedTuple):
    """One parameter in one class."""

    label: int
    edges: Array
    masses: Array  # between the edges
    fitted: Array  # for each of the class's training signals


class SignalExamination(Examination):
    noun = "signal"
    meanings: ClassVar = {
        "size": Meaning("the residuals are larger than the noise allows", "the noise is overstated"),
        "tails": Meaning(
            "the residuals have heavier tails than the noise; try StudentTNoise, or look for a missing feature",
            "the residuals have lighter tails than the noise",
        ),
        "autocorrelation": Meaning(
            "neighbouring residuals are alike: the forward model lacks a feature, or the noise is correlated",
            "neighbouring residuals alternate in sign",
        ),
    }

    def pieces(self, rows: Array | None = None) -> Iterator[Piece]:
        """These training signals, or all."""
        for group in self.model._groups:
            chosen = np.arange(len(group.rows)) if rows is None else np.flatnonzero(np.isin(group.rows, rows))
            for places in (chosen[start : start + SLICE] for start in range(0, len(chosen), SLICE)):
                own = group.rows[places]
                table, labels = group.reading.table(self.model._signals[own]), group.problem.labels[places]
                inferred = self.model.label_distributions_[np.ix_(own, group.classes)].argmax(1)
                batch = Batch(group.reading.samples(table, group.model), np.where(labels < 0, inferred, labels))
                yield Piece(group, own, table, batch, group.snapshots).at(group.snapshots.coordinates[:, places])

    def uncertain(self, piece: Piece) -> Piece:
        """With drawn parameters where the engine fixed them, since a best fit's residuals are too small."""
        if not isinstance(self.model._engine, PlugIn):
            return piece
        group, coordinates = piece.group, np.array(piece.draws.coordinates)
        with group.reading.precision():
            for rows, _, cloud in own_clouds(group.predictor, piece.batch, self.model._seed):
                coordinates[:, rows] = cloud.coordinates[cloud.resample(len(coordinates))].swapaxes(0, 1)
        # Resampled points come in order, and one draw must not take every signal's wide proposal.
        order = np.random.default_rng(0).random(coordinates.shape[:2]).argsort(0)
        return piece.at(np.take_along_axis(coordinates, order[..., None], 0))

    def held_out_source(self) -> str:
        return "short refits of the population"

    def discrepancies(self, count: int) -> Iterator[dict[str, Array]]:
        lengths = self.model._signals.lengths
        order = np.random.default_rng(0).permutation(len(lengths))
        chosen = order[: np.searchsorted(np.cumsum(lengths[order]), MOST_SAMPLES) + 1]
        pieces = [self.uncertain(piece) for piece in self.pieces(chosen)]
        series = np.hstack([(piece.owner, piece.channels.codes) for piece in pieces])
        places = np.lexsort(series)
        follows = ~np.diff(series[:, places]).any(0)
        for parts in zip(
            *(piece.replicas(count, self.model._seed + k * count) for k, piece in enumerate(pieces)), strict=True
        ):
            residuals = np.hstack([(part.residuals, part.simulated_residuals) for part in parts])
            yield statistics(residuals, places[:-1][follows], places[1:][follows])

    def misfit(self) -> Array:
        """A signal's own noise level would hide its misfit, so all are given the typical one."""
        found = np.full(len(self.classes), np.nan)
        for piece in self.pieces():
            curve, coordinates = piece.group.model.curve, piece.draws.coordinates
            typical = np.median(piece.group.snapshots.coordinates[0], 0)
            coordinates = np.where(np.isin(curve.names, curve.of_noise), typical, coordinates)
            replicas = piece.at(coordinates).replicas(4, None)
            squares = pd.Series(np.mean([replica.residuals**2 for replica in replicas], 0))
            means = squares.groupby(piece.owner).mean()
            found[means.index] = np.sqrt(means)
        return found

    def snapshots(self) -> list[Snapshots]:
        return [Snapshots(g.classes, g.rows, g.snapshots.coordinates, g.snapshots.mixture) for g in self.model._groups]

    def marginals(self, name: str) -> Iterator[Marginal]:
        """For the classes that have a density of this parameter, over the range of their signals and a little more."""
        for group in self.model._groups:
            curve, mixture = group.model.curve, group.predictor.mixture
            if name not in curve.names[: curve.n_classed]:
                continue
            k = curve.names.index(name)
            centres, deviations = (
                group.snapshots.coordinates[..., k].mean(0),
                np.linalg.norm(mixture.tril[..., k, :], axis=-1),
            )
            low, high = np.quantile(group.snapshots.coordinates[..., k], [0.005, 0.995])
            margin = np.max([0.15 * (high - low), np.average(deviations, weights=np.exp(mixture.log_weights))])
            edges = np.linspace(low - margin, high + margin, 400)
            with group.reading.precision():
                values = parameters_at(curve, np.outer(np.r_[edges, centres], np.ones(len(curve.names))))[:, k]
            for own, label in enumerate(group.classes):
                below = stats.norm.cdf(edges[:, None], mixture.mean[own, :, k], deviations[own]) @ np.exp(
                    mixture.log_weights[own]
                )
                yield Marginal(
                    label, values[: len(edges)], np.diff(below), values[len(edges) :][self.classes[group.rows] == label]
                )

    def _simulate(self, pieces: Iterator[Piece], count: int) -> dict[str, Variable]:
        signals = self.model._signals
        found, owner = np.full((1, count, len(signals.samples)), np.nan, np.float32), signals.owner
        for k, piece in enumerate(pieces):
            places, units = np.flatnonzero(np.isin(owner, piece.rows))[piece.used], piece.units
            for draw, replica in enumerate(piece.replicas(count, self.model._seed + k * count)):
                found[0, draw, places] = replica.simulated * units
        return {"y": Variable(found, {"sample": range(len(owner))})}

    def prior(self, count: int) -> tuple[dict[str, Variable], dict[str, Variable]]:
        variables: dict[str, Variable] = {}
        drawn = {}
        for k, group in enumerate(self.model._groups):
            wanted = ["all_coordinates", "concentration", *group.problem.noise]
            with group.reading.precision():
                program = numpyro.infer.Predictive(group.problem.program, num_samples=count, return_sites=wanted)
                sites = jax.device_get(program(jax.random.key(self.model._seed + k)))
            noise = {site: sites.get(site, np.full(count, value)) for site, value in group.problem.noise.items()}
            drawn[group.prefix] = draws = Draw(sites["all_coordinates"], None, noise, None, None, None)
            variables |= group.variables(take_rows(draws, None), self.model._signals, self.model.classes_)
            if "concentration" in sites:
                variables[group.prefix + "concentration"] = Variable(sites["concentration"][None], {})

        def redrawn(piece: Piece) -> Piece:
            draws, places = drawn[piece.group.prefix], np.searchsorted(piece.group.rows, piece.rows)
            return piece._replace(draws=draws).at(draws.coordinates[:, places])

        return variables, self._simulate(map(redrawn, self.pieces()), count)

    @property
    def _n_snapshots(self) -> int:
        return min(len(group.snapshots.coordinates) for group in self.model._groups)

    def posterior_predictive(self, draws: Array) -> xr.Dataset:
        count = min(len(draws) * self.model.idata_["posterior"].sizes["chain"], self._n_snapshots)
        return dataset(self._simulate(map(self.uncertain, self.pieces()), count))

    def _log_likelihoods(self) -> Iterator[tuple[Array, Array]]:
        """Rows, and their (signal, draw) values in the signals' own units."""
        for group, rows, table, batch, draws in self.pieces():
            with group.reading.precision():
                found = integrated_log_likelihood(group.predictor, draws, batch, self.model._seed)
            counts = table.counts[:, None]
            yield rows, np.where(counts > 0, found - counts * np.log(np.reshape(table.unit, (-1, 1))), 0)

    def log_likelihood(self, draws: Array) -> xr.Dataset:
        """For all snapshots, whatever the `draws`: they are few enough, and importance sampling needs them."""
        found = np.empty((self._n_snapshots, len(self.ids)))
        for rows, values in self._log_likelihoods():
            found[:, rows] = values.T[spread_out(values.shape[1], len(found))]
        return dataset({"y": Variable(found[None], {"signal": self.ids})})

    def leave_one_out(self) -> Array:
        found = np.empty(len(self.ids))
        for rows, values in self._log_likelihoods():
            found[rows] = leave_one_out(values)
        return found

    def measure(self) -> Hashable:
        """Which samples are used, and whether some count as censored, which gives them a chance and not a density."""
        used, owner, censored = np.zeros(len(self.model._signals.samples), bool), self.model._signals.owner, False
        for piece in self.pieces():
            used[np.isin(owner, piece.rows)] = piece.used
            censored |= any("limit" in name or "ceiling" in name for name in piece.batch.samples.marks)
        return zlib.crc32(np.packbits(used).tobytes()), censored
