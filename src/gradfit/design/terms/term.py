"""The kinds of term. Each learns from the training rows, and gives its names and its columns.

A term is one factor or an interaction of several. A new kind of factor is a class here, named in
`KINDS`, and its two conversions in the model file's `recipes.py`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self, TypeGuard

import numpy as np

from gradfit.design.terms.levels import LevelIndex, with_missing_level
from gradfit.design.terms.sources import Categories, Columns, Source, Value, as_column
from gradfit.design.terms.times import Clock
from gradfit.design.terms.transforms import Spanning
from gradfit.design.terms.unseen import ADVICE
from gradfit.errors import DataError, OptionError
from gradfit.rows.coded_matrix import Entry
from gradfit.runtime.arrays import Codes, Flags, Floats, Indices
from gradfit.tables.cells.text import alphabetical_order, key
from gradfit.tables.column import Column
from gradfit.text import listed, shown

# A category that keeps its coefficients may have this many levels, if a penalty shrinks them.
MAX_LEVELS = 1_000_000
# Blocks pass on examples of this many levels, which are too many for a design that is in blocks.
EXAMPLE_LEVELS = 10_002
_BY_WHERE = " With where=... a fit can leave out such rows."

# A function of this type says where a row is, such as "on line 7 of homes.csv".
type Place = Callable[[int], str]
type Vector = Floats | Codes
# This has the result of `Factor.evaluate` for each source, which all its terms share.
type Evaluated = Mapping[Source, Sequence[Vector]]


class Batch(NamedTuple):
    """Some rows, for which the terms are to give their columns. Only text may be missing."""

    columns: Columns
    place: Place
    is_exact: bool  # This is `Conventions.is_exact` of the model.
    refuses_unseen: bool  # If this is true, a level that the model does not know is an error.
    unseen: Flags  # Otherwise each category marks here the rows that have such a level.
    unknown: dict[str, list[str]]  # It lists those levels here, under its name.
    absent: list[Flags]  # It adds any rows that lack a level, if no training row did.
    shared: dict[Factor, Sequence[Vector]]  # Smooth terms keep their evaluated margins here.


class Term(ABC):
    @property
    @abstractmethod
    def factors(self) -> tuple[Factor, ...]: ...

    @property
    def text(self) -> str:
        return ":".join(factor.source.text for factor in self.factors)

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    @property
    @abstractmethod
    def width(self) -> int: ...

    @property
    def row_entries(self) -> int:
        """The most columns of the term that can be other than zero in one row."""
        return self.width

    @abstractmethod
    def entries(self, evaluated: Evaluated) -> list[Entry]:
        """Return the term's `row_entries` entries, whose columns count from its own first."""


@dataclass(frozen=True)
class Factor(Term):
    """A column or an expression, with all that was learnt of it from the training rows."""

    source: Source
    # A reduced factor leaves out its first column, since another term takes the place of that.
    reduced: bool = field(default=False, kw_only=True)

    @classmethod
    def learn(cls, source: Source, value: Value, in_formula: bool) -> Self | None:
        """Return the factor that has this training value, or None if it is of another kind."""
        return None

    @classmethod
    def example_rows(cls, value: Value) -> Indices | None:
        """Return any rows without which this kind of factor would learn something else."""
        return None

    @abstractmethod
    def evaluate(self, batch: Batch) -> Sequence[Vector]:
        """Return the vectors from which the `entries` are made."""

    @property
    def factors(self) -> tuple[Factor, ...]:
        return (self,)

    @property
    def text(self) -> str:
        return self.source.text

    @property
    def parts(self) -> tuple[Factor, ...]:
        """The factors that read the table for this one. Those of a smooth term are its margins."""
        return (self,)

    @property
    def levels(self) -> tuple[str, ...]:
        return ()

    @property
    def omitted(self) -> int:
        """It leaves out this many of its first columns."""
        return self.reduced

    @property
    def has_chosen_base(self) -> bool:
        return bool(self.levels) and self.source.names_a_base

    def entries(self, evaluated: Evaluated) -> list[Entry]:
        columns = enumerate(evaluated[self.source][self.reduced :])
        return [Entry(k, 1, None, np.asarray(column, np.float64)) for k, column in columns]


