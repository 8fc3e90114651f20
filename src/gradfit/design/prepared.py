"""A table that is ready to fit, whether its rows are in memory or in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gradfit.design.matrix import Design
from gradfit.design.terms.recipe import Recipe
from gradfit.inference.scores import Score, scores_from
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.series import Series
lazy from gradfit.rows import Rows

# What a complete row can be for.
TRAIN, TEST, CALIBRATION = "train", "test", "calibration"
# What an account has in place of a column's name, for weights that were given as values.
ARRAY_WEIGHTS = "an array"


@dataclass(frozen=True)
class Account:
    """What became of the table's rows and columns."""

    source: str
    rows: int  # Fitted.
    rows_held_out: int
    rows_dropped: int  # For a missing value.
    missing: dict[str, int]  # Rows by column.
    left_out: dict[str, str]  # Columns, and why.
    weights: str | None
    notes: list[str]
    # Model files up to format 2 have neither of these.
    rows_calibration: int = 0
    # Every other row, under its one reason, which is a phrase such as "rows with a weight of zero".
    skipped: dict[str, int] = field(default_factory=dict)

    @property
    def rows_skipped(self) -> int:
        return sum(self.skipped.values())

    @property
    def rows_read(self) -> int:
        """All the records of the source."""
        used = self.rows + self.rows_held_out + self.rows_calibration
        return used + self.rows_dropped + self.rows_skipped


@dataclass
class Prepared(ABC):
    recipe: Recipe
    account: Account
    counts: dict[str, int]  # The rows in each role that has any.

    @abstractmethod
    def rows(self, role: str, n_jobs: int | None) -> Rows: ...

    @abstractmethod
    def each(self, works: Mapping[str, Callable[[Design], Any]]) -> dict[str, list[Any]]:
        """For some roles, the results on each block of their rows, in one pass."""

    @abstractmethod
    def series(self, role: str, work: Callable[[Design], Floats], count: int) -> list[Series]:
        """`work` gives `count` series of numbers for the rows."""

    @abstractmethod
    def plotted(self, role: str) -> Design:
        """A few of the rows, with their columns but no X."""

    def scores(self, roles: Sequence[str], fits: Sequence[Any]) -> list[Score]:
        found = self.each(dict.fromkeys(roles, partial(Design.tallies, fits=fits))) if roles else {}
        return [score for role in roles for score in scores_from(role, fits, found[role])]

    def refuse_infinite(self) -> None:
        self.each({TRAIN: partial(Design.refuse_infinite, recipe=self.recipe)})
