"""The exact optimum from the rows near it (Portnoy and Koenker 1997).

A row outside the band has a known sign, so its loss is linear in the coefficients, and all such
rows collapse into one vector: their pull. What is left is a smaller problem of the same kind. Its
solution is the whole problem's if no collapsed row has crossed the plane. Any that did are
brought back.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from gradfit.rows import Band, Check, Claim, Rows, Subset
from gradfit.rows.base import EXTRAS
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.products import times_lines
from gradfit.solvers.linalg.basis import Basis
from gradfit.solvers.quantile.descent import Goal, Guess, descend, newton_within
from gradfit.solvers.quantile.finish import (
    by_interior_point,
    by_simplex,
    collapsed_by_interior_point,
)
from gradfit.solvers.quantile.kernels.band import SLACK, mark_crossed, narrow
from gradfit.solvers.quantile.lockstep import Task

# The band inside a band of m rows has this many times √(mp). Fewer cross more often.
INNER_BAND = 3.0
# Collapsing again must leave under this share of the rows, and drop this much work, to pay.
WORTH_SHARE, WORTH_WORK = 0.6, 10_000
# An inner band with this much work in a Gram matrix takes a step, and collapses once more.
WORTH_A_STEP = 2_000_000
# An inner band is widened by this factor if rows cross, or if it has too few for each column.
WIDEN, LEAST_KEPT = 1.6, 2
# Times that crossed rows are brought back.
REPAIRS, INNER_REPAIRS = 5, 8


class Answer(NamedTuple):
    """A plane with a dual solution: `duals` at `positions`, and elsewhere the side of `band`.

    The duals of pools have no positions, and come with their `check`.
    """

    coef: Floats
    band: Band
    positions: Indices
    duals: Floats
    bounded: bool  # If not, `coef` is only a point on the way to a minimum that does not exist.
    check: Check | None = None

    @classmethod
    def with_no_band(cls, coef: Floats, positions: Indices, duals: Floats) -> Answer:
        return cls(coef, Band.empty(coef), positions, duals, True)

    def checked(self, quantile: float) -> Task[Check]:
        """The dual solution held against all the rows, by a pass unless one has been made."""
        return self.check or (
            yield Claim(self.band, quantile, 0, self.coef, self.positions, self.duals, 0.0)
        )


def solve_directly(
    whole: Subset, basis: Basis, quantile: float, start: Floats, n_jobs: int | None
) -> Iterator[Answer]:
    """The optimum from all the rows, in the basis: by the quick method, then by the sure one."""

    def answer(coef: Floats, duals: Floats) -> Answer:
        coef = coef @ basis.lines
        return Answer.with_no_band(coef, whole.positions, duals)

    if found := by_simplex(whole, quantile, start, np.zeros(len(basis.lines))):
        yield answer(*found)
    yield answer(*by_interior_point(whole, quantile, basis.projection, n_jobs))


def solve_near(
    rows: Rows, basis: Basis, guess: Guess, goal: Goal, quantile: float
) -> Task[Answer | None]:
    """Descend towards `goal`, then solve for `quantile` on the band. None if the band fails."""
    found = yield from descend(rows, guess, goal, basis)
    if found is None:
        return None
    band, near, pull, guess = found
    if goal.open_side:  # All the collapsed rows are on one side, so their pull only rescales.
        below = goal.open_side > 0
        pull = pull * ((quantile - below) / (goal.quantile - below))
    problem = Collapsed(basis, quantile, band.jitter, rows.n_jobs)
    return (yield from solve_band(problem, band, near, pull, guess, goal.limit // 2))


def solve_band(
    problem: BandProblem,
    band: Band,
    near: Subset,
    pull: Floats,
    guess: Guess,
    limit: int,
    reweigh: Callable[[Subset], None] | None = None,
) -> Task[Answer | None]:
    """Solve on the band's rows, and bring back up to about `limit` others if they cross.

    `reweigh` changes the weights of those, for a caller who has changed all the others'.
    """
    quantile, solve = problem.quantile, problem.finish if band.open_side else problem.solve
    # Working on residuals keeps the digits that a narrow band needs.
    guess = guess._replace(coef=guess.coef - band.coef)
    for _ in range(REPAIRS):
        step, duals, bounded = solve(near, pull, guess)
        coef, positions, slack = band.coef + step, near.positions, SLACK * band.jitter
        check = yield Claim(band, quantile, max(len(near), limit), coef, positions, duals, slack)
        crossed = check.crossed
        if not check.count:
            return Answer(coef, band, positions, duals, bounded, check)
        if len(crossed) < check.count:
            break
        if reweigh:
            reweigh(crossed)
        pull = pull - (crossed.weights * (quantile - (crossed.residuals <= 0))) @ crossed.X
        crossed.bandwidths[:] = np.maximum(np.abs(crossed.residuals), band.reach.even)
        crossed.uncertainties[:] = np.inf
        table = np.concatenate([near.table, crossed.table])
        near = Subset(table[np.argsort(Subset(table).positions)])
    return None


class BandProblem(Protocol):
    @property
    def quantile(self) -> float: ...

    def solve(self, near: Subset, pull: Floats, guess: Guess) -> tuple[Floats, Floats, bool]: ...

    def finish(self, near: Subset, pull: Floats, guess: Guess) -> tuple[Floats, Floats, bool]: ...


class Collapsed(NamedTuple):
    """Solves for the rows of a band, given the pull of all others.

    Planes are measured from the one that the rows' residuals refer to. A solution is a plane, a
    dual for each row, and whether there is an optimum at all.
    """

    basis: Basis
    quantile: float
    jitter: float  # It only chooses rows.
    n_jobs: int | None

    def solve(self, near: Subset, pull: Floats, guess: Guess) -> tuple[Floats, Floats, bool]:
        """Collapse again, around `guess`, for as long as that pays."""
        rank, duals = len(self.basis.lines), np.empty(len(near))
        count = INNER_BAND * math.sqrt(rank * len(near))
        for _ in range(INNER_REPAIRS):
            if count > WORTH_SHARE * len(near) or (len(near) - count) * (16 + rank) < WORTH_WORK:
                break
            rest, reach = pull.copy(), tuple(guess.reach(count, rank))
            table, places = narrow(near.table, guess.coef, reach, self.quantile, rest, duals)
            kept, inner = Subset(table), guess._replace(coef=np.zeros(len(pull)))
            if len(kept) > WORTH_SHARE * len(near):
                break
            if len(kept) >= LEAST_KEPT * rank:
                solve = self.finish
                if len(kept) * rank**2 > WORTH_A_STEP:
                    better, move = newton_within(
                        kept, rest, inner, self.quantile, self.basis, self.n_jobs
                    )
                    if move < 1:
                        solve, inner = self.solve, better
                step, duals[places], bounded = solve(kept, rest, inner)
                coef = guess.coef + step
                crossed = mark_crossed(near.table, coef, self.jitter, self.quantile, places, duals)
                if not crossed:  # If there is no optimum, these rows have none to give either.
                    return coef, duals, bounded
                if crossed < rank:
                    continue
            count *= WIDEN
        return self.finish(near, pull, guess)

    def finish(self, near: Subset, pull: Floats, guess: Guess) -> tuple[Floats, Floats, bool]:
        lines = self.basis.lines
        whole = Subset(np.empty((len(near), len(lines) + EXTRAS)))
        times_lines(near.X, lines, self.n_jobs, out=whole.X)
        whole.y[:], whole.weights[:] = near.residuals - self.jitter * near.noise, near.weights
        start, pull = guess.coef @ self.basis.inverse, lines @ pull
        if found := by_simplex(whole, self.quantile, start, pull):
            return found[0] @ lines, found[1], True
        curvature = lines @ guess.curvature @ lines.T
        coef, duals, bounded = collapsed_by_interior_point(
            whole, self.quantile, start, pull, curvature, near.bandwidths, self.n_jobs
        )
        return coef @ lines, duals, bounded