@dataclass(frozen=True)
class Interaction(Term):
    """Every product of one column from each factor. The last factor's column changes fastest."""

    crossed: tuple[Factor, ...]

    @property
    def factors(self) -> tuple[Factor, ...]:
        return self.crossed

    @property
    def names(self) -> list[str]:
        return list(map(":".join, product(*(factor.names for factor in self.crossed))))

    @property
    def width(self) -> int:
        return math.prod(factor.width for factor in self.crossed)

    @property
    def row_entries(self) -> int:
        return math.prod(factor.row_entries for factor in self.crossed)

    def entries(self, evaluated: Evaluated) -> list[Entry]:
        entries = self.crossed[0].entries(evaluated)
        for factor in self.crossed[1:]:
            entries = crossed_entries(entries, factor.entries(evaluated), factor.width)
        return entries


def crossed_entries(lefts: Sequence[Entry], rights: Sequence[Entry], step: int) -> list[Entry]:
    """Return every product of two entries. There are `step` columns for each column on the left."""
    # Entries that share their codes have products that do too.
    joint: dict[tuple[int, int], Codes | None] = {}
    entries = []
    for left, right in product(lefts, rights):
        if (pair := (id(left.codes), id(right.codes))) not in joint:
            joint[pair] = _joint_codes(left.codes, right.codes, step)
        values = right.values
        if left.values is not None:
            values = left.values if values is None else left.values * values
        width = (left.width - 1) * step + right.width
        entries.append(Entry(left.first * step + right.first, width, joint[pair], values))
    return entries


def _joint_codes(left: Codes | None, right: Codes | None, step: int) -> Codes | None:
    if left is None:
        return right
    if right is None:
        return left if step == 1 else np.maximum(left * step, -1)
    codes = left * step + right
    is_whole = min(left.min(initial=0), right.min(initial=0)) >= 0
    return codes if is_whole else np.where(np.minimum(left, right) < 0, -1, codes)


def term_of(factors: Sequence[Factor]) -> Term:
    return factors[0] if len(factors) == 1 else Interaction(tuple(factors))


class Number(Factor):
    """One column of numbers. A condition, or a flag outside a formula, counts as 1 and 0."""

    @classmethod
    def learn(cls, source: Source, value: Value, in_formula: bool) -> Self | None:
        is_number = isinstance(value, Column) and value.kind in ("number", "flag")
        return cls(source) if is_number else None

    @property
    def names(self) -> list[str]:
        return [self.source.text]

    @property
    def width(self) -> int:
        return 1

    def evaluate(self, batch: Batch) -> list[Floats]:
        return _checked_numbers(self.source, self.source.value(batch.columns), 1, batch)


@dataclass(frozen=True)
class Date(Number):
    """The days since the first date of the training rows."""

    origin: float  # This is that first date, in days since 1970.

    @classmethod
    def learn(cls, source: Source, value: Value, in_formula: bool) -> Self | None:
        return cls(source, float(np.floor(value.values.min()))) if _holds_dates(value) else None

    @classmethod
    def example_rows(cls, value: Value) -> Indices | None:
        return np.array([value.values.argmin()]) if _holds_dates(value) else None

    def evaluate(self, batch: Batch) -> list[Floats]:
        return [days - self.origin for days in super().evaluate(batch)]


@dataclass(frozen=True)
class Expansion(Factor):
    """The several columns of a polynomial or a spline."""

    size: int

    @classmethod
    def learn(cls, source: Source, value: Value, in_formula: bool) -> Self | None:
        return cls(source, len(value)) if isinstance(value, list) else None

    @property
    def names(self) -> list[str]:
        return [f"{self.source.text}[{k + 1}]" for k in range(self.width)]

    @property
    def width(self) -> int:
        return self.size - self.reduced

    def evaluate(self, batch: Batch) -> list[Floats]:
        value = self.source.value(batch.columns)
        if isinstance(value, Spanning) and len(value) == self.size + 1:
            value = value[1:]  # Model files up to format 2 never have the first column of cr.
        return _checked_numbers(self.source, value, self.size, batch)


