"""The sure way to an exact quantile for rows that cannot all be held: the primal barrier method.

A logarithmic barrier on each row's dual (Fiacco and McCormick 1968) rounds off the pinball loss's
kink over a width h, and leaves every row some curvature. Unlike the primal-dual method, it keeps
nothing for each row: the duals are the slopes. Newton steps follow the optimum as h shrinks, which
masses of ties do not hinder. It takes 50 to hundreds of passes, so it waits until the bands fail.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradfit.arrays import Floats
from gradfit.rows import Check, DenseRows, Rows, Subset
from gradfit.solvers.basis import Basis, inverse_root
from gradfit.solvers.exact.certificate import Proof, proof_from
from gradfit.solvers.exact.interior_point import typical_size
from gradfit.solvers.result import relative_gap

# What h is multiplied by, once a step would gain under this many h for each column.
SHRINK, CENTRED = 0.1, 0.2
# It stops shrinking at this share of `tol`, which puts tied rows on the plane to rounding.
FINAL = 1e-3
# Shares of a step at which one pass finds the slope.
LENGTHS = np.concatenate([4.0 ** np.arange(-9, -1), [0.15, 0.3, 0.5, 0.7, 0.85, 1, 1.3, 2, 4, 16]])
# Added to the curvature's diagonal, beside its size, so that no direction is lost.
DAMPING = 1e-12
MAX_STEPS, MOST_AT_THE_END = 300, 16


class _Point(NamedTuple):
    """The plane is the sum of some steps, so that the rounding in each stays as it is."""

    steps: list[Floats]
    width: float
    quantile: float
    y_centre: float

    def residuals(self, block: Subset) -> Floats:
        residuals = block.y
        for step in self.steps:
            residuals = residuals - block.X @ step
        return residuals * (block.weights > 0)

    def slopes(self, residuals: Floats) -> tuple[Floats, Floats]:
        """With their rises."""
        length = np.sqrt(residuals * residuals + self.width * self.width)
        half = 0.5 / (length + self.width)
        return self.quantile - 0.5 + residuals * half, self.width * half / length


def _sums(point: _Point, lines: Floats, block: Subset, _: Any) -> Floats:
    """The curvature and its product with the residuals, then the pull, then the proof's terms.

    The first two are for the columns `lines @ x`. Curvatures differ by more than a double can hold.
    """
    residuals, weights, y = point.residuals(block), block.weights, block.y + point.y_centre
    duals, rises = point.slopes(residuals)
    slopes, sums = point.quantile - (residuals <= 0), np.zeros((block.X.shape[1] + 2,) * 2)
    rank, curved = len(lines), DenseRows(block.X, residuals, weights * rises, n_jobs=1)
    sums[: rank + 1, : rank + 1] = curved.combined(lines).gram()
    sums[-1, :-2] = (weights * duals) @ block.X
    terms = slopes * residuals, (slopes - duals) * residuals, (point.quantile - (y <= 0)) * y
    sums[-3:, -1] = np.array(terms) @ weights
    return sums


def _falls(point: _Point, step: Floats, block: Subset, _: Any) -> Floats:
    """How fast the loss falls along the step: at its start, and at each of the `LENGTHS`."""
    residuals, moves = point.residuals(block), block.X @ step
    pulls = block.weights * moves
    return np.array([point.slopes(residuals - own * moves)[0] @ pulls for own in [0, *LENGTHS]])


def by_barrier(
    rows: Rows, basis: Basis, quantile: float, start: Floats, tol: float, seed: int
) -> tuple[Floats, Proof]:
    sample = rows.glimpse(min(4000, rows.n // 2 + 1), seed)
    scale = float(np.abs(sample.y - sample.X @ start).mean()) or typical_size(sample.y) or 1.0
    point = _Point([start], 0.1 * min(quantile, 1 - quantile) * scale, quantile, rows.y_centre)
    mean_weight, tries, root = rows.total_weight / rows.n, 0, basis.lines
    lowest: tuple[Floats, Check] | None = None
    for _ in range(MAX_STEPS):
        sums = rows.total(partial(_sums, point, root))
        pull, (loss, gap, zero_loss) = sums[-1, :-2], sums[-3:, -1].tolist()
        curvature, drift = sums[: len(root), : len(root)], sums[len(root), : len(root)]
        # Rounding in a long step where the loss is flat can drown the last corrections.
        if tries % 2:
            sizes = (coordinates := root @ basis.inverse) @ coordinates.T
            curvature = (
                curvature + DAMPING * (curvature.diagonal() / sizes.diagonal()).max() * sizes
            )
        correction = inverse_root(curvature + DAMPING * np.diag(curvature.diagonal()))
        root, drift = correction @ root, correction @ drift
        step = root @ pull
        coef, check = np.sum(point.steps, axis=0), Check(0, sample, pull, loss, gap, zero_loss)
        if lowest is None or loss < lowest[1].loss:
            lowest = coef, check
        # Steps that follow rounding alone can run away, until no direction has any curvature.
        if not (len(root) and np.isfinite(step).all()):
            coef, check = lowest
            break
        if relative_gap(gap, loss, zero_loss) <= FINAL * tol:
            proof, tries = proof_from(basis, quantile, check, np.empty(0), tol), tries + 1
            if relative_gap(proof.excess, loss, zero_loss) <= tol or tries == MOST_AT_THE_END:
                return coef, proof
        elif step @ step < CENTRED * point.width * mean_weight * len(root):
            step = step + (1 - SHRINK) * drift  # Along the path, to first order.
            point = point._replace(steps=[coef], width=SHRINK * point.width)
        step = step @ root
        falls = rows.total(partial(_falls, point, step))
        length = np.interp(0, -np.minimum.accumulate(falls), [0, *LENGTHS])
        steps = point.steps if tries else [np.sum(point.steps, axis=0)]
        point = point._replace(steps=[*steps, length * step])
    return coef, proof_from(basis, quantile, check, np.empty(0), tol)
