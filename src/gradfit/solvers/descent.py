"""Descent on the smoothed pinball loss, until the optimum lies inside a thin band of rows.

Averaging the pinball loss over ± h (He, Pan, Tan and Zhou 2023) changes it only for rows within h
of the plane. So one pass gives the gradient, and those few rows give the curvature that
preconditions the step. Each row has its own h, in proportion to the uncertainty of its own
prediction: a rare level or a noisy region then keeps its share of the band.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gradfit.arrays import Flags, Floats
from gradfit.rows import Band, DenseRows, Rows, Split, Subset
from gradfit.solvers.kernels.band import smoothed_pull
from gradfit.solvers.kernels.cholesky import orthogonalise

# The descent ends when a step moves the plane by this share of the band. Less costs passes; more
# lets rows outside the band cross.
SETTLED = 0.25
# About this share of a step's length is left for the next step.
CONTRACTION = 0.15
# The share of the last curvature that is kept, for directions in which the band has no rows.
MEMORY = 0.1
# A step is cut back if it ends on a slope this much of the one it started on, and opposite.
OVERSHOOT = 0.6
# A band may be widened to this share of the rows to save a pass. Beyond it a pass is cheaper.
WIDEST = 0.1


@dataclass(frozen=True)
class Guess:
    """A plane, with what is known of its error."""

    coef: Floats
    curvature: Floats  # Of the summed loss.
    scatter: Floats  # The covariance of the gradient, up to a factor, for each row in a band.
    probes: Floats  # Give a band of about one row.


@dataclass(frozen=True)
class Goal:
    """What one descent is for."""

    quantile: float
    pull: Floats  # Of rows that have collapsed already.
    count: float  # Rows wanted in the band.
    limit: int  # Rows that may be held at once.
    passes: int
    jitter: float
    open_side: float = 0.0


@lru_cache(maxsize=16)
def _directions(width: int, count: int) -> Floats:
    """Orthonormal directions, the same in every fit."""
    if width <= count:
        return np.eye(width)
    return np.linalg.qr(np.random.default_rng(0).standard_normal((width, count)))[0].T


def inverse_root(matrix: Floats, redundant: Flags) -> Floats:
    """R with R'R the inverse of the matrix on the columns that are not redundant."""
    floors = np.where(redundant, np.inf, 1e-14 * matrix.diagonal())
    lines, pivots = orthogonalise(matrix, floors)
    return lines / np.sqrt(np.where(pivots > floors, pivots, np.inf))[:, None]


def error_probes(root: Floats, scatter: Floats, redundant: Flags, cheap: bool) -> Floats:
    """Lines whose length at a row estimates that row's prediction error, up to a factor.

    The error is √(x'H⁻¹JH⁻¹x), which costs p² a row. A few random projections of it cost p each.
    With too few, some rows get far less of the band than they need.
    """
    width = len(root)
    count = (8 if cheap else 16) * (1 if width < 64 else 2) - 1
    return _directions(width, count) @ inverse_root(scatter, redundant) @ scatter @ root.T @ root


def lengths(probes: Floats, rows: Subset) -> Floats:
    values = rows.X @ probes.T
    return np.sqrt(np.einsum("ij,ij->i", values, values))


def descend(
    rows: Rows, guess: Guess, goal: Goal, redundant: Flags
) -> tuple[Band, Split, Guess] | None:
    """The last band, its split, and the guess one step further. None if it did not settle."""
    coef, probes, count = guess.coef, guess.probes * goal.count, goal.count
    step, slope, cuts, misses = np.zeros(rows.width), 0.0, 0, 0
    for _ in range(goal.passes):
        band = Band(coef, probes, goal.jitter, goal.open_side)
        split = rows.split(band, goal.quantile, goal.limit)
        near = split.near
        if near is None or split.count < (1 if slope else count / 8):
            # Ties can make the count jump, so repeated misses take bolder corrections.
            misses += 1
            probes = probes * min(count / max(split.count, 1), 30) ** (1 if misses < 3 else 2)
            continue
        pull = goal.pull + split.pull + smoothed_pull(near.table, rows.width, goal.quantile)
        if slope and cuts < 2 and (ahead := pull @ step) < -OVERSHOOT * slope:
            shorter = max(slope / (slope - ahead), 0.1)
            coef, step, slope, cuts = coef - (1 - shorter) * step, shorter * step, shorter * slope, cuts + 1
            continue

        inside = np.abs(near.residuals) < near.bandwidths
        densities = np.divide(0.5, near.bandwidths, out=np.zeros(len(near)), where=inside)
        in_band = max(np.count_nonzero(inside), 1)
        curvature = _mixed(near, near.weights * densities, guess.curvature, rows.n_jobs)
        scatter = _mixed(near, inside * near.weights**2 / in_band, guess.scatter, rows.n_jobs)
        root = inverse_root(curvature, redundant)
        step = root @ pull @ root
        moves = near.X @ step * densities
        move = 2 * math.sqrt(moves @ moves / in_band)
        settled = move < SETTLED
        probes = error_probes(root, scatter, redundant, cheap=not settled)
        probes /= 2 * densities @ lengths(probes, near) + 1e-300
        coef, slope, cuts = coef + step, pull @ step, 0
        guess = Guess(coef, curvature, scatter, probes)
        if TRACE: print("move",round(move,2),round(2*abs(moves).max(),1),end=" ")
        if settled:
            return band, split, guess
        wanted = count * move * CONTRACTION / SETTLED
        count = wanted if goal.count < wanted < min(WIDEST * rows.n, goal.limit / 1.3) else goal.count
        probes = probes * count
    return None

TRACE=False
def _mixed(rows: Subset, weights: Floats, earlier: Floats, n_jobs: int | None) -> Floats:
    """A weighted Gram matrix, with a memory of an earlier one."""
    gram = DenseRows(rows.X, rows.y, weights, n_jobs=n_jobs).gram()
    return (1 - MEMORY) * gram[:-1, :-1] + MEMORY * earlier