@dataclass(frozen=True)
class Category(Factor):
    """A coefficient for each level. A row holds only the code of its level."""

    levels: tuple[str, ...] = ()  # The base level comes first.
    has_missing: bool = False  # If this is true, the last level stands for a missing value.

    @classmethod
    def learn(cls, source: Source, value: Value, in_formula: bool) -> Self | None:
        if (column := _text_in(value)) is None:
            return None
        present = column.counts[:-1].nonzero()[0]
        if len(present) > MAX_LEVELS:
            raise DataError(
                f"{shown(source.text)} has over {MAX_LEVELS:,} levels, which is the limit. "
                + advice_on_levels([source])
            )
        levels = [column.levels[k] for k in present.tolist()]
        levels = levels if column.ordered else [levels[k] for k in alphabetical_order(levels)]
        if isinstance(value, Categories) and (base := value.base) is not None:
            alike = [level for level in levels if key(level) == key(base)]
            if len(chosen := [base] if base in levels else alike) != 1:
                raise OptionError(
                    f"{shown(source.text)} has no level {shown(base)}. It has {listed(levels)}."
                )
            levels.insert(0, levels.pop(levels.index(chosen[0])))
        if column.counts[-1]:
            return cls(source, tuple(with_missing_level(levels)), has_missing=True)
        return cls(source, tuple(levels))

    @classmethod
    def example_rows(cls, value: Value) -> Indices | None:
        """Return a row of each level, or of enough levels to show that there are too many."""
        if (column := _text_in(value)) is None:
            return None
        rows, present = np.full(len(column.levels), -1), np.flatnonzero(~column.missing)
        rows[column.codes[present]] = present
        return np.append(rows[rows >= 0][:EXAMPLE_LEVELS], np.flatnonzero(column.missing)[:1])

    @property
    def names(self) -> list[str]:
        prefix = f"{self.source.text}[{'T.' if self.reduced else ''}"
        return [f"{prefix}{level}]" for level in self.levels[self.reduced :]]

    @property
    def width(self) -> int:
        return len(self.levels) - self.omitted

    @property
    def base(self) -> str:
        """The other levels are measured against this, if the category is reduced."""
        return " and ".join(self.levels[: max(self.omitted, 1)])

    @property
    def row_entries(self) -> int:
        return min(self.width, 1)

    def evaluate(self, batch: Batch) -> list[Codes]:
        """Return each row's place among the levels, which is -1 for an unknown level."""
        column, known = self._matched(batch)
        if known == list(range(len(known))) and not column.gaps:
            return [column.codes.astype(np.int32, copy=False)]
        places = column.recoded(np.array(known, np.int32), np.int32(self._index.of_missing))
        is_known = min(known, default=0) >= 0 and (self.has_missing or not column.gaps)
        if is_known or places.min(initial=0) >= 0:
            return [places]
        if not self.has_missing and column.missing.any():
            batch.absent.append(column.missing)
        if not (is_unseen := (places < 0) & ~column.missing).any():
            return [places]
        if batch.refuses_unseen:
            row = int(is_unseen.argmax())
            raise DataError(
                f"Column {shown(self.text)} has the level "
                f"{shown(column.levels[int(column.values[row])])} {batch.place(row)}, "
                f"which the model has not seen: it knows {listed(self.levels)}. {ADVICE}"
            )
        batch.unseen[is_unseen] = True
        batch.unknown[as_column(self.source).text] = list(column[is_unseen].present[0])
        return [places]

    def level_weights(self, batch: Batch, weights: Floats | None) -> Floats:
        """Return the weight of each level in some training rows."""
        column, known = self._matched(batch)
        places = np.array([*known, self._index.of_missing]) + 1  # An unknown level has no rows.
        own = column.counts if weights is None else column.level_weights(weights)
        totals = np.bincount(places, own, len(self.levels) + 1)
        return np.asarray(totals[1:], np.float64)

    def _matched(self, batch: Batch) -> tuple[Column, list[int]]:
        """Return the rows as text, and the place of each of their levels among the model's."""
        value = self.source.value(batch.columns)
        if isinstance(value, list):
            raise _unexpected_columns(self.source)
        column = value.column if isinstance(value, Categories) else value.as_text()
        refuse_undefined_levels(self.source, column, batch.columns, batch.place)
        return column, self._index.listed_places(column.levels, column.any_case, batch.is_exact)

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.has_missing)

    def entries(self, evaluated: Evaluated) -> list[Entry]:
        codes = np.asarray(evaluated[self.source][0], np.int32)
        if self.reduced:
            codes = codes - self.omitted
            if np.minimum.reduce(codes, initial=0) < -1:  # Few designs need this slower pass.
                np.maximum(codes, -1, out=codes)
        return [Entry(0, self.width, codes, None)] if self.width else []


