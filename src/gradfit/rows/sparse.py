"""Rows of a SciPy CSR or CSC matrix.

A column's centre is its median or zero, so only columns that are mostly filled are ever shifted.
"""

from functools import cached_property
from typing import Unpack

import numpy as np

from gradfit.rows.checks import refuse_non_finite_X
from gradfit.rows.kernels.source import Layout
from gradfit.rows.local import RowOptions
from gradfit.rows.matrices import Matrix, is_mostly_zeros
from gradfit.rows.sparse_matrix import SparseMatrix, canonical
from gradfit.rows.wide import WideRows
from gradfit.runtime.arrays import Floats, Indices


class SparseRows(WideRows):
    def __init__(
        self, X: Matrix, y: Floats, weights: Floats | None = None, **options: Unpack[RowOptions]
    ) -> None:
        super().__init__(X, y, weights, **options)
        given = self._given
        self._matrix = SparseMatrix(lambda: given, self.centres[self._ones :], self._ones)

    def _store(self, X: Matrix) -> None:
        self._given = canonical(X)
        self._is_wide = is_mostly_zeros(self._p, self._given.nnz / max(self.n, 1))
        self.dtype = self._given.dtype

    @cached_property
    def _layout(self) -> Layout:  # type: ignore[override]
        return self._matrix.given_layout

    def _medians(self, picks: Indices) -> Floats:
        rows, centres = self._given[picks].tocsc(), np.zeros(self._p)
        filled = np.flatnonzero(2 * np.diff(rows.indptr) > len(picks))
        values = rows[:, filled].toarray()
        centres[filled] = self._centres_of(values)
        return centres

    def _selected(self, kept: Indices) -> Matrix:
        return self._given[:, kept]

    def _refuse_non_finite_X(self) -> None:
        X = self._given
        if len(bad := np.flatnonzero(~np.isfinite(X.data))):
            rows = X.indptr.searchsorted(bad, "right") - 1 if X.format == "csr" else X.indices[bad]
            row = int(rows.min())
            refuse_non_finite_X(X[[row]].toarray(), self.names, self.first + row)
