"""The kinds of matrix that rows are made of. SciPy is imported only for one of its own."""

import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeGuard

import numpy as np
lazy from scipy import sparse

from gradfit.runtime.arrays import Floats, Indices
lazy from gradfit.rows.kernels.compressed import quadratic_forms
lazy from gradfit.runtime.products import transform_rows

# Dense tiles are the quicker up to this many columns, or from this share of nonzero entries.
NARROW, FILLED = 100, 0.12

# An array may also hold float32, or be a CuPy array wherever rows are made.
type Matrix = Floats | ColumnList | sparse.sparray


class ColumnList:
    """Columns of `n` doubles, with as much of a 2-D array's interface as dense rows use."""

    dtype, itemsize = np.dtype(np.float64), 8

    def __init__(self, columns: Sequence[Floats], n: int) -> None:
        if len({column.strides for column in columns}) > 1:
            columns = [np.ascontiguousarray(column) for column in columns]
        self.columns, self.shape = columns, (n, len(columns))
        addresses = [column.ctypes.data for column in columns] or [0]
        self.address = first = addresses[0]
        self.offsets = np.array([address - first for address in addresses], np.int64)
        steps = steps_between(addresses)
        # Views of one array are evenly spaced. Otherwise the step is only a hint for prefetching.
        self.strides = (
            columns[0].strides[0] if columns else 8,
            steps.pop() if len(steps) == 1 else 0,
        )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Indices | slice) -> Floats:
        if not self.columns:
            return np.empty(self.shape)[rows]
        return np.array([column[rows] for column in self.columns]).T


def steps_between(addresses: list[int]) -> set[int]:
    return {later - earlier for earlier, later in pairwise(addresses)}


def is_sparse(X: object) -> TypeGuard[sparse.csr_array]:
    return "scipy.sparse" in sys.modules and bool(sparse.issparse(X))


def is_mostly_zeros(width: int, entries: float) -> bool:
    """Tell whether rows with so many nonzero entries each are best treated as sparse."""
    return width > NARROW and entries < FILLED * width


def as_dense(X: Matrix) -> Floats:
    """Return the matrix as a NumPy array, which it may be already."""
    return np.asarray(X.toarray() if is_sparse(X) else X)


def squared_lengths(X: Floats | sparse.csr_array, transform: Floats, n_jobs: int | None) -> Floats:
    """‖transform @ x‖² for each row of a `Subset`'s X."""
    if is_sparse(X):
        forms = quadratic_forms(X.indptr, X.indices, X.data, transform.T @ transform)
        return np.maximum(forms, 0)
    values = transform_rows(X, transform, n_jobs)
    return np.einsum("ij,ij->i", values, values)


def row_products(X: Floats | sparse.csr_array, vectors: Floats, choices: Indices) -> Floats:
    """Return the product of row i of a `Subset`'s X with `vectors[choices[i]]`, for each i."""
    if is_sparse(X):
        rows = np.arange(len(choices)).repeat(np.diff(X.indptr))
        terms = X.data * vectors[choices[rows], X.indices]
        return np.bincount(rows, terms, len(choices)).astype(float)
    return np.einsum("ij,ij->i", X, vectors[choices])