class Flag(Category):
    """A column of yes and no, which a formula takes for a category of two levels, as R does."""

    @classmethod
    def learn(cls, source: Source, value: Value, in_formula: bool) -> Self | None:
        is_flag = isinstance(value, Column) and value.kind == "flag"
        return cls(source, ("No", "Yes")) if is_flag and in_formula and source.is_column else None

    @classmethod
    def example_rows(cls, value: Value) -> Indices | None:
        """A smooth term needs to see whether the flag is constant."""
        if not (isinstance(value, Column) and value.kind == "flag"):
            return None
        return np.array([value.values.argmin(), value.values.argmax()])

    @property
    def names(self) -> list[str]:
        return [self.source.text] if self.reduced else super().names


# A factor is of the first kind that accepts its training value.
KINDS: tuple[type[Factor], ...] = (Flag, Number, Date, Expansion, Category)


def learn_factor(source: Source, value: Value, in_formula: bool) -> Factor:
    for kind in KINDS:
        if factor := kind.learn(source, value, in_formula):
            return factor
    raise AssertionError(f"No kind of factor takes {source.text}.")


def example_rows(sources: Iterable[Source], columns: Columns) -> Indices:
    """Return a few rows from which every factor learns just what it would from them all."""
    values = (source.value(columns) for source in sources)
    needed = [kind.example_rows(value) for value in values for kind in KINDS]
    needed += map(Clock.example_rows, columns.values())
    return np.unique(np.concatenate([[0], *(rows for rows in needed if rows is not None)]))


def advice_on_levels(sources: Sequence[Source]) -> str:
    """Say what to do with a category, or with the product of several, that has too many levels."""
    effect = "^".join(source.text for source in sources)
    return (
        f"Write it as a fixed effect, as in 'y ~ x | {effect}', with no penalty and the default "
        "solver. Or use drop=... to leave it out, or group its levels."
    )


def refuse_infinite(name: str, values: Floats, place: Place, advice: str = "") -> None:
    if np.count_nonzero(finite := np.isfinite(values)) < len(values):
        row = int(finite.argmin())
        cause = "not defined" if np.isnan(values[row]) else "infinite"
        raise DataError(
            f"{shown(name)} is {cause} {place(row)}. Correct the value, or use na=... to mark it "
            f"as missing.{advice}"
        )


def refuse_undefined(source: Source, values: Floats, columns: Columns, place: Place) -> None:
    """Refuse an expression's values unless they are finite, and blame any filling that did it."""
    if (finite := np.isfinite(values)).all():
        return
    row = int(finite.argmin())
    marks = {name: columns[name].filled for name in source.columns}
    if names := [name for name, filled in marks.items() if filled is not None and filled[row]]:
        raise DataError(
            f"{shown(source.text)} has no finite value {place(row)} after a training value fills "
            f"the missing {listed(names)}. Fit with missing='drop', or compute the expression "
            "first as a column of its own, so that it is what gets filled."
        )
    refuse_infinite(source.text, values, place, _BY_WHERE)


def refuse_undefined_levels(source: Source, column: Column, columns: Columns, place: Place) -> None:
    """An expression may leave a row with no level only if one of its `columns` has none there."""
    if not source.is_column and column.gaps:
        is_absent = np.logical_or.reduce([columns[name].missing for name in source.columns])
        refuse_undefined(source, np.where(is_absent, 0.0, column.values), columns, place)


def refuse_infinite_columns(columns: Columns, place: Place) -> None:
    for name, column in columns.items():
        if column.kind != "text":
            refuse_infinite(name, column.values, place)


def _holds_dates(value: Value) -> TypeGuard[Column]:
    return isinstance(value, Column) and value.kind == "date"


def _text_in(value: Value) -> Column | None:
    column = value.column if isinstance(value, Categories) else value
    return column if isinstance(column, Column) and column.kind == "text" else None


def _checked_numbers(source: Source, value: Value, count: int, batch: Batch) -> list[Floats]:
    """Return the value as `count` columns of numbers, which an expression must keep finite."""
    if isinstance(value, Categories) or (isinstance(value, Column) and value.kind == "text"):
        raise DataError(f"{shown(source.text)} must hold numbers, and holds text.")
    columns = value if isinstance(value, list) else [value.values]
    if not columns or len(columns) != count:
        raise _unexpected_columns(source)
    if not source.is_column:
        for column in columns:
            refuse_undefined(source, column, batch.columns, batch.place)
    return columns


def _unexpected_columns(source: Source) -> DataError:
    return DataError(f"{shown(source.text)} does not give the columns that the model expects.")
