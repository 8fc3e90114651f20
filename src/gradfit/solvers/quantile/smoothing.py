"""Newton's method on the smoothed pinball loss, until the optimum lies inside a thin band of rows.

Averaging the pinball loss over ± h (He, Pan, Tan and Zhou 2023) changes it only for rows within h
of the fit. So one pass gives the gradient, and those few rows give the curvature. Each row has its
own h, in proportion to the uncertainty of its prediction, so that a rare level or a noisy region
keeps its share of the band. Under a penalty the steps are proximal.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gradfit.rows import Band, BandQuery, BandResult, Bandwidth, Subset
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import sum_blocks
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.linalg.quadratic import Quadratic
from gradfit.solvers.quantile.kernels.band import smooth
from gradfit.solvers.quantile.lockstep import Task, query_band
from gradfit.solvers.quantile.program import QuantileProblem

# This many random projections estimate a row's uncertainty. With the residual they fill two blocks.
# Fewer are so noisy that rows which are alike no longer seem so, and that costs a pass.
PROBES = 7
# So many rounds make the projections weigh all the coefficients about alike.
EVENING_ROUNDS = 4
# This part of the bandwidth is the same for every row, and so is safe from unlucky probes.
CONSTANT_SHARE = 0.2
# This share of a band is split equally among the coefficients.
FAIR_SHARE = 0.3
# For that split, no row gets more bandwidth than this share of the typical residual.
CAP = 0.3
# Each rare level keeps this many rows, however narrow its bandwidth. Fewer can leave it unbounded.
GUARD = 55
# The jitter is this share of the typical residual: far above rounding, and far below rows' spacing.
JITTER = 1e-7
# The descent ends when a step moves the fit by this share of the bandwidth. Less costs passes, and
# more lets rows outside the band cross. A band that is open on one side has more to spare.
SETTLED, SETTLED_OPEN = 0.25, 0.7
# After a step of under this share, the guess is close enough for other fits to start from, and
# for a descent that has run out of passes to try its band.
CLOSE = 1.0
# A band may hold this many times the rows that are expected. Too little costs a pass.
SPARE = 2.5
# About this share of a step's length is left for the next step, or if it is less, this many times
# the relative error of the band's curvature.
CONTRACTION, NOISE_LEFT = 0.2, 4.0
# This share of the last curvature is kept, for directions in which the band has no rows.
MEMORY = 0.05
# A step is cut back if it ends on a slope this much of the one it started on, and opposite.
OVERSHOOT = 0.6
# A band may be widened to this share of the rows to save a pass. Beyond it a pass is cheaper.
WIDEST = 0.1
# A band may narrow by these factors after a step that stayed inside it, and one that did not.
NARROWING, UNSETTLED_NARROWING = 20.0, 1.5


class Guess(NamedTuple):
    """The length of `probes @ x` is the uncertainty of a row's prediction, and is usually about 1.

    There are no probes if all the rows are much alike.
    """

    coef: Floats
    curvature: Floats  # This is the Hessian of the expected summed loss.
    density: float  # This is the number of rows for each unit of residual, at the fit.
    probes: Floats
    typical: float  # This is the size of a typical residual.
    jitter: float  # Noise of this size breaks ties while rows are chosen.

    def bandwidth(self, count: float, rank: int) -> Bandwidth:
        """Size a band of about `count` rows.

        Prediction errors grow as the uncertainty u, so most of the bandwidth does too. The same
        number of rows for each coefficient takes u², which matters where residuals differ by orders
        of magnitude.
        """
        unit = 0.5 / self.density
        width = count * unit
        if not len(self.probes):
            return Bandwidth(width, 0.0, 0.0, 0.0, 0.0)
        constant, linear = CONSTANT_SHARE * width, (1 - CONSTANT_SHARE) * width
        return Bandwidth(
            constant, linear, FAIR_SHARE * width, CAP * self.typical, GUARD * rank * unit
        )

    def band(self, count: float, rank: int, open_side: float = 0.0) -> Band:
        return Band(self.coef, self.probes, self.bandwidth(count, rank), self.jitter, open_side)


def error_probes(root: Floats, mean_curvature: float, count: int = PROBES) -> Floats:
    """Return probes that estimate √(x'H⁻¹x), scaled to a mean square of 1 in the band.

    The exact value costs p² a row. A few random projections of it cost p each.
    """
    directions = _directions(len(root), count)
    return directions @ root * math.sqrt(mean_curvature / max(len(directions), 1))


@lru_cache(maxsize=16)
def _directions(width: int, count: int) -> Floats:
    """Return orthonormal directions, which are the same in every fit.

    They weigh all the coefficients alike. A rare level's uncertainty comes from one coefficient, so
    no such level is then unlucky enough to get too few rows in the band.
    """
    if width <= count:
        return np.eye(width)
    directions = np.random.default_rng(0).standard_normal((width, count))
    for _ in range(EVENING_ROUNDS):
        directions = np.linalg.qr(directions / np.linalg.norm(directions, axis=1)[:, None])[0]
    return directions.T


class BandPlan(NamedTuple):
    """The size of one descent. A thin tail has an open side, and aims at a milder `quantile`."""

    quantile: float
    size: float  # This many rows are wanted in the band.
    limit: int  # This many rows may be held at once.
    open_side: float


class Collapsed(NamedTuple):
    """The rows in a band, with all the other rows reduced to a linear term."""

    band: Band
    near: Subset
    linear: Floats  # This is the negative gradient of the other rows' loss.


def descend(
    problem: QuantileProblem,
    guess: Guess,
    plan: BandPlan,
    passes: int,
    report: Callable[[Guess], None],
) -> Task[tuple[Collapsed, Guess] | None]:
    """Return the last band and the guess one step further, or None if the descent does not settle.

    `report` is told of each guess that is close. Rows whose passes are quick get more `passes`, in
    place of wider bands.
    """
    rows, rank, penalty = problem.rows, problem.basis.rank, problem.penalty
    count, crowding = plan.size, math.inf if plan.open_side else 1.0
    step, slope, rise, cuts = 0 * guess.coef, 0.0, 0.0, 0
    widest = WIDEST * rows.n * rows.traits.pass_share
    for left in reversed(range(round(passes / math.sqrt(rows.traits.pass_share)))):
        band = guess.band(count, rank, plan.open_side)
        limit = int(min(SPARE * crowding * count + GUARD * rank, plan.limit))
        found = yield from query_band(BandQuery(band, plan.quantile, limit))
        neg_gradient, crowding = found.neg_gradient, max(found.count / count, 1.0)
        if not math.isfinite(neg_gradient.sum()):
            return None
        better, move, linear = _newton_step(problem, found, guess, plan)
        if move < CLOSE:
            report(better)
        settled = CLOSE if not left else SETTLED_OPEN if plan.open_side else SETTLED
        if move < settled and len(found.near) == found.count:
            return Collapsed(band, found.near, linear), better
        ahead = float(neg_gradient @ step) - rise
        if slope > 0 and cuts < 2 and ahead < -OVERSHOOT * slope:
            share = max(slope / (slope - ahead), 0.1)
            guess = guess._replace(coef=guess.coef - (1 - share) * step)
            step, slope, rise, cuts = share * step, share * slope, share * rise, cuts + 1
        elif math.isfinite(move):
            rise = penalty.value(better.coef) - penalty.value(guess.coef) if penalty else 0.0
            guess, step, cuts = better, better.coef - guess.coef, 0
            slope = float(neg_gradient @ step) - rise
            # Make the band wide enough that the next step can be the last.
            wanted = count * move * min(CONTRACTION, NOISE_LEFT * math.sqrt(rank / count)) / SETTLED
            count = max(plan.size, min(wanted, widest, plan.limit / SPARE))
        else:
            break
    return None


def _newton_step(
    problem: QuantileProblem, found: BandResult, guess: Guess, plan: BandPlan
) -> tuple[Guess, float, Floats]:
    """Return the guess after a step, its usual length in bandwidths, and `Collapsed.linear`."""
    rows, basis, near, neg_gradient = problem.rows, problem.basis, found.near, found.neg_gradient
    held, linear = len(near), neg_gradient.copy()
    scaled, densities = np.empty((held, rows.width)), np.empty(held)
    inside, density, weight = smooth(near.table, plan.quantile, linear, scaled, densities)
    if inside < min(basis.rank, plan.size / 8):
        return guess._replace(density=guess.density / NARROWING), CLOSE, linear
    gram = sum_blocks(lambda a, b: scaled[a:b].T @ scaled[a:b], held, rows.width, rows.n_jobs)
    fresh, weight = (1 - MEMORY) * found.count / held, weight / held
    curvature = fresh * gram + MEMORY * guess.curvature
    root = inverse_root(curvature, basis.redundant)
    if problem.penalty is None:
        step = root @ neg_gradient @ root
    else:
        coef = Quadratic(curvature, guess.coef).minimum(neg_gradient, problem.penalty, guess.coef)
        step = coef - guess.coef
        neg_gradient = curvature @ step
    density = fresh * density + MEMORY * guess.density
    # A factor of 2 turns densities into bandwidths, and 1.25 a mean size into a root mean square.
    move = 2.5 * float(np.abs(near.X @ step) @ densities) / inside
    # The band's rows cannot show a step in a direction that they lack, but the gradient does.
    whitened = basis.transform @ neg_gradient
    move = max(move, math.sqrt(whitened @ whitened) / (weight * found.count))
    probes = error_probes(root, density * weight) if len(guess.probes) else guess.probes
    # A mass of ties in the band asks for a far narrower one, which the fit must not be outside.
    density = min(density, guess.density * (NARROWING if move < 1 else UNSETTLED_NARROWING))
    better = Guess(guess.coef + step, curvature, density, probes, guess.typical, guess.jitter)
    return better, move, linear
