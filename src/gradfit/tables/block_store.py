"""The blocks that every step on a table maps over, and where they come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.series import Series
from gradfit.runtime.blocks.store import Store
from gradfit.tables.block import Block
from gradfit.tables.part import Hints

# A block has at least this many rows, however small the budget.
MIN_ROWS = 16
# Work on a row takes room for this many values, besides its columns.
ROW_EXTRAS = 8


class Wanted(NamedTuple):
    """The columns to read. A source may give more."""

    names: list[str]
    levels: frozenset[str] = frozenset()  # These are used only as categories.
    as_written: frozenset[str] = frozenset()  # These keep their cells, whatever they seem to be.
    width: int = 0  # If it is not zero, blocks are sized as if there were this many columns.
    optional: Sequence[str] = ()  # Any of these that identifies the rows is left unread.

    def without(self, names: Collection[str]) -> Wanted:
        """Leave some columns out of blocks that keep their size."""
        kept = [name for name in self.names if name not in names] or self.names
        return self._replace(names=kept, width=self.width or len(self.names))

    @property
    def as_text(self) -> frozenset[str]:
        """The columns that a reader must not take for numbers on sight."""
        return self.levels | self.as_written

    def rows(self, budget: Budget) -> int:
        row_bytes = 8 * ((self.width or len(self.names)) + ROW_EXTRAS)
        return max(int(budget.block / row_bytes), MIN_ROWS)


class BlockSource(ABC):
    header: Block  # It has the names and the source.
    typed: frozenset[str] = frozenset()  # These columns have one type, and need no parsing.
    has_one_schema = False  # Every block is Arrow's, with the same types.

    @abstractmethod
    def parts(self, wanted: Wanted) -> tuple[Store, list[int] | None]:
        """Return a store of `Part`s, with their sizes if they are cheap to read again."""

    def revise(self, file: str, hints: list[Hints]) -> bool:
        """Follow up what a file's blocks hint at, and say if `parts` now gives other rows."""
        return False


@dataclass
class Held[T]:
    """The only block of a table in memory, with the methods of a `Store` that steps use.

    A store takes its steps afresh in every pass. This takes each at once, and keeps the result.
    """

    block: T

    def through[U](self, work: Callable[..., U], *arguments: Sequence[object]) -> Held[U]:
        return Held(work(self.block, *(values[0] for values in arguments)))

    def map[U](self, work: Callable[..., U], *arguments: Sequence[object]) -> Iterator[U]:
        return iter([self.through(work, *arguments).block])


type Blocks[T] = Held[T] | Store


class Typed(NamedTuple):
    """Blocks that agree on what each column holds."""

    blocks: Blocks[Block]
    sizes: list[int]
    identifiers: list[str]  # These optional columns were left unread.


def computed_once[T, U](blocks: Blocks[T], work: Callable[[T], U]) -> Blocks[U]:
    """Keep the results of `work`, so that later passes need not read the blocks."""
    if isinstance(blocks, Held):
        return blocks.through(work)
    return blocks.kept(lambda block: (work(block), None))[0]


def as_series(blocks: Blocks[Floats]) -> Series:
    return Series(blocks.block if isinstance(blocks, Held) else blocks)
