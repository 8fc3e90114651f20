"""What happens to one block of partitioned rows, on the thread or the worker that has it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gradfit.errors import DataError
from gradfit.rows.dense import DenseRows
from gradfit.rows.overview import Piece
from gradfit.rows.storage import rows_for
from gradfit.runtime.arrays import Floats


class Block(NamedTuple):
    rows: DenseRows | None  # None if it is empty.

    def refuse_non_finite(self, _: None) -> None:
        if self.rows:
            self.rows.refuse_non_finite()


@dataclass(frozen=True)
class Maker:
    """What all the blocks have in common."""

    intercept: bool
    centres: Floats  # With y's last.
    scale: float | None  # Of the weights. None if they are all the same.
    clusters: int | None
    names: Sequence[str] | None

    def __call__(self, piece: Piece | None, first: int, n: int) -> Block:
        if (found := 0 if piece is None else len(piece.y)) != n:
            raise DataError(
                f"The data changed during the fit: the block from row {first:,} had {n:,} rows, "
                f"and now has {found:,}."
            )
        if piece is None or not n:
            return Block(None)
        weights = (
            None if self.scale is None or piece.weights is None else piece.weights * self.scale
        )
        rows = rows_for(
            piece.X,
            piece.y,
            weights,
            intercept=self.intercept,
            clusters=piece.clusters,
            names=self.names,
            n_jobs=1,
            first=first,
        )
        return Block(rows.recentred(self.centres[:-1], self.centres[-1]))


@dataclass(frozen=True)
class View:
    """`work(rows, *arguments)` after some steps, or None for a block that has nothing to add."""

    work: Any
    steps: Sequence[tuple[str, Any]]
    weighted_only: bool = True

    def of(self, rows: DenseRows) -> DenseRows:
        for name, arguments in self.steps:
            if name == "among":
                (positions,) = arguments
                inside = slice(*positions.searchsorted([rows.first, rows.first + rows.n]))
                arguments = (positions[inside] - rows.first,)
            before, rows = rows, getattr(rows, name)(*arguments)
            if name == "target_only":  # Its own centre would be this block's.
                rows = rows.recentred(rows.centres, before.y_centre)
        return rows

    def __call__(self, block: Block, arguments: Sequence[Any]) -> Any:
        if block.rows is None:
            return None
        rows = self.of(block.rows)
        return self.work(rows, *arguments) if rows.total_weight or not self.weighted_only else None
