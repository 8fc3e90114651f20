"""A column once its cells have been understood, and the options that guide the understanding."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradfit.runtime.arrays import Flags, Floats, Indices

Kind = Literal["number", "flag", "date", "text"]
# This is the decimal mark of a column of numbers, or the order of day and month in one of dates.
Habit = Literal[".", ",", "dmy", "mdy"] | None
# Whole numbers that are too long even for 64 bits are in an array of Python's integers.
type Integers = NDArray[np.integer]

DAY_MS = 86_400_000
DAYS = "days"  # This is the unit of every duration.
# From here on, a double cannot tell neighbouring whole numbers apart.
EXACT = 2.0**53

# Zero-width and direction marks go, and full-width letters and digits become plain ones.
_LOOKALIKES = dict.fromkeys((0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF)) | {
    code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)
}


@dataclass(frozen=True)
class Variable:
    """How a column was read, so that new rows are read alike."""

    kind: Kind
    unit: str  # This is any currency, percent sign or word that its numbers came with.
    habit: Habit


@dataclass(frozen=True)
class Column:
    """A column of one kind, whose values are doubles with NaN for any that is missing.

    Flags are 1 and 0, dates are days since 1970, and text is places in `levels`.
    """

    kind: Kind
    values: Floats
    levels: list[str] = field(default_factory=list)
    ordered: bool = False  # If this is true, the levels came in an order that is to be kept.
    unit: str = ""
    habit: Habit = None
    any_case: bool = False  # If this is true, text that differs from a level only in case is it.
    labels: Mapping[float, str] = field(default_factory=dict)  # Stata's codes may have these.
    is_single: bool = False  # This is true if its numbers were stored in single precision.
    integers: Integers | None = None  # These are kept if some are too long for a double.
    offsets: Floats | None = None  # Each row's clock is so many days ahead of UTC.

    @property
    def variable(self) -> Variable:
        return Variable(self.kind, self.unit, self.habit)

    @property
    def missing(self) -> Flags:
        return np.isnan(self.values)

    def __getitem__(self, rows: slice | Flags | Indices) -> Column:
        fields = vars(self)
        arrays = {name: fields[name][rows] for name in _BY_ROW if fields[name] is not None}
        return Column(**fields | arrays)

    def compacted(self) -> Column:
        """Return the column without the levels that no row has."""
        if self.kind != "text":
            return self
        present = np.unique(self.values[~(missing := self.missing)])
        values = np.where(missing, np.nan, np.searchsorted(present, self.values))
        return replace(self, values=values, levels=[self.levels[int(k)] for k in present.tolist()])

    def recoded(self, places: ArrayLike, absent: float = np.nan) -> NDArray:
        """Return the entry of `places` at each row's level, or `absent` where that is missing."""
        codes = np.where(self.missing, -1, self.values).astype(np.int64)
        return np.append(places, absent)[codes]

    def as_text(self) -> Column:
        """Return the column with each distinct value as a level, in ascending order."""
        if self.kind == "text":
            return self
        # Times that would have one label are one level.
        values = np.round(self.values * DAY_MS) / DAY_MS if self.kind == "date" else self.values
        present, places = ~self.missing, np.full(len(values), np.nan)
        exact = values if self.integers is None else self.integers
        distinct, places[present] = np.unique(exact[present], return_inverse=True)
        levels = list(map(self._label, distinct.tolist()))
        return Column("text", places, levels, ordered=True, labels=self.labels)

    def as_numbers(self) -> Column:
        """Turn a category of labelled codes into those codes, and leave any other as it is."""
        if self.kind != "text" or not self.labels:
            return self
        codes = {text: code for code, text in self.labels.items()}
        numbers = [codes[text] if text in codes else float(text) for text in self.levels]
        return Column("number", self.recoded(numbers), labels=self.labels)

    def on_own_clock(self) -> Column:
        """Return the times as the clocks of their own zone show them."""
        if self.offsets is None:
            return self
        return Column(self.kind, np.round((self.values + self.offsets) * DAY_MS) / DAY_MS)

    def _label(self, value: float) -> str:
        if value in self.labels or isinstance(value, int):
            return self.labels.get(value, str(value))
        return label(self.kind, as_it_looks(value) if self.is_single else value)


_BY_ROW = ("values", "integers", "offsets")


def whole_numbers(integers: NDArray[np.integer], values: Floats) -> Column:
    """`values` has the `integers` as doubles, with NaN for any that is missing."""
    may_be_long = integers.dtype.itemsize == 8 and len(integers) > 0
    is_long = may_be_long and not -EXACT < integers.min() <= integers.max() < EXACT
    return Column("number", values, integers=integers if is_long else None)


def as_it_looks(value: float) -> float:
    """Turn a fraction in single precision into the double with the same digits, such as 0.2."""
    is_fraction = abs(value) < 2**23 and value != round(value)
    is_single = is_fraction and float(np.float32(value)) == value
    return float(str(np.float32(value))) if is_single else value


