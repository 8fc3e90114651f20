"""What every source of blocks has in common."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.store import Store
from gradfit.tables.column import Kind
from gradfit.tables.table import Table

# The fewest rows in a block, however small the budget.
LEAST_ROWS = 16
# Values that work on a row takes, however few its columns.
ROW_EXTRAS = 8


class Wanted(NamedTuple):
    """What to read. A source may give more."""

    names: list[str]
    width: int  # The values that a row counts for in sizing the blocks.
    as_text: frozenset[str] = frozenset()  # Not to be taken for numbers on sight.

    def rows(self, budget: Budget) -> int:
        return max(int(budget.block / (8 * (self.width + ROW_EXTRAS))), LEAST_ROWS)


@dataclass(frozen=True)
class Stream:
    header: Table  # For the names and the source.
    # Blocks that are each a `Part`. Their lengths come too if they are cheap to read again.
    parts: Callable[[Wanted], tuple[Store, list[int] | None]]
    kinds: dict[str, Kind] = field(default_factory=dict)  # Of the columns that need no parsing.
    schema: Any = None  # Arrow's, if every block has the same.
    # Searches the named file for totals, and says whether `parts` will now skip more rows.
    seek_totals: Callable[[str], bool] | None = None
