"""Keep huge outliers in y from swamping a quantile fit.

A fill value such as 9.97e36 makes the loss so large that any slopes are within `tol` of the
optimum. But a row's size does not matter as long as it stays on its side of the fit. So such a
fit is made again with y clipped, and stands if it keeps clear of the clipped rows.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from gradfit.losses.families import PINBALL
from gradfit.losses.function import ABSOLUTE_LOSS, LossFunction
from gradfit.rows import Rows, centre_coef, target_only
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.quantile.program import typical_size
from gradfit.solvers.solution import LOSS_FLOOR, Solution

# A mean loss of this many typical sizes of y is swamped. Less fits heavy tails twice for no gain.
SWAMPED = 100.0
# These limits are tried in turn, in typical sizes of y. A lower one keeps more digits, and a
# higher one is less likely to be in the fit's way.
LIMITS = 1e3, 1e6, 1e12


class Clipping:
    """The rows with y clipped at each of the `LIMITS`."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._typical = rows, typical_size(rows.sample_targets())

    def is_swamped(self, loss: float, coef: Floats, sizes: Floats) -> bool:
        """Tell whether a fit's gap is relative to something far larger than y usually is."""
        return 0 < SWAMPED * self._typical < _scale(loss, coef, sizes) and self._has_outliers

    @cached_property
    def _has_outliers(self) -> bool:
        """Without any, large coefficients come from the columns, and clipping changes nothing."""
        return bool(target_only(self._rows).column_stats().largest[-1] > SWAMPED * self._typical)

    @cached_property
    def views(self) -> list[Rows]:
        return [self._rows.clipped(limit * self._typical) for limit in LIMITS]

    def keep_clear(self, k: int, coefs: Floats) -> Flags:
        """Tell whether each centred fit keeps clear of the rows that view `k` has clipped.

        Halving the limit saves each such fit the same absolute loss as it saves predicting zero.
        One that reaches a clipped row saves less, by the limit times that row's weight.
        """
        rows, limit = self._rows, LIMITS[k] * self._typical
        coefs = np.vstack([coefs, np.zeros(rows.width)])
        whole, halved = (
            view.evaluate_many(ABSOLUTE_LOSS, coefs, False)[0]
            for view in (self.views[k], rows.clipped(limit / 2))
        )
        saved = whole - halved
        return saved[-1] - saved[:-1] < limit / 2 * rows.least_weight / rows.total_weight

    def refit[Fit: Solution](
        self,
        first: Fit,
        fits: Iterable[Fit],
        objective: Callable[[Floats], float],
        sizes: Floats,
        tol: float,
    ) -> Fit:
        """Return a fit in place of the swamped `first`. Its loss may be that of a view.

        `fits` are those to the views, made only as they are needed. `objective` has y as it is.
        """
        tried = []
        for k, fit in enumerate(fits):
            if self.keep_clear(k, centre_coef(self._rows, fit.coef)[None])[0]:
                return fit
            tried.append(fit)
        # The fit follows some outliers, as it does in a level that has no other rows. Only a few
        # coefficients do so, and the others are the same at any limit.
        lower, higher = tried[-2:]
        following = np.abs(higher.coef - lower.coef) * sizes > LIMITS[-2] * self._typical
        coef, least = np.where(following, first.coef, lower.coef), objective(first.coef)
        gap = first.gap + max(objective(coef) - least, 0.0) / _scale(least, coef, sizes)
        return replace(lower, coef=coef, gap=gap) if gap <= tol else first


def _scale(loss: float, coef: Floats, sizes: Floats) -> float:
    """Return roughly what a gap is relative to."""
    return max(loss, LOSS_FLOOR * float(np.abs(coef[1:]) @ sizes[1:]))


def comparable_losses(rows: Rows, loss: LossFunction, coefs: Floats) -> Floats:
    """Return the fits' mean losses, less the part that huge outliers add to every one of them."""
    losses = rows.evaluate_many(loss, coefs, False)[0]
    if loss.family is not PINBALL:
        return losses
    clipping, zero = Clipping(rows), np.zeros(rows.width)
    if not clipping.is_swamped(losses.min(), zero, zero):
        return losses
    # Each is measured from the loss of predicting zero, which is taken at the lowest limit.
    level = clipping.views[0].evaluate_many(loss, zero[None], False)[0][0]
    losses += level - rows.evaluate_many(loss, zero[None], False)[0][0]
    pending = np.ones(len(coefs), bool)
    for k, view in enumerate(clipping.views):
        clipped = view.evaluate_many(loss, np.vstack([coefs, zero]), False)[0]
        clear = pending & clipping.keep_clear(k, coefs)
        losses[clear], pending = (clipped[:-1] - clipped[-1] + level)[clear], pending & ~clear
        if not pending.any():
            break
    return losses
