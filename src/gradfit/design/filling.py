"""What stands in for a missing number, date or flag, and which columns get an indicator.

The value is the column's weighted mean over the training rows. Beside an indicator it changes no
prediction of a straight line, and without one it gives the column's average effect. A curve has
no such value, and the mean may lie far out in its tail, so a model with curves takes the median. A
category needs no value, since its missing rows are a level.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gradfit.design.account import TRAIN
from gradfit.design.column_sums import column_sums
from gradfit.design.matrix import plotted_rows
from gradfit.design.roles import Usable
from gradfit.design.terms.formula import Plan
from gradfit.design.terms.knots import sampled_rows
from gradfit.design.terms.sources import Absence, as_column
from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.column import Kind
from gradfit.tables.sketches import hashed

# If a table has more rows than the first of these and all are fitted, a column that lacks nothing
# has the mean of as many as the second. To read it all would take a third as long as the fit.
MANY_ROWS, SAMPLED_ROWS = 20_000, 4_000
# A mean that is this close to a value, relatively, may be a constant's and differ only by rounding.
ROUNDING = 1e-13
# Beside curves, an indicator needs this many rows. Fewer would hand their own noise to new rows.
LEAST_GAPS = 10


class Mean(NamedTuple):
    weight: float = 0.0
    value: float = 0.0

    @classmethod
    def of(cls, values: Floats, weights: Floats | None) -> Mean:
        total = np.add.reduce(values if weights is None else values * weights)
        return cls.from_total(float(total), values, weights)

    @classmethod
    def of_each(cls, columns: Mapping[str, Floats], weights: Floats | None) -> dict[str, Mean]:
        """Take the means of long columns in one pass."""
        if not any(len(values) > MANY_ROWS for values in columns.values()):
            return {name: cls.of(values, weights) for name, values in columns.items()}
        totals = column_sums(list(columns.values()), weights, 1).tolist()
        pairs = zip(columns.items(), totals, strict=True)
        return {name: cls.from_total(total, values, weights) for (name, values), total in pairs}

    @classmethod
    def from_total(cls, total: float, values: Floats, weights: Floats | None) -> Mean:
        """Any infinity is passed over, so that the fit finds it in its own row."""
        if not math.isfinite(total) and not (finite := np.isfinite(values)).all():
            return cls.of(values[finite], None if weights is None else weights[finite])
        if not len(values):
            return cls()
        weight, first = float(len(values) if weights is None else weights.sum()), values.item(0)
        mean = total / weight
        if not math.isfinite(total):  # Only the sum has overflowed.
            mean = float((values * ((1.0 if weights is None else weights) / weight)).sum())
        return cls(weight, first if math.isclose(mean, first, rel_tol=ROUNDING) else mean)

    def merged(self, other: Mean) -> Mean:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        return Mean(weight, self.value + (other.value - self.value) * (other.weight / weight))


_NO_MEAN = Mean()


class Summary(NamedTuple):
    """One column in the training rows of some blocks."""

    kind: Kind
    mean: Mean
    sampled: Mean
    rows: int
    gaps: int  # So many of those rows lack a value.
    pattern: int  # This hash of their places is a sum, so it does not depend on the blocks.
    needs_filling: bool  # Some usable row, in any role, lacks a number, a date or a flag.
    pieces: tuple[Floats, ...]  # A model with curves keeps these values of a fixed sample of rows.

    def merged(self, other: Summary) -> Summary:
        means = self.mean.merged(other.mean), self.sampled.merged(other.sampled)
        counts = self.rows + other.rows, self.gaps + other.gaps
        pattern = (self.pattern + other.pattern) % 2**64
        needs_filling = self.needs_filling or other.needs_filling
        return Summary(
            self.kind, *means, *counts, pattern, needs_filling, self.pieces + other.pieces
        )

    def usual_value(self, n: int) -> float:
        """Return the median of any sample, or else the mean. The table has `n` rows."""
        if self.pieces and (is_finite := np.isfinite(values := np.concatenate(self.pieces))).any():
            return float(np.quantile(values[is_finite], 0.5, method="lower"))
        is_sampled = self.rows == n and self.sampled.weight and not self.gaps
        return (self.sampled if is_sampled else self.mean).value


type Summaries = dict[str, Summary]


def summaries_of(names: Collection[str], n: int, has_curves: bool, usable: Usable) -> Summaries:
    """Summarise some columns of one block, in a table of `n` rows."""
    rows, start, kept = usable.in_role(TRAIN), usable.assigned.start, usable.rows[TRAIN]
    weights, picks = rows.weights, np.empty(0, np.int64)
    if n > MANY_ROWS and rows.n == usable.selection.n and rows.frequencies is None:
        picks = plotted_rows(n, SAMPLED_ROWS) - start
        picks = picks[picks.searchsorted(0) : picks.searchsorted(rows.n)]
    if has_curves:
        places = np.arange(rows.n) if kept is None else kept
        in_sample = np.isin(places, sampled_rows(n, start, start + int(places.max(initial=-1)) + 1))

    def summary(name: str) -> Summary:
        """The mean of all the rows is left for later."""
        column, sampled, gaps, pattern = rows.columns[name], _NO_MEAN, 0, 0
        if name in usable.counts.filled:
            absent = np.flatnonzero(column.missing)
            gaps = len(absent)
            pattern = _pattern(start + (absent if kept is None else kept[absent]))
        if column.kind != "text" and len(picks) and not gaps:
            sampled = Mean.of(column.values[picks], None if weights is None else weights[picks])
        needs_filling = column.kind != "text" and name in usable.counts.filled
        pieces = (column.values[in_sample],) if has_curves and column.kind != "text" else ()
        return Summary(column.kind, _NO_MEAN, sampled, rows.n, gaps, pattern, needs_filling, pieces)

    with np.errstate(all="ignore"):
        found = {name: summary(name) for name in names}
        unsettled = {
            name: rows.columns[name].values
            for name, own in found.items()
            if own.kind != "text" and not (own.sampled.weight and rows.n == n)
        }
        means = Mean.of_each(unsettled, weights)
    return found | {name: found[name]._replace(mean=mean) for name, mean in means.items()}


def merged_summaries(earlier: Summaries, later: Summaries) -> Summaries:
    return {name: earlier[name].merged(later[name]) for name in later}


def _pattern(places: Indices) -> int:
    return int(hashed(places.astype(np.uint64) + np.uint64(1)).sum())


@dataclass(frozen=True)
class Filling:
    values: Mapping[str, float] = field(default_factory=dict)
    indicators: Sequence[Absence] = ()
    is_needed: bool = False  # Otherwise the values serve only for new rows.

    @classmethod
    def learn(cls, summaries: Summaries, plan: Plan, n: int) -> Filling:
        """The table has `n` rows."""
        values = {}
        for name, summary in summaries.items():
            if summary.kind != "text":
                values[name] = _as_fill(summary.kind, summary.usual_value(n))
        is_needed = any(summary.needs_filling for summary in summaries.values())
        return cls(values, _indicators(summaries, plan), is_needed)

    def applied(self, usable: Usable) -> Usable:
        """Fill the usable rows of a block."""
        rows, names = usable.selection, usable.counts.filled.keys() & self.values.keys()
        filled = {name: rows.columns[name].filled_with(self.values[name]) for name in names}
        return usable.with_columns(filled)


def mean_fill(kind: Kind, values: Floats, weights: Floats | None) -> float:
    """Return what `Filling` learns of a column of a few rows, in a model with no curves."""
    return _as_fill(kind, Mean.of(values, weights).value)


def _as_fill(kind: Kind, usual: float) -> float:
    return float(usual > 0.5) if kind == "flag" else usual


def _indicators(summaries: Summaries, plan: Plan) -> list[Absence]:
    """Columns with the same gaps share one, and need none if a category has a level for those."""
    alike: dict[tuple[int, int], list[str]] = {}
    least = LEAST_GAPS if plan.smoothings else 1
    for name, summary in summaries.items():
        if summary.gaps >= least:
            alike.setdefault((summary.gaps, summary.pattern), []).append(name)
    if not alike:
        return []
    alone = (as_column(term[0]) for term in (*plan.terms, *plan.effects) if len(term) == 1)
    categories = {source.text for source in alone if source.is_column}
    indicators = []
    for names in alike.values():
        numbers = tuple(name for name in names if summaries[name].kind != "text")
        if numbers and categories.isdisjoint(set(names).difference(numbers)):
            indicators.append(Absence(numbers))
    return indicators
