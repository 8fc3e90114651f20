"""The kind of rows that suits a matrix. SciPy is imported only for one of its own."""

import sys
from typing import Any

import numpy as np

from gradfit.rows.column_list import ColumnList
from gradfit.rows.dense import DenseRows
from gradfit.runtime.arrays import Floats, Indices, is_on_gpu
from gradfit.runtime.compiled.products import times_lines
lazy from gradfit.rows.kernels.compressed import forms
lazy from gradfit.rows.sparse import SparseRows


def is_sparse(X: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(X))


def rows_for(X: Any, y: Floats, weights: Floats | None = None, **options: Any) -> DenseRows:
    if is_on_gpu(X):
        from gradfit.rows.gpu.rows import GpuRows

        return GpuRows(X, y, weights, **options)
    if isinstance(X, list):
        X = ColumnList(X, len(y))
    if not is_sparse(X):
        return DenseRows(X, y, weights, **options)
    return SparseRows(X, y, weights, **options)


def on_device(rows: Any, device: str) -> Any:
    """The rows where the `device` option wants them."""
    now = getattr(rows, "gpu", None)
    if device == "auto" or device == "cpu":
        return rows if device == "auto" or now is None else rows.on_host()
    from gradfit.rows.gpu.device import gpu_number

    if (number := gpu_number(device)) == now or (device == "cuda" and now is not None):
        return rows
    from gradfit.rows.gpu.rows import uploaded

    return uploaded(rows, number)


def as_dense(X: Any) -> Floats:
    return np.asarray(X.toarray() if is_sparse(X) else X)


def squared_lengths(X: Any, lines: Floats, n_jobs: int | None) -> Floats:
    """Of `lines @ x` for each row of a `Subset`'s X."""
    if is_sparse(X):
        return np.maximum(forms(X.indptr, X.indices, X.data, lines.T @ lines), 0)
    values = times_lines(X, lines, n_jobs)
    return np.einsum("ij,ij->i", values, values)


def row_products(X: Any, lines: Floats, places: Indices) -> Floats:
    """Each row of a `Subset`'s X times the line at its own place."""
    if is_sparse(X):
        rows = np.arange(len(places)).repeat(np.diff(X.indptr))
        return np.bincount(rows, X.data * lines[places[rows], X.indices], len(places)).astype(float)
    return np.einsum("ij,ij->i", X, lines[places])
