"""Leave out the rows of weight zero before a fit sees them.

Kernels skip such rows, but they would still count in a bandwidth, a batch or a sample's size.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradfit.rows.gpu.device import on_gpu
from gradfit.rows.overview import Piece
from gradfit.rows.storage import is_sparse, rows_for
from gradfit.runtime.arrays import Floats, Indices, is_on_gpu


def with_weight(piece: Piece) -> Piece:
    """The rows whose weight is above zero. They are copied only if there are others."""
    if piece.weights is None or piece.weights.all():
        return piece
    kept = np.flatnonzero(piece.weights)
    return Piece._make(None if own is None else _at(own, kept) for own in piece)


def refuse_non_finite_with_weight(
    piece: Piece, names: Sequence[str] | None, first: int = 0
) -> None:
    """Name the first NaN or infinity in a row that has weight, by its place among all the rows."""
    X, y, weights, _ = piece
    with np.errstate(all="ignore"):
        suspect = ~np.isfinite(_row_sums(X) + y) & (weights != 0)
    for row in np.flatnonzero(suspect)[:, None]:  # A sum may only have overflowed.
        rows_for(_at(X, row), y[row], names=names, first=first + row.item()).refuse_non_finite()


def _row_sums(X: Any) -> Floats:
    if is_on_gpu(X):
        with on_gpu(X.device.id):
            return np.asarray(X.sum(axis=1).get())
    return np.ravel(sum(X) if isinstance(X, list) else X.sum(axis=1))


def _at(values: Any, rows: Indices) -> Any:
    if is_on_gpu(values):
        with on_gpu(values.device.id) as cupy:
            return values[cupy.asarray(rows)]
    if isinstance(values, list):
        return [column[rows] for column in values]
    return (values.tocsr() if is_sparse(values) else values)[rows]
