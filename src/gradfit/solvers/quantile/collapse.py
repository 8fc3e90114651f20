"""The exact optimum from the rows near it (Portnoy and Koenker 1997).

A row outside the band has a known sign, so its loss is linear in the coefficients, and all such
rows collapse into one linear term. What is left is a smaller problem of the same kind. Its solution
is the whole problem's if no collapsed row has crossed the fit. Any that did are brought back.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gradfit.rows import DualCheck, DualResult, Rows, Subset
from gradfit.runtime.arrays import Floats
from gradfit.solvers.quantile.certificate import Candidate
from gradfit.solvers.quantile.finish import solve_band
from gradfit.solvers.quantile.kernels.band import SLACK, mark_crossed, narrow
from gradfit.solvers.quantile.lockstep import Task, check_duals
from gradfit.solvers.quantile.program import PrimalDual, QuantileProblem
from gradfit.solvers.quantile.smoothing import BandPlan, Collapsed, Guess, descend
from gradfit.solvers.quantile.uniqueness import flat_directions

# A band has this many times √(np) rows. More take fewer passes and a longer finish.
BAND = 2.0
# Quick passes make it narrower, down to this many rows for each column.
NARROWED_EACH = 80
# A row costs p², so a first band on few columns is up to twice as wide, and midway at this many.
MIDWAY = 15
# A tail narrows it to no fewer than this many times √(np) rows.
LEAST_BAND = 1.5
# Each later band is this many times as wide.
NEXT_BAND = 3
# A tail with fewer rows than this share of a band is too thin to steer a descent.
THIN_TAIL = 0.6
# A thin tail keeps this many times its rows, and at least this many for each column and this share
# of a band.
KEPT_FOR_TAIL, KEPT_EACH, KEPT_SHARE = 2.0, 20, 0.5
# This share of those rows lies beyond the milder quantile that the descent aims for.
BEYOND = 0.7
# The band inside a band of m rows has this many times √(mp). With fewer, rows cross more often.
INNER_BAND = 3.0
# Collapsing again must leave under this share of the rows, and drop this much work, to pay.
WORTH_SHARE, WORTH_WORK = 0.6, 50_000
# An inner band is widened by this factor if rows cross, or if it has too few for each column.
WIDEN, MIN_KEPT = 1.6, 2
# Crossed rows are brought back up to this many times, into a band and into an inner band.
REPAIRS, INNER_REPAIRS = 5, 8
# A step that crosses no row, or more than the band has, is tried at up to so many other lengths.
LENGTHS = 2
# It is made this many times as long, or else short enough to cross this share of a band.
LONGER, WANTED = 16, 0.2


def usual_band(rows: Rows, rank: int) -> float:
    count = BAND * math.sqrt(rows.n * max(rank, 1))
    narrowed = max(count * math.sqrt(rows.traits.pass_share), NARROWED_EACH * rank)
    return min(count, narrowed, rows.traits.max_rows_held / 3)


def first_band(rows: Rows, rank: int, at_once: int = 1) -> float:
    """Size the band around a sample's fit. Uneven rows need a wider one than a Gaussian design."""
    usual = usual_band(rows, rank)
    wider = usual * (1 + MIDWAY / (MIDWAY + rank))
    return max(usual, min(wider, rows.traits.max_rows_held / 3 / at_once))


def band_plans(problem: QuantileProblem, count: float, at_once: int) -> Iterator[BandPlan]:
    """Plan a band of `count` rows and then ever wider ones, for one of so many fits at once."""
    n, most, quantile = problem.rows.n, problem.rows.traits.max_rows_held, problem.quantile
    tail, side = n * min(quantile, 1 - quantile), 0.0
    # Smoothing over more rows than the tail has would move the optimum out of the band.
    count = min(count, max(tail, LEAST_BAND * math.sqrt(n * problem.basis.rank)))
    # A penalty would weigh differently at a milder quantile, so it always has a closed band.
    if tail < THIN_TAIL * count and problem.penalty is None:
        side = math.copysign(1.0, quantile - 0.5)
        count = max(KEPT_FOR_TAIL * tail, KEPT_EACH * problem.basis.rank, KEPT_SHARE * count)
    while count < min(n / 2, most):
        level, size = quantile, count
        if side:  # Descend to a milder quantile, and keep every row beyond it as well.
            level, size = 0.5 + side * (0.5 - BEYOND * count / n), 2 * (1 - BEYOND) * count
        limit = min(max(n / 16, 4 * count), max(most / at_once, 2 * count))
        yield BandPlan(level, size, int(limit), side)
        count *= NEXT_BAND


