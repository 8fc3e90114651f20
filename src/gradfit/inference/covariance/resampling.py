"""Intervals for a quantile whose estimate moves in steps, because its target is rounded or heaped.

The summed score at the true coefficients is close to normal even then, and the meat of the sandwich
is its covariance. So each draw adds such a score to the gradient of the loss and finds the optimum
again (Parzen, Wei and Ying 1994), and the intervals are percentiles of those optima. No density
enters. For one sample this is Woodruff's (1952) interval between two order statistics.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.near_rows import NearRows, Shape
from gradfit.inference.covariance.percentiles import with_percentiles
from gradfit.inference.covariance.powell import NORMAL
from gradfit.inference.covariance.sandwich import Covariance, root_of
from gradfit.inference.kernels.ties import spread_evenly
from gradfit.rows import Subset
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.threads import map_tasks
from gradfit.solvers.quantile.kernels.simplex import UNBOUNDED, simplex
from gradfit.solvers.quantile.program import typical_size

# There are this many draws, and the second number with more coefficients than the third. Each makes
# the ends of a 95% interval two of the draws.
DRAWS, FEWER_DRAWS, MANY_TERMS = 199, 79, 12
# The draws' scores are evened out in this many sweeps over the terms.
SWEEPS = 3
# Jitter of this share of a typical residual keeps ties from stalling the pivots. No draw keeps it.
JITTER = 1e-6
# Residuals are clipped at this many times the typical one, which only a fill value exceeds.
FARTHEST = 1e6
# Walls can hold a score of this many errors.
WALL_ERRORS = 4.0
# The tied rows leave some direction free if it has under this share of their curvature.
SINGULAR = 1e-9
# A draw with no optimum has its score shrunk by this factor, up to so many times.
SHRINK, MAX_SHRINKS = 0.75, 20


class Resampled(NamedTuple):
    covariance: Covariance
    draws: int
    linearity: float  # This is the correlation of the draws with the scores that moved them.


def resampled(data: FittedRows, k: int, shape: Shape, sandwich: Covariance) -> Resampled | None:
    """The `sandwich` gives the meat and the terms to withhold. Return None if a draw fails."""
    assert sandwich.meat_root is not None
    quantile, meat = data.quantiles[k], root_of(sandwich.meat_root @ sandwich.meat_root.T)
    normals = _even_normals(data.to_user @ meat, data.seed)
    scores = normals @ meat.T
    if data.clusters:  # The meat is itself noisy, as Student's t allows for.
        scores *= _student_factors(normals, data.clusters - 1, data.seed)[:, None]
    spreads = np.linalg.norm(shape.rows.X @ meat, axis=1) / data.rows.total_weight
    rows = NearRows.joined([shape.rows, *_walls(shape, spreads, quantile)])
    scores += shape.balance.imbalance
    steps, moves = np.zeros(scores.shape), ~_are_absorbed(shape.rows, quantile, scores)
    if moves.any():
        if (optima := _optima(rows, quantile, scores[moves], data.rows.n_jobs)) is None:
            return None
        steps[moves] = optima
    # The root is turned to follow the meat's, which carries the covariance between quantiles.
    root = np.linalg.qr(steps, mode="r").T / math.sqrt(len(steps))
    left, shared, right = np.linalg.svd(root.T @ (steps.T @ normals) / len(steps))
    root = data.to_user @ root @ left @ right @ np.linalg.pinv(meat) @ sandwich.meat_root
    linearity = min(shared.sum() * len(steps) / (steps**2).sum(), 1.0) if steps.any() else 0.0
    found = Covariance(root, sandwich.notes, sandwich.withheld, sandwich.cautions)
    return Resampled(
        with_percentiles(data, k, found, steps @ data.to_user.T), len(steps), linearity
    )


def _even_normals(directions: Floats, seed: int) -> Floats:
    """Draw normal vectors whose components along each of these directions are evenly spread.

    A term that moves in proportion to its score then has almost no noise from the draws.
    """
    count = DRAWS if directions.shape[1] <= MANY_TERMS else FEWER_DRAWS
    normals = np.random.default_rng(seed).standard_normal((count, directions.shape[1])).T.copy()
    lengths = np.linalg.norm(directions, axis=1)
    units = directions[lengths > 0] / lengths[lengths > 0, None]
    spread_evenly(normals, np.tile(units, (SWEEPS, 1)), _normal_scores(count), np.empty((2, count)))
    return normals.T


@cache
def _normal_scores(count: int) -> Floats:
    return np.array([NORMAL.inv_cdf(rank / (count + 1)) for rank in range(1, count + 1)])


def _student_factors(normals: Floats, df: int, seed: int) -> Floats:
    """Return factors that turn normal vectors into those of a multivariate t."""
    squares = np.random.default_rng([seed, 1]).chisquare(df, len(normals))
    return np.sqrt((df + 1) / squares)


def _walls(shape: Shape, spreads: Floats, quantile: float) -> list[NearRows]:
    """Copy the rows that rest on too few others to the far end of the residuals on each side.

    A rare level may have no row beyond the quantile, so its own rows cannot bound a draw. It then
    stops where the residuals of all the rows thin out.
    """
    walls = []
    for side, tail in (1, 1 - quantile), (-1, quantile):
        if not (is_short := WALL_ERRORS * spreads > tail).any():
            continue
        rows = shape.rows.at(is_short)
        weights = rows.weights * (WALL_ERRORS * spreads[is_short] - tail)
        residuals = side * np.maximum(np.abs(rows.residuals), shape.far[side])
        walls.append(
            NearRows(rows.X, residuals, weights, np.full(len(weights), quantile - (side < 0)))
        )
    return walls


def _are_absorbed(rows: NearRows, quantile: float, scores: Floats) -> Flags:
    """Flag the `scores` that the tied rows plainly balance, so that the optimum does not move."""
    tied = rows.at(rows.residuals == 0)
    below = quantile - tied.scores
    hessian = tied.X.T * (tied.weights * below * (1 - below)) @ tied.X
    if not np.linalg.eigvalsh(hessian)[0] > SINGULAR * hessian.trace():
        return np.zeros(len(scores), bool)
    # A step of less than 1 in its log odds, taken to first order, keeps a row's score in bounds.
    return np.asarray(np.abs(tied.X @ np.linalg.solve(hessian, scores.T)).max(axis=0) < 1)


def _optima(rows: NearRows, quantile: float, scores: Floats, n_jobs: int | None) -> Floats | None:
    """Return how far the optimum moves when each of the `scores` is added to the gradient."""
    (count, width), size = rows.X.shape, typical_size(rows.residuals) or 1.0
    residuals = np.clip(rows.residuals / size, -FARTHEST, FARTHEST)
    program, weight = Subset.empty(count, width), rows.weights.mean()
    program.X[:], program.weights[:] = rows.X, rows.weights / weight
    program.y[:] = residuals + JITTER * np.random.default_rng(0).uniform(-1, 1, count)
    # Of these rows only the shape counts, so their own scores are taken out.
    offset, scores = -(program.weights * rows.scores) @ rows.X, scores / weight
    # A score of zero would leave an even count of rows with a whole range of medians.
    offset += JITTER * np.random.default_rng(1).uniform(0.5, 1, width) * program.weights.min()
    start, duals = np.zeros(width), np.empty((len(scores), count))
    simplex(program.table, quantile, offset, start, duals[0], 0.0)

    def solve(draw: int) -> bool:
        return any(
            simplex(
                program.table,
                quantile,
                offset + SHRINK**k * scores[draw],
                start.copy(),
                duals[draw],
                0.0,
            )[0]
            < UNBOUNDED
            for k in range(MAX_SHRINKS)
        )

    if not all(map_tasks(solve, len(scores), n_jobs)):
        return None
    # Each optimum passes through the rows whose duals are inside their bounds.
    basic = np.argpartition(np.abs(duals - (quantile - 0.5)), width - 1, axis=1)[:, :width]
    return size * np.linalg.solve(rows.X[basic], residuals[basic, None])[..., 0]
