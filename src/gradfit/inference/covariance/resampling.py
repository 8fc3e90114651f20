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
from gradfit.inference.covariance.sandwich import Covariance, inverse_of, root_of
from gradfit.inference.covariance.tied_scores import score_variance
from gradfit.inference.kernels.draws import optima
from gradfit.inference.kernels.ties import spread_evenly
from gradfit.rows import Subset, squared_lengths
from gradfit.rows.local import IDENTITY
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.threads import map_tasks, thread_count
from gradfit.solvers.quantile.program import typical_size

# There are this many draws, and the second number with more coefficients than the third. Each makes
# the ends of a 95% interval two of the draws.
DRAWS, FEWER_DRAWS, MANY_TERMS = 199, 79, 12
# The draws' scores are evened out in this many sweeps over the terms.
SWEEPS = 3
# Residuals are clipped at this many times the typical one, which only a fill value exceeds.
FARTHEST = 1e6
# Walls can hold a score of this many errors.
WALL_ERRORS = 4.0
# The tied rows absorb a score if they leave under this share of one column's noise.
ABSORBED = 0.05
# They try again on the rest if it is under that noise, and while it shrinks by the first factor, up
# to the second many times.
HOPEFUL, ROUNDS = 0.55, 6
# A thread takes at least this many draws, since it must first solve the program with no score.
LEAST_DRAWS = 16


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
    spreads = np.sqrt(squared_lengths(shape.rows.X, meat.T @ data.transform, 1))
    spreads /= data.rows.total_weight
    rows = NearRows.joined([shape.rows, *_walls(shape, spreads, quantile)])
    scores += shape.balance.imbalance
    steps, moves = np.zeros(scores.shape), ~_are_absorbed(data, shape.rows, quantile, scores)
    root, linearity = np.zeros((data.rows.width, sandwich.meat_root.shape[1])), 0.0
    if moves.any():
        if (moved := _optima(data, rows, quantile, scores[moves])) is None:
            return None
        steps[moves] = moved
    if steps.any():
        # The root is turned to follow the meat's, which carries the covariance between quantiles.
        root = np.linalg.qr(steps, mode="r").T / math.sqrt(len(steps))
        left, shared, right = np.linalg.svd(root.T @ (steps.T @ normals) / len(steps))
        root = data.to_user @ root @ left @ right @ np.linalg.pinv(meat) @ sandwich.meat_root
        linearity = min(shared.sum() * len(steps) / (steps**2).sum(), 1.0)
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


def _are_absorbed(data: FittedRows, rows: NearRows, quantile: float, scores: Floats) -> Flags:
    """Flag the `scores` that the tied rows balance, so that the optimum does not move.

    Each row takes its part of a score by least squares, as far as its own bounds let it.
    """
    tied, noise = rows.at(rows.residuals == 0), score_variance(data, quantile)
    tied = tied._replace(X=tied.X @ data.transform.T)
    below = quantile - tied.scores[:, None]
    parts = tied.X * (below * (1 - below))
    if not (hessian := (tied.X.T * tied.weights) @ parts).any():
        return np.zeros(len(scores), bool)
    parts, weighted = parts @ inverse_of(hessian), tied.X * tied.weights[:, None]
    is_absorbed, draws, left = np.zeros(len(scores), bool), np.arange(len(scores)), scores
    changes = np.zeros((len(parts), len(scores)))
    for number in range(ROUNDS):
        changes = np.clip(changes + parts @ left.T, -below, 1 - below)
        left = scores[draws] - changes.T @ weighted
        sizes = np.sqrt(np.vecdot(left, left) / noise)
        is_absorbed[draws] = sizes < ABSORBED
        if not (is_hopeful := (sizes >= ABSORBED) & (sizes < HOPEFUL**number)).any():
            break
        draws, left, changes = draws[is_hopeful], left[is_hopeful], changes[:, is_hopeful]
    return is_absorbed


def _optima(data: FittedRows, rows: NearRows, quantile: float, scores: Floats) -> Floats | None:
    """Return how far the optimum moves when each of the `scores` is added to the gradient."""
    X, transform, n_jobs = rows.X, np.ascontiguousarray(data.transform), data.rows.n_jobs
    size, weight = typical_size(rows.residuals) or 1.0, rows.weights.mean()
    # Of these rows only the shape counts, so their own scores are taken out.
    factors = -rows.weights / weight * rows.scores
    if data.transforms_first:  # Otherwise the rows keep their zeros, which the pivots skip.
        X, transform = X @ transform.T, IDENTITY
    linear, scores = transform @ (factors @ X) if len(transform) else factors @ X, scores / weight
    program = Subset.empty(*X.shape)
    program.X[:], program.weights[:] = X, rows.weights / weight
    program.y[:] = np.clip(rows.residuals / size, -FARTHEST, FARTHEST)
    coefs, parts = np.zeros(scores.shape), min(thread_count(n_jobs), -(-len(scores) // LEAST_DRAWS))
    edges = np.arange(parts + 1) * len(scores) // parts

    def solve(part: int) -> bool:
        some = slice(edges[part], edges[part + 1])
        return bool(optima(program.table, transform, quantile, linear, scores[some], coefs[some]))

    return size * coefs if all(map_tasks(solve, parts, n_jobs)) else None
