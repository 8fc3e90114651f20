"""How columns become a design: learnt from the training rows, and repeated on any others."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np
lazy from scipy import sparse

from gradfit.design.terms.coding import coded_terms, refuse_lone_conditions
from gradfit.design.terms.expressions import Categories, Expression, Learn, States
from gradfit.design.terms.formula import Plan, Source
from gradfit.design.terms.levels import level_places
from gradfit.design.terms.transforms import Spanning
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Flags, Floats
from gradfit.runtime.blocks.series import Series
from gradfit.tables.column import Column, Conventions, Variable, alphabetical_order, key
from gradfit.text import listed, shown

MAX_LEVELS, MAX_WIDTH = 5_000, 10_000

# A design is sparse with more columns than this, if at most this share of a row can be filled.
SPARSE_WIDTH, SPARSE_SHARE = 100, 0.1
# Up to this share, a sparse design is the quicker to make and to read once.
PASSING_SHARE = 0.3

Matrix = Any  # A list of columns, or a CSR matrix.
Columns = dict[str, Column]
Place = Callable[[int], str]


@dataclass(frozen=True)
class Factor:
    """A column or an expression, with all that was learnt of it."""

    text: str
    is_column: bool
    levels: list[str] | None  # A category's, with the base first.
    parts: int | None  # The columns of a polynomial or a spline.
    origin: float | None  # A date's day zero, in days since 1970.
    states: States
    is_flag: bool  # Its levels are No and Yes, and against No it goes by its own name.

    @property
    def columns(self) -> list[str]:
        return [self.text] if self.is_column else list(Expression(self.text).columns)

    @property
    def has_chosen_base(self) -> bool:
        return bool(self.levels) and not self.is_column and Expression(self.text).names_a_base

    @property
    def named_levels(self) -> list[str]:
        return [] if self.is_column else [text for _, text in Expression(self.text).named]

    def count(self, reduced: bool) -> int:
        return ((self.parts or 1) if self.levels is None else len(self.levels)) - reduced

    def entries(self, reduced: bool) -> int:
        """The most of its columns that are not zero in one row."""
        return self.count(reduced) if self.levels is None else 1

    def names(self, reduced: bool) -> list[str]:
        if self.levels is not None and not (self.is_flag and reduced):
            return [f"{self.text}[{'T.' * reduced}{level}]" for level in self.levels[reduced:]]
        if self.parts is None:
            return [self.text]
        return [f"{self.text}[{k + 1}]" for k in range(self.count(reduced))]

    def value(self, columns: Columns, learn: Learn | None = None) -> Any:
        if self.is_column:
            return columns[self.text]
        return Expression(self.text).evaluate(columns.__getitem__, self.states, learn)


@dataclass(frozen=True)
class Use:
    """A factor's place in a term."""

    factor: int
    reduced: bool  # Whether a category leaves out its base, or a spline its first column.


