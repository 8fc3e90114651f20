"""An `s(...)` term: linear B-splines or levels along each margin, and their products on a grid.

A row lies between two knots of a margin, so it has two entries for a curve and four for a surface.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from gradfit.design.terms.knots import Sample
from gradfit.design.terms.smoothing import Margin, Smoothing
from gradfit.design.terms.sources import Categories, Columns, Source, Value, as_column
from gradfit.design.terms.term import (
    Batch,
    Category,
    Evaluated,
    Factor,
    Flag,
    Place,
    Vector,
    crossed_entries,
    refuse_undefined,
)
from gradfit.errors import DataError
from gradfit.rows.coded_matrix import Entry
from gradfit.runtime.arrays import Codes, Floats, Indices
from gradfit.smooths import Axis, Shape
from gradfit.tables.column import Column, NumberLevels
from gradfit.text import shown

# A margin has this many knots by itself, and beside another. More follow finer detail, more slowly.
CURVE_KNOTS, PAIR_KNOTS = 25, 9
# Curves by level have as many knots as one curve does, while they need no more columns than this.
BY_LEVEL_COLUMNS = 200
# To compare each row with each knot is quicker than a search, for this many rows at a time.
COMPARED_ROWS = 16_384


class Coordinate(NamedTuple):
    """The numbers along a margin. A cycle of times follows the clock of their own zone."""

    source: Source
    is_cycle: bool

    def values(self, columns: Columns, place: Place) -> Floats:
        value = self.source.value(columns)
        if not (isinstance(value, Column) and value.kind != "text"):
            raise DataError(f"{shown(self.source.text)} must be one column of numbers.")
        values = (value.on_own_clock() if self.is_cycle else value).values
        refuse_undefined(self.source, values, columns, place)
        return values


@dataclass(frozen=True)
class Knots(Factor):
    """A margin of numbers or dates. It is flat beyond its end knots, unless it is a cycle."""

    knots: tuple[float, ...]
    period: float | None = None
    is_date: bool = False  # If this is true, the knots are days since 1970.

    @property
    def names(self) -> list[str]:
        return [str(k + 1) for k in range(self.width)]

    @property
    def width(self) -> int:
        return len(self.knots)

    @property
    def row_entries(self) -> int:
        return 2

    @cached_property
    def edges(self) -> Floats:
        """The ends of its intervals. A cycle's last is its first knot, one period later."""
        closing = () if self.period is None else (self.knots[0] + self.period,)
        return np.array(self.knots + closing)

    def evaluate(self, batch: Batch) -> tuple[Codes, Floats, Floats]:
        """Return each row's interval, and the weights of the knots before and after it."""
        coordinate, edges = Coordinate(self.source, self.period is not None), self.edges
        x = coordinate.values(batch.columns, batch.place)
        if self.period is not None:
            x = edges[0] + (x - edges[0]) % self.period
        x = x.clip(edges[0], edges[-1])
        codes = _intervals(edges[1:-1], x)
        x -= edges.take(codes)
        x /= (edges[1:] - edges[:-1]).take(codes)
        return codes.astype(np.int32), 1 - x, x


def _intervals(inner: Floats, x: Floats) -> Indices:
    """Count the inner knots that each value has reached."""
    if len(inner) > np.iinfo(np.uint8).max or len(x) < COMPARED_ROWS // 64:
        return inner.searchsorted(x, "right")
    codes = np.empty(len(x), np.int64)
    for start in range(0, len(x), COMPARED_ROWS):
        reached = inner[:, None] <= x[(rows := slice(start, start + COMPARED_ROWS))]
        codes[rows] = reached.view(np.uint8).sum(axis=0, dtype=np.uint8)
    return codes


@dataclass(frozen=True)
class SmoothTerm(Factor):
    """A coefficient for each point of a grid, whose last margin changes fastest.

    A margin that is constant in the training rows is left out. With none, the term has no columns.
    """

    source: Smoothing
    margins: tuple[Knots | Category, ...]
    shape: Shape | None = None

    @property
    def parts(self) -> tuple[Factor, ...]:
        return self.margins

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(map(_axis, self.margins))

    @property
    def names(self) -> list[str]:
        points = product(*(margin.levels or margin.names for margin in self.margins))
        return [f"{self.source.text}[{', '.join(point)}]" for point in points if point]

    @property
    def width(self) -> int:
        return math.prod(margin.width for margin in self.margins) if self.margins else 0

    @property
    def row_entries(self) -> int:
        return math.prod(margin.row_entries for margin in self.margins) if self.margins else 0

    @property
    def notes(self) -> list[str]:
        """What the training rows could not support."""
        term, kept = shown(self.source.text), {margin.source.text for margin in self.margins}
        outcome = "does not depend on it" if self.margins else "is left out"
        notes = [
            f"{shown(margin.source.text)} does not vary in the training rows, so {term} {outcome}."
            for margin in self.source.margins
            if margin.source.text not in kept
        ]
        asked = {margin.source.text: margin.k for margin in self.source.margins}
        return notes + [
            f"{shown(margin.text)} has only two values, so {term} is straight between them."
            for margin in self.margins
            if isinstance(margin, Knots) and margin.width == 2 != asked[margin.text]
        ]

    def evaluate(self, batch: Batch) -> list[Vector]:
        """Return the codes of each margin, each followed by its two weights if it has knots."""
        for margin in self.margins:
            if margin not in batch.shared:
                batch.shared[margin] = margin.evaluate(batch)
        return [vector for margin in self.margins for vector in batch.shared[margin]]

    def entries(self, evaluated: Evaluated) -> list[Entry]:
        vectors, entries = iter(evaluated[self.source]), list[Entry]()
        for margin in self.margins:
            codes, width = np.asarray(next(vectors), np.int32), margin.width
            own = [Entry(0, width, codes, None)]
            if isinstance(margin, Knots):
                before, after = (np.asarray(next(vectors), np.float64) for _ in range(2))
                own = [Entry(0, width - 1, codes, before), Entry(1, width - 1, codes, after)]
                if margin.period is not None:
                    following = np.where(codes < width - 1, codes + 1, 0)
                    own = [Entry(0, width, codes, before), Entry(0, width, following, after)]
            entries = crossed_entries(entries, own, width) if entries else own
        return entries