class Quoted(str):
    """A cell such as "NA" whose quotes say that it is text. It differs from the bare word."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quoted) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other


@dataclass(frozen=True)
class Coded:
    """Cells of text: the different ones, in the order that they first come, and each row's."""

    texts: list[str]
    codes: NDArray[np.integer]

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
    """Put columns of one kind one after another."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    labels = {code: text for piece in pieces for code, text in piece.labels.items()}
    if all(piece.levels == first.levels and piece.ordered == first.ordered for piece in pieces):
        return replace(
            first,
            values=np.concatenate([piece.values for piece in pieces]),
            labels=labels,
            integers=_joined_arrays(pieces, "integers", np.nan_to_num),
            offsets=_joined_arrays(pieces, "offsets", np.zeros_like),
        )
    places: dict[str, int] = {}
    values = [
        piece.recoded([places.setdefault(level, len(places)) for level in piece.levels])
        for piece in pieces
    ]
    any_case = any(piece.any_case for piece in pieces)
    return Column("text", np.concatenate(values), list(places), any_case=any_case, labels=labels)


def _joined_arrays(
    pieces: Sequence[Column], name: str, default: Callable[[Floats], Floats]
) -> NDArray | None:
    """Join an array that only some columns have. For the others, `default` makes it from values."""
    arrays = [getattr(piece, name) for piece in pieces]
    if (example := next((array for array in arrays if array is not None), None)) is None:
        return None
    pairs = zip(arrays, pieces, strict=True)
    arrays = [default(piece.values) if array is None else array for array, piece in pairs]
    return np.concatenate(arrays, dtype=example.dtype, casting="unsafe")


def as_cells(raw: Raw) -> Coded:
    """Return any column as cells of text, in which a missing value is empty."""
    if not isinstance(raw, Column):
        return Coded.of(raw)
    text = raw.as_text()
    return Coded([*text.levels, ""], text.recoded(np.arange(len(text.levels)), len(text.levels)))[:]


def levels_of(raw: Raw) -> Column:
    """Take each different value for a level, in ascending order."""
    if isinstance(raw, Column):
        return raw.as_text()
    cells = Coded.of(raw)
    places = {text: k for k, text in enumerate(sorted(set(cells.texts) - {""}))}
    codes = np.array([places.get(text, np.nan) for text in cells.texts], np.float64)
    return Column("text", codes[cells.codes], list(places), ordered=True)


def category_of(categories: Raw, codes: Floats) -> Column:
    """Return a frame's categorical column, in the order of its categories. A code may be NaN."""
    return Column("text", codes, list(as_cells(categories)), ordered=True)


def joined_cells(pieces: Iterable[Raw]) -> Coded:
    places: dict[str, int] = {}
    codes = [
        np.array([places.setdefault(x, len(places)) for x in cells.texts], np.int32)[cells.codes]
        for cells in map(as_cells, pieces)
    ]
    return Coded(list(places), np.concatenate(codes))


def label(kind: Kind, value: float) -> str:
    if kind == "date":
        moment = str(np.datetime64(round(value * DAY_MS), "ms"))
        return moment.removesuffix(".000").removesuffix("T00:00:00")
    if kind == "flag":
        return "Yes" if value else "No"
    return repr(float(value) + 0.0).removesuffix(".0")


def tidied(text: str) -> str:
    """Return the text as it looks: with accents composed, and no stray spaces or hidden marks."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_LOOKALIKES))
    return " ".join(text.split())


def key(text: str) -> str:
    """Return what two spellings of one name or level have in common."""
    return tidied(text).casefold()


def alphabetical_order(levels: Sequence[str]) -> list[int]:
    """Return the places that sort the levels. Case counts only where two would tie without it."""
    keys = [(key(level), level) for level in levels]
    return sorted(range(len(keys)), key=keys.__getitem__)


# These options become fields of `Reading` just as the user gave them.
READING_OPTIONS = (
    "sheet",
    "decimal",
    "date_order",
    "first_year",
    "encoding",
    "keep_totals",
    "memory",
)


@dataclass(frozen=True)
class Reading:
    """How to read a table: the user's checked options, and what a formula or a model adds."""

    na: tuple[str, ...] = ()
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    memory: str | float | None = None
    first_year: int | None = None
    keep_totals: bool = False
    verbatim: tuple[str, ...] = ()  # These columns' cells are taken just as they are written.
    any_case: tuple[str, ...] = ()  # These columns' levels are the same in any case.
    usual_encoding: str | None = None  # This is assumed for text that is not Unicode.
    is_exact: bool = True  # `Conventions` explains this.
    as_text: tuple[str, ...] = ()  # These columns hold levels or clusters, so 1.1 is not 1.10.
    wanted: tuple[str, ...] = ()  # The header should have these names, which helps to find it.
    # For predictions every row keeps its place, and one that is not data only loses its values.
    keep_rows: bool = False
    # A row whose label has one of these keys is wanted as data, so it is never a total.
    levels: frozenset[str] = frozenset()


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


def na_spellings(na: Any) -> tuple[str, ...]:
    return tuple(map(str, () if na is None else na if isinstance(na, list | tuple | set) else [na]))