@dataclass(frozen=True)
class Recipe:
    variables: dict[str, Variable]  # Each column that is used, the target's included.
    target: Factor | None
    factors: list[Factor]
    terms: list[list[Use]]
    intercept: bool
    na: list[str]
    conventions: Conventions = field(default_factory=Conventions)

    @cached_property
    def width(self) -> int:
        return sum(
            math.prod(self.factors[use.factor].count(use.reduced) for use in term)
            for term in self.terms
        )

    @property
    def names(self) -> list[str]:
        """Of the design's columns."""
        parts = (
            [self.factors[use.factor].names(use.reduced) for use in term] for term in self.terms
        )
        return [":".join(names) for term in parts for names in product(*term)]

    @property
    def inputs(self) -> list[str]:
        """The columns that a prediction needs."""
        return list(dict.fromkeys(name for factor in self.factors for name in factor.columns))

    @property
    def bases(self) -> dict[str, str]:
        """For each category that leaves out a level, that level."""
        reduced = {use.factor for term in self.terms for use in term if use.reduced}
        return {
            own.text: own.levels[0]
            for k, own in enumerate(self.factors)
            if own.levels and not own.is_flag and k in reduced
        }

    def categories(self, find: Callable[[str], str | None]) -> frozenset[str]:
        """The columns that hold text, under the names that `find` gives them."""
        names = (name for name, own in self.variables.items() if own.kind == "text")
        return frozenset(filter(None, map(find, names)))

    def known_levels(self, name: str | None = None) -> frozenset[str]:
        """The levels of one column, or of all, with any that an expression compares it with."""
        factors = (own for own in self.factors if name in (None, *own.columns))
        return frozenset(level for own in factors for level in own.levels or own.named_levels)

    def design(
        self, columns: Columns, n: int, place: Place, refuse_unseen: bool, passing: bool = False
    ) -> tuple[Matrix, Flags]:
        """The design's columns for complete rows, and which rows have a level that is not known.

        A design that is `passing` serves just one pass, so its form is the quickest to make.
        """
        self.refuse_too_wide()
        unseen, values = np.zeros(n, bool), list[Any]()
        for factor in self.factors:
            value = factor.value(columns)
            if factor.levels is None:
                values.append(numeric(factor, value, place))
                continue
            column = value.column if isinstance(value, Categories) else value.as_text()
            places = level_places(column, factor.levels, self.conventions.is_exact)
            if refuse_unseen and (places < 0).any():
                row = int(np.argmax(places < 0))
                raise DataError(
                    f"Column {shown(factor.text)} has the level "
                    f"{shown(column.levels[int(column.values[row])])} {place(row)}, "
                    f"which the model has not seen: it knows {listed(factor.levels)}. To leave "
                    "such rows without a prediction, use --unseen empty."
                )
            unseen |= places < 0
            values.append([places])
        if self.is_sparse or (passing and self.is_mostly_levels):
            return self._sparse_design(values, n), unseen
        design = []
        for term in self.terms:
            parts = [self._coded(use, values[use.factor]) for use in term]
            design += [
                np.asarray(reduce(np.multiply, chosen), np.float64) for chosen in product(*parts)
            ]
        return design, unseen

    @cached_property
    def _row_entries(self) -> int:
        """The most values of a row that are not zero. A category has just one."""
        return sum(
            math.prod(self.factors[use.factor].entries(use.reduced) for use in term)
            for term in self.terms
        )

    @property
    def is_sparse(self) -> bool:
        return (width := self.width) > SPARSE_WIDTH and self._row_entries <= SPARSE_SHARE * width

    @property
    def is_mostly_levels(self) -> bool:
        return 0 < self._row_entries <= PASSING_SHARE * self.width

    @property
    def passing_values(self) -> int:
        """The memory that a row of a passing design adds to the table's, in doubles."""
        return 2 * self._row_entries if self.is_mostly_levels else self.width - self.plain_columns

    @property
    def row_values(self) -> int:
        """The memory that a row of the design takes, in doubles."""
        return 2 * self._row_entries if self.is_sparse else self.width

    @cached_property
    def plain_columns(self) -> int:
        """Those that are a table's own, and take no more memory."""
        alone = (self.factors[term[0].factor] for term in self.terms if len(term) == 1)
        count = sum(one.is_column and one.levels is None and one.origin is None for one in alone)
        return 0 if self.is_sparse else count

    def _sparse_design(self, values: list[Any], n: int) -> Matrix:
        places, entries = (
            np.empty((n, self._row_entries), np.int32),
            np.empty((n, self._row_entries)),
        )
        slots, first = iter(range(self._row_entries)), 0
        for term in self.terms:
            counts = [self.factors[use.factor].count(use.reduced) for use in term]
            for chosen in product(*(self._entries(use, values[use.factor]) for use in term)):
                slot, (own, factors) = next(slots), zip(*chosen, strict=True)
                within = np.ravel_multi_index(own, counts, mode="clip") if all(counts) else 0
                places[:, slot] = min(first, self.width - 1) + within
                entries[:, slot] = reduce(np.multiply, factors) if all(counts) else 0
            first += math.prod(counts)
        starts = np.arange(n + 1) * self._row_entries
        X = sparse.csr_array((entries.ravel(), places.ravel(), starts), shape=(n, first))
        X.eliminate_zeros()
        return X

    def _entries(self, use: Use, values: list[Any]) -> list[tuple[Any, Any]]:
        """For each of a row's values, which of the factor's columns it is in, and what it is."""
        if self.factors[use.factor].levels is None:
            return list(enumerate(values[use.reduced :]))
        return [(values[0] - use.reduced, values[0] >= use.reduced)]

    def _coded(self, use: Use, values: list[Any]) -> list[Any]:
        levels = self.factors[use.factor].levels
        if levels is None:
            return values[use.reduced :]
        return [values[0] == k for k in range(use.reduced, len(levels))]

    def refuse_too_wide(self) -> None:
        if (width := self.width) > MAX_WIDTH:
            raise DataError(
                f"The design would have {width:,} columns, and the limit is {MAX_WIDTH:,}. Use "
                "fewer levels or interactions."
            )