def _axis(margin: Knots | Category) -> Axis:
    name = as_column(margin.source).text if isinstance(margin, Category) else margin.text
    if isinstance(margin, Category):
        return Axis("levels", margin.width, name=name)
    knots, period = np.array(margin.knots), margin.period
    return Axis("line" if period is None else "cycle", margin.width, knots, period, name)


def coordinates_of(
    smoothings: Sequence[Smoothing], columns: Columns, learnt: Mapping[Source, Source]
) -> list[Coordinate]:
    """Return the margins that need knots, as some training `columns` show."""
    coordinates = dict.fromkeys(
        Coordinate(learnt.get(margin.source, margin.source), margin.period is not None)
        for smoothing in smoothings
        for margin in smoothing.margins
    )
    few = {name: column[:1] for name, column in columns.items()} if coordinates else {}
    return [coordinate for coordinate in coordinates if _has_knots(coordinate.source.value(few))]


def _has_knots(value: Value) -> bool:
    return isinstance(value, Column) and value.kind in ("number", "date")


def learn_smooth(
    smoothing: Smoothing,
    columns: Columns,
    learnt: Mapping[Source, Source],
    samples: Mapping[Coordinate, Sample],
) -> SmoothTerm:
    """The `columns` have every level of the training rows, and the `samples` give the knots."""
    asked = [one._replace(source=learnt.get(one.source, one.source)) for one in smoothing.margins]
    values = {margin: margin.source.value(columns) for margin in asked}
    categories = {margin: _category(smoothing, margin, values[margin]) for margin in asked}
    with_knots = [margin for margin in asked if not categories[margin]]
    _refuse_idle_options(smoothing, with_knots)
    levels = math.prod(category.width for category in categories.values() if category)
    usual = min(max(BY_LEVEL_COLUMNS // levels, PAIR_KNOTS), CURVE_KNOTS)
    usual = PAIR_KNOTS if len(with_knots) > 1 else usual
    margins = [
        categories[margin] or _knots(margin, values[margin], samples, margin.k or usual)
        for margin in asked
    ]
    # A shape holds along the first line, so it is left out if that is.
    lines = (one for one in margins if isinstance(one, Knots) and one.period is None)
    shape = smoothing.shape if smoothing.shape and next(lines).width > 1 else None
    return SmoothTerm(smoothing, tuple(margin for margin in margins if margin.width > 1), shape)


def _knots(margin: Margin, value: Value, samples: Mapping[Coordinate, Sample], count: int) -> Knots:
    source, _, period, _ = margin
    sample = samples[Coordinate(source, period is not None)]
    knots = sample.on_line(count) if period is None else sample.on_cycle(count, period)
    is_date = isinstance(value, Column) and value.kind == "date"
    return Knots(source, tuple(knots.tolist()), period, is_date)


def _category(smoothing: Smoothing, margin: Margin, value: Value) -> Category | None:
    """Return the levels of a margin, unless it has knots."""
    source = margin.source
    if isinstance(value, list):
        raise smoothing.fault(f"{source.text} has several columns, and a margin must be one")
    if _has_knots(value):
        return None
    if margin.period is not None:
        raise smoothing.fault(f"{source.text} is a category, so it cannot have a period")
    column = value.column if isinstance(value, Categories) else value.as_levels()
    if margin.is_by and _are_fractions(column.levels):
        name = source.text.removeprefix("C(").removesuffix(")")
        raise smoothing.fault(
            f"by takes levels, and {name} holds fractions. Leave out by= for a surface, or write "
            f"by={source.text} for a curve at each value"
        )
    category = Category.learn(source, column, True)
    assert category is not None
    is_flag = isinstance(value, Column) and value.kind == "flag" and category.width == 2
    return Flag(source, category.levels) if is_flag and source.is_column else category


def _are_fractions(levels: Sequence[str]) -> bool:
    if not isinstance(levels, NumberLevels) or levels.kind != "number":
        return False
    return bool((levels.values % 1).any())


def _refuse_idle_options(smoothing: Smoothing, with_knots: Sequence[Margin]) -> None:
    if not with_knots and any(margin.k for margin in smoothing.margins):
        raise smoothing.fault("k counts knots, and a category has none")
    if smoothing.shape and all(margin.period for margin in with_knots):
        kind = "a cycle returns to its start" if with_knots else "levels have no order"
        raise smoothing.fault(f"{kind}, so the term cannot be {smoothing.shape}")
