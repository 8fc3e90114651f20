"""Leave out the rows of weight zero before a fit sees them.

Kernels skip such rows, but they would still count in a bandwidth, a batch or a sample's size.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradfit.arrays import Indices, on_host
from gradfit.rows.overview import Piece
from gradfit.rows.storage import is_sparse, rows_for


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
        sums = sum(X) if isinstance(X, list) else on_host(X.sum(axis=1))
        suspect = ~np.isfinite(np.ravel(sums) + y) & (weights != 0)
    for row in np.flatnonzero(suspect)[:, None]:  # A sum may only have overflowed.
        rows_for(_at(X, row), y[row], names=names, first=first + row.item()).refuse_non_finite()


def _at(values: Any, rows: Indices) -> Any:
    if isinstance(values, list):
        return [column[rows] for column in values]
    return (values.tocsr() if is_sparse(values) else values)[rows]
