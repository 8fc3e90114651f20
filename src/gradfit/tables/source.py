"""Where the blocks of a table come from, if they are not in memory together."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.store import Store
from gradfit.tables.block import Block
from gradfit.tables.layout.total_hints import Peaks

# A block has at least this many rows, however small the budget.
LEAST_ROWS = 16
# Work on a row takes room for this many values, besides its columns.
ROW_EXTRAS = 8


class Wanted(NamedTuple):
    """The columns to read. A source may give more."""

    names: list[str]
    levels: frozenset[str] = frozenset()  # These are used only as categories.
    as_written: frozenset[str] = frozenset()  # These keep their cells, whatever they seem to be.
    width: int = 0  # If it is not zero, blocks are sized as if there were this many columns.

    @property
    def as_text(self) -> frozenset[str]:
        """The columns that a reader must not take for numbers on sight."""
        return self.levels | self.as_written

    def rows(self, budget: Budget) -> int:
        return rows_in_block(self.width or len(self.names), budget)


class Parts(NamedTuple):
    store: Store  # Each of its blocks is a `Part`.
    sizes: list[int] | None  # They are given if the parts are cheap to read again.


class BlockSource(ABC):
    header: Block  # It has the names and the source.
    typed: frozenset[str] = frozenset()  # These columns have one type, and need no parsing.
    has_one_schema = False  # Every block is Arrow's, with the same types.

    @abstractmethod
    def parts(self, wanted: Wanted) -> Parts: ...

    def skip_hidden_totals(self, file: str, peaks: list[Peaks]) -> bool:
        """Search a file if its blocks' peaks hint at totals, and say if `parts` now skips any."""
        return False


def rows_in_block(width: int, budget: Budget) -> int:
    return max(int(budget.block / (8 * (width + ROW_EXTRAS))), LEAST_ROWS)
