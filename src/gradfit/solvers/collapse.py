"""The exact optimum from the rows near it (Portnoy and Koenker 1997).

A row outside the band has a known sign, so its loss is linear in the coefficients, and all such
rows collapse into one vector: their pull. What is left is a smaller problem of the same kind. Its
solution is the whole problem's if no collapsed row has crossed the plane. Any that did are
brought back.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.rows import Band, Check, DenseRows, Rows, Subset
from gradfit.solvers.basis import Basis
from gradfit.solvers.descent import Goal, Guess, descend
from gradfit.solvers.interior_point import InteriorPoint, robust_start, typical_size

# The band inside a band of m rows has this many times √(mp). Fewer cross more often.
INNER_BAND = 3.0
# Collapsing again must leave under this share of the rows, and drop this much work, to pay.
WORTH_SHARE, WORTH_ROWS = 0.55, 1200
# Passes for the descent inside a band, and for its repairs. It starts close. If they fail, ties are the likely
# cause, and the interior-point method does not mind those.
INNER_PASSES = 3
# Damping of the interior-point steps, beside the band's curvature.
DAMPING = 1e-4


@dataclass(frozen=True)
class Answer:
    """A plane with a dual solution: `duals` at `positions`, and elsewhere the side of `band`."""

    coef: Floats
    band: Band
    positions: Indices
    duals: Floats
    bounded: bool  # If not, `coef` is only a point on the way to a minimum that does not exist.
    check: Check | None = None


def solve_directly(
    rows: Rows, basis: Basis, quantile: float, guess: Guess | None = None, pull: Floats | None = None, units: Floats | None = None
) -> Answer:
    """The interior-point method on all these rows."""
    whole = rows.combined(basis.lines).sample(rows.n, 0)
    scale = typical_size(whole.y) or 1.0
    start = robust_start(whole, scale, rows.n_jobs) if guess is None else guess.coef @ basis.inverse
    if guess is None or pull is None:
        method = InteriorPoint(whole, quantile, start, scale, rows.n_jobs)
        method.finish()
        coef, bounded = method.coef, True
    else:
        pull, curvature = basis.lines @ pull, basis.lines @ guess.curvature @ basis.lines.T
        method = InteriorPoint(whole, quantile, start, scale, rows.n_jobs, pull, units)
        bounded, coef = method.finish(DAMPING * curvature), method.coef
        imbalance = pull + (whole.weights * method.duals) @ whole.X
        bounded &= bool(math.sqrt(imbalance @ imbalance) < 1e-10 * whole.weights.sum())
        if not bounded:  # Go only as far as it takes to see which rows are in the way.
            step = np.nan_to_num(coef - start)
            reach = 8 * scale * whole.weights.sum()
            coef = start + step * math.sqrt(reach / max(step @ curvature @ step, reach))
    coef = coef @ basis.lines
    band = Band(coef, np.empty((0, rows.width)), (0.0, 0.0, 0.0), 0.0)
    return Answer(coef, band, whole.positions, method.duals, bounded)


def solve_near(rows: Rows, basis: Basis, guess: Guess, goal: Goal, quantile: float) -> Answer | None:
    """Descend towards `goal`, then solve for `quantile` on the band. None if the band fails."""
    found = descend(rows, guess, goal, basis.redundant)
    if found is None:
        return None
    band, split, guess = found
    near, pull = split.near, goal.pull + split.pull
    assert near is not None
    if goal.open_side:  # All the collapsed rows are on one side, so their pull only rescales.
        below = goal.open_side > 0
        pull = pull * ((quantile - below) / (goal.quantile - below))
    for _ in range(goal.passes):
        coef, duals, bounded = _solve_band(near, pull, band, basis, guess, quantile, rows.n_jobs)
        slack = goal.jitter / 100
        check = rows.check(band, quantile, coef, near.positions, duals, slack, len(near))
        crossed = check.crossed
        if not check.count:
            return Answer(coef, band, near.positions, duals, bounded, check)
        if crossed is None:
            break
        pull = pull - (crossed.weights * (quantile - (crossed.residuals <= 0))) @ crossed.X
        crossed.bandwidths[:] = np.maximum(np.abs(crossed.residuals), band.reach[0])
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
    n_jobs: int | None,
) -> tuple[Floats, Floats, bool]:
    """The optimum of the collapsed problem, a dual for each near row, and whether it exists."""
    # Working on residuals keeps the digits that a narrow band needs. The jitter only chose rows.
    y = near.residuals - band.jitter * near.noise
    rows = DenseRows(near.X, y, near.weights, noise=near.noise, n_jobs=n_jobs)
    guess = replace(guess, coef=guess.coef - band.coef)
    rank, answer = len(basis.lines), None
    count = INNER_BAND * math.sqrt(rank * rows.n)
    saved = (rows.n - count) * (1 + rank / 16)
    if count < WORTH_SHARE * rows.n and saved > WORTH_ROWS and not band.open_side:
        goal = Goal(quantile, pull, count, rows.n, INNER_PASSES, band.jitter)
        answer = solve_near(rows, basis, guess, goal, quantile)
    if answer is None:
        units = np.sqrt(near.bandwidths / typical_size(near.bandwidths))
        answer = solve_directly(rows, basis, quantile, guess, pull, units)
    duals = quantile - (near.residuals <= near.X @ answer.band.coef)
    duals[answer.positions] = answer.duals
    return band.coef + answer.coef, duals, answer.bounded
