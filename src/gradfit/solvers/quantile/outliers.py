"""Keep huge outliers in y from swamping a quantile fit.

A fill value such as 9.97e36 makes the loss so large that any slopes are within `tol` of the
optimum. But a row's size does not matter as long as it stays on its side of the plane. So such a
fit is made again with y clipped, and stands if it keeps clear of the clipped rows.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Protocol

import numpy as np

from gradfit.losses.criterion import PINBALL, Criterion
from gradfit.rows import Rows
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.quantile.interior_point import typical_size
from gradfit.solvers.result import LOSS_FLOOR

# A mean loss of this many typical sizes of y is swamped. Less fits heavy tails twice for no gain.
SWAMPED = 100.0
# The limits that are tried in turn, in typical sizes of y. A lower one keeps more digits, and a
# higher one is less likely to be in the plane's way.
LIMITS = 1e3, 1e6, 1e12

_ABSOLUTE = Criterion(PINBALL, factor=2.0, has_kink=True)


class Solved(Protocol):
    @property
    def coef(self) -> Floats: ...

    @property
    def gap(self) -> float: ...


class Clipping:
    """The rows with y clipped at each of the `LIMITS`."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._typical = rows, typical_size(rows.some_targets())

    def is_swamped(self, loss: float, coef: Floats, sizes: Floats) -> bool:
        """Whether a fit's gap is relative to something far larger than y usually is."""
        return 0 < SWAMPED * self._typical < _scale(loss, coef, sizes) and self._has_outliers

    @cached_property
    def _has_outliers(self) -> bool:
        """Without any, large coefficients come from the columns, and clipping changes nothing."""
        return bool(self._rows.target_only().columns().largest[-1] > SWAMPED * self._typical)

    @cached_property
    def views(self) -> list[Rows]:
        return [self._rows.clipped(limit * self._typical) for limit in LIMITS]

    def keep_clear(self, k: int, planes: Floats) -> Flags:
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

    def refit[Fit: Solved](
        self,
        first: Fit,
        fits: Iterable[Fit],
        centred: Callable[[Floats], Floats],
        objective: Callable[[Floats], float],
        sizes: Floats,
        tol: float,
    ) -> tuple[Floats, float, Fit]:
        """Coefficients in place of the swamped `first`, their gap, and the fit that they are from.

        `fits` are those to the views, and are made only as they are needed. `centred` gives the
        plane of a fit's coefficients, and `objective` their value with y as it is.
        """
        tried = []
        for k, fit in enumerate(fits):
            if self.keep_clear(k, centred(fit.coef)[None])[0]:
                return fit.coef, fit.gap, fit
            tried.append(fit)
        # The plane follows some outliers, as it does in a level that has no other rows. Only a few
        # coefficients do so, and the others are the same at any limit.
        lower, higher = tried[-2:]
        following = np.abs(higher.coef - lower.coef) * sizes > LIMITS[-2] * self._typical
        coef, least = np.where(following, first.coef, lower.coef), objective(first.coef)
        gap = first.gap + max(objective(coef) - least, 0.0) / _scale(least, coef, sizes)
        return (coef, gap, lower) if gap <= tol else (first.coef, first.gap, first)


def _scale(loss: float, coef: Floats, sizes: Floats) -> float:
    """Roughly what a gap is relative to."""
    return max(loss, LOSS_FLOOR * float(np.abs(coef[1:]) @ sizes[1:]))


def comparable_losses(rows: Rows, criterion: Criterion, planes: Floats) -> Floats:
    """The planes' mean losses, less the part that huge outliers add to every one of them."""
    losses = rows.survey(criterion, planes, False)[0]
    if criterion.kind != PINBALL:
        return losses
    clipping, zero = Clipping(rows), np.zeros(rows.width)
    if not clipping.is_swamped(losses.min(), zero, zero):
        return losses
    # Each is measured from the zero plane's loss, which is taken as it is at the lowest limit.
    level = clipping.views[0].survey(criterion, zero[None], False)[0][0]
    losses += level - rows.survey(criterion, zero[None], False)[0][0]
    pending = np.ones(len(planes), bool)
    for k, view in enumerate(clipping.views):
        clipped = view.survey(criterion, np.vstack([planes, zero]), False)[0]
        clear = pending & clipping.keep_clear(k, planes)
        losses[clear], pending = (clipped[:-1] - clipped[-1] + level)[clear], pending & ~clear
        if not pending.any():
            break
    return losses
