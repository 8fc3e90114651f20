"""What becomes of rows with a level that no training row has, and a count of them."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from heapq import nsmallest
from typing import Literal

from gradfit.errors import UnseenWarning, warn
from gradfit.text import counted, listed, shown

type Policy = Literal["average", "error", "empty"]

# A warning names this many levels of each category.
NAMED_LEVELS = 8
# A warning names this many categories.
NAMED_CATEGORIES = 10
ADVICE = (
    "To give such rows the average effect, use unseen='average'. To leave them without a "
    "prediction, use unseen='empty'."
)

_COUNTING = threading.Lock()


@dataclass
class UnseenRows:
    """Some rows, and for each category the first few of their unknown levels in sorted order."""

    rows: int = 0
    levels: dict[str, list[str]] = field(default_factory=dict)

    def add(self, rows: int, levels: Mapping[str, Iterable[str]]) -> None:
        """Threads may add at once, and in any order."""
        with _COUNTING:
            self.rows += rows
            for name, found in levels.items():
                self.levels[name] = nsmallest(
                    NAMED_LEVELS + 1, {*self.levels.get(name, ()), *found}
                )

    @property
    def named(self) -> str:
        parts = [
            listed(levels[:NAMED_LEVELS])
            + (" and more" if len(levels) > NAMED_LEVELS else "")
            + f" in {shown(name)}"
            for name, levels in sorted(self.levels.items())
        ]
        if (others := len(parts) - NAMED_CATEGORIES) > 0:
            parts[NAMED_CATEGORIES:] = [f"and others in {others:,} more categories"]
        return "; ".join(parts)

    def as_averaged(self, noun: str = "row") -> str:
        return (
            f"The average effect stands in for a level that no training row has, in "
            f"{counted(self.rows, noun)}: {self.named}."
        )


@dataclass(frozen=True)
class Unseen:
    """A policy, and the rows that it has been applied to."""

    policy: Policy
    levels: UnseenRows = field(default_factory=UnseenRows)
    # These rows are of groups that have no model.
    groups: UnseenRows = field(default_factory=UnseenRows)

    def warn(self) -> None:
        """Whoever asks for empty predictions sees them, but an average looks like any other."""
        sentences = [self.levels.as_averaged()] if self.levels.rows else []
        if self.groups.rows:
            sentences.append(
                f"A group that has no model has no average either, so there is no prediction for "
                f"{counted(self.groups.rows, 'row')}: {self.groups.named}."
            )
        if sentences and self.policy == "average":
            warn(" ".join(sentences), UnseenWarning)
