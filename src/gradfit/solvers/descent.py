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
from gradfit.solvers.kernels.band import smooth
from gradfit.solvers.kernels.cholesky import orthogonalise

# The descent ends when a step moves the plane by this share of the bandwidth. Less costs passes;
# more lets rows outside the band cross. A band that is open on one side has more to spare.
SETTLED, SETTLED_OPEN = 0.25, 0.5
# About this share of a step's length is left for the next step.
CONTRACTION = 0.2
# The share of the last curvature that is kept, for directions in which the band has no rows.
MEMORY = 0.05
# A step is cut back if it ends on a slope this much of the one it started on, and opposite.
OVERSHOOT = 0.6
# A band may be widened to this share of the rows to save a pass. Beyond it a pass is cheaper.
WIDEST = 0.1
# Rows kept for each rare level, however narrow its bandwidth. Fewer can leave it with no bound.
GUARD = 14
# The part of the bandwidth that is the same for every row, and so safe from unlucky probes.
EVEN = 0.2
# Random projections that estimate a row's uncertainty. With the residual they fill two blocks.
PROBES = 7


@dataclass(frozen=True)
class Guess:
    """A plane, with what is known of its error."""

    coef: Floats
    curvature: Floats  # Of the summed loss.
    density: float  # Rows for each unit of residual, at the plane.
    probes: Floats  # Their length at a row is its prediction's uncertainty, and about 1 if usual.

    def reach(self, count: float, rank: int) -> tuple[float, float, float]:
        """The terms of the bandwidth that put about `count` rows in the band."""
        unit = 0.5 / self.density
        return EVEN * count * unit, (1 - EVEN) * count * unit, GUARD * rank * unit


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
    kept = pivots > floors
    return lines[kept] / np.sqrt(pivots[kept])[:, None]


def error_probes(root: Floats, mean_curvature: float) -> Floats:
    """Lines whose length at a row estimates √(x'H⁻¹x), scaled to a mean square of 1 in the band.

    The exact value costs p² a row. A few random projections of it cost p each.
    """
    directions = _directions(len(root), PROBES)
    return directions @ root * math.sqrt(mean_curvature / max(len(directions), 1))


def descend(
    rows: Rows, guess: Guess, goal: Goal, redundant: Flags
) -> tuple[Band, Split, Guess] | None:
    """The last band, its split, and the guess one step further. None if it did not settle."""
    rank = rows.width - np.count_nonzero(redundant)
    coef, count, reach = guess.coef, goal.count, guess.reach(goal.count, rank)
    step, slope, cuts, misses = np.zeros(rows.width), 0.0, 0, 0
    for _ in range(goal.passes):
        band = Band(coef, guess.probes, reach, goal.jitter, goal.open_side)
        split = rows.split(band, goal.quantile, goal.limit)
        near, may_cut = split.near, slope > 0 and cuts < 2
        if near is None and may_cut:
            share = 0.5
        elif near is None or split.count < (1 if slope else count / 8):
            # Ties can make the count jump, so repeated misses take bolder corrections.
            misses += 1
            factor = min(count / max(split.count, 1), 30) ** (1 if misses < 3 else 2)
            reach = (reach[0] * factor, reach[1] * factor, reach[2] * factor)
            continue
        else:
            pull = goal.pull + split.pull
            better, move = _newton(near, pull, band, guess, goal.quantile, redundant, rows.n_jobs)
            if move < (SETTLED_OPEN if goal.open_side else SETTLED):
                return band, split, better
            ahead = pull @ step
            if not may_cut or ahead > -OVERSHOOT * slope:
                guess, step, cuts = better, better.coef - coef, 0
                coef, slope = better.coef, pull @ step
                # Make the band wide enough that the next step can be the last.
                wanted = count * move * CONTRACTION / SETTLED
                count = max(goal.count, min(wanted, WIDEST * rows.n, goal.limit / 1.5))
                reach = guess.reach(count, rank)
                continue
            share = max(slope / (slope - ahead), 0.1)
        coef, step, slope, cuts = coef - (1 - share) * step, share * step, share * slope, cuts + 1
    return None


def _newton(
    near: Subset,
    pull: Floats,
    band: Band,
    guess: Guess,
    quantile: float,
    redundant: Flags,
    n_jobs: int | None,
) -> tuple[Guess, float]:
    """The guess after a preconditioned step, and the step's usual length in bandwidths.

    Adds the band's own smoothed pull to `pull`.
    """
    weights, densities, inside = smooth(near.table, quantile, pull)
    gram = DenseRows(near.X, densities, weights, n_jobs=n_jobs).gram()
    curvature = (1 - MEMORY) * gram[:-1, :-1] + MEMORY * guess.curvature
    density = (1 - MEMORY) * densities.sum() + MEMORY * guess.density
    root = inverse_root(curvature, redundant)
    step = root @ pull @ root
    # 2 turns densities into bandwidths, and 1.25 a mean size into a root mean square.
    move = 2.5 * float(np.abs(near.X @ step) @ densities) / inside if inside else 1.0
    probes = error_probes(root, density * near.weights.sum() / len(near))
    return Guess(band.coef + step, curvature, density, probes), move
