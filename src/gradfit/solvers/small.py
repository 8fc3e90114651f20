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
        """Without `edges` there is one group."""
        weights = _NO_WEIGHTS if weights is None else _plain(weights)
        edges = np.array([0, len(y)]) if edges is None else edges
        return cls(_plain(X), _plain(y), weights, edges, int(intercept))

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
        chosen, count = np.array(groups, np.int64), min(len(self.y) // TASK_ROWS, len(groups))
        if count > 1:
            tasks = np.array_split(chosen, count)
            map_tasks(lambda k: kernel(tasks[k], *self, *more), count, n_jobs)
        elif groups:
            kernel(chosen, *self, *more)


def _plain(values: Floats) -> Floats:
    """Return writeable doubles in C's order, so that one kernel serves every type and layout."""
    is_plain = values.dtype is _NO_WEIGHTS.dtype and values.flags.carray
    return values if is_plain else values.astype(np.float64, "C")


class Solutions(NamedTuple):
    """The optimum of one loss in each group."""

    coefs: Floats  # Each group has a row, which starts with any intercept.
    proved: dict[int, tuple[float, float]]  # These groups have their mean loss and their gap.
    flats: Floats  # Each group has a direction to other optima of a quantile, or else zeros.

    @classmethod
    def none(cls, count: int, width: int) -> Self:
        return cls(np.zeros((count, width)), {}, np.zeros((count, width)))


class SmallFits(NamedTuple):
    rows: SmallRows
    quantiles: Sequence[float | None]  # None stands for least squares.
    solutions: list[Solutions]  # Each loss has one.
    groups: list[int]  # These have a proved optimum of every loss.
    moments: Floats  # Each group has a Gram matrix, its centres, and the transform to a basis.

    def centred(self, group: int) -> tuple[Floats, Floats]:
        """Return the centres of the columns and y, and the mean products about them."""
        size = self.moments.shape[2]
        return self.moments[group, size], self.moments[group, :size]

    def spreads(self) -> tuple[Floats, Floats]:
        """Return each group's centres of the columns and y, and the root mean squares about those.

        With an intercept, these centres are the means.
        """
        moments = self.moments
        shifts, squares = moments[:, 0] * self.rows.ones, moments.diagonal(0, 1, 2)
        shifts[:, 0] = 0
        return moments[:, moments.shape[2]] + shifts, np.sqrt(np.abs(squares - shifts * shifts))

    def mean_coef(self, group: int) -> Floats:
        """Return the least-squares coefficients, to the precision of one Gram matrix."""
        centres, gram = self.centred(group)
        transform = self.moments[group, len(gram) + 1 :, :-1]
        coef: Floats = transform @ gram[:-1, -1] @ transform
        coef[0] += centres[-1] - coef @ centres[:-1]
        return coef

    def flat(self, group: int, about: Floats) -> tuple[Floats, ...]:
        """Return each quantile's `Solution.flat`, for columns with these centres."""
        flats = []
        for found in self.solutions if self.quantiles[0] else ():
            if any((flat := found.flats[group]).tolist()):
                flats.append(np.append(flat[0] + flat @ about, flat[1:])[None])
            else:
                flats.append(found.flats[:0])
        return tuple(flats)


def is_small(n: int, width: int, is_squared: bool) -> bool:
    """Tell whether one kernel can fit so many rows, and is quicker than the usual way."""
    most_values = MAX_SQUARED_VALUES if is_squared else MAX_VALUES
    is_quick = n * width * width <= MAX_WORK and n * width <= most_values
    return is_quick and width < n <= MAX_ROWS


def small_fits(
    rows: SmallRows, quantiles: Sequence[float | None], tol: float, n_jobs: int | None = 1
) -> SmallFits:
    """Fit each quantile to each group, or for None least squares."""
    width, count, solutions = rows.width, len(rows.edges) - 1, []
    moments, groups = np.zeros((count, 2 * width + 2, width + 1)), []
    for group, (start, stop) in enumerate(pairwise(rows.edges.tolist())):
        if is_small(stop - start, width, quantiles[0] is None):
            groups.append(group)
    for quantile in quantiles:
        found = (
            _least_squares(rows, groups, moments, tol, n_jobs)
            if quantile is None
            else _quantile_fits(rows, groups, moments, quantile, tol, n_jobs)
        )
        solutions.append(found)
        groups = list(found.proved)
    return SmallFits(rows, quantiles, solutions, groups, moments)


def _least_squares(
    rows: SmallRows, groups: list[int], moments: Floats, tol: float, n_jobs: int | None
) -> Solutions:
    found, measures = Solutions.none(len(moments), rows.width), np.zeros((len(moments), 5))
    rows.run(small.least_squares, groups, n_jobs, _SQUARED_LIMITS, moments, found.coefs, measures)
    for group, (status, loss, excess, zero_loss, terms) in enumerate(measures.tolist()):
        if status == small.SOLVED:
            gap = relative_gap(excess + (EPSILON * terms) ** 2, loss, zero_loss)
            if gap <= tol:
                found.proved[group] = max(loss - excess, 0.0), gap
    return found


def _quantile_fits(
    rows: SmallRows,
    groups: list[int],
    moments: Floats,
    quantile: float,
    tol: float,
    n_jobs: int | None,
) -> Solutions:
    found, measures = Solutions.none(len(moments), rows.width), np.zeros((len(moments), 8))
    outputs = moments, found.coefs, measures, found.flats
    rows.run(small.quantile_fits, groups, n_jobs, _QUANTILE_LIMITS, quantile, *outputs)
    for group, measured in enumerate(measures.tolist()):
        status, loss, shortfall, shift, lowest, highest, zero_loss, terms = measured
        if status == small.SOLVED:
            excess = excess_of(loss, shortfall, shift, lowest, highest, quantile)
            if (gap := gap_with_rounding(loss, excess, zero_loss, terms)) <= tol:
                found.proved[group] = loss, gap
    return found
