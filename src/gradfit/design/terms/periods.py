"""The terms of an event study, which are written `i(period, treated, ref=5)` as in fixest.

That is the interaction of `i(period, ref=5)` with `treated`. The first is a category that always
leaves out its references, and that knows the order of its levels. Beside it, a flag is 1 and 0.
"""

import ast
import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Self, TypeGuard

from gradfit.design.terms.levels import LevelIndex, with_missing_level
from gradfit.design.terms.sources import Categories, Expression, Source, Value
from gradfit.design.terms.term import Category, Term
from gradfit.errors import OptionError
from gradfit.tables.cells.dates import parse_date, plain_date
from gradfit.text import listed, shown

# An error lists this many periods.
LISTED_PERIODS = 30


def marks_periods(source: Source) -> TypeGuard[Expression]:
    return isinstance(source, Expression) and source.references is not None


def factors_of(source: Source) -> tuple[Source, ...]:
    """Split `i(period, treated, ...)` into its two factors, and leave any other source whole."""
    if not (marks_periods(source) and isinstance(call := source.tree, ast.Call) and call.args[1:]):
        return (source,)
    periods = copy.copy(call)
    periods.args = call.args[:1]
    return _part(source, periods), _part(source, call.args[1])


def _part(source: Expression, node: ast.expr) -> Source:
    part = source.part(node, 0)
    assert not isinstance(part, float)  # The syntax has checked that it uses a column.
    return part


def with_variable(source: Expression, variable: str) -> str:
    """Write `i(period, ...)` times a variable as one call, which `factors_of` splits again."""
    assert isinstance(source.tree, ast.Call)
    periods, *options = map(source.written, [*source.tree.args, *source.tree.keywords])
    return f"i({', '.join([periods, variable, *options])})"


@dataclass(frozen=True)
class Periods(Category):
    """The references come first among the levels, and the other periods follow in their order."""

    places: tuple[int, ...] = ()  # Each reference has this place in the order of all the periods.

    @classmethod
    def learn(cls, source: Source, value: Value, in_formula: bool) -> Self | None:
        if not (marks_periods(source) and (plain := Category.learn(source, value, in_formula))):
            return None
        assert isinstance(value, Categories)
        levels = list(plain.levels[: len(plain.levels) - plain.has_missing])
        days, references = _days_of(levels), source.references or []
        if not value.column.ordered:
            levels.sort(key=days.__getitem__ if days else _with_digits_padded)
        on_day: dict[float | None, str] = {day: level for level, day in days.items()}
        spelt = [on_day.get(plain_date(text), text) if days else text for text in references]
        found = LevelIndex(levels).places(spelt, True, False).tolist()
        if absent := [text for text, place in zip(references, found, strict=True) if place < 0]:
            raise OptionError(
                f"In {shown(source.text)}, no row that is fitted has the reference "
                f"{listed(absent)}. The periods are {listed(levels, LISTED_PERIODS)}."
            )
        places = sorted(set(found))
        if len(places) == len(plain.levels):
            raise OptionError(f"In {shown(source.text)}, every period is a reference.")
        levels = [levels[k] for k in sorted(range(len(levels)), key=lambda k: k not in places)]
        levels = with_missing_level(levels) if plain.has_missing else levels
        return cls(source, tuple(levels), plain.has_missing, tuple(places), reduced=bool(places))

    @property
    def omitted(self) -> int:
        return len(self.places) or self.reduced

    @property
    def label(self) -> str:
        """The column that holds the periods, or their expression."""
        assert isinstance(self.source, Expression)
        assert isinstance(self.source.tree, ast.Call)
        node = self.source.tree.args[0]
        text = self.source.column_name(node) or self.source.written(node)
        return text if isinstance(node, ast.Call) or text in self.source.columns else f"I({text})"

    @property
    def names(self) -> list[str]:
        label = self.label
        return [f"{label}[{level}]" for level in self.levels[self.omitted :]]

    @property
    def order(self) -> list[int]:
        """The places among the `levels` of all the periods, from the first to the last."""
        order = list(range(len(self.places), len(self.levels)))
        for k, place in enumerate(self.places):
            order.insert(place, k)
        return order


def periods_in(term: Term) -> Periods | None:
    return next((factor for factor in term.factors if isinstance(factor, Periods)), None)


def _days_of(levels: Sequence[str]) -> dict[str, float]:
    """Return the day of each level if they are all dates, and otherwise nothing."""
    dates = {level: date for level in levels if (date := parse_date(level))}
    for reading in attrgetter("day_first"), attrgetter("month_first"):
        days = {level: reading(date) for level, date in dates.items()}
        if len(days) == len(levels) and None not in days.values():
            return days
    return {}


def _with_digits_padded(level: str) -> str:
    """In this form "week 2" sorts before "week 10"."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), level.casefold())
