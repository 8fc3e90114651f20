"""What happens to one block of partitioned rows, on the thread or the worker that has it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gradfit.errors import DataError
from gradfit.rows.local import LocalRows
from gradfit.rows.raw import RawRows
from gradfit.rows.storage import rows_for
from gradfit.runtime.arrays import Floats

type Step = Callable[[LocalRows], LocalRows]


@dataclass(frozen=True)
class BlockMaker:
    """Make a block's arrays into rows, with what all the blocks have in common."""

    intercept: bool
    centres: Floats  # The last is the centre of y.
    weight_scale: float | None  # This is None if all the weights are the same.
    names: Sequence[str] | None

    def __call__(self, raw: RawRows | None, first: int, n: int) -> LocalRows | None:
        if (found := 0 if raw is None else len(raw.y)) != n:
            raise DataError(
                f"The data changed during the fit: the block from row {first:,} had {n:,} rows, "
                f"and now has {found:,}."
            )
        if raw is None or not n:
            return None
        scale = self.weight_scale
        return rows_for(
            raw.X,
            raw.y,
            None if scale is None or raw.weights is None else raw.weights * scale,
            intercept=self.intercept,
            labels=raw.labels,
            names=self.names,
            n_jobs=1,
            first=first,
            centres=self.centres,
        )


def after_steps(rows: LocalRows, steps: Sequence[Step]) -> LocalRows:
    for step in steps:
        rows = step(rows)
    return rows


@dataclass(frozen=True)
class BlockWork[Result]:
    """Run `work` on a view of a block, or give None for a block that has nothing to add."""

    work: Callable[..., Result]
    steps: Sequence[Step]
    needs_weight: bool = True

    def __call__(self, block: LocalRows | None, arguments: Sequence[object] = ()) -> Result | None:
        if block is None:
            return None
        rows = after_steps(block, self.steps)
        return self.work(rows, *arguments) if not self.needs_weight or rows.total_weight else None
