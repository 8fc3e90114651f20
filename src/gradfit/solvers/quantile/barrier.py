"""The sure way to an exact quantile for rows that cannot all be held: the primal barrier method.

A logarithmic barrier on each row's dual (Fiacco and McCormick 1968) rounds off the pinball loss's
kink over a width h, and leaves every row some curvature. Unlike the primal-dual method, it keeps
nothing for each row: the duals are the slopes. Newton steps follow the optimum as h shrinks, which
masses of ties do not hinder. It takes 50 to hundreds of passes, so it waits until the bands fail.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Check, DenseRows, Rows, Subset
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import Basis, inverse_root
from gradfit.solvers.quantile.certificate import Proof, proof_from
from gradfit.solvers.quantile.interior_point import typical_size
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
    # The certificate never sees these duals, so the pass that sums them enforces their bounds.
    duals = np.clip(duals, point.quantile - 1, point.quantile)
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


class _Kinks(NamedTuple):
    """A penalty on the summed loss. Each kink is rounded off as one more row's, at the median."""

    squared: Floats
    jumps: Floats  # How much each coefficient's slope rises at zero.
    tilts: Floats  # The mean of its two slopes there.
    weight: float  # The weight of each such row.
    # A bound's barrier pushes its coefficient for ever where the loss is flat. This slope, times h,
    # holds it back.
    restraints: Floats

    @classmethod
    def of(cls, penalty: Penalty, sizes: Floats, rows: Rows, scale: float) -> _Kinks:
        # No loss pulls harder than this, so it does for a bound, and for any steeper penalty.
        steep = 2 * rows.total_weight * sizes
        up = np.minimum(penalty.absolute, steep)
        down = np.where(penalty.positive, steep, up)
        weight = rows.total_weight / rows.n
        restraints = penalty.positive * weight * sizes / scale
        return cls(penalty.squared, up + down, (up - down) / 2, weight, restraints)

    def at(self, point: _Point, coef: Floats) -> tuple[Floats, Floats, Floats]:
        """Minus the gradient, the curvature, and that curvature's product with the residuals."""
        residuals = -self.jumps / self.weight * coef
        duals, rises = point._replace(quantile=0.5).slopes(residuals)
        return (
            self.jumps * duals - self.tilts - self.squared * coef - point.width * self.restraints,
            self.jumps**2 / self.weight * rises + self.squared,
            self.jumps * rises * residuals,
        )


def by_barrier(
    rows: Rows, basis: Basis, quantile: float, start: Floats, tol: float, seed: int
) -> tuple[Floats, Proof]:
    """The first plane that is proved, or else the last."""
    for coef, check in barrier_planes(rows, basis.lines, basis.inverse, quantile, start, tol, seed):
        proof = proof_from(basis, quantile, check, np.empty(0), tol)
        found = coef, proof
        if relative_gap(proof.excess, proof.loss, proof.zero_loss) <= tol:
            break
    return found


def barrier_planes(
    rows: Rows,
    directions: Floats,
    inverse: Floats,
    quantile: float,
    start: Floats,
    tol: float,
    seed: int,
    penalty: Penalty | None = None,
) -> Iterator[tuple[Floats, Check]]:
    """One or more planes from the end of the path, each with the sums of its duals.

    The plane moves in `directions` of unit size, and `inverse` is their right inverse. A penalty is
    on the summed loss.
    """
    sample = rows.glimpse(min(4000, rows.n // 2 + 1), seed)
    scale = float(np.abs(sample.y - sample.X @ start).mean()) or typical_size(sample.y) or 1.0
    point = _Point([start], 0.1 * min(quantile, 1 - quantile) * scale, quantile, rows.y_centre)
    mean_weight, tries, root = rows.total_weight / rows.n, 0, directions
    kinks = penalty and _Kinks.of(penalty, np.linalg.norm(inverse, axis=1), rows, scale)
    lowest: tuple[float, Floats, Check] | None = None
    for _ in range(MAX_STEPS):
        sums = rows.total(partial(_sums, point, root))
        pull, (loss, gap, zero_loss) = sums[-1, :-2], sums[-3:, -1].tolist()
        curvature, drift = sums[: len(root), : len(root)], sums[len(root), : len(root)]
        coef, check = np.sum(point.steps, axis=0), Check(0, sample, pull, loss, gap, zero_loss)
        if kinks:
            slopes, rises, drifts = kinks.at(point, coef)
            pull, drift = pull + slopes, drift + root @ drifts
            curvature = curvature + root * rises @ root.T
        # Rounding in a long step where the loss is flat can drown the last corrections.
        if tries % 2:
            sizes = (coordinates := root @ inverse) @ coordinates.T
            curvature = (
                curvature + DAMPING * (curvature.diagonal() / sizes.diagonal()).max() * sizes
            )
        correction = inverse_root(curvature + DAMPING * np.diag(curvature.diagonal()))
        root, drift = correction @ root, correction @ drift
        step, objective = root @ pull, loss + (penalty.value(coef) if penalty else 0.0)
        if lowest is None or objective < lowest[0]:
            lowest = objective, coef, check
        # Steps that follow rounding alone can run away, until no direction has any curvature.
        if not (len(root) and np.isfinite(step).all()):
            _, coef, check = lowest
            break
        if relative_gap(gap, objective, zero_loss) <= FINAL * tol:
            if (tries := tries + 1) == MOST_AT_THE_END:
                break
            yield coef, check
        elif step @ step < CENTRED * point.width * mean_weight * len(root):
            step = step + (1 - SHRINK) * drift  # Along the path, to first order.
            point = point._replace(steps=[coef], width=SHRINK * point.width)
        step = step @ root
        falls = rows.total(partial(_falls, point, step))
        if kinks:
            falls += kinks.at(point, coef + np.outer([0, *LENGTHS], step))[0] @ step
        length = np.interp(0, -np.minimum.accumulate(falls), [0, *LENGTHS])
        steps = point.steps if tries else [np.sum(point.steps, axis=0)]
        point = point._replace(steps=[*steps, length * step])
    yield coef, check
