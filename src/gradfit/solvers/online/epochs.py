"""A stream with a given rate: each chunk is one textbook epoch.

Columns are standardised by all the rows so far, and an automatic width follows the latest
residuals.
"""

import math
import time
from dataclasses import replace

import numpy as np

from gradfit.errors import OptionError
from gradfit.options import Options
from gradfit.rows import Rows
from gradfit.rows.base import Columns
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent import fit as descents
from gradfit.solvers.descent.objective import Objective
from gradfit.solvers.descent.sample import Sample
from gradfit.solvers.descent.textbook import Past, stepping_rows
from gradfit.solvers.online.base import Chunk, Stream, plane_of, unchecked
from gradfit.solvers.solve import Fitted, as_fit, checked_start, criterion_for

# Rows that the residuals' running size remembers.
MEMORY = 200
# The loss of fewer rows than this is too erratic to show divergence, unless it runs away.
FEW_ROWS, ERRATIC = 30, 1e6


class EpochStream(Stream):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._moments = np.empty(0)  # Summed values and squares.
        self._pasts: list[Past] = []
        self._deviations = [0.0] * len(options.quantiles)

    def _take(self, chunk: Chunk, rows: Rows, options: Options) -> Fitted:
        if options.schedule == "cosine" and options.max_iter is None:
            raise OptionError("A cosine schedule in a stream needs max_iter: the number of chunks.")
        began, earlier, n = time.perf_counter(), self.fitted, self.n + rows.n
        moments, weight = self._with_moments_of(rows)
        columns = Columns(moments[0] / weight, moments[1] / weight, np.empty(0))
        stepping, scales = stepping_rows(rows, columns if options.standardize else None)
        sample = Sample(stepping, descents.SAMPLE_MORE, options.seed, True, True)
        fits, pasts, deviations = [], [], []
        for k, quantile in enumerate(options.quantiles):
            start = (
                checked_start(options.start, rows)
                if earlier is None
                else rows.uncentred(plane_of(earlier.fits[k], rows))
            )
            coef = np.zeros(rows.width) if start is None else stepping.centred(start)
            deviation = sample.spread(sample.residuals(coef)) / descents.NORMAL_MEDIAN_SIZE
            share = min(rows.n / min(n, MEMORY), 1) if self._deviations[k] else 1
            deviations.append(share * deviation + (1 - share) * self._deviations[k])
            criterion = criterion_for(options, quantile)
            if criterion.needs_width:
                criterion = descents.with_width(criterion, deviations[-1], n, rows.width)
            elif earlier is None:
                criterion = descents.completed(criterion, n, sample, options.seed)
            else:
                criterion = earlier.fits[k].criterion
            objective = Objective(stepping, sample, criterion)
            past = self._pasts[k] if self._pasts else Past(np.zeros(rows.width), 0, 0.0)
            usual = max(past.usual_loss, abs(objective.zero_loss))
            pasts.append(Past(past.velocity.copy(), past.epochs + 1, usual))
            lenient = replace(
                pasts[-1],
                epochs=past.epochs,
                usual_loss=usual * (ERRATIC if n < FEW_ROWS else 1) or math.inf,
            )
            solution = descents.fixed_rate_descent(objective, scales, options, start, None, lenient)
            fits.append(
                as_fit(
                    solution,
                    rows,
                    quantile,
                    criterion,
                    descents.tolerance(criterion, options),
                    0,
                    began,
                )
            )
        self._moments, self._pasts, self._deviations, self.n, self.weight = (
            moments,
            pasts,
            deviations,
            n,
            weight,
        )
        constant = (scales == 0)[rows.has_intercept :]
        fitted = Fitted(fits, constant, None, rows.centres, rows.y_centre)
        return fitted if earlier is None else unchecked(fitted)

    def _with_moments_of(self, rows: Rows) -> tuple[Floats, float]:
        """The sums so far with these rows added, and their weight."""
        moments = np.array(rows.columns()[:2]) * rows.total_weight
        if len(self._moments):
            return moments + self._moments, self.weight + rows.total_weight
        if self.fitted is None or (gram := self.fitted.gram) is None:
            return moments, rows.total_weight
        return moments + np.array(
            [gram[0], gram.diagonal()]
        ) * self.weight, self.weight + rows.total_weight
