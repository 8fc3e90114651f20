"""The exact optimum from the rows near it (Portnoy and Koenker 1997).

A row outside the band has a known sign, so its loss is linear in the coefficients, and all such
rows collapse into one vector: their pull. What is left is a smaller problem of the same kind. Its
solution is the whole problem's if no collapsed row has crossed the plane. Any that did are
brought back.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.rows import Band, Check, DenseRows, Rows, Subset
from gradfit.solvers.basis import Basis
from gradfit.solvers.exact.descent import Goal, Guess, descend
from gradfit.solvers.exact.finish import by_interior_point, by_simplex, collapsed_by_interior_point

# The band inside a band of m rows has this many times √(mp). Fewer cross more often.
INNER_BAND = 3.0
# Collapsing again must leave under this share of the rows, and drop this much work, to pay.
WORTH_SHARE, WORTH_ROWS = 0.55, 1200
# Passes for the descent inside a band, which starts close. If they fail, ties are the likely
# cause, and the interior-point method does not mind those.
INNER_PASSES = 3
# Times that crossed rows are brought back.
REPAIRS = 5


@dataclass(frozen=True)
class Answer:
    """A plane with a dual solution: `duals` at `positions`, and elsewhere the side of `band`."""

    coef: Floats
    band: Band
    positions: Indices
    duals: Floats
    bounded: bool  # If not, `coef` is only a point on the way to a minimum that does not exist.
    check: Check | None = None


def solve_directly(rows: Rows, basis: Basis, quantile: float) -> Iterator[Answer]:
    """The optimum from all the rows: by the quick method if it can, then by the sure one."""
    whole = rows.combined(basis.lines).sample(rows.n, 0)

    def answer(coef: Floats, duals: Floats) -> Answer:
        coef = coef @ basis.lines
        return Answer(coef, Band.empty(coef), whole.positions, duals, True)

    if found := by_simplex(whole, quantile, basis.projection, np.zeros(len(basis.lines))):
        yield answer(*found)
    yield answer(*by_interior_point(whole, quantile, basis.projection, rows.n_jobs))


def solve_near(
    rows: Rows, basis: Basis, guess: Guess, goal: Goal, quantile: float
) -> Answer | None:
    """Descend towards `goal`, then solve for `quantile` on the band. None if the band fails."""
    found = descend(rows, guess, goal, basis)
    if found is None:
        return None
    band, near, pull, guess = found
    if goal.open_side:  # All the collapsed rows are on one side, so their pull only rescales.
        below = goal.open_side > 0
        pull = pull * ((quantile - below) / (goal.quantile - below))
    for _ in range(min(goal.passes, REPAIRS)):
        again = len(near) < rows.n / 2 and not goal.open_side
        coef, duals, bounded = _solve_band(
            near, pull, band, basis, guess, quantile, again, rows.n_jobs
        )
        slack, limit = goal.jitter / 100, max(len(near), goal.limit // 2)
        check = rows.check(band, quantile, coef, near.positions, duals, slack, limit)
        crossed = check.crossed
        if not check.count:
            return Answer(coef, band, near.positions, duals, bounded, check)
        if len(crossed) < check.count:
            break
        pull = pull - (crossed.weights * (quantile - (crossed.residuals <= 0))) @ crossed.X
        crossed.bandwidths[:] = np.maximum(np.abs(crossed.residuals), band.reach.even)
        table = np.concatenate([near.table, crossed.table])
        near = Subset(table[np.argsort(Subset(table).positions)])
    return None


def _solve_band(
    near: Subset,
    pull: Floats,
    band: Band,
    basis: Basis,
    guess: Guess,
    quantile: float,
    may_collapse: bool,
    n_jobs: int | None,
) -> tuple[Floats, Floats, bool]:
    """The optimum of the collapsed problem, a dual for each near row, and whether it exists."""
    # Working on residuals keeps the digits that a narrow band needs. The jitter only chose rows.
    y = near.residuals - band.jitter * near.noise
    rows = DenseRows(near.X, y, near.weights, noise=near.noise, n_jobs=n_jobs)
    guess = replace(guess, coef=guess.coef - band.coef)
    rank = len(basis.lines)
    count = INNER_BAND * math.sqrt(rank * rows.n)
    if (
        may_collapse
        and count < WORTH_SHARE * rows.n
        and (rows.n - count) * (1 + rank / 16) > WORTH_ROWS
    ):
        goal = Goal(quantile, pull, count, rows.n, INNER_PASSES, band.jitter)
        if answer := solve_near(rows, basis, guess, goal, quantile):
            duals: Floats = np.where(
                near.residuals > near.X @ answer.band.coef, quantile, quantile - 1
            )
            duals[answer.positions] = answer.duals
            return band.coef + answer.coef, duals, answer.bounded
    whole = rows.combined(basis.lines).sample(rows.n, 0)
    start, pull = guess.coef @ basis.inverse, basis.lines @ pull
    if found := by_simplex(whole, quantile, start, pull):
        return band.coef + found[0] @ basis.lines, found[1], True
    curvature = basis.lines @ guess.curvature @ basis.lines.T
    coef, duals, bounded = collapsed_by_interior_point(
        whole, quantile, start, pull, curvature, near.bandwidths, n_jobs
    )
    return band.coef + coef @ basis.lines, duals, bounded
