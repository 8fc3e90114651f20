"""How a table is to be read, and what a model keeps of how its training table was."""

from dataclasses import dataclass
from typing import Any

from gradfit.options import ReadingOptions
from gradfit.options.values import SEPARATORS

# A model remembers how its columns are spelt, so new rows take every option but these.
SPELLING_OPTIONS = frozenset({"verbatim", "any_case"})


@dataclass(frozen=True, eq=False)
class Reading(ReadingOptions):
    """How to read a table: the user's checked options, and what a formula or a model adds."""

    na: tuple[str, ...] = ()
    verbatim: tuple[str, ...] = ()  # These columns' cells are taken just as they are written.
    any_case: tuple[str, ...] = ()  # These columns' levels are the same in any case.
    usual_encoding: str | None = None  # This is assumed for text that is not Unicode.
    # These were given for a model's training file, and are used where they suit new rows too.
    usual_separator: str | None = None
    usual_header: int | None = None
    usual_sheet: str | None = None
    # New rows with no header have one of these numbers of columns, if the training file had none.
    usual_widths: tuple[int, ...] = ()
    is_exact: bool = True  # `Conventions` explains this.
    as_text: tuple[str, ...] = ()  # These columns hold levels or clusters, so 1.1 is not 1.10.
    wanted: tuple[str, ...] = ()  # The header should have these names, which helps to find it.
    is_selective: bool = False  # If this is true, only columns that were named will be used.
    # For predictions every row keeps its place, and one that is not data only loses its values.
    keep_rows: bool = False
    # A row whose label has one of these keys is wanted as data, so it is never a total.
    levels: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        """The options were checked when the user gave them, but a separator may have a name."""
        object.__setattr__(self, "separator", SEPARATORS.get(self.separator, self.separator))


@dataclass(frozen=True)
class Conventions:
    """How a training table was read, beyond each column's `Variable`."""

    encoding: str | None
    first_year: int | None
    verbatim: list[str]
    any_case: list[str] | None  # None stands for every column.
    # If this is true, typed columns are taken at their word: text as it is spelt, numbers in their
    # own precision, durations and periods as no plain numbers, and times on their own clock and to
    # the millisecond.
    is_exact: bool
    separator: str | None = None
    header: int | None = None
    sheet: str | None = None
    numbered: int = 0  # The file had no header, and so many columns.


def na_spellings(na: Any) -> tuple[str, ...]:
    return tuple(map(str, () if na is None else na if isinstance(na, list | tuple | set) else [na]))
