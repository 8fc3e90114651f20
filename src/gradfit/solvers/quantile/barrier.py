"""The sure way to an exact quantile for rows that cannot all be held: the primal barrier method.

A logarithmic barrier on each row's dual (Fiacco and McCormick 1968) rounds off the pinball loss's
kink over a width h, and leaves every row some curvature. Unlike the primal-dual method, it keeps
nothing for each row, since the duals are the slopes. Newton steps follow the optimum as h shrinks,
which ties do not hinder. It takes 50 to hundreds of passes, so it is the last method to be tried.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import DenseRows, DualResult, Subset, sum_over_blocks
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.quantile.certificate import Candidate
from gradfit.solvers.quantile.program import QuantileProblem, kink_slopes, typical_size
from gradfit.solvers.solution import relative_gap

# h shrinks by this factor, once a step would gain under this many h for each column.
SHRINK, CENTRED = 0.1, 0.2
# It stops shrinking at a gap of this share of `tol`, which puts tied rows on the fit to rounding.
FINAL = 1e-3
# Under a penalty it goes on to this gap. A larger one saves passes, but leaves zeros unclear.
PENALISED_GAP = 1e-14
# One pass finds the slope at each of these shares of a step.
LENGTHS = np.array([0, *4.0 ** np.arange(-9, -1), 0.15, 0.3, 0.5, 0.7, 0.85, 1, 1.3, 2, 4, 16])
# This share of the curvature's diagonal is added to it, so that no direction is lost.
DAMPING = 1e-12
MAX_STEPS, MAX_AT_THE_END = 300, 16


class _Point(NamedTuple):
    """The coefficients are the sum of some steps, so that the rounding in each stays as it is."""

    steps: list[Floats]
    width: float
    quantile: float
    y_centre: float

    def residuals(self, block: Subset) -> Floats:
        residuals = block.y
        for step in self.steps:
            residuals = residuals - block.X @ step
        return residuals * (block.weights > 0)

    def derivatives(self, residuals: Floats) -> tuple[Floats, Floats]:
        """Return the first and second derivatives of the rounded loss."""
        length = np.sqrt(residuals * residuals + self.width * self.width)
        half = 0.5 / (length + self.width)
        return self.quantile - 0.5 + residuals * half, self.width * half / length


def _sums(point: _Point, root: Floats, block: Subset) -> Floats:
    """Pack the curvature, its product with the residuals, the gradient, and the certificate's sums.

    The first two are for the columns `root @ x`. Curvatures differ by more than a double can hold.
    """
    residuals, weights, y = point.residuals(block), block.weights, block.y + point.y_centre
    duals, curvatures = point.derivatives(residuals)
    # The certificate never sees these duals, so the pass that sums them enforces their bounds.
    duals = np.clip(duals, point.quantile - 1, point.quantile)
    slopes, sums = point.quantile - (residuals <= 0), np.zeros((block.X.shape[1] + 2,) * 2)
    rank, curved = len(root), DenseRows(block.X, residuals, weights * curvatures, n_jobs=1)
    sums[: rank + 1, : rank + 1] = curved.transformed(root).gram()
    sums[-1, :-2] = (weights * duals) @ block.X
    terms = slopes * residuals, (slopes - duals) * residuals, (point.quantile - (y <= 0)) * y
    sums[-3:, -1] = np.array(terms) @ weights
    return sums


def _falls(point: _Point, step: Floats, block: Subset) -> Floats:
    """Return how fast the loss falls at each of the `LENGTHS` along the step."""
    residuals, moves = point.residuals(block), block.X @ step
    weighted = block.weights * moves
    return np.array([point.derivatives(residuals - k * moves)[0] @ weighted for k in LENGTHS])


class _RoundedPenalty:
    """Each kink of the penalty is rounded off like that of one more row, at the median."""

    def __init__(self, problem: QuantileProblem, penalty: Penalty, scale: float) -> None:
        rows, self.penalty = problem.rows, penalty
        up, down = kink_slopes(penalty, 2 * rows.total_weight)
        self._jumps, self._tilts, self._weight = (
            up + down,
            (up - down) / 2,
            rows.total_weight / rows.n,
        )
        # A bound's barrier would push its coefficient for ever where the loss is flat. This slope,
        # times h, holds it back.
        self._restraints = penalty.positive * self._weight / scale

    def at(self, point: _Point, coef: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the negative gradient, the curvature, and its product with the residuals."""
        jumps, squared = self._jumps, self.penalty.squared
        residuals = -jumps / self._weight * coef
        duals, curvatures = point._replace(quantile=0.5).derivatives(residuals)
        return (
            jumps * duals - self._tilts - squared * coef - point.width * self._restraints,
            jumps**2 / self._weight * curvatures + squared,
            jumps * curvatures * residuals,
        )


