"""X'ΘX from one interior-point step to the next, by partial updating (Karmarkar 1984).

Once a row has taken a side, its curvature falls in step with the barrier. So the last matrix is
scaled by the usual fall, and only the rows that have strayed from it are summed again. The steps
are no longer quite Newton's, but each takes up the imbalance that the one before has left.
"""

import numpy as np

from gradfit.rows import DenseRows
from gradfit.runtime.arrays import Floats

# A row is summed again once its curvature is off by this factor. More costs extra steps.
STRAYED = 1.5
# From this many columns, finding those rows costs less than summing all.
RENEWED_COLUMNS = 100
# Start afresh once this many times the present curvature has been subtracted, with its rounding.
MOST_CANCELLED = 100.0


def gram_of(X: Floats, factors: Floats, n_jobs: int | None) -> Floats:
    """Return X'ΘX, reading only the rows whose factors are above zero."""
    rows, picks = DenseRows(X, factors, factors, n_jobs=n_jobs), np.flatnonzero(~(factors <= 0))
    return (rows if len(picks) == len(X) else rows.select_rows(picks)).gram()[:-1, :-1]


class RenewedGram:
    def __init__(self, X: Floats, n_jobs: int | None) -> None:
        self._X, self._n_jobs = X, n_jobs
        self._held, self._gram, self._cancelled = np.empty(0), np.empty((0, 0)), 0.0

    def at(self, curvatures: Floats) -> Floats:
        """Return X'ΘX to within a factor of about `STRAYED`. The next call overwrites it."""
        if not (len(self._held) and self._renew(curvatures)):
            self._gram = gram_of(self._X, curvatures, self._n_jobs)
            self._held, self._cancelled = curvatures.copy(), 0.0
        return self._gram

    def _renew(self, curvatures: Floats) -> bool:
        """Update the matrix, or return False if all the rows had better be summed again."""
        held = self._held
        with np.errstate(all="ignore"):
            ratios = curvatures / held
            usual = np.partition(ratios, len(held) // 2)[len(held) // 2]
            steady = (ratios < usual * STRAYED) & (ratios > usual / STRAYED)
            if 2 * np.count_nonzero(steady) < len(held):
                return False
            fall = (curvatures @ steady) / (held @ steady)
        held *= fall
        changes = np.where(steady, 0.0, curvatures - held)
        self._cancelled = self._cancelled * fall - changes.sum(where=changes < 0)
        if not self._cancelled < MOST_CANCELLED * curvatures.sum():
            return False
        np.copyto(held, curvatures, where=~steady)
        self._gram *= fall
        for join, factors in (np.add, changes), (np.subtract, -changes):
            if (factors > 0).any():
                join(self._gram, gram_of(self._X, factors, self._n_jobs), out=self._gram)
        return True