def by_band(
    problem: QuantileProblem,
    guess: Guess,
    plan: BandPlan,
    passes: int,
    report: Callable[[Guess], None],
) -> Task[Candidate | None]:
    """Descend until the band holds the optimum, and solve there. Return None if the band fails."""
    if (descended := (yield from descend(problem, guess, plan, passes, report))) is None:
        return None
    collapsed, guess = descended
    if plan.open_side:  # All the collapsed rows are on one side, so their gradient only rescales.
        below = plan.open_side > 0
        factor = (problem.quantile - below) / (plan.quantile - below)
        collapsed = collapsed._replace(linear=collapsed.linear * factor)
    return (yield from solve_collapsed(problem, collapsed, guess, plan.limit // 2))


def solve_collapsed(
    problem: QuantileProblem,
    collapsed: Collapsed,
    guess: Guess,
    limit: int,
    reweigh: Callable[[Subset], None] | None = None,
) -> Task[Candidate | None]:
    """Solve on the band's rows, and bring back up to about `limit` others if they cross.

    `reweigh` changes the weights of those, for a caller who has changed all the others'.
    """
    (band, near, linear), quantile = collapsed, problem.quantile
    # Under a penalty a zero must be exact, and a sum of steps from nested bands would round.
    solve = _finish if band.open_side or problem.penalty else _collapse_again
    # Working on steps from the band's centre keeps the digits that a narrow band needs.
    guess = guess._replace(coef=guess.coef - band.coef)
    for _ in range(REPAIRS):
        found = solve(problem, Collapsed(band, near, linear), guess)
        coef, positions, duals = band.coef + found.coef, near.positions, found.duals
        slack = SLACK * band.jitter
        check = DualCheck(band, quantile, max(len(near), limit), coef, positions, duals, slack)
        result = yield from check_duals(check)
        if found.bounded and not result.count:
            flat = partial(flat_directions, near.X, found, quantile, problem.transform)
            return Candidate(coef, positions, duals, band, result, flat)
        if (crossed := (yield from _in_the_way(check, result, band.coef + guess.coef))) is None:
            break
        if reweigh:
            reweigh(crossed)
        linear = linear - (crossed.weights * (quantile - (crossed.residuals <= 0))) @ crossed.X
        crossed.bandwidths[:] = np.maximum(np.abs(crossed.residuals), band.bandwidth.constant)
        crossed.uncertainties[:] = np.inf
        table = np.concatenate([near.table, crossed.table])
        near = Subset(table[np.argsort(Subset(table).positions)])
    return None


def _in_the_way(check: DualCheck, result: DualResult, start: Floats) -> Task[Subset | None]:
    """Return the rows that a step from `start` crosses, at a length where they are a few."""
    step, wanted = check.coef - start, WANTED * len(check.positions)
    share, short, long = 1.0, 0.0, math.inf
    for _ in range(LENGTHS):
        if 0 < result.count <= len(check.positions):
            break
        if result.count:
            long, share = share, share * wanted / result.count
        else:
            short, share = share, share * LONGER
        share = math.sqrt(short * long) if short > 0 and long < math.inf else share
        result = yield from check_duals(check._replace(coef=start + share * step))
    return result.crossed if 0 < result.count == len(result.crossed) else None


def _collapse_again(problem: QuantileProblem, collapsed: Collapsed, guess: Guess) -> PrimalDual:
    """Collapse the band's rows to a narrower band around `guess`, if that pays."""
    (band, near, linear), quantile, rank = collapsed, problem.quantile, problem.basis.rank
    count, duals = INNER_BAND * math.sqrt(rank * len(near)), np.empty(len(near))
    for _ in range(INNER_REPAIRS):
        if count > WORTH_SHARE * len(near) or (len(near) - count) * (16 + rank) < WORTH_WORK:
            break
        rest, widths = linear.copy(), tuple(guess.bandwidth(count, rank))
        table, places = narrow(near.table, guess.coef, widths, quantile, rest, duals)
        kept, inner = Subset(table), guess._replace(coef=np.zeros(len(linear)))
        if len(kept) > WORTH_SHARE * len(near):
            break
        if len(kept) >= MIN_KEPT * rank:
            found = _finish(problem, Collapsed(band, kept, rest), inner)
            coef, duals[places] = guess.coef + found.coef, found.duals
            crossed = mark_crossed(near.table, coef, band.jitter, quantile, places, duals)
            if not crossed:  # If there is no optimum, these rows have none to give either.
                return found._replace(coef=coef, duals=duals)
            if crossed < rank:
                continue
        count *= WIDEN
    return _finish(problem, collapsed, guess)


def _finish(problem: QuantileProblem, collapsed: Collapsed, guess: Guess) -> PrimalDual:
    """Solve for the step from the coefficients that the residuals refer to, with no jitter."""
    (band, near, linear), transform = collapsed, problem.transform
    near.y[:] = near.residuals - band.jitter * near.noise  # A band's own y is not used again.
    program, start = problem.program(near, band.coef, linear), guess.coef @ problem.inverse
    found = solve_band(program, start, transform, guess.curvature, SLACK * band.jitter)
    return found._replace(coef=found.coef @ transform)
