"""A column once its cells have been understood."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradfit.errors import DataError
from gradfit.runtime.arrays import Codes, Flags, Floats, Indices
from gradfit.tables.numbering import numbered
from gradfit.text import shown

Kind = Literal["number", "flag", "date", "text"]
# This is the decimal mark of a column of numbers, or the order of day and month in one of dates.
LocaleFormat = Literal[".", ",", "dmy", "mdy"] | None
# Whole numbers that are too long even for 64 bits are in an array of Python's integers.
type Integers = NDArray[np.integer]
type Picks = slice | Flags | Indices

DAY_MS = 86_400_000
DAYS = "days"  # This is the unit of every duration.
# From here on, a double cannot tell neighbouring whole numbers apart.
EXACT = 2.0**53
# Levels are looked up for this many rows at a time, whose codes stay in the cache.
CACHED_ROWS = 16_384
# A few levels are counted by comparing the codes with each, if that reads at most this many bytes a
# row. Starting each comparison costs as much as reading the second number of bytes.
COMPARED_BYTES, STARTING_BYTES = 32, 30_000


@dataclass(frozen=True)
class Variable:
    """How a column was read, so that new rows are read alike."""

    kind: Kind
    unit: str  # This is any currency, percent sign or word that its numbers came with.
    locale_format: LocaleFormat


@dataclass(frozen=True, eq=False)
class NumberLevels(Sequence[str]):
    """Levels that are ascending numbers or dates, which become text only when that is asked for."""

    kind: Kind
    values: Floats | Integers
    # If some had leading zeros, these are all as they were written.
    padded: list[str] | None = None

    def __len__(self) -> int:
        return len(self.values)

    @overload
    def __getitem__(self, k: int) -> str: ...
    @overload
    def __getitem__(self, k: slice | Indices) -> NumberLevels: ...
    def __getitem__(self, k: int | slice | Indices) -> str | NumberLevels:
        if isinstance(k, slice | np.ndarray):
            padded = self.padded and np.array(self.padded, object)[k].tolist()
            return NumberLevels(self.kind, self.values[k], padded)
        return _level(self.kind, self.values.item(k))

    def __iter__(self) -> Iterator[str]:
        return map(partial(_level, self.kind), self.values.tolist())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, NumberLevels):
            return self.kind == other.kind and np.array_equal(self.values, other.values)
        return isinstance(other, list) and len(self) == len(other) and list(self) == other

    def typed(self) -> NDArray[Any]:
        """Return the levels as dates, as integers if they are all whole, or else as doubles."""
        values = self.values
        if self.kind == "date":
            return np.round(values * DAY_MS).astype(np.int64).astype("datetime64[ms]")
        is_whole = (
            values.dtype.kind == "f"
            and ((abs(values) < EXACT) & (values == np.floor(values))).all()
        )
        return values.astype(np.int64) if is_whole else values


def _level(kind: Kind, value: float) -> str:
    return str(value) if isinstance(value, int) else label(kind, value)


def levels_at(levels: Sequence[str], places: Indices) -> Sequence[str]:
    """Return the levels at some ascending places."""
    if len(places) == len(levels):
        return levels
    if isinstance(levels, NumberLevels):
        return levels[places]
    return [levels[k] for k in places.tolist()]


@dataclass
class Column:
    """A column of one kind, whose values are doubles with NaN for any that is missing.

    Flags are 1 and 0, dates are days since 1970, and text is places in `levels`. Its fields
    never change. Whoever makes a column may assign a cached property that it knows already.
    """

    kind: Kind
    values: Floats
    levels: Sequence[str] = field(default_factory=list)
    ordered: bool = False  # If this is true, the levels came in an order that is to be kept.
    unit: str = ""
    locale_format: LocaleFormat = None
    any_case: bool = False  # If this is true, text that differs from a level only in case is it.
    labels: Mapping[float, str] = field(default_factory=dict)  # Stata's codes may have these.
    is_single: bool = False  # This is true if its numbers were stored in single precision.
    integers: Integers | None = None  # These are kept if some are too long for a double.
    offsets: Floats | None = None  # Each row's clock is so many days ahead of UTC.
    filled: Flags | None = None  # These rows were missing, and hold a value that stands in.
    # It has this once they have been counted, or from the start if that takes no search.
    known_gaps: int | None = field(default=None, init=False, compare=False, repr=False)

    @property
    def variable(self) -> Variable:
        return Variable(self.kind, self.unit, self.locale_format)

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def missing(self) -> Flags:
        return np.isnan(self.values)

    @property
    def gaps(self) -> int:
        """The number of missing values."""
        if self.known_gaps is None:
            self.known_gaps = int(np.count_nonzero(self.missing))
        return self.known_gaps

    @cached_property
    def codes(self) -> NDArray[np.signedinteger]:
        """Each row's place among the levels of text, or -1. The type may be as short as a byte."""
        return np.fmax(self.values, -1).astype(np.int32)

    @cached_property
    def exact(self) -> Floats | Integers:
        """The values, in a type that tells them all apart."""
        return self.values if self.integers is None else self.integers

    @cached_property
    def present(self) -> tuple[Sequence[str], Codes]:
        """The levels that a column of text has, and each row's place among those, or -1."""
        if self.gaps:
            codes, is_there = np.full(self.size, -1, np.int32), ~self.missing
            levels, codes[is_there] = self[is_there].present
            return levels, codes
        places, codes = numbered(self.codes)
        return levels_at(self.levels, places), codes

    @cached_property
    def counts(self) -> Floats:
        """The number of rows at each level of text, and last that of the missing values."""
        codes, count = self.codes, len(self.levels)
        if count * (codes.itemsize + STARTING_BYTES / max(len(codes), 1)) > COMPARED_BYTES:
            return self.level_weights(None)
        counts = [np.count_nonzero(codes == k) for k in range(count)]
        return np.array([*counts, len(codes) - sum(counts)], np.float64)

    def __reduce__(self) -> tuple[Callable[..., Column], tuple[object, ...]]:
        """What has been cached is left behind."""
        return Column, tuple(getattr(self, one.name) for one in fields(self) if one.init)

    def __getitem__(self, rows: Picks) -> Column:
        column = self._at(rows)
        column.known_gaps = 0 if self.known_gaps == 0 else None
        return column

    def _at(self, rows: Picks) -> Column:
        arrays = {name: getattr(self, name) for name in _BY_ROW}
        return replace(self, **{name: own[rows] for name, own in arrays.items() if own is not None})

    def filled_with(self, value: float) -> Column:
        """Return numbers, dates or flags with this value in each row that has none."""
        if not self.gaps:
            return self
        missing, integers, offsets = self.missing, self.integers, self.offsets
        if integers is not None:  # The value may be beyond their type, and Python's have no limit.
            integers = integers.astype(object)
            integers[missing] = round(value)
        offsets = None if offsets is None else np.where(missing, 0.0, offsets)
        values = np.where(missing, value, self.values)
        return replace(self, values=values, integers=integers, offsets=offsets, filled=missing)

    def compacted(self) -> Column:
        """Return the column without the levels that no row has."""
        if self.kind != "text":
            return self
        levels, codes = self.present
        return CodedColumn.of(codes, levels, self.ordered, self.any_case, self.labels)

    def recoded(self, places: ArrayLike, absent: float | np.int32 = np.nan) -> NDArray:
        """Return the entry of `places` at each row's level, or `absent` where that is missing."""
        table, codes = np.concatenate([places, [absent]]), self.codes
        entries = np.empty(len(codes), table.dtype)
        for rows in self._stretches():
            table.take(codes[rows], out=entries[rows], mode="wrap")
        return entries

    def level_weights(self, weights: Floats | None) -> Floats:
        """Return the rows' weight at each level, and last that of the missing values."""
        totals = np.zeros(len(self.levels) + 1)
        for rows in self._stretches():
            places = np.add(self.codes[rows], 1, dtype=np.intp)
            totals += np.bincount(places, None if weights is None else weights[rows], len(totals))
        return np.concatenate([totals[1:], totals[:1]])

    def _stretches(self) -> list[slice]:
        size = max(CACHED_ROWS, len(self.levels))
        return [slice(start, start + size) for start in range(0, self.size, size)]

    def as_text(self) -> Column:
        """Return the column with each distinct value as a level, in ascending order."""
        if self.kind == "text":
            return self
        # Times that would have one label are one level.
        values = np.round(self.values * DAY_MS) / DAY_MS if self.kind == "date" else self.exact
        distinct, places = self._numbered(values)
        distinct = distinct.astype(np.float64) if self.integers is None else distinct
        if self.labels or self.kind == "flag":
            levels: Sequence[str] = list(map(self._label, distinct.tolist()))
        else:
            levels = NumberLevels(self.kind, as_they_look(distinct) if self.is_single else distinct)
        text = CodedColumn.of(places, levels, ordered=True, labels=self.labels)
        text.present = levels, places
        return text

    def as_levels(self, name: str | None = None) -> Column:
        """Do as `as_text`, but refuse to make different times into one level."""
        text = self.as_text()
        if self.kind == "date":
            examples = np.empty(len(text.levels) + 1)
            examples[text.codes] = self.values
            # Two spellings of one time may differ by rounding, as a spreadsheet's days do.
            differs = abs(examples[text.codes] - self.values) > 8 * abs(np.spacing(self.values))
            if differs.any():
                level = text.levels[text.codes[differs.argmax()]]
                raise DataError(
                    f"Several times in {shown(name) if name else 'a category'} round to {level}, "
                    "and levels must be a millisecond apart. Round them, or store them as integers "
                    "or as text."
                )
        return text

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

    def _numbered(self, values: NDArray[Any]) -> tuple[NDArray[Any], Codes]:
        """Return the different `values` in the rows that are not missing, and each row's code."""
        if not self.gaps:
            if self.kind == "flag":  # If it has both values, they are their own codes.
                codes = values.astype(np.int32)
                if 0 < np.count_nonzero(codes) < len(codes):
                    return np.arange(2.0), codes
            return numbered(values)
        places, is_there = np.full(len(values), -1, np.int32), ~self.missing
        distinct, places[is_there] = numbered(values[is_there])
        return distinct, places

    def _label(self, value: float) -> str:
        if value in self.labels or isinstance(value, int):
            return self.labels.get(value, str(value))
        return label(self.kind, as_it_looks(value) if self.is_single else value)


