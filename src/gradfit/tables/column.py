"""A column once its cells have been understood, and the options that guide the understanding."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from gradfit.arrays import Flags, Floats
from gradfit.blocks.budget import checked_memory
from gradfit.errors import OptionError

Kind = Literal["number", "flag", "date", "text"]
Habit = Literal[".", ",", "dmy", "mdy"] | None

DAY_MS = 86_400_000
DAYS = "days"  # The unit of a duration.
# From here on, a double cannot tell neighbouring whole numbers apart.
EXACT = 2.0**53

# Zero-width and direction marks go, and full-width letters and digits become plain ones.
_LOOKALIKES = dict.fromkeys((0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF)) | {
    code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)
}


@dataclass(frozen=True)
class Variable:
    """How a column was read, so that new rows are read alike. It is saved in model files."""

    kind: Kind
    unit: str  # A currency, a percent sign or a word that its numbers came with.
    habit: Habit  # Its decimal mark, or its order of day and month.


@dataclass(frozen=True)
class Column:
    """Numbers; 1 and 0 for flags; days since 1970 for dates; or for text, places in `levels`.

    A missing value is NaN.
    """

    kind: Kind
    values: Floats
    levels: list[str] = field(default_factory=list)
    ordered: bool = False  # Whether the levels came in an order of their own, to be kept.
    unit: str = ""
    habit: Habit = None

    @property
    def variable(self) -> Variable:
        return Variable(self.kind, self.unit, self.habit)

    @property
    def missing(self) -> Flags:
        return np.isnan(self.values)

    def __getitem__(self, rows: Any) -> Column:
        return Column(
            self.kind, self.values[rows], self.levels, self.ordered, self.unit, self.habit
        )

    def compacted(self) -> Column:
        """Without the levels that no row has."""
        if self.kind != "text":
            return self
        present = np.unique(self.values[~(missing := self.missing)])
        values = np.where(missing, np.nan, np.searchsorted(present, self.values))
        return replace(self, values=values, levels=[self.levels[int(k)] for k in present.tolist()])

    def recoded(self, places: Any, absent: float = np.nan) -> Any:
        """For text, the entry of `places` at each row's level, or else `absent`."""
        codes = np.where(self.missing, -1, self.values).astype(np.int64)
        return np.append(places, absent)[codes]

    def as_text(self) -> Column:
        """The same column with each distinct value as a level, in ascending order."""
        if self.kind == "text":
            return self
        # Times that would have one label are one level.
        values = np.round(self.values * DAY_MS) / DAY_MS if self.kind == "date" else self.values
        distinct, places = np.unique(values, return_inverse=True)
        levels = [label(self.kind, value) for value in distinct[~np.isnan(distinct)].tolist()]
        return Column("text", np.where(self.missing, np.nan, places), levels, ordered=True)


@dataclass(frozen=True)
class Coded:
    """Cells of text: the different ones, in the order that they first come, and each row's."""

    texts: list[str]
    codes: Any

    @classmethod
    def of(cls, cells: Sequence[str] | Coded) -> Coded:
        if isinstance(cells, Coded):
            return cells
        places = {cell: k for k, cell in enumerate(dict.fromkeys(cells))}
        return cls(list(places), np.fromiter(map(places.__getitem__, cells), np.int32, len(cells)))

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[str]:
        return map(self.texts.__getitem__, self.codes.tolist())

    def __getitem__(self, rows: slice) -> Coded:
        present, codes = np.unique(self.codes[rows], return_inverse=True)
        return Coded([self.texts[k] for k in present.tolist()], codes)


Raw = Column | Coded | Sequence[str]


def joined(pieces: Sequence[Column]) -> Column:
    """Columns of one kind, one after another."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    if all(piece.levels == first.levels and piece.ordered == first.ordered for piece in pieces):
        return replace(first, values=np.concatenate([piece.values for piece in pieces]))
    spellings: dict[str, tuple[int, str]] = {}
    values = [
        piece.recoded(
            [spellings.setdefault(key(level), (len(spellings), level))[0] for level in piece.levels]
        )
        for piece in pieces
    ]
    return Column("text", np.concatenate(values), [level for _, level in spellings.values()])


def label(kind: Kind, value: float) -> str:
    if kind == "date":
        moment = str(np.datetime64(round(value * DAY_MS), "ms"))
        return moment.removesuffix(".000").removesuffix("T00:00:00")
    if kind == "flag":
        return "Yes" if value else "No"
    return repr(float(value) + 0.0).removesuffix(".0")


def tidied(text: str) -> str:
    """The text as it looks: without stray spaces or invisible marks, and with accents composed."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_LOOKALIKES))
    return " ".join(text.split())


def key(text: str) -> str:
    """What two spellings of one name or level have in common."""
    return tidied(text).casefold()


# The fields of `Reading` that users set by name, besides `na`.
READING_OPTIONS = ("sheet", "decimal", "date_order", "encoding", "memory")


@dataclass(frozen=True)
class Reading:
    """What the user has said about how to read a table."""

    na: tuple[str, ...] = ()
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    memory: Any = None
    may_stream: bool = True  # Whether a file that proves too large can still be read in blocks.
    as_text: tuple[str, ...] = ()  # Columns of levels or clusters, where 1.1 is not 1.10.
    wanted: tuple[str, ...] = ()  # Names that the header should have, which helps to find it.
    # For predictions every row keeps its place, and one that is not data only loses its values.
    keep_rows: bool = False
    levels: frozenset[str] = frozenset()  # The keys of a model's levels, which are never a total.

    def __post_init__(self) -> None:
        checked_memory(self.memory)
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise OptionError(f"date_order must be 'dmy' or 'mdy', not {self.date_order!r}.")


def na_spellings(na: Any) -> tuple[str, ...]:
    return tuple(map(str, () if na is None else na if isinstance(na, list | tuple | set) else [na]))
