"""Choose the kind of rows that suits a matrix and a device."""

from typing import Unpack

from gradfit.rows.column_list import ColumnList
from gradfit.rows.dense import DenseRows
from gradfit.rows.interface import Rows
from gradfit.rows.local import LocalRows, RowOptions
from gradfit.rows.matrices import Matrix, is_sparse
from gradfit.runtime.arrays import Floats, is_on_gpu
lazy from gradfit.rows.gpu.device import gpu_number
lazy from gradfit.rows.gpu.rows import GpuRows, uploaded
lazy from gradfit.rows.sparse import SparseRows


def rows_for(
    X: Matrix | list[Floats],
    y: Floats,
    weights: Floats | None = None,
    **options: Unpack[RowOptions],
) -> LocalRows:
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
