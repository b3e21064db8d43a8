"""Classes that share a forward model, from users' signals to arrays and back."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from latentia.columns import Columns, shared_grid
from latentia.inference.diagnostics import spread_out
from latentia.inference.discriminants import Features
from latentia.inference.engines import Engine
from latentia.inference.held_out import refit_without
from latentia.inference.interrupts import heeding_interrupts
from latentia.inference.noise_fit import fit_noise
from latentia.inference.probe import Habits, examine
from latentia.inference.problem import Draw
from latentia.inference.signal_blocks import Batch
from latentia.inference.signal_fit import fit_signals, parameters_at
from latentia.inference.signal_prediction import Effort, Estimate, Fitted, SignalPredictor
from latentia.inference.signal_sampler import SignalProblem
from latentia.memory import require_for_signals
from latentia.models.forward import Curve, ForwardModel
from latentia.models.noise import Noise, PoissonNoise
from latentia.models.parts import Array
from latentia.models.populations import Population
from latentia.models.samples import Layout, Samples, Table
from latentia.models.signals import SignalModel
from latentia.report import Variable, population_variables
from latentia.signals import Signals


class Reading(NamedTuple):
    """How a group takes signals, as fixed by its training signals."""

    forward: ForwardModel
    columns: Columns
    layout: Layout
    double: bool  # whether it computes in float64

    def precision(self, new: Table | None = None) -> AbstractContextManager:
        """Float64 if the training signals needed it, or if float32 would lose the `new` signals' times."""
        t = np.zeros(1) if new is None or self.forward.trusted else new.columns["t"]
        return jax.enable_x64(True) if self.double or np.abs(t.astype(np.float32) - t).max() > 1e-3 else nullcontext()

    def table(self, signals: Signals, noises: Sequence[Noise] = ()) -> Table:
        table = self.forward.prepare(self.columns.table(signals))
        for noise in noises:
            bad, reason = noise.impossible(table.y)
            signals.refuse(bad, "y", reason)
        return table

    def samples(self, table: Table, model: SignalModel) -> Samples:
        return self.layout.cut(table, model.marks(table))

    @classmethod
    def learn(cls, forward: ForwardModel, signals: Signals, columns: Columns) -> tuple["Reading", Table, Curve]:
        reading = cls(forward, columns, Layout(None), double=False)
        table = reading.table(signals)
        if not len(table.seen):
            raise ValueError("The signals of a class's forward model are all NaN.")
        curve, habits, t = forward.resolve(table), Habits(), table.columns["t"]
        constants = tuple(
            name for name in reading.columns.names if name not in table.levels and table.is_constant(name)
        )
        if not forward.trusted:
            # The earliest and the latest signal, and a few others.
            owner, times = table.owner[~np.isnan(table.y)], t[~np.isnan(table.y)]
            tried = owner[[times.argmin(), times.argmax(), *np.resize(spread_out(len(owner), 6), 6)]]
            habits = examine(curve, reading.table(signals[tried]), constants)
        divisible = habits.pointwise and curve.guess is None
        width = 1 << max(3, int(table.lengths.mean() / 4).bit_length()) if divisible else None
        layout = Layout(width, shared_grid(t, table.lengths), constants, habits.paddable)
        return reading._replace(layout=layout, double=habits.double or forward.too_fine(table)), table, curve


class Outcome(NamedTuple):
    """(signal, class, ...) arrays."""

    estimate: Estimate  # in the signals' own units
    strangeness: Array
    counts: Array  # (signal,): the samples that were used
    features: Features


