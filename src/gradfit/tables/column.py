"""A column once its cells have been understood, and the options that guide the understanding."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from gradfit.errors import OptionError
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.blocks.budget import checked_memory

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
    """How a column was read, so that new rows are read alike."""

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
    any_case: bool = False  # Whether text that differs from a level only in case is that level.
    labels: Mapping[float, str] = field(default_factory=dict)  # For codes, as Stata has them.
    is_single: bool = False  # Whether its numbers were stored in single precision.
    integers: Any = None  # Each row's own whole number, if some are too long for a double.
    offsets: Floats | None = None  # The days by which each row's clock is ahead of UTC.

    @property
    def variable(self) -> Variable:
        return Variable(self.kind, self.unit, self.habit)

    @property
    def missing(self) -> Flags:
        return np.isnan(self.values)

    def __getitem__(self, rows: Any) -> Column:
        arrays = {name: own[rows] for name in _BY_ROW if (own := getattr(self, name)) is not None}
        return Column(**vars(self) | arrays)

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
        present, places = ~self.missing, np.full(len(values), np.nan)
        exact = values if self.integers is None else self.integers
        distinct, places[present] = np.unique(exact[present], return_inverse=True)
        levels = list(map(self._label, distinct.tolist()))
        return Column("text", places, levels, ordered=True, labels=self.labels)

    def as_numbers(self) -> Column:
        """A category of labelled codes as those codes. Any other column is left as it is."""
        if self.kind != "text" or not self.labels:
            return self
        codes = {text: code for code, text in self.labels.items()}
        values = self.recoded([codes[own] if own in codes else float(own) for own in self.levels])
        return Column("number", values, labels=self.labels)

    def on_own_clock(self) -> Column:
        """Times as the clocks of their own zone show them."""
        if self.offsets is None:
            return self
        return Column(self.kind, np.round((self.values + self.offsets) * DAY_MS) / DAY_MS)

    def _label(self, value: float) -> str:
        if value in self.labels or isinstance(value, int):
            return self.labels.get(value, str(value))
        return label(self.kind, as_it_looks(value) if self.is_single else value)


_BY_ROW = ("values", "integers", "offsets")


def whole_numbers(integers: Any, values: Floats) -> Column:
    """`values` has the `integers` as doubles, with NaN for any that is missing."""
    may_be_long = integers.dtype.itemsize == 8 and len(integers) > 0
    is_long = may_be_long and not -EXACT < integers.min() <= integers.max() < EXACT
    return Column("number", values, integers=integers if is_long else None)


def as_it_looks(value: float) -> float:
    """A fraction in single precision as the double with the same digits, such as 0.2."""
    is_fraction = abs(value) < 2**23 and value != round(value)
    return (
        float(str(np.float32(value)))
        if is_fraction and float(np.float32(value)) == value
        else value
    )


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
    labels = {code: text for piece in pieces for code, text in piece.labels.items()}
    if all(piece.levels == first.levels and piece.ordered == first.ordered for piece in pieces):
        return replace(
            first,
            values=np.concatenate([piece.values for piece in pieces]),
            labels=labels,
            integers=_joined_arrays(pieces, "integers", lambda own: np.nan_to_num(own.values)),
            offsets=_joined_arrays(pieces, "offsets", lambda own: np.zeros(len(own.values))),
        )
    places: dict[str, int] = {}
    values = [
        piece.recoded([places.setdefault(level, len(places)) for level in piece.levels])
        for piece in pieces
    ]
    any_case = any(piece.any_case for piece in pieces)
    return Column("text", np.concatenate(values), list(places), any_case=any_case, labels=labels)


def _joined_arrays(pieces: Sequence[Column], name: str, default: Callable[[Column], Any]) -> Any:
    """One of the arrays that only some columns have, or None if no piece has it."""
    arrays = [getattr(piece, name) for piece in pieces]
    if (example := next((own for own in arrays if own is not None), None)) is None:
        return None
    pairs = zip(arrays, pieces, strict=True)
    arrays = [default(piece) if own is None else own for own, piece in pairs]
    return np.concatenate(arrays, dtype=example.dtype, casting="unsafe")


def as_cells(raw: Raw) -> Coded:
    """Any column as cells of text, in which a missing value is empty."""
    if not isinstance(raw, Column):
        return Coded.of(raw)
    text = raw.as_text()
    return Coded([*text.levels, ""], text.recoded(np.arange(len(text.levels)), len(text.levels)))[:]


def levels_of(raw: Raw) -> Column:
    """Each different value as a level, in ascending order."""
    if isinstance(raw, Column):
        return raw.as_text()
    cells = Coded.of(raw)
    places = {text: k for k, text in enumerate(sorted(set(cells.texts) - {""}))}
    codes = np.array([places.get(text, np.nan) for text in cells.texts], np.float64)
    return Column("text", codes[cells.codes], list(places), ordered=True)


def category_of(categories: Raw, codes: Floats) -> Column:
    """A categorical column of a frame, in the order of its categories. A missing code is NaN."""
    return Column("text", codes, list(as_cells(categories)), ordered=True)


def joined_cells(pieces: Iterable[Raw]) -> Coded:
    places: dict[str, int] = {}
    codes = [
        np.array([places.setdefault(text, len(places)) for text in own.texts], np.int32)[own.codes]
        for own in map(as_cells, pieces)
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
    """The text as it looks: without stray spaces or invisible marks, and with accents composed."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_LOOKALIKES))
    return " ".join(text.split())


