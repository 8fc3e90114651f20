"""Keep huge outliers in y from swamping a quantile fit.

A fill value such as 9.97e36 makes the loss so large that any slopes are within `tol` of the
optimum. But a row's size does not matter as long as it stays on its side of the plane. So such a
fit is made again with y clipped, and stands if it keeps clear of the clipped rows.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from gradfit.arrays import Floats
from gradfit.losses.criterion import PINBALL, Criterion
from gradfit.rows import Rows
from gradfit.solvers.exact.interior_point import typical_size

# A mean loss of this many typical sizes of y is swamped. Less fits heavy tails twice for no gain.
SWAMPED = 100.0
# The limits that are tried in turn, in typical sizes of y. A lower one keeps more digits, and a
# higher one is less likely to be in the plane's way.
LIMITS = 1e3, 1e6, 1e12

_ABSOLUTE = Criterion(PINBALL, factor=2.0, has_kink=True)


class HasCoefficients(Protocol):
    @property
    def coef(self) -> Floats: ...


Fit = TypeVar("Fit", bound=HasCoefficients)


class Clipping:
    """The rows with y clipped at each of the `LIMITS`."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._typical = rows, typical_size(rows.some_targets())

    def is_swamped(self, loss: float) -> bool:
        return 0 < SWAMPED * self._typical < loss

    @cached_property
    def views(self) -> list[Rows]:
        return [self._rows.clipped(limit * self._typical) for limit in LIMITS]

    def keep_clear(self, k: int, planes: Floats) -> np.ndarray:
        """Whether each centred plane keeps clear of the rows that view `k` has clipped.

        Halving the limit saves each such plane the same absolute loss as it saves the zero plane.
        One that reaches a clipped row saves less, by the limit times that row's weight.
        """
        rows, limit = self._rows, LIMITS[k] * self._typical
        planes = np.vstack([planes, np.zeros(rows.width)])
        whole, halved = (
            view.survey(_ABSOLUTE, planes, False)[0]
            for view in (self.views[k], rows.clipped(limit / 2))
        )
        saved = whole - halved
        return saved[-1] - saved[:-1] < limit / 2 * rows.least_weight / rows.total_weight

    def refit(self, solve: Callable[[int], Fit], centred: Callable[[Floats], Floats]) -> Fit | None:
        """The first fit that keeps clear, where `solve(k)` fits view `k`."""
        for k in range(len(LIMITS)):
            fit = solve(k)
            if self.keep_clear(k, centred(fit.coef)[None])[0]:
                return fit
        return None


def comparable_losses(rows: Rows, criterion: Criterion, planes: Floats) -> Floats:
    """The planes' mean losses, less the part that huge outliers add to every one of them."""
    losses = rows.survey(criterion, planes, False)[0]
    if criterion.kind != PINBALL or not (clipping := Clipping(rows)).is_swamped(losses.min()):
        return losses
    planes_and_zero, pending = np.vstack([planes, np.zeros(rows.width)]), np.ones(len(planes), bool)
    for k, view in enumerate(clipping.views):
        clipped = view.survey(criterion, planes_and_zero, False)[0]
        if not k:
            level = clipped[-1]
            losses = losses - rows.survey(criterion, planes_and_zero[-1:], False)[0] + level
        clear = pending & clipping.keep_clear(k, planes)
        losses[clear], pending = (clipped[:-1] - clipped[-1] + level)[clear], pending & ~clear
        if not pending.any():
            break
    return losses
