"""Operations on a matrix that may be dense or sparse. SciPy is imported only for one of its own."""

import sys
from typing import TypeGuard

import numpy as np
lazy from scipy import sparse

from gradfit.rows.column_list import ColumnList
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.products import times_lines
lazy from gradfit.rows.kernels.compressed import quadratic_forms

# An array may also hold float32, or be a CuPy array wherever rows are made.
type Matrix = Floats | ColumnList | sparse.sparray


def is_sparse(X: object) -> TypeGuard[sparse.csr_array]:
    return "scipy.sparse" in sys.modules and bool(sparse.issparse(X))


def as_dense(X: Matrix) -> Floats:
    """The matrix as a NumPy array, which it may be already."""
    return np.asarray(X.toarray() if is_sparse(X) else X)


def squared_lengths(X: Floats | sparse.csr_array, transform: Floats, n_jobs: int | None) -> Floats:
    """‖transform @ x‖² for each row of a `Subset`'s X."""
    if is_sparse(X):
        forms = quadratic_forms(X.indptr, X.indices, X.data, transform.T @ transform)
        return np.maximum(forms, 0)
    values = times_lines(X, transform, n_jobs)
    return np.einsum("ij,ij->i", values, values)


def row_products(X: Floats | sparse.csr_array, vectors: Floats, choices: Indices) -> Floats:
    """The product of row i of a `Subset`'s X with `vectors[choices[i]]`, for each i."""
    if is_sparse(X):
        rows = np.arange(len(choices)).repeat(np.diff(X.indptr))
        terms = X.data * vectors[choices[rows], X.indices]
        return np.bincount(rows, terms, len(choices)).astype(float)
    return np.einsum("ij,ij->i", X, vectors[choices])