def by_barrier(
    problem: QuantileProblem, start: Floats, tol: float, seed: int
) -> Iterator[Candidate]:
    """Yield one or more candidates from the end of the path."""
    rows, quantile, root, inverse = (
        problem.rows,
        problem.quantile,
        problem.transform,
        problem.inverse,
    )
    sample = rows.sample(min(4000, rows.n // 2 + 1), seed, reuse=True)
    scale = float(np.abs(sample.y - sample.X @ start).mean()) or typical_size(sample.y) or 1.0
    point = _Point([start], 0.1 * min(quantile, 1 - quantile) * scale, quantile, rows.y_centre)
    rounded = problem.program_penalty and _RoundedPenalty(problem, problem.program_penalty, scale)
    goal = min(FINAL * tol, PENALISED_GAP) if rounded else FINAL * tol
    mean_weight, tries = rows.total_weight / rows.n, 0
    lowest: tuple[float, Floats, DualResult] | None = None
    for _ in range(MAX_STEPS):
        sums, rank = sum_over_blocks(rows, partial(_sums, point, root)), len(root)
        neg_gradient, (loss, gap, zero_loss) = sums[-1, :-2], sums[-3:, -1].tolist()
        curvature, drift, coordinates = sums[:rank, :rank], sums[rank, :rank], root @ inverse
        coef, objective = np.sum(point.steps, axis=0), loss
        result = DualResult(0, sample, neg_gradient, loss, gap, zero_loss)
        if rounded:
            slopes, curvatures, drifts = rounded.at(point, coef @ inverse)
            neg_gradient, drift = neg_gradient + inverse @ slopes, drift + coordinates @ drifts
            curvature = curvature + coordinates * curvatures @ coordinates.T
            objective += rounded.penalty.value(coef @ inverse)
        # Rounding in a long step where the loss is flat can drown the last corrections.
        if tries % 2:
            sizes = coordinates @ coordinates.T
            curvature = (
                curvature + DAMPING * (curvature.diagonal() / sizes.diagonal()).max() * sizes
            )
        correction = inverse_root(curvature + DAMPING * np.diag(curvature.diagonal()))
        root, drift = correction @ root, correction @ drift
        step = root @ neg_gradient
        if lowest is None or objective < lowest[0]:
            lowest = objective, coef, result
        # Steps that follow rounding alone can run away, until no direction has any curvature.
        if not (len(root) and np.isfinite(step).all()):
            _, coef, result = lowest
            break
        if relative_gap(gap, objective, zero_loss) <= goal:
            if (tries := tries + 1) == MAX_AT_THE_END:
                break
            yield Candidate(coef, result=result)
        elif step @ step < CENTRED * point.width * mean_weight * len(root):
            step = step + (1 - SHRINK) * drift  # This follows the path, to first order.
            point = point._replace(steps=[coef], width=SHRINK * point.width)
        step = step @ root
        falls = sum_over_blocks(rows, partial(_falls, point, step))
        if rounded:
            trials = (coef + np.outer(LENGTHS, step)) @ inverse
            falls += rounded.at(point, trials)[0] @ (step @ inverse)
        length = np.interp(0, -np.minimum.accumulate(falls), LENGTHS)
        steps = point.steps if tries else [np.sum(point.steps, axis=0)]
        point = point._replace(steps=[*steps, length * step])
    yield Candidate(coef, result=result)
