"""Descent on the smoothed pinball loss, until the optimum lies inside a thin band of rows.

Averaging the pinball loss over ± h (He, Pan, Tan and Zhou 2023) changes it only for rows within h
of the plane. So one pass gives the gradient, and those few rows give the curvature that
preconditions the step. Each row has its own h, in proportion to the uncertainty of its own
prediction: a rare level or a noisy region then keeps its share of the band.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Band, Cut, DenseRows, Reach, Rows, Split, Subset
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import Basis, inverse_root
from gradfit.solvers.linalg.quadratic import Quadratic
from gradfit.solvers.quantile.kernels.band import measure, smooth
from gradfit.solvers.quantile.lockstep import Task

# The descent ends when a step moves the plane by this share of the bandwidth. Less costs passes;
# more lets rows outside the band cross. A band that is open on one side has more to spare.
SETTLED, SETTLED_OPEN = 0.25, 0.7
# After a step of under this share, the plane is close enough for others to start from.
CLOSE = 1.0
# Room for the rows of a band, over those expected. Too little costs a pass.
ROOM = 1.5
# About this share of a step's length is left for the next step, or if it is less, this many times
# the relative error of the band's curvature.
CONTRACTION, NOISE_LEFT = 0.2, 4.0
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
# The share of the band that is split equally among the coefficients.
FAIR_SHARE = 0.3
# How much a band may narrow after a step that stayed inside it, and after one that did not.
NARROWING, UNSETTLED_NARROWING = 20.0, 1.5
# Random projections that estimate a row's uncertainty. With the residual they fill two blocks.
PROBES = 7


class Guess(NamedTuple):
    """A plane, with what is known of its error."""

    coef: Floats
    curvature: Floats  # Of the summed loss.
    density: float  # Rows for each unit of residual, at the plane.
    # Their length at a row is its prediction's uncertainty, and about 1 if usual. There are none
    # if all rows are much alike.
    probes: Floats
    cap: float  # A good part of a usual residual.

    def reach(self, count: float, rank: int) -> Reach:
        """A band of about `count` rows.

        Prediction errors grow as u, so most of the bandwidth does too. The same number of rows for
        each coefficient takes u², which matters where residuals differ by orders of magnitude.
        """
        unit = 0.5 / self.density
        if not len(self.probes):
            return Reach(count * unit, 0.0, 0.0, 0.0, 0.0)
        even, linear, square = EVEN * count, (1 - EVEN) * count, FAIR_SHARE * count
        return Reach(even * unit, linear * unit, square * unit, self.cap, GUARD * rank * unit)


class Goal(NamedTuple):
    """What one descent is for."""

    quantile: float
    rows: float  # Wanted in the band.
    limit: int  # Rows that may be held at once.
    passes: int
    jitter: float
    open_side: float = 0.0
    report: Callable[[Guess], None] | None = None  # Told of each guess that is close.
    penalty: Penalty | None = None  # On the summed loss.


@lru_cache(maxsize=16)
def _directions(width: int, count: int) -> Floats:
    """Orthonormal directions, the same in every fit."""
    if width <= count:
        return np.eye(width)
    return np.linalg.qr(np.random.default_rng(0).standard_normal((width, count)))[0].T


def error_probes(root: Floats, mean_curvature: float, count: int = PROBES) -> Floats:
    """Lines whose length at a row estimates √(x'H⁻¹x), scaled to a mean square of 1 in the band.

    The exact value costs p² a row. A few random projections of it cost p each.
    """
    directions = _directions(len(root), count)
    return directions @ root * math.sqrt(mean_curvature / max(len(directions), 1))


def descend(
    rows: Rows, guess: Guess, goal: Goal, basis: Basis
) -> Task[tuple[Band, Subset, Floats, Guess] | None]:
    """The last band, its rows, the pull of all others, and the guess one step further.

    None if the descent did not settle.
    """
    rank = len(basis.lines)
    count, excess = goal.rows, math.inf if goal.open_side else 1.0
    step, slope, cuts = np.zeros(rows.width), 0.0, 0
    rise = 0.0  # Of the penalty, over the step.
    for _ in range(goal.passes):
        band = Band(guess.coef, guess.probes, guess.reach(count, rank), goal.jitter, goal.open_side)
        limit = int(min(ROOM * excess * count + GUARD * rank, goal.limit))
        split = yield Cut(band, goal.quantile, limit)
        pull, excess = split.pull, max(split.count / count, 1.0)
        if not math.isfinite(pull.sum()):
            return None
        smoothed = smooth(split.near.table, rows.width, goal.quantile)
        better, move = _newton(split, smoothed, guess, goal.rows, basis, rows.n_jobs, goal.penalty)
        if goal.report and move < CLOSE:
            goal.report(better)
        if move < (SETTLED_OPEN if goal.open_side else SETTLED) and len(split.near) == split.count:
            return band, split.near, pull - smoothed[0], better
        if slope > 0 and cuts < 2 and (ahead := float(pull @ step) - rise) < -OVERSHOOT * slope:
            share = max(slope / (slope - ahead), 0.1)
            guess = guess._replace(coef=guess.coef - (1 - share) * step)
            step, slope, rise, cuts = share * step, share * slope, share * rise, cuts + 1
        elif math.isfinite(move):
            if goal.penalty:
                rise = goal.penalty.value(better.coef) - goal.penalty.value(guess.coef)
            guess, step, cuts = better, better.coef - guess.coef, 0
            slope = float(pull @ step) - rise
            # Make the band wide enough that the next step can be the last.
            wanted = count * move * min(CONTRACTION, NOISE_LEFT * math.sqrt(rank / count)) / SETTLED
            count = max(goal.rows, min(wanted, WIDEST * rows.n, goal.limit / 1.5))
        else:
            break
    return None


def newton_within(
    near: Subset, pull: Floats, guess: Guess, quantile: float, basis: Basis, n_jobs: int | None
) -> tuple[Guess, float]:
    """A step on a band's rows alone, given the `pull` of all others, and its length."""
    smoothed = smooth(near.table, len(pull), quantile)
    split = Split(len(near), near, pull + smoothed[0])
    return _newton(split, smoothed, guess, len(near), basis, n_jobs)


def _newton(
    split: Split,
    smoothed: tuple[Floats, Floats, Floats, int],
    guess: Guess,
    wanted: float,
    basis: Basis,
    n_jobs: int | None,
    penalty: Penalty | None = None,
) -> tuple[Guess, float]:
    """The guess after a step, and the step's usual length in bandwidths."""
    near, pull, (_, curvatures, densities, inside) = split.near, split.pull, smoothed
    if inside < min(len(basis.lines), wanted / 8):
        return guess._replace(density=guess.density / NARROWING), 1.0
    gram = DenseRows(near.X, densities, curvatures, n_jobs=n_jobs).gram()
    fresh = (1 - MEMORY) * split.count / len(near)
    curvature = fresh * gram[:-1, :-1] + MEMORY * guess.curvature
    root = inverse_root(curvature, basis.redundant)
    if penalty is None:
        step = root @ pull @ root
    else:
        step = Quadratic(curvature, guess.coef).minimum(pull, penalty, guess.coef) - guess.coef
        pull = curvature @ step
    density, move, weight = measure(near.table, step, densities)
    density = fresh * density + MEMORY * guess.density
    # 2 turns densities into bandwidths, and 1.25 a mean size into a root mean square.
    move *= 2.5 / inside
    # The band's rows cannot show a step in a direction that none of them has, but the pull does.
    weight, whitened = weight / len(near), basis.lines @ pull
    move = max(move, math.sqrt(whitened @ whitened) / (weight * split.count))
    probes = error_probes(root, density * weight) if len(guess.probes) else guess.probes
    # A mass of ties in the band asks for a far narrower one, which the plane must not be outside.
    density = min(density, guess.density * (NARROWING if move < 1 else UNSETTLED_NARROWING))
    return Guess(guess.coef + step, curvature, density, probes, guess.cap), move
