"""The size of a band, and one attempt at the optimum inside it."""

import math
from collections.abc import Callable, Iterator

from gradfit.rows import Rows
from gradfit.solvers.quantile.certificate import Candidate
from gradfit.solvers.quantile.collapse import solve_collapsed
from gradfit.solvers.quantile.guess import Guess
from gradfit.solvers.quantile.lockstep import Task
from gradfit.solvers.quantile.problem import QuantileProblem
from gradfit.solvers.quantile.smoothing import Plan, descend

# A band has this many times √(np) rows. More take fewer passes and a longer finish.
BAND = 2.0
# Each later band is this many times as wide.
WIDEN = 3
# A tail with fewer rows than this share of a band is too thin to steer a descent.
THIN_TAIL = 0.7
# A thin tail keeps this many times its rows, and at least this many for each column and this share
# of a band.
KEPT_FOR_TAIL, KEPT_EACH, KEPT_SHARE = 2.0, 20, 0.5
# This share of those rows lies beyond the milder quantile that the descent aims for.
BEYOND = 0.7


def usual_band(rows: Rows, rank: int) -> float:
    return min(BAND * math.sqrt(rows.n * max(rank, 1)), rows.traits.max_rows_held / 3)


def band_plans(problem: QuantileProblem, count: float, at_once: int) -> Iterator[Plan]:
    """Plan a band of `count` rows and then ever wider ones, for one of so many fits at once."""
    n, most, quantile = problem.rows.n, problem.rows.traits.max_rows_held, problem.quantile
    tail, side = n * min(quantile, 1 - quantile), 0.0
    # A penalty would weigh differently at a milder quantile, so it always has a closed band.
    if tail < THIN_TAIL * count and problem.penalty is None:
        side = math.copysign(1.0, quantile - 0.5)
        count = max(KEPT_FOR_TAIL * tail, KEPT_EACH * problem.basis.rank, KEPT_SHARE * count)
    while count < min(n / 2, most):
        level, size = quantile, count
        if side:  # Descend to a milder quantile, and keep every row beyond it as well.
            level, size = 0.5 + side * (0.5 - BEYOND * count / n), 2 * (1 - BEYOND) * count
        limit = min(max(n / 16, 4 * count), max(most / at_once, 2 * count))
        yield Plan(level, size, int(limit), side)
        count *= WIDEN


def by_band(
    problem: QuantileProblem, guess: Guess, plan: Plan, passes: int, report: Callable[[Guess], None]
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
