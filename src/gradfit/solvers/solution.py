"""What an exact method returns, and how its distance from the optimum is measured."""

import math
from dataclasses import dataclass

from gradfit.runtime.arrays import Floats

# This is the default tolerance of a fit whose gap is proved.
EXACT_TOLERANCE = 1e-9
# A gap is relative to the optimal loss, or to this share of the zero model's loss if that is more.
LOSS_FLOOR = 1e-6


@dataclass(frozen=True)
class Solution:
    coef: Floats  # These are for the uncentred X and y, with the intercept first if there is one.
    loss: float  # This is the weighted mean.
    gap: float  # This bounds the relative distance from the optimal loss.
    # An exact quantile's optimum is unique if this has no row, and can move along its one row of
    # centred coefficients otherwise. It is None if that is not known.
    flat: Floats | None = None


def relative_gap(excess: float, loss: float, zero_loss: float) -> float:
    """Return the gap of a `loss` that is at most `excess` above an optimum of zero or more."""
    if not math.isfinite(loss):
        return math.inf
    excess = min(excess, loss)
    if excess <= 0:
        return 0.0
    return excess / max(loss - excess, LOSS_FLOOR * zero_loss, 1e-300)
