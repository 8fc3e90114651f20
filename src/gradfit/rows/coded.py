"""Rows of a coded matrix, whose passes cost the columns of the table rather than of the design."""

import math
from functools import cached_property
from itertools import compress
from typing import Unpack

import numpy as np

from gradfit.rows.checks import refuse_non_finite_X
from gradfit.rows.coded_matrix import CodedMatrix, Entry
from gradfit.rows.interface import Traits
from gradfit.rows.kernels.lookups import CODES, COLUMN, FIELDS, WIDTH, LargeEntries
from gradfit.rows.kernels.source import CODED, Layout, Source
from gradfit.rows.local import IDENTITY, LocalRows, RowOptions
from gradfit.rows.matrices import is_mostly_zeros
from gradfit.rows.scheduler import Scheduler
from gradfit.rows.sparse_matrix import SparseMatrix
from gradfit.rows.subset import EXTRA_COLUMNS
from gradfit.rows.tiled import LOOKED_UP_VALUES
from gradfit.rows.wide import WideRows
from gradfit.runtime.arrays import Floats, Indices

# A quantile on dense bands costs √(np)·p², and on a sparse program it costs this many times n.
SPARSE_WORK = 700
# Bands may take this many values, or this many for each row, which is what that program takes.
HELD_VALUES, HELD_EACH = 30_000_000, 75


class CodedRows(WideRows):
    """Only plain columns are given centres, so that the zeros of a category stay zeros."""

    _CACHED = ("_source", "_whole_source")
    _held_values = math.inf

    def __init__(
        self,
        X: CodedMatrix,
        y: Floats,
        weights: Floats | None = None,
        **options: Unpack[RowOptions],
    ) -> None:
        super().__init__(X, y, weights, **options)
        self._matrix = SparseMatrix(X.tocsr, self.centres[self._ones :], self._ones)

    def _store(self, X: CodedMatrix) -> None:  # type: ignore[override]
        # This reference keeps the memory behind the layouts' addresses alive.
        self._X = X = CodedMatrix(list(map(_readable, X.entries)), *X.shape)
        self._is_wide = is_mostly_zeros(self._p, len(X.entries))
        self._short_layout = _layout_of(X, self._ones, LOOKED_UP_VALUES)

    @property
    def _has_centred_levels(self) -> bool:
        """Whether this view has given centres to columns that would have been looked up."""
        large, centres = self._short_layout.large, self._stored_centres
        entries = large.entries.tolist() if large else []
        return any(centres[first : first + width].any() for first, width, *_ in entries)

    @property
    def _tiles_are_costly(self) -> bool:
        return self._is_wide and self._has_centred_levels

    @property
    def _layout(self) -> Layout:  # type: ignore[override]
        return self._whole_layout if self._has_centred_levels else self._short_layout

    @property
    def _whole_layout(self) -> Layout:
        return _layout_of(self._X, self._ones, math.inf)

    @cached_property
    def _whole_source(self) -> Source:
        return self._source_in(self._whole_layout)

    def for_bands(self) -> CodedRows:
        if not self._is_wide or math.sqrt(self.n) * self.width**2.5 > SPARSE_WORK * self.n:
            return self
        return self._view(_is_wide=False, _held_values=max(HELD_VALUES, HELD_EACH * self.n))

    @property
    def traits(self) -> Traits:
        held = self._held_values / (self.width + EXTRA_COLUMNS)
        return super().traits if held >= self.n else Traits(max_rows_held=int(held))

    def _coded_matrix(self) -> CodedMatrix:
        return self._X

    def _with_columns(self, columns: Indices) -> LocalRows:
        rows = super()._with_columns(columns)
        if isinstance(rows, CodedRows):  # A solver has chosen its method by the traits of these.
            rows._is_wide, rows._held_values = rows._is_wide and self._is_wide, self._held_values
        return rows

    def _medians(self, picks: Indices) -> Floats:
        centres, plain = np.zeros(self._p), self._X.plain
        if plain:
            values = np.array([column[picks] for column in plain.values()]).T
            centres[list(plain)] = self._centres_of(values)
        return centres

    def _selected(self, kept: Indices) -> CodedMatrix:
        return self._X.select(kept)

    def _given_columns(self) -> list[Floats]:
        return self._X.columns()

    def _refuse_non_finite_X(self) -> None:
        if found := self._X.first_non_finite():
            row = found[0]
            refuse_non_finite_X(self._X[row : row + 1].toarray(), self.names, self.first + row)

    def _stored_gram(self, factors: Floats) -> Floats:
        if self._tiles_are_costly:
            return super()._stored_gram(factors)
        stored = self._view(_transform=IDENTITY, width=self._ones + self._p, scheduler=Scheduler())
        return stored._with_weights(factors, self._picks).gram()


def _readable(entry: Entry) -> Entry:
    first, width, codes, values = entry
    codes = None if codes is None else np.ascontiguousarray(codes, np.int32)
    return Entry(first, width, codes, None if values is None else np.asarray(values, np.float64))


def _layout_of(X: CodedMatrix, ones: int, levels: float) -> Layout:
    """Describe the matrix to the kernels, which look up any entry that has so many `levels`."""
    table = np.array(list(map(Entry.addresses, X.entries)), np.int64).reshape(-1, FIELDS)
    # The address serves only as a hint for prefetching.
    layout = Layout(int(table[:, CODES].max(initial=0)), 8, CODED, 0, table.ravel())
    if table[:, WIDTH].max(initial=0) < levels:
        return layout
    spans = [slice(first, first + width) for first, width, *_ in X.entries]
    sharing = np.zeros(X.shape[1])
    for span in spans:  # The entries of a category times a spline take turns in one span.
        sharing[span] += 1
    is_large = table[:, WIDTH] >= [levels * sharing[span].max() for span in spans]
    if not is_large.any():
        return layout
    in_tile = sharing == 0
    for span in compress(spans, ~is_large):
        in_tile[span] = True
    kept, small, large = np.flatnonzero(in_tile), table[~is_large], table[is_large]
    small[:, COLUMN] = kept.searchsorted(small[:, COLUMN])
    large[:, COLUMN] += ones
    places = np.concatenate([np.arange(ones), ones + kept, [ones + X.shape[1]]])
    return layout._replace(offsets=small.ravel(), large=LargeEntries(large, places))
