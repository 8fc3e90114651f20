"""Rows of a coded matrix, whose passes cost the columns of the table rather than of the design."""

from functools import cached_property
from itertools import compress
from typing import Unpack

import numpy as np

from gradfit.rows.checks import refuse_non_finite_X
from gradfit.rows.coded_matrix import CodedMatrix, Entry
from gradfit.rows.kernels.source import CODED, Layout, Source
from gradfit.rows.local import IDENTITY, RowOptions
from gradfit.rows.matrices import is_mostly_zeros
from gradfit.rows.scheduler import Scheduler
from gradfit.rows.sparse_matrix import SparseMatrix
from gradfit.rows.tiled import LOOKED_UP_VALUES
from gradfit.rows.wide import WideRows
from gradfit.runtime.arrays import Flags, Floats, Indices


class CodedRows(WideRows):
    """The columns of a category that is looked up have no centres, so their zeros stay zeros."""

    _CACHED = ("_source", "_whole_source")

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
        self._X = X
        # These references keep the memory behind the layouts' addresses alive.
        self._entries = [_readable(entry) for entry in X.entries]
        self._is_large = _have_many_levels(X)
        self._is_large_column = _columns_of(self._entries, self._is_large, self._p)
        self._is_wide = is_mostly_zeros(self._p, len(X.entries))
        self._short_layout = self._laid_out(self._is_large)

    @property
    def _has_centred_levels(self) -> bool:
        """Whether some view has given centres to columns that would have been looked up."""
        return bool(self._stored_centres[self._ones :][self._is_large_column].any())

    @property
    def _tiles_are_costly(self) -> bool:
        return self._is_wide and self._has_centred_levels

    @property
    def _layout(self) -> Layout:  # type: ignore[override]
        return self._whole_layout() if self._has_centred_levels else self._short_layout

    @cached_property
    def _whole_source(self) -> Source:
        return self._source_in(self._whole_layout())

    def _whole_layout(self) -> Layout:
        return self._laid_out([False] * len(self._entries))

    def _laid_out(self, looked_up: list[bool]) -> Layout:
        ones, entries = self._ones, self._entries
        in_tile = _columns_of(entries, [not flag for flag in looked_up], self._p)
        if not any(looked_up):
            in_tile[:] = True
        tile_columns = ones + in_tile.cumsum() - 1
        table = np.array([_addresses(entry) for entry in entries], np.int64).reshape(-1, 4)
        own, others = table[~np.array(looked_up, bool)], table[looked_up]
        own[:, 0], others[:, 0] = tile_columns[own[:, 0]], others[:, 0] + ones
        places = np.flatnonzero(np.concatenate([[True] * ones, in_tile, [True]]))
        # The address serves only as a hint for prefetching.
        layout = Layout(int(table[:, 1:3].max(initial=0)), 8, CODED, 0, np.empty(0, np.int64))
        return layout._replace(entries=own, lookups=others, places=places)

    def _medians(self, picks: Indices) -> Floats:
        centres, kept = np.zeros(self._p), np.flatnonzero(~self._is_large_column)
        centres[kept] = self._centres_of(self._X[picks].select(kept).toarray())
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


def _addresses(entry: Entry) -> tuple[int, ...]:
    """Return the entry as the kernels read it."""
    first, _, codes, values = entry
    at = 0 if codes is None else codes.ctypes.data
    return (first, at, 0, 0) if values is None else (first, at, values.ctypes.data, *values.strides)


def _have_many_levels(X: CodedMatrix) -> list[bool]:
    """Tell for each entry whether looking it up is quicker than expanding it in a tile."""
    sharing = np.zeros(X.shape[1])  # The entries of a category times a spline take turns.
    for first, width, _, _ in X.coded:
        sharing[first : first + width] += 1
    return [
        codes is not None and width >= LOOKED_UP_VALUES * int(sharing[first : first + width].max())
        for first, width, codes, _ in X.entries
    ]


def _columns_of(entries: list[Entry], chosen: list[bool], width: int) -> Flags:
    """Flag the columns that the chosen entries can be in."""
    columns = np.zeros(width, bool)
    for entry in compress(entries, chosen):
        columns[entry.first : entry.first + entry.width] = True
    return columns
