"""The exact derivatives of one factor's columns along a column of the table."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import numpy as np
lazy from scipy.interpolate import BSpline

from gradfit.design.marginal.inputs import is_step
from gradfit.design.terms.smooth import Coordinate, Knots
from gradfit.design.terms.sources import Columns, Expression, Source, Walker
from gradfit.design.terms.term import Batch, Factor, Number
from gradfit.design.terms.transforms import b_splines, natural_basis, natural_splines
from gradfit.inference.dual import Dual
from gradfit.rows.coded_matrix import Entry
from gradfit.runtime.arrays import Floats
from gradfit.tables.column import Column


def slopes_of(source: Source, columns: Columns, along: str) -> list[Floats | float]:
    """Return the slope of each of its columns, as one number if the same holds in every row."""
    if not isinstance(source, Expression):
        return [float(source.text == along)]
    value = source.evaluate(columns.__getitem__, cast(type[Walker], partial(_Sloping, along=along)))
    values = [value.values] if isinstance(value, Column) else cast(list[Floats], value)
    return [one.slope if isinstance(one, Dual) else 0.0 for one in values]


def constant_slope(factor: Factor, along: str) -> float | None:
    """Return the slope of a straight line in just this column, such as `x` or `scale(x)`."""
    source = factor.source
    if not isinstance(factor, Number) or list(source.columns) != [along]:
        return None
    if isinstance(source, Expression) and any(map(partial(is_step, source), ast.walk(source.tree))):
        return None
    (slope,) = slopes_of(source, {along: Column("number", np.ones(1))}, along)
    return None if np.ndim(slope) else float(slope)


def value_entries(factor: Factor, batch: Batch) -> list[Entry]:
    """The factor may be a margin of a smooth term."""
    vectors = factor.evaluate(batch)
    if isinstance(factor, Knots):
        return _at_both_ends(factor, *vectors)
    return factor.entries({factor.source: vectors})


def slope_entries(factor: Factor, batch: Batch, along: str) -> list[Entry]:
    n = len(batch.unseen)
    slopes = [np.broadcast_to(one, n) for one in slopes_of(factor.source, batch.columns, along)]
    if isinstance(factor, Knots):
        return _between_knots(factor, batch, slopes[0])
    factor.evaluate(batch)  # This refuses a value that is not defined, such as the log of -1.
    return [Entry(k, 1, None, one) for k, one in enumerate(slopes[len(slopes) - factor.width :])]


def _between_knots(knots: Knots, batch: Batch, inner: Floats) -> list[Entry]:
    """A row on an inner knot has the mean of the slopes on its two sides."""
    codes, _, after = knots.evaluate(batch)
    rates, is_bend = 1 / np.diff(knots.edges), after == 0
    if knots.period is None:
        x = Coordinate(knots.source, False).values(batch.columns, batch.place)
        inner = inner * ((knots.edges[0] <= x) & (x <= knots.edges[-1]))
        is_bend &= codes > 0
    sides = [(codes, inner * (1 - is_bend / 2))]
    if is_bend.any():
        sides.append(((codes - 1) % len(rates), inner * is_bend / 2))
    rises = ((codes, share * rates.take(codes)) for codes, share in sides)
    return [entry for codes, rise in rises for entry in _at_both_ends(knots, codes, -rise, rise)]


def _at_both_ends(knots: Knots, *vectors: Sequence[float] | np.ndarray) -> list[Entry]:
    codes, before, after = map(np.asarray, vectors)
    width = knots.width
    return [Entry(0, width, codes, before), Entry(0, width, (codes + 1) % width, after)]


@dataclass
class _Sloping(Walker):
    """The column `along` is a dual number, except inside a step."""

    along: str | None = field(kw_only=True)

    def value(self, node: ast.expr) -> object:
        if self.along is not None and self.syntax.column_name(node) == self.along:
            column = self.read(self.along).as_numbers()
            return Column("number", cast(Floats, Dual(column.values, 1.0)))
        along = self.along
        if is_step(cast(Expression, self.syntax), node):
            self.along = None
        value, self.along = super().value(node), along
        return value


@b_splines.register(Dual)
def _b_splines(x: Dual, basis: BSpline) -> list[Floats]:  # type: ignore[misc]
    return _chained(x, basis(x.value), basis(x.value, 1))


@natural_splines.register(Dual)
def _natural_splines(x: Dual, knots: Floats) -> list[Floats]:  # type: ignore[misc]
    slopes = natural_basis(knots)(np.clip(x.value, knots[0], knots[-1]), 1)
    return _chained(x, np.transpose(natural_splines(x.value, knots)), slopes)


def _chained(x: Dual, values: Floats, slopes: Floats) -> list[Floats]:
    pairs = zip(values.T, slopes.T, strict=True)
    return [cast(Floats, Dual(value, slope * x.slope)) for value, slope in pairs]
