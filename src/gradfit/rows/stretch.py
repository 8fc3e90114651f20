"""Consecutive rows in memory, which kernels read in place."""

from typing import NamedTuple

import numpy as np

from gradfit.rows.kernels import stretch, sums
from gradfit.rows.kernels.source import Source
from gradfit.rows.subset import Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.frequencies import at


class Stretch(NamedTuple):
    """It is valid only while the call that was handed it lasts."""

    source: Source
    start: int
    size: int  # This is the number of rows.
    tile_length: int
    width: int
    labels: tuple[Indices, ...]
    frequencies: Floats | None

    @property
    def first(self) -> int:
        """The position of the first row."""
        return self.source.first + self.start

    @property
    def y(self) -> Floats:
        """The centred target, of rows that have no transform."""
        return self.source.y[self.start : self.start + self.size] - self.source.y_centre

    @property
    def weights(self) -> Floats:
        """The rows' weights, which are empty if every row weighs 1."""
        return self.source.weights[self.start : self.start + self.size]

    def copied(self, picks: Indices | None = None) -> Subset:
        """Return a dense copy of the rows, or of those at these places among them."""
        if picks is None:
            start, count, rows, labels = self.start, self.size, np.empty(0, np.int64), self.labels
        else:
            start, count, rows = 0, len(picks), self.start + picks
            labels = tuple(codes[picks] for codes in self.labels)
        table = Subset.empty(count, self.width).table
        sums.take(self.source, start, start + count, self.tile_length, rows, table)
        frequencies = at(self.frequencies, slice(None) if picks is None else picks)
        return Subset(table, labels, frequencies=frequencies)

    def residuals(self, coefs: Floats) -> Floats:
        """Return a row of residuals for each row of `coefs`."""
        return self.values(np.column_stack([-coefs, np.ones(len(coefs))]))

    def values(self, forms: Floats) -> Floats:
        """Return a row of values for each linear form of the columns and y."""
        stop = self.start + self.size
        return np.asarray(stretch.residuals(self.source, self.start, stop, self.tile_length, forms))

    def sum_by_label(self, factors: Floats, labels: Indices, count: int) -> tuple[Indices, Floats]:
        """Return the labels that occur, of `count`, and their sums as labels × factors × columns.

        Each row counts by its weight times its factor, and a last column sums those alone. A row
        with a negative label is passed over.
        """
        arguments = self.source, self.start, self.tile_length, factors, labels, count
        seen, totals = stretch.sum_by_label(*arguments)
        return seen, totals.reshape(len(seen), len(factors), self.width + 1)
