"""Make arrays into the kind of rows that suits them, on the device that is asked for."""

from collections.abc import Sequence
from typing import NamedTuple, Unpack

import numpy as np
lazy from scipy import sparse

from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.rows.dense import DenseRows
from gradfit.rows.gpu.device import gpu_row_sums, take_on_gpu
from gradfit.rows.interface import Rows
from gradfit.rows.local import LocalRows, RowOptions
from gradfit.rows.matrices import ColumnList, Matrix, is_sparse
from gradfit.runtime.arrays import Floats, Indices, is_on_gpu
from gradfit.runtime.frequencies import at
lazy from gradfit.rows.coded import CodedRows
lazy from gradfit.rows.gpu.device import gpu_number
lazy from gradfit.rows.gpu.rows import GpuRows, uploaded
lazy from gradfit.rows.sparse import SparseRows

# X is a NumPy or CuPy array, a sparse matrix, or a list of columns.
type RawMatrix = Floats | sparse.sparray | list[Floats] | CodedMatrix


class RawRows(NamedTuple):
    X: RawMatrix
    y: Floats
    weights: Floats | None
    labels: tuple[Indices, ...] = ()
    frequencies: Floats | None = None  # The weights have been multiplied by these.


def drop_zero_weights(raw: RawRows) -> RawRows:
    """Keep the rows whose weight is above zero. They are copied only if there are others."""
    if raw.weights is None or raw.weights.all():
        return raw
    kept = np.flatnonzero(raw.weights)
    labels = tuple(codes[kept] for codes in raw.labels)
    frequencies = at(raw.frequencies, kept)
    return RawRows(_take(raw.X, kept), raw.y[kept], raw.weights[kept], labels, frequencies)


def refuse_non_finite_with_weight(
    raw: RawRows, names: Sequence[str] | None, first: int = 0
) -> None:
    """Name the first NaN or infinity in a row that has weight, by its place among all the rows."""
    X, y, weights, *_ = raw
    with np.errstate(all="ignore"):
        suspect = ~np.isfinite(_row_sums(X) + y) & (weights != 0)
    for row in np.flatnonzero(suspect)[:, None]:  # A sum may only have overflowed.
        rows_for(_take(X, row), y[row], names=names, first=first + row.item()).refuse_non_finite()


def _row_sums(X: RawMatrix) -> Floats:
    if isinstance(X, list):
        return np.ravel(sum(X))
    if isinstance(X, CodedMatrix):
        return X @ np.ones(X.shape[1])
    return gpu_row_sums(X) if is_on_gpu(X) else np.ravel(X.sum(axis=1))


def _take(X: RawMatrix, rows: Indices) -> RawMatrix:
    if isinstance(X, list):
        return [column[rows] for column in X]
    if is_on_gpu(X):
        return take_on_gpu(X, rows)
    return (X.tocsr() if is_sparse(X) else X)[rows]


def rows_for(
    X: Matrix | list[Floats] | CodedMatrix,
    y: Floats,
    weights: Floats | None = None,
    **options: Unpack[RowOptions],
) -> LocalRows:
    if isinstance(X, CodedMatrix):
        if X.coded:
            return CodedRows(X, y, weights, **options)
        X = X.columns()
    matrix = ColumnList(X, len(y)) if isinstance(X, list) else X
    kind = GpuRows if is_on_gpu(X) else SparseRows if is_sparse(X) else DenseRows
    return kind(matrix, y, weights, **options)


def on_device(rows: Rows, device: str) -> Rows:
    """Move the rows to where the `device` option wants them."""
    # Only GPU rows have this attribute, and a test of their class would import CuPy.
    now = getattr(rows, "gpu", None)
    if device == "auto" or (device == "cpu" and now is None):
        return rows
    if device == "cpu":
        assert isinstance(rows, GpuRows)
        return rows.on_host()
    if (number := gpu_number(device)) == now or (device == "cuda" and now is not None):
        return rows
    return uploaded(rows, number)