def key(text: str) -> str:
    """What two spellings of one name or level have in common."""
    return tidied(text).casefold()


def alphabetical_order(levels: Sequence[str]) -> list[int]:
    """The places of the levels, sorted in any case first, so that no two tie."""
    keys = [(key(level), level) for level in levels]
    return sorted(range(len(keys)), key=keys.__getitem__)


# The fields of `Reading` that users set by name, besides `na`.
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
    """What the user has said about how to read a table."""

    na: tuple[str, ...] = ()
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    memory: Any = None
    first_year: int | None = None  # The earliest that a year of two digits can stand for.
    keep_totals: bool | None = None
    verbatim: tuple[str, ...] = ()  # Columns whose cells are taken just as they are written.
    any_case: tuple[str, ...] = ()  # Columns whose levels are the same in any case.
    usual_encoding: str | None = None  # For text that is not Unicode.
    is_exact: bool = True  # See `Conventions`.
    may_stream: bool = True  # Whether a file that proves too large can still be read in blocks.
    as_text: tuple[str, ...] = ()  # Columns of levels or clusters, where 1.1 is not 1.10.
    wanted: tuple[str, ...] = ()  # Names that the header should have, which helps to find it.
    # For predictions every row keeps its place, and one that is not data only loses its values.
    keep_rows: bool = False
    # The keys of levels that are known to be wanted, which are never a total.
    levels: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        checked_memory(self.memory)
        if self.decimal not in (None, ".", ","):
            raise OptionError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise OptionError(f"date_order must be 'dmy' or 'mdy', not {self.date_order!r}.")
        year = self.first_year
        if year is not None and not (isinstance(year, Integral) and 1000 <= year <= 9000):
            raise OptionError(f"first_year must be a year such as 1930, not {year!r}.")


@dataclass(frozen=True)
class Conventions:
    """How a training table was read, beyond each column's `Variable`.

    The defaults are what held for all models in formats 1 and 2.
    """

    encoding: str | None = None
    first_year: int | None = 1969
    verbatim: list[str] = field(default_factory=list)
    any_case: list[str] | None = None  # None stands for every column.
    # Whether typed columns are taken at their word: text as it is spelt, numbers in their own
    # precision, durations and periods as no plain numbers, and times on their own clock and to the
    # millisecond.
    is_exact: bool = False


def na_spellings(na: Any) -> tuple[str, ...]:
    return tuple(map(str, () if na is None else na if isinstance(na, list | tuple | set) else [na]))
