"""Exact fits of a few rows, where the calls between the usual stages would be all the time.

One kernel does everything, for one table or for many groups of rows. It declines whatever needs
care, such as redundant columns, wild outliers or bad values. The usual way then starts afresh, as
it does if the answer is not proved.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.threads import map_tasks
from gradfit.solvers.linalg.basis import EPSILON, ILL_CONDITIONED, LARGEST, RAW_ROUNDING, SMALLEST
from gradfit.solvers.quantile.certificate import excess_of, gap_with_rounding
from gradfit.solvers.quantile.kernels import small
from gradfit.solvers.solution import relative_gap

# One kernel is quicker up to this n·p² and this many rows.
MAX_WORK, MAX_ROWS = 2_000_000, 4000
# It is quicker up to this n·p for a quantile, and up to this for least squares.
MAX_VALUES, MAX_SQUARED_VALUES = 50_000, 10_000
# Up to this condition number, one correction gives least squares all its digits.
ONE_CORRECTION = 300.0
# A thread takes groups with about this many rows at a time. Fewer would not pay for waking it.
TASK_ROWS = 4000

_QUANTILE_LIMITS = SMALLEST, LARGEST, ILL_CONDITIONED, RAW_ROUNDING
_SQUARED_LIMITS = SMALLEST, LARGEST, ONE_CORRECTION, RAW_ROUNDING
_NO_WEIGHTS = np.empty(0)


class SmallRows(NamedTuple):
    """Groups of rows, as doubles in C's order. A group runs from one of the `edges` to the next."""

    X: Floats
    y: Floats
    weights: Floats  # This is empty if the rows have none.
    edges: Indices
    ones: int  # This is 1 if there is an intercept.

    @classmethod
    def of(
        cls,
        X: Floats,
        y: Floats,
        weights: Floats | None,
        intercept: bool,
        edges: Indices | None = None,
    ) -> Self:
        """Without `edges` there is one group. The copies let one kernel serve every layout."""
        weights = _NO_WEIGHTS if weights is None else weights.copy()
        edges = np.array([0, len(y)]) if edges is None else edges
        return cls(X.astype(np.float64, "C"), y.astype(np.float64), weights, edges, int(intercept))

    @property
    def width(self) -> int:
        return self.ones + self.X.shape[1]

    def size(self, group: int) -> int:
        return self.edges.item(group + 1) - self.edges.item(group)

    def of_group(self, group: int) -> tuple[Floats, Floats, Floats | None]:
        own = slice(self.edges[group], self.edges[group + 1])
        return self.X[own], self.y[own], self.weights[own] if len(self.weights) else None

    def run(
        self, kernel: Callable[..., None], groups: list[int], n_jobs: int | None, *more: object
    ) -> None:
        """Call a kernel for some groups, which threads share if they are many."""
        count, listed = min(len(self.y) // TASK_ROWS, len(groups)), np.array(groups, np.int64)
        if count < 2:
            kernel(listed, *self, *more)
        else:
            tasks = np.array_split(listed, count)
            map_tasks(lambda k: kernel(tasks[k], *self, *more), count, n_jobs)


class Solutions(NamedTuple):
    """The optimum of one loss in each group."""

    coefs: Floats  # Each group has a row, which starts with any intercept.
    proved: dict[int, tuple[float, float]]  # These groups have their mean loss and their gap.
    flats: Floats  # Each group has a direction to other optima of a quantile, or else zeros.


class SmallFits(NamedTuple):
    rows: SmallRows
    quantiles: Sequence[float | None]  # None stands for least squares.
    solutions: list[Solutions]  # Each loss has one.
    groups: list[int]  # These have a proved optimum of every loss.
    moments: Floats  # Each group has the rows of its `basis`.

    def basis(self, group: int) -> tuple[Floats, Floats, Floats]:
        """Return the centres, the mean products about them, and the transform to a basis.

        The first two have y last.
        """
        own, size = self.moments[group], self.moments.shape[2]
        return own[size], own[:size], own[size + 1 :, :-1]

    def spread(self, group: int) -> tuple[Floats, Floats]:
        """Return the centres of the columns and y, and their root mean squares about those.

        With an intercept, these centres are the means.
        """
        centres, gram, _ = self.basis(group)
        shifts = gram[0] * self.rows.ones
        shifts[0] = 0
        return centres + shifts, np.sqrt(np.abs(gram.diagonal() - shifts * shifts))

    def mean_coef(self, group: int) -> Floats:
        """Return the least-squares coefficients, to the precision of one Gram matrix."""
        centres, gram, transform = self.basis(group)
        coef: Floats = transform @ gram[:-1, -1] @ transform
        coef[0] += centres[-1] - coef @ centres[:-1]
        return coef

    def flat(self, group: int, about: Floats) -> tuple[Floats, ...]:
        """Return each quantile's `Solution.flat`, for columns with these centres."""
        pairs = zip(self.quantiles, self.solutions, strict=True)
        flats = [found.flats[group : group + 1].copy() for level, found in pairs if level]
        for flat in flats:
            flat[:, 0] += flat @ about
        return tuple(flat if flat.any() else flat[:0] for flat in flats)


def is_small(n: int, width: int, is_squared: bool) -> bool:
    """Tell whether one kernel can fit so many rows, and is quicker than the usual way."""
    most_values = MAX_SQUARED_VALUES if is_squared else MAX_VALUES
    is_quick = n * width * width <= MAX_WORK and n * width <= most_values
    return is_quick and width < n <= MAX_ROWS


def small_fits(
    rows: SmallRows, quantiles: Sequence[float | None], tol: float, n_jobs: int | None = 1
) -> SmallFits:
    """Fit each quantile to each group, or for None least squares."""
    width, edges, solutions = rows.width, rows.edges.tolist(), []
    moments, is_squared = np.zeros((len(edges) - 1, 2 * width + 2, width + 1)), quantiles[0] is None
    groups = [k for k, (a, b) in enumerate(pairwise(edges)) if is_small(b - a, width, is_squared)]
    for quantile in quantiles:
        if quantile is None:
            solutions.append(_least_squares(rows, groups, tol, n_jobs, moments))
        else:
            solutions.append(_quantile(rows, groups, quantile, tol, n_jobs, moments))
        groups = sorted(solutions[-1].proved)
    return SmallFits(rows, quantiles, solutions, groups, moments)


def _least_squares(
    rows: SmallRows, groups: list[int], tol: float, n_jobs: int | None, moments: Floats
) -> Solutions:
    coefs, measures, proved = np.zeros((len(moments), rows.width)), np.zeros((len(moments), 5)), {}
    if groups:
        rows.run(small.least_squares, groups, n_jobs, _SQUARED_LIMITS, moments, coefs, measures)
    for group, (status, loss, excess, zero_loss, terms) in enumerate(measures.tolist()):
        gap = relative_gap(excess + (EPSILON * terms) ** 2, loss, zero_loss)
        if status == small.SOLVED and gap <= tol:
            proved[group] = max(loss - excess, 0.0), gap
    return Solutions(coefs, proved, np.zeros(coefs.shape))


def _quantile(
    rows: SmallRows,
    groups: list[int],
    quantile: float,
    tol: float,
    n_jobs: int | None,
    moments: Floats,
) -> Solutions:
    coefs, measures = np.zeros((len(moments), rows.width)), np.zeros((len(moments), 8))
    flats, proved = np.zeros(coefs.shape), {}
    if groups:
        outputs = moments, coefs, measures, flats
        rows.run(small.quantile_fits, groups, n_jobs, _QUANTILE_LIMITS, quantile, *outputs)
    for group, (status, *found) in enumerate(measures.tolist()):
        loss, gap, shift, lowest, highest, zero_loss, terms = found
        excess = excess_of(loss, gap, shift, lowest, highest, quantile)
        gap = gap_with_rounding(loss, excess, zero_loss, terms)
        if status == small.SOLVED and gap <= tol:
            proved[group] = loss, gap
    return Solutions(coefs, proved, flats)
