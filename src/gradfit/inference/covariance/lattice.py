"""How far the lattice of a discrete target can draw a quantile's slopes from their estimates.

The loss has a corner wherever the fitted values differ by whole steps of the target: where each
flag's slope is such a step, and the other slopes are zero. Near a corner the loss is a cone, so it
is flat along the line back to the corner, and a kernel's Hessian misses that. If the other slopes
spread the fitted values normally by σ steps, the slope along that line is a smooth loss's at
g(σ) = σ Σ exp(−(2πkσ)²), summed over all integers k. That hardly rises until σ is a quarter.
"""

from typing import NamedTuple, Self

import numpy as np

from gradfit.inference.covariance.fitted_rows import SAMPLE, FittedRows
from gradfit.inference.kernels.ties import steps_to_next
from gradfit.rows import Subset, as_dense
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.frequencies import every

# A target is discrete if this share of a sample repeats an earlier value.
REPEATED = 0.05
# This many rows show the target's step, and which columns are flags.
STEP_ROWS, FLAG_ROWS = 101, 1000
# Near a corner, a flag's slope may be this share of a step from its slope in a smooth loss.
RIPPLE = 0.1
# A corner is near while σ is under this.
NEAR = 0.5
# g is tabulated at these spreads. It is constant before them, and equals σ after them.
SPREADS = np.linspace(0.12, 0.8, 35)
SLOPES = SPREADS * np.exp(-((2 * np.pi * np.outer(SPREADS, np.arange(-9, 10))) ** 2)).sum(axis=1)


class Lattice(NamedTuple):
    step: float  # This is the usual distance from a value of the target to the next, or else zero.
    spans: Floats  # For each flag this is the distance between its values, and otherwise NaN.
    is_graded: Flags  # These columns have more than two values.

    @classmethod
    def of(cls, sample: Subset, step: float) -> Self:
        X = np.asfortranarray(as_dense(sample.X))
        low, high = X.min(axis=0), X.max(axis=0)
        is_graded = ((low < X) & (high > X)).any(axis=0)
        return cls(step, np.where(is_graded | (low == high), np.nan, high - low), is_graded)

    def spread(self, data: FittedRows, k: int) -> tuple[float, Floats]:
        """Return σ for fit `k`, and half the gradient of its square in the graded slopes."""
        slopes = data.fits[k].full_coef(data.rows.has_intercept)[self.is_graded]
        to_user = data.to_user[self.is_graded]
        sizes = np.linalg.norm(to_user, axis=1) + np.finfo(float).tiny
        units = to_user / sizes[:, None]
        gradient = np.linalg.lstsq(units @ units.T, slopes / sizes)[0] / (sizes * self.step**2)
        return float(np.sqrt(abs(gradient @ slopes))), gradient

    def has_corner_near(self, data: FittedRows, k: int) -> bool:
        """Tell whether the graded slopes of fit `k` are too small to smooth the loss."""
        return bool(self.step and self.is_graded.any() and self.spread(data, k)[0] < NEAR)

    def reach(self, data: FittedRows, k: int, root: Floats, critical: Floats) -> Floats:
        """Return how far down, and up, each term of fit `k` may lie at each `critical` t."""
        estimates = data.fits[k].full_coef(data.rows.has_intercept)
        moves, graded = np.zeros((2, len(critical), len(estimates))), self.is_graded
        if not self.step:
            return moves
        (spread, gradient), is_near = self.spread(data, k), critical > 0
        if spread > SPREADS[0] / 100:
            error = np.linalg.norm(gradient @ root[graded]) / spread
            slope = max(float(np.interp(spread, SPREADS, SLOPES)), spread)
            ends = slope + np.outer([-error, error], critical)
            factors = np.where(ends > SLOPES[-1], ends, np.interp(ends, SLOPES, SPREADS, left=0))
            changes = (factors / spread - 1)[..., None] * estimates[graded]
            moves[..., graded] = -changes.min(axis=0), changes.max(axis=0)
            is_near &= factors[0] == 0
        else:  # The fit is all but on the corner.
            moves[..., graded] = np.maximum([estimates[graded], -estimates[graded]], 0)[:, None]
        # At a corner, a flag has the whole step that is nearest to its slope in a smooth loss.
        units, smooth = self.step / self.spans, np.outer(critical, np.linalg.norm(root, axis=1))
        for side, sign in enumerate([-1, 1]):
            whole = (
                units * np.round((sign * estimates + smooth) / units + RIPPLE) - sign * estimates
            )
            moves[side] = np.fmax(moves[side], whole * is_near[:, None])
        return moves * (critical > 0)[:, None]


def lattice_of(data: FittedRows) -> Lattice:
    """Find the lattice from a sample that is the same for every storage."""
    sample = data.fixed_sample
    y = sample.y[every(sample.observations // SAMPLE | 1, sample.frequencies)]
    if len(sample) > SAMPLE:
        sample = data.rows.sample(FLAG_ROWS, data.seed)
    return Lattice.of(sample, target_step(y))


def target_step(sample: Floats) -> float:
    """Return the usual distance from a heap of a discrete target to the next, or else zero.

    The next is the nearest value that is at least half as common, so minor ones are passed over.
    """
    values, counts = np.unique(sample, return_counts=True)
    if not 1 < len(values) <= (1 - REPEATED) * len(sample):
        return 0.0
    some = counts.cumsum().searchsorted(np.linspace(1, len(sample), STEP_ROWS))
    steps_to_next(values, counts, some, steps := np.empty(STEP_ROWS))
    if not len(steps := steps[steps < np.inf]):
        return float(np.diff(values).min())
    return float(np.sort(steps)[len(steps) // 2])