class CodedColumn(Column):
    """Text that came as codes. A fit reads only those, so the doubles are made on demand."""

    @classmethod
    def of(
        cls,
        codes: NDArray[Any],
        levels: Sequence[str],
        ordered: bool = False,
        any_case: bool = False,
        labels: Mapping[float, str] | None = None,
    ) -> Column:
        column = cls("text", _NO_VALUES, levels, ordered, any_case=any_case, labels=labels or {})
        del column.values
        column.codes = codes
        return column

    @property
    def size(self) -> int:
        return len(self.codes)

    @property
    def missing(self) -> Flags:
        return self.codes < 0

    def __reduce__(self) -> tuple[Callable[..., Column], tuple[object, ...]]:
        return CodedColumn.of, (self.codes, self.levels, self.ordered, self.any_case, self.labels)

    def _at(self, rows: Picks) -> Column:
        return self.of(self.codes[rows], self.levels, self.ordered, self.any_case, self.labels)

    @cached_property
    def values(self) -> Floats:  # type: ignore[override]
        values = self.codes.astype(np.float64)
        if self.gaps:
            values[self.missing] = np.nan
        return values


_greatest = np.maximum.reduce
_NO_VALUES = np.empty(0)
# These fields of a column have an entry for each row.
_BY_ROW = "values", "integers", "offsets", "filled"


