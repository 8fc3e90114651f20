"""Weighted least squares on the effects alone, for several columns at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradfit.rows.kernels.source import read_only
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_tasks, serial_blas
from gradfit.solvers.effects.kernels import levels, substitution
from gradfit.solvers.effects.kernels.substitution import Design, Span
from gradfit.solvers.effects.layout import Layout
from gradfit.solvers.effects.reduced import ReducedEquations

# Columns of fewer rows than this are done before a second thread could help.
THREADED_ROWS = 20_000

_NONE, _NO_COLUMNS = np.empty(0), np.empty((0, 0))


class Projected(NamedTuple):
    """Each array has a row, or an entry, for each column."""

    residuals: Floats
    levels: list[Floats]  # Each effect has an array of the values of its levels.
    errors: Floats  # Each is about the weighted sum of squares that is still to be explained.


class Projection:
    """Rows are in the user's order. None may weigh less than zero."""

    def __init__(self, layout: Layout, weights: Floats | None, n_jobs: int | None) -> None:
        self.layout, self._equations = layout, None
        self._weights = _NONE if weights is None else np.require(weights, np.float64, ["C", "W"])
        self._n_jobs = n_jobs if layout.n >= THREADED_ROWS else 1
        if layout.n_levels:
            in_order = np.ones(layout.n) if weights is None else layout.sorted(self._weights)
            with serial_blas():
                self._equations = ReducedEquations(layout, _NO_COLUMNS, in_order, n_jobs)
            self._reciprocals = self._equations.reciprocals
        elif weights is None:  # A single effect needs no sorting.
            self._reciprocals = 1 / layout.group_sizes
        else:
            totals = levels.sum_by_level(layout.groups, self._weights, layout.n_groups)
            self._reciprocals = 1 / np.where(totals > 0, totals, np.inf)

    def of(self, columns: Sequence[Floats]) -> Projected:
        layout, count, weights = self.layout, len(columns), self._weights
        columns = [read_only(np.ascontiguousarray(column, np.float64)) for column in columns]
        rows = (
            Design(layout.groups, layout.others, _NO_COLUMNS),
            Span(0, layout.n, 0, layout.n_groups),
        )
        means, reduced = np.empty((count, layout.n_groups)), np.zeros((count, layout.n_levels))
        residuals, errors = np.empty((count, layout.n)), np.zeros(count)

        def reduce(j: int) -> None:
            factors = (
                np.multiply(columns[j], weights, out=residuals[j]) if len(weights) else columns[j]
            )
            substitution.reduce(
                *rows,
                weights,
                self._reciprocals,
                read_only(factors),
                means[j],
                reduced[j],
                _NO_COLUMNS,
            )

        def expand(j: int) -> None:
            out = residuals[j]
            if not layout.n_levels:
                return substitution.subtract_means(columns[j], means[j], layout.groups, out)
            substitution.expand(
                *rows, weights, self._reciprocals, reduced[j], _NO_COLUMNS, means[j], out
            )
            np.subtract(columns[j], out, out=out)

        with np.errstate(all="ignore"):  # A value that is not finite shows in the residuals.
            map_tasks(reduce, count, self._n_jobs)
            if self._equations:
                with serial_blas():
                    reduced, errors = self._equations.solve(reduced)
            map_tasks(expand, count, self._n_jobs)
        return Projected(residuals, layout.by_effect(means, reduced), errors)
