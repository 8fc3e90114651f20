"""A stream at a given rate, where each chunk is one textbook epoch.

Columns are standardised by all the rows so far, and an automatic width follows the latest
residuals.
"""

import math
from typing import NamedTuple

import numpy as np

from gradfit.errors import OptionError
from gradfit.options import Spec
from gradfit.rows import ColumnStats, Rows, centre_coef
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.driver import tolerance
from gradfit.solvers.descent.objective import Objective
from gradfit.solvers.descent.pilot import NORMAL_MEDIAN_SIZE, complete_loss
from gradfit.solvers.descent.sample import Sample
from gradfit.solvers.descent.textbook import Resumption, standardised, textbook_descent
from gradfit.solvers.fit import Fit, Fitted
from gradfit.solvers.online.stream import Chunk, Stream
from gradfit.solvers.solve import checked_start, criterion_for

# The running deviation of the residuals remembers about this many rows.
MEMORY_ROWS = 200
# The loss of fewer rows than this is erratic, so it must be this many times larger to diverge.
FEW_ROWS, ERRATIC_FACTOR = 30, 1e6


class _Progress(NamedTuple):
    """What the descent on one loss carries from chunk to chunk."""

    velocity: Floats
    zero_loss: float = 0.0  # This is the largest that any chunk has had.
    deviation: float = 0.0


class EpochStream(Stream):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._chunks = 0
        self._sums: Floats | None = None  # Its two rows sum the columns' values and their squares.
        self._progress: list[_Progress] = []

    def _take(self, chunk: Chunk, rows: Rows, spec: Spec) -> Fitted:
        if spec.solver.schedule == "cosine" and spec.solver.max_iter is None:
            raise OptionError("A cosine schedule in a stream needs max_iter: the number of chunks.")
        sums, weight = self._sums_with(rows)
        stats = ColumnStats(sums[0] / weight, sums[1] / weight, np.empty(0))
        stepped, scales = standardised(rows, stats if spec.solver.standardize else None)
        sample, count = Sample(stepped, spec.run.seed), len(spec.model.quantiles)
        results = [self._epoch(k, stepped, scales, sample, spec) for k in range(count)]
        self._progress, self._chunks = [progress for _, progress in results], self._chunks + 1
        self._sums, self._n, self._weight = sums, self._n + rows.n, weight
        self._is_exact = self._fitted is None
        constant = (scales == 0)[rows.has_intercept :]
        return Fitted([fit for fit, _ in results], constant, None, rows.centres, rows.y_centre)

    def _epoch(
        self, k: int, rows: Rows, scales: Floats, sample: Sample, spec: Spec
    ) -> tuple[Fit, _Progress]:
        quantile, n = spec.model.quantiles[k], self._n + rows.n
        last = self._fitted.fits[k] if self._fitted else None
        before = self._progress[k] if self._progress else _Progress(np.zeros(rows.width))
        start = last.plane(rows.has_intercept) if last else checked_start(spec.solver.start, rows)
        coef = np.zeros(rows.width) if start is None else centre_coef(rows, start)
        share = min(rows.n / min(n, MEMORY_ROWS), 1) if before.deviation else 1
        latest = sample.spread(sample.residuals(coef)) / NORMAL_MEDIAN_SIZE
        deviation = share * latest + (1 - share) * before.deviation
        criterion = criterion_for(spec, quantile)
        if criterion.needs_width:
            criterion = criterion.with_automatic_width(deviation, n, rows.width)
        else:
            criterion = (
                last.criterion if last else complete_loss(criterion, sample, n, spec.run.seed)
            )
        objective, velocity = Objective(rows, criterion, sample), before.velocity.copy()
        zero_loss = max(before.zero_loss, abs(objective.zero_loss))
        reference = zero_loss * (ERRATIC_FACTOR if n < FEW_ROWS else 1) or math.inf
        resumption = Resumption(velocity, self._chunks, reference)
        descent = textbook_descent(objective, scales, start, spec, resumption=resumption)
        fit = descent.as_fit(quantile, tolerance(criterion, spec.solver))
        return fit, _Progress(velocity, zero_loss, deviation)

    def _sums_with(self, rows: Rows) -> tuple[Floats, float]:
        """Return the sums so far with these rows added, and the weight that they cover."""
        stats, earlier = rows.column_stats(), self._sums
        sums = np.array([stats.means, stats.mean_squares]) * rows.total_weight
        if earlier is None and self._fitted and (gram := self._fitted.gram) is not None:
            earlier = np.array([gram[0], gram.diagonal()]) * self._weight
        if earlier is None:
            return sums, rows.total_weight
        return sums + earlier, self._weight + rows.total_weight
