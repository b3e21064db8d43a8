"""New objects, from their distances to the training objects: their coordinates and all else are integrated out."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from latentia.inference.batches import map_blocks, pad_rows, padded_size
from latentia.inference.compiling import ONE_CORE, hasty_jit
from latentia.inference.diagnostics import spread_out
from latentia.inference.integrals import Prediction, average, integrate
from latentia.inference.observed import Matrix, in_chunks
from latentia.inference.pairs import cross_lengths, with_slope
from latentia.inference.problem import Draw, Posterior
from latentia.inference.random import make_key
from latentia.inference.surrogate import climb, linearise
from latentia.models.distances import DistanceError
from latentia.models.linalg import batch_last, inverse_root, matmul, matvec, squared_norm, stored
from latentia.models.mixture import Mixture
from latentia.models.parts import Array, Part

BLOCK = 16
DRAWS = 32
REPEATS = 4
"""A point estimate has no draws to average over, and is repeated only to steady the integral."""
POINTS = 16
RIDGE = 0.02


def pad_objects(draws: Draw) -> Draw:
    size = padded_size(draws.labels.shape[1])
    coordinates, labels = (pad_rows(x.swapaxes(0, 1), size, 0).swapaxes(0, 1) for x in draws[:2])
    return draws._replace(coordinates=coordinates, labels=labels)


def _lengths(points: Array, anchors: Array) -> Array:
    """Fused with these, the densities would not be vectorised."""
    return stored(cross_lengths(stored(points), batch_last(anchors, 1).T))


class DistancePredictor(Part):
    error: DistanceError
    draws: Draw  # aligned, and padded with objects at no known distance
    prior_precision: Array  # of all the coordinates together; it steadies the search for a new object's place

    @classmethod
    def build(cls, error: DistanceError, posterior: Posterior) -> "DistancePredictor":
        n_draws, n, dim = posterior.snapshots.coordinates.shape
        assert posterior.snapshots.mixture is not None
        size = REPEATS if np.ptp(posterior.snapshots.mixture.mean, axis=0).max() < 1e-5 else DRAWS
        rows = np.resize(spread_out(n_draws, size), size)
        draws = jax.tree.map(lambda x: x[rows], posterior.snapshots._replace(stats=None))
        covariance = (draws.coordinates.mT @ draws.coordinates).mean(0) / n + error.floor**2 * np.eye(dim)
        return cls(error, pad_objects(draws), np.linalg.inv(covariance) / 2)

    def predict(self, matrix: Matrix, seed: int) -> Prediction:
        """Every object gets the same random numbers, whatever its batch."""
        compiled = partial(_predict_block, jax.device_put(self), make_key(seed))
        if not sparse.issparse(matrix):
            rows = pad_rows(matrix.T, self.draws.labels.shape[1], np.nan).T, None
            return Prediction(*(x.astype(float) for x in map_blocks(compiled, rows, BLOCK)))

        # Rows go together by length, so that a landmark's long row doesn't lengthen the others.
        widths = 2 ** np.ceil(np.log2(np.maximum(np.diff(matrix.indptr), 16))).astype(int)
        parts = [
            map_blocks(compiled, in_chunks(matrix[widths == width], width, np.ones(count, int)), BLOCK)
            for width, count in zip(*np.unique(widths, return_counts=True), strict=True)
        ]
        places = np.argsort(np.argsort(widths, kind="stable"))
        return Prediction(*(np.concatenate(x, dtype=float)[places] for x in zip(*parts, strict=True)))

    def _log_likelihood(self, distances: Array, anchors: Array, scale: Array, points: Array) -> Array:
        density = self.error.log_density(distances, _lengths(points, anchors), scale)
        return jnp.where(jnp.isnan(distances), 0, density).sum(1)

    def _expand(self, distances: Array, anchors: Array, scale: Array, point: Array) -> tuple[Array, Array, Array]:
        true, missing = _lengths(point[None], anchors)[0], jnp.isnan(distances)
        directions = jnp.where(missing, 0, (point[:, None] - batch_last(anchors, 1)) / true)
        terms = with_slope(lambda lengths: self.error.log_density(distances, lengths, scale), true)
        values, slopes = (jnp.where(missing, 0, x) for x in terms)
        return values.sum(), (directions * slopes).sum(1), matmul(directions / scale, (directions / scale).T)

    def _locate(self, distances: Array, draw: Draw, start: Array, max_steps: int) -> tuple[Array, Array]:
        scale = self.error.floor + draw.noise["error_excess"].mean()
        return climb(partial(self._expand, distances, draw.coordinates, scale), start, self.prior_precision, max_steps)

    def _starts(self, distances: Array, anchors: Array) -> Array:
        """Near the closest training objects, and where the squared distances put it by linear regression."""
        seen = ~jnp.isnan(distances)
        closest = jax.lax.top_k(jnp.where(seen, -distances, -jnp.inf), 3)[1]
        design = jnp.column_stack([anchors, jnp.ones(len(anchors))]).T * seen
        target = jnp.where(seen, squared_norm(anchors) - distances**2, 0) / 2
        root = inverse_root(matmul(design, design.T) + 1e-3 * jnp.eye(len(design)))
        return jnp.stack([anchors[closest].mean(0), matvec(root, matvec(root.T, matvec(design, target)))[:-1]])

    def predict_one(self, key: Array, distances: Array, others: Array) -> Prediction:
        """`others` says which training objects the distances lead to; None means all."""
        draws = self.draws
        if others is not None:
            draws = draws._replace(coordinates=draws.coordinates[:, others], labels=draws.labels[:, others])
        first = jax.tree.map(lambda x: x[0], draws)
        modes, heights = jax.vmap(lambda x: self._locate(distances, first, x, 40))(
            self._starts(distances, first.coordinates)
        )

        def given_draw(item: tuple[Array, Draw]) -> Prediction:
            key, draw = item
            assert draw.mixture is not None
            mode = self._locate(distances, draw, modes[heights.argmax()], 6)[0]

            def given_class(label: Array, mixture: Mixture) -> Prediction:
                # The class decides which scale each distance has, and that can say more than the geometry.
                scale = self.error.of_pairs(self.error.floor + draw.noise["error_excess"], label, draw.labels)
                # That of a distance to an object of unknown class is taken as between classes, whatever the class.
                data = distances, draw.coordinates, scale
                surrogate = linearise(partial(self._expand, *data), mode, RIDGE * self.prior_precision)
                return average(*integrate(key, partial(self._log_likelihood, *data), surrogate, mixture, POINTS))

            return jax.vmap(given_class)(jnp.arange(len(draw.mixture.mean)), draw.mixture)

        each = jax.lax.map(given_draw, (jax.random.split(key, len(draws.labels)), draws))
        return jax.vmap(average, 1)(each.mean, each.log_likelihood - np.log(len(draws.labels)), each.variance)


@partial(hasty_jit, options=ONE_CORE)
def _predict_block(predictor: DistancePredictor, key: Array, rows: tuple[Array, Array]) -> Prediction:
    return jax.vmap(partial(predictor.predict_one, key))(*rows)