def whole_numbers(integers: NDArray[np.integer]) -> Column:
    values = integers.astype(np.float64)
    # As unsigned numbers, most columns show in one pass that none is long or negative.
    may_be_long = integers.itemsize == 8 and not (
        integers.dtype.isnative and _greatest(integers.view(np.uint64), initial=0) < 2**53
    )
    is_long = may_be_long and not -EXACT < integers.min() <= integers.max() < EXACT
    column = Column("number", values, integers=integers if is_long else None)
    column.exact, column.known_gaps = integers, 0  # Levels are quicker to number as they came.
    return column


def as_it_looks(value: float) -> float:
    """Turn a fraction in single precision into the double with the same digits, such as 0.2."""
    is_fraction = abs(value) < 2**23 and value != round(value)
    is_single = is_fraction and float(np.float32(value)) == value
    return float(str(np.float32(value))) if is_single else value


def as_they_look(values: Floats) -> Floats:
    """Apply `as_it_looks` to each value that it could change."""
    with np.errstate(over="ignore"):
        is_single = values.astype(np.float32) == values
    looks, places = values.copy(), np.flatnonzero(is_single & (values != np.round(values)))
    looks[places] = list(map(as_it_looks, values[places].tolist()))
    return looks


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
            filled=_joined_arrays(pieces, "filled", np.zeros_like),
        )
    if (numbers := _joined_numbers(pieces)) is not None:
        return numbers
    places: dict[str, int] = {}
    values = [
        piece.recoded([places.setdefault(level, len(places)) for level in piece.levels])
        for piece in pieces
    ]
    any_case = any(piece.any_case for piece in pieces)
    return Column("text", np.concatenate(values), list(places), any_case=any_case, labels=labels)


def _joined_numbers(pieces: Sequence[Column]) -> Column | None:
    """Join columns whose levels are all numbers, or all dates, without making text of them."""
    levels = [piece.levels for piece in pieces if isinstance(piece.levels, NumberLevels)]
    if len(levels) < len(pieces) or len({(one.kind, one.values.dtype) for one in levels}) > 1:
        return None
    distinct, codes = numbered(np.concatenate([one.values for one in levels]))
    shares = np.split(codes, np.cumsum(list(map(len, levels[:-1]))))
    values = np.concatenate(list(map(Column.recoded, pieces, shares, strict=True)))
    return Column("text", values, NumberLevels(levels[0].kind, distinct), ordered=True)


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


def label(kind: Kind, value: float) -> str:
    if kind == "date":
        moment = str(np.datetime64(round(value * DAY_MS), "ms"))
        return moment.removesuffix(".000").removesuffix("T00:00:00")
    if kind == "flag":
        return "Yes" if value else "No"
    return repr(float(value) + 0.0).removesuffix(".0")