def numeric(factor: Factor, value: Any, place: Place) -> list[Floats]:
    """The columns of a factor that is not a category."""
    if isinstance(value, Categories) or (isinstance(value, Column) and value.kind == "text"):
        raise DataError(f"{shown(factor.text)} must hold numbers, and holds text.")
    values = value if isinstance(value, list) else [value.values]
    if isinstance(values, Spanning) and len(values) == factor.count(False) + 1:
        values = values[1:]  # Model files up to format 2 never have the first column of cr.
    if len(values) != factor.count(False):
        raise DataError(f"{shown(factor.text)} does not give the columns that the model expects.")
    if not factor.is_column:
        for column in values:
            refuse_infinite(
                factor.text, column, place, " A fit can leave out such rows by --where."
            )
    return values if factor.origin is None else [values[0] - factor.origin]


def refuse_infinite(name: str, values: Floats, place: Place, advice: str = "") -> None:
    if not (finite := np.isfinite(values)).all():
        row = int(finite.argmin())
        cause = "not defined" if np.isnan(values[row]) else "infinite"
        raise DataError(
            f"{shown(name)} is {cause} {place(row)}. Correct the value, or mark it as missing with "
            f"--na.{advice}"
        )


def bare_factor(source: Source, states: States) -> Factor:
    return Factor(source.text, source.is_column, None, None, None, states, False)


def learn_target(source: Source, columns: Columns, states: dict[Source, States]) -> Factor:
    factor = bare_factor(source, list(states.get(source, [])))
    value = factor.value(columns, Series)
    if not isinstance(value, Column) or value.kind == "text":
        raise DataError(f"The target {shown(source.text)} must be one column of numbers.")
    return _described(factor, value, False)


def _described(factor: Factor, value: Any, flags_as_levels: bool) -> Factor:
    """The factor with the parts, the origin or the levels that its training values show."""
    if isinstance(value, list):
        return replace(factor, parts=len(value))
    if isinstance(value, Column) and value.kind == "flag" and flags_as_levels and factor.is_column:
        return replace(factor, levels=["No", "Yes"], is_flag=True)
    if isinstance(value, Column) and value.kind == "date":
        return replace(factor, origin=float(np.floor(value.values.min())))
    if isinstance(value, Column) and value.kind != "text":
        return factor
    column, base = (value.column, value.base) if isinstance(value, Categories) else (value, None)
    values = column.values
    present = np.flatnonzero(np.bincount(values[~np.isnan(values)].astype(np.int64)))
    if len(present) > MAX_LEVELS:
        raise DataError(
            f"{shown(factor.text)} has over {MAX_LEVELS:,} levels, which is the limit. "
            "Leave it out with --drop, or group its levels."
        )
    levels = [column.levels[k] for k in present]
    levels = levels if column.ordered else [levels[k] for k in alphabetical_order(levels)]
    if base is not None:
        alike = [level for level in levels if key(level) == key(base)]
        if len(chosen := [base] if base in levels else alike) != 1:
            raise OptionError(
                f"{shown(factor.text)} has no level {shown(base)}. It has {listed(levels)}."
            )
        levels.insert(0, levels.pop(levels.index(chosen[0])))
    return replace(factor, levels=levels)


def learn_terms(
    plan: Plan, columns: Columns, unpenalised: frozenset[str] | None, states: dict[Source, States]
) -> tuple[list[Factor], list[list[Use]]]:
    sources = list(dict.fromkeys(source for term in plan.terms for source in term))
    factors = []
    spanning, conditions, whole = set[Source](), set[Source](), set[Source]()
    for source in sources:
        factor = bare_factor(source, list(states.get(source, [])))
        value = factor.value(columns, Series)
        factors.append(factor := _described(factor, value, plan.is_formula))
        if factor.levels is not None or isinstance(value, Spanning):
            spanning.add(source)
        elif not source.is_column and isinstance(value, Column) and value.kind == "flag":
            conditions.add(source)
        if unpenalised is not None and factor.text not in unpenalised and not _keeps_base(factor):
            whole.add(source)
    refuse_lone_conditions(plan, spanning, conditions)
    places, reducible = {source: k for k, source in enumerate(sources)}, spanning - whole
    return factors, [
        [Use(places[source], reduced and source in reducible) for source, reduced in term]
        for term in coded_terms(plan, spanning)
    ]


def _keeps_base(factor: Factor) -> bool:
    """A penalty draws the levels towards the base, so it has one only if that is no accident."""
    return len(factor.levels or ()) <= 2 or factor.has_chosen_base
