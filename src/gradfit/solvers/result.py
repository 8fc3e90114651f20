"""What every solver returns."""

import math
from dataclasses import dataclass

from gradfit.history import History
from gradfit.runtime.arrays import Floats

EXACT_TOLERANCE = 1e-9
# A gap is relative to the optimal loss, or to this share of the zero model's loss if that is more.
LOSS_FLOOR = 1e-6


@dataclass(frozen=True)
class Solution:
    coef: Floats  # For X and y as the user gave them, with the intercept first if there is one.
    loss: float  # The weighted mean.
    gap: float  # The relative distance from the optimal loss: a bound, or a descent's estimate.
    history: History | None = None
    stopped: bool = False  # Whether the user asked for the stop: by callback, or by validation.


def relative_gap(excess: float, loss: float, zero_loss: float) -> float:
    """The gap, given that `loss` is at most `excess` above the optimum, which is not negative."""
    if not math.isfinite(loss):
        return math.inf
    excess = min(excess, loss)
    if excess <= 0:
        return 0.0
    return excess / max(loss - excess, LOSS_FLOOR * zero_loss, 1e-300)
