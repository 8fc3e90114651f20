"""Old names, which go once their callers have switched."""

from typing import Any

from gradfit.rows import raw
from gradfit.rows.overview import Piece

refuse_non_finite_with_weight: Any = raw.refuse_non_finite_with_weight


def with_weight(piece: Any) -> Any:
    X, y, weights, labels = raw.drop_zero_weights(
        raw.RawRows(piece.X, piece.y, piece.weights, piece.labels)
    )
    return Piece(X, y, weights, *labels)