@dataclass
class Group:
    """Its classes share hyperparameters, and know nothing of other groups."""

    prefix: str  # of its names in the program and in `idata_`; empty when there is one group
    classes: Array
    rows: Array  # its training signals
    reading: Reading
    problem: SignalProblem
    snapshots: Draw
    predictor: SignalPredictor
    misfit: float

    @property
    def model(self) -> SignalModel:
        return self.problem.model

    def _fit(self, signals: Signals) -> tuple[Table, list[Fitted]]:
        table = self.reading.table(signals, self.model.noises)
        samples = self.reading.samples(table, self.model)
        if samples.owner is None and self.problem.samples.owner is not None:
            samples = samples._replace(owner=np.arange(len(signals)))  # short signals share the long ones' code
        with self.reading.precision(table):
            return table, self.predictor.fit(samples, len(signals))

    def _features(self, fitted: list[Fitted]) -> Features:
        best, dim = fitted[0].fits.best, self.model.curve.n_classed
        return Features(best.mode[:, :dim].astype(float), best.variance[:, :dim])

    def features(self, signals: Signals) -> Features:
        return self._features(self._fit(signals)[1])

    def predict(self, signals: Signals, seed: int, effort: Effort) -> Outcome:
        table, fitted = self._fit(signals)
        with self.reading.precision(table):
            found, counts = self.predictor.predict(fitted, seed, effort), table.counts
        strangeness = self.predictor.strangeness(fitted, found.log_likelihood, counts)

        def physical(values: Array, table: Table) -> Array:
            if not effort.moments:
                return values
            return np.moveaxis(self.model.curve.physical(np.moveaxis(values, 0, -2), table), -2, 0)

        some = (counts > 0)[:, None]
        estimate = Estimate(
            np.where(some, found.log_likelihood - (counts * np.log(table.unit))[:, None], 0),
            found.error * some,
            physical(found.mean, table),
            physical(np.sqrt(found.variance), table._replace(origin=0.0)) ** 2,
            physical(found.draws, table),
        )
        return Outcome(estimate, strangeness, counts, self._features(fitted))

    def variables(self, draws: Draw, signals: Signals, classes: Array) -> dict[str, Variable]:
        """For `idata_`, from all the training signals and all the classes."""
        model, curve, own = self.model, self.model.curve, signals[self.rows]
        with self.reading.precision():
            parameters = parameters_at(curve, draws.coordinates)
        if curve.times or curve.sizes:
            parameters = curve.physical(parameters, self.reading.table(own))
        variables = population_variables(draws, classes[self.classes], self.prefix + "class")
        for k, noise in enumerate(model.noises):
            suffix = "" if len(model.noises) == 1 else f"_{classes[self.classes[k]]}"
            shared = [name for name in noise.priors if name != noise.own_level]
            variables |= {f"noise_{name}{suffix}": Variable(draws.noise[model.site(name, k)], {}) for name in shared}
        for k, name in enumerate(curve.names):
            taken = name in variables or name in ("signal", "class", "chain", "draw")
            variables[f"parameter_{name}" if taken else name] = Variable(
                parameters[..., k], {self.prefix + "signal": own.ids}
            )
        return {self.prefix + name: variable for name, variable in variables.items()}

    def without(self, left_out: Array, engine: Engine, seed: int) -> "Group":
        """A copy that predicts as if it had not seen the training signals marked in `left_out`."""
        with self.reading.precision():
            posterior = refit_without(self.problem, left_out[self.rows], engine, seed)
        predictor = SignalPredictor.build(self.model, posterior)
        # Noise that all classes share tells of no label, and the long run knows it better.
        shared = len(self.model.noises) == 1 and not self.prefix
        return replace(self, predictor=predictor.replace(noise=self.predictor.noise) if shared else predictor)


def parameter_units(groups: list[Group], of_noise: bool = True) -> dict[str, str]:
    """Of every group's parameters by name, with the levels of noise last."""
    return {
        name: unit
        for last in range(1 + of_noise)
        for curve in (group.model.curve for group in groups)
        for name, unit in zip(curve.names, curve.units, strict=True)
        if (name in curve.of_noise) == last
    }


def join_features(features: list[Features]) -> Features:
    return Features(*map(np.hstack, zip(*features, strict=True)))


def predict_all(groups: list[Group], signals: Signals, seed: int, effort: Effort) -> Outcome:
    """For all classes in order, with NaN for the parameters that a class lacks."""
    outcomes = [group.predict(signals, seed, effort) for group in groups]
    names = parameter_units(groups) if effort.moments else {}

    def widened(group: Group, outcome: Outcome) -> tuple[Estimate, Array]:
        own, found = group.model.curve.names, outcome.estimate
        places = np.array([own.index(name) if name in own else -1 for name in names], int)
        values = (np.where(places >= 0, x[..., places], np.nan) for x in found[2:])
        return Estimate(*found[:2], *values), outcome.strangeness

    order = np.argsort(np.concatenate([group.classes for group in groups]))
    joined = jax.tree.map(lambda *x: np.concatenate(x, 1)[:, order], *map(widened, groups, outcomes))
    counts = np.max([outcome.counts for outcome in outcomes], 0)
    return Outcome(joined[0], joined[1], counts, join_features([outcome.features for outcome in outcomes]))


@heeding_interrupts()
def pose(
    forward: ForwardModel,
    noises: Sequence[Noise | None],
    population: Population,
    signals: Signals,
    labels: Array,
    columns: Columns,
    engine: Engine,
) -> tuple[Reading, SignalProblem, float]:
    """Resolve a group's model on its training signals, fit each of them alone, and measure the misfit."""
    reading, table, curve = Reading.learn(forward, signals, columns)
    require_for_signals(signals.lengths, len(curve.names), engine)
    declared = [noise or forward.default_noise(table) for noise in noises]
    if curve.sizes and any(isinstance(noise, PoissonNoise) for noise in declared):
        raise ValueError(
            f"{forward!r} rescales each signal, which PoissonNoise can't follow. Give yerr = sqrt(y) instead."
        )
    reading.table(signals, declared)
    model = SignalModel(curve, tuple(noise.resolve(table) for noise in declared), population, int(labels.max()) + 1)
    # A prior given by hand is for the coordinates that the user knows of.
    may_differ = len(noises) == 1 and population.base is None and declared[0].leaves_open(model.noises[0].level)

    def batch(model: SignalModel) -> Batch:
        return Batch(reading.samples(table, model), labels)

    other = None
    if may_differ:
        curve, level = forward.for_misfits(curve, model.noises[0])
        other = model.replace(curve=curve, noises=(level,))
    with reading.precision():
        model, noise, misfit = fit_noise(model, batch, table.counts, other)
        fits = fit_signals(model, noise, batch(model))
        signals.refuse(
            ~np.isfinite(fits.log_mass[table.owner, 0]) & signals.observed,
            "y",
            "the model gives no finite likelihood for this signal. Check that the forward function is finite over its "
            "parameters' ranges, and positive if the noise is for powers or counts",
        )
        return reading, SignalProblem.build(model, noise, batch(model), fits), misfit
