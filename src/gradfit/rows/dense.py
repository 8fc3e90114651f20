"""Rows of a NumPy array, or of a data frame's columns. X is never copied or changed."""

import numpy as np

from gradfit.rows.checks import refuse_non_finite_X
from gradfit.rows.interface import Traits
from gradfit.rows.kernels.source import Layout
from gradfit.rows.local import upper_medians
from gradfit.rows.matrices import ColumnList, Matrix
from gradfit.rows.tiled import TiledRows
from gradfit.runtime.arrays import Floats, Indices


class DenseRows(TiledRows):
    traits = Traits(in_memory=True)

    def _store(self, X: Matrix) -> None:
        if X.dtype != np.float64 and X.dtype != np.float32:
            raise TypeError(f"Dense rows must be float32 or float64, not {X.dtype}.")
        self._X = X  # This reference keeps the memory behind the layout's address alive.
        if isinstance(X, ColumnList):
            address, offsets = X.address, X.offsets
        else:
            address, offsets = X.ctypes.data, np.arange(X.shape[1]) * X.strides[1]
        self._layout = Layout(address, X.itemsize, X.strides[0], X.strides[1], offsets)

    def _medians(self, picks: Indices) -> Floats:
        return upper_medians(self._X[picks])

    def _with_columns(self, columns: Indices) -> DenseRows:
        X, kept = self._X, columns[self._ones :] - self._ones
        if not len(kept):
            X = np.empty((self.n, 0))
        elif isinstance(X, ColumnList):
            X = ColumnList([X.columns[j] for j in kept], self.n)
        elif X.strides[0] == X.itemsize == 8:
            X = ColumnList([X[:, j] for j in kept], self.n)
        else:  # A few values from each row would cost as much to read as all of them.
            X = np.take(X, kept, axis=1) if X.flags.c_contiguous else X[:, kept]
        return self._with_matrix(DenseRows, X, self.centres[columns])

    def _given_columns(self) -> list[Floats]:
        columns = self._X.columns if isinstance(self._X, ColumnList) else self._X.T
        return [np.asarray(column, np.float64) for column in columns]

    def _refuse_non_finite_X(self) -> None:
        refuse_non_finite_X(self._X, self.names, self.first)
