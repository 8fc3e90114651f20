"""The last digits of a quantile fit with a squared penalty.

A weak penalty drowns in the normal matrix of a late interior-point step. But once it is known which
rows lie on the plane and which coefficients are zero, the optimum solves linear equations in those
rows' duals alone, where nothing is large. Their solution shows what was guessed wrongly.
"""

from typing import Any, NamedTuple

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows.storage import as_dense
from gradfit.runtime.arrays import Flags, Floats

MOST_ROWS, GUESSES, REFINEMENTS = 3000, 25, 2
# A gap under this share of the objective needs no polish.
ENOUGH = 1e-12


class Program(NamedTuple):
    """The summed pinball loss of `y − X @ step`, less `pull @ step`, plus the penalty."""

    X: Any
    y: Floats
    weights: Floats
    quantile: float
    penalty: Penalty  # On `origin + step`.
    origin: Floats
    pull: Floats
    radii: Floats  # See `Penalty.excess`.

    def gap(self, step: Floats, duals: Floats) -> float:
        residuals, coef = self.y - self.X @ step, self.origin + step
        losses = self.weights * residuals * (self.quantile - (residuals <= 0))
        objective = losses.sum() + self.penalty.value(coef)
        own = self.penalty.excess(coef, self.total_pull(duals), 1e100, self.radii)
        return float(
            (losses.sum() - (self.weights * duals) @ residuals + own) / (objective + 1e-300)
        )

    def total_pull(self, duals: Floats) -> Floats:
        return self.pull + (self.weights * duals) @ self.X

    def polished(self, step: Floats, duals: Floats, tight: Flags) -> tuple[Floats, Floats]:
        """The same or a better step and duals. `tight` guesses which rows are on the plane."""
        penalty, quantile, origin = self.penalty, self.quantile, self.origin
        best, least = (step, duals), self.gap(step, duals)
        held, signs = penalty.kinked, np.sign(origin + step)
        duals = np.where(tight, duals, quantile - (self.y - self.X @ step < 0))
        for _ in range(GUESSES):
            if least < ENOUGH or not 0 < tight.sum() <= min(MOST_ROWS, 2 * len(step) + 100):
                break
            step, duals = self._solved(step, duals, tight, signs, (signs != 0) | ~held)
            leaving, inside = (
                held & ((origin + step) * signs <= 0),
                np.clip(duals, quantile - 1, quantile),
            )
            step[leaving] = -origin[leaving]
            if (gap := self.gap(step, inside)) < least:
                best, least = (step, inside), gap
            pull, before = self.total_pull(duals), (tight, signs)
            joining = (signs == 0) & (penalty.strength(pull) > penalty.absolute)
            signs = np.where(joining, np.sign(pull), signs * ~leaving)
            tight, duals = (
                np.where(tight, inside == duals, (self.y - self.X @ step) * duals < 0),
                inside,
            )
            if np.array_equal(tight, before[0]) and np.array_equal(signs, before[1]):
                break
        return best

    def _solved(
        self, step: Floats, duals: Floats, tight: Flags, signs: Floats, moving: Flags
    ) -> tuple[Floats, Floats]:
        penalty, step, duals = self.penalty, step.copy(), duals.copy()
        ridged, free = (
            np.flatnonzero(moving & own) for own in (penalty.squared > 0, penalty.squared == 0)
        )
        roots, near = np.sqrt(penalty.squared[ridged]), self.X[np.flatnonzero(tight)]
        scaled, border = near[:, ridged] * (1 / roots), as_dense(near[:, free])
        kernel = as_dense(scaled @ scaled.T)
        lengths = (kernel.diagonal().mean() or 1) / np.maximum(
            np.linalg.norm(border, axis=0), 1e-100
        )
        border = border * lengths
        matrix = np.block([[kernel, border], [border.T, np.zeros((len(free),) * 2)]])
        if not np.isfinite(matrix).all():
            return step, duals
        inverse = np.linalg.pinv(matrix, rcond=1e-14, hermitian=True)
        for _ in range(REFINEMENTS):
            net = (
                self.total_pull(duals)
                - penalty.squared * (self.origin + step)
                - penalty.absolute * signs
            )
            own = net[ridged] / roots
            misses = np.append(self.y[tight] - near @ step - scaled @ own, -net[free] * lengths)
            changes, moves = np.split(inverse @ misses, [len(kernel)])
            step[ridged] += (own + changes @ scaled) / roots
            step[free] += moves * lengths
            duals[tight] += changes / self.weights[tight]
        return step, duals
