"""Coded rows in memory, for passes that do their own arithmetic on each row in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple, Self

import numpy as np

from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.rows.kernels import entries
from gradfit.rows.kernels.lookups import COLUMN
from gradfit.rows.queries import added
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.threads import map_blocks

# A row costs as much as reading this many values, beside its entries.
ROW_COST = 20
# A block that has a Gram matrix of its own holds at least this many entries for each of its cells.
ENTRIES_EACH = 1.0


class RawGram(NamedTuple):
    """A Gram matrix in which the levels of one category come last, and never share a row."""

    upper: Floats  # These are the rows of all the other columns.
    diagonal: Floats  # The levels have only this among themselves.


@dataclass(frozen=True, eq=False)
class CodedBlock:
    """Some consecutive rows. They have the columns of their `Rows`, and y is centred likewise."""

    X: CodedMatrix  # Its arrays are contiguous, and it has an entry for any column of ones.
    table: Indices  # This is how the kernels read X.
    centres: Floats  # Each entry has one.
    y: Floats
    weights: Floats
    first: int = 0  # This is the position of X's first row among all the rows.
    start: int = 0  # The block begins at this row of X.
    n_jobs: int | None = 1

    @classmethod
    def of(
        cls,
        X: CodedMatrix,
        centres: Floats,
        y: Floats,
        weights: Floats,
        first: int,
        n_jobs: int | None,
    ) -> Self:
        """`centres` has one for each column, and it is zero for those that have codes."""
        X = CodedMatrix([entry.contiguous() for entry in X.entries], *X.shape)
        table = np.array([entry.addresses() for entry in X.entries], np.int64)
        return cls(X, table, centres[table[:, COLUMN]], y, weights, first, 0, n_jobs)

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    def products(self, coefs: Floats) -> Floats:
        """Return a row of predictions for each row of `coefs`."""
        span = self.start, self.start + len(self)
        return entries.products(self.table, self.centres, *span, np.ascontiguousarray(coefs))

    def sums(self, factors: Floats) -> Floats:
        """Sum the rows once for each row of `factors`. The weights play no part."""
        factors = np.ascontiguousarray(factors)
        return entries.sums(self.table, self.centres, self.start, factors, self.X.shape[1])

    def gram(self, factors: Floats, levels: range = range(0)) -> RawGram:
        """Sum the rows' products by these factors, with one entry's `levels` coming last."""
        width, table = self.X.shape[1], self.table.copy()
        rest, firsts = width - len(levels), table[:, COLUMN]
        is_last = (firsts >= levels.start) & (firsts < levels.stop)
        firsts[firsts >= levels.stop] -= len(levels)
        firsts[is_last] = rest
        order = np.argsort(~is_last, kind="stable")
        table, centres = table[order], self.centres[order]

        def work(start: int, stop: int) -> tuple[Floats, Floats]:
            sums = np.zeros((max(rest, 1), width)), np.zeros(width)
            entries.gram(table, centres, self.start + start, factors[start:stop], *sums)
            return sums

        least = int(ENTRIES_EACH * rest * width / len(table)) + 1
        (half, diagonal), *others = map_blocks(
            work, len(self), len(table) ** 2 / 2, self.n_jobs, least
        )
        for other in others:
            half += other[0]
            diagonal += other[1]
        upper = half[:rest]
        upper[:, :rest] += upper[:, :rest].T
        upper[np.arange(rest), np.arange(rest)] += diagonal[:rest]
        return RawGram(upper, diagonal[rest:])

    def select(self, columns: Indices) -> CodedBlock:
        """Return the same rows with only these columns."""
        centres = np.zeros(self.X.shape[1])
        centres[self.table[:, COLUMN]] = self.centres
        block = self.of(
            self.X.select(columns), centres[columns], self.y, self.weights, self.first, self.n_jobs
        )
        return replace(block, start=self.start)

    def sum_parts[Sum](self, work: Callable[[CodedBlock], Sum]) -> Sum:
        """Sum `work` over fixed parts of the block, on several threads."""

        def on_part(start: int, stop: int) -> Sum:
            y, weights = self.y[start:stop], self.weights[start:stop]
            return work(replace(self, y=y, weights=weights, start=self.start + start, n_jobs=1))

        cost = 2 * len(self.table) + ROW_COST
        return reduce(added, map_blocks(on_part, len(self), cost, self.n_jobs))

    def sum_coded[Sum](self, work: Callable[[CodedBlock], Sum]) -> Sum:
        """Do as `Rows.sum_coded`, so that a sample can stand for the rows."""
        return work(self)
