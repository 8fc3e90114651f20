"""One input's effects, or the prediction, at each point of a grid: as sums over rows.

On the scale of the coefficients an answer is linear in them, so its gradient is all there is to
find, and that serves every quantile. On any other scale each row's prediction counts.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from gradfit.design.marginal.inputs import Input, inputs_of, with_steps_as_columns
from gradfit.design.marginal.products import (
    INTERCEPT,
    Product,
    Sums,
    column_sums,
    placed_entries,
    row_sums,
    set_in,
)
from gradfit.design.marginal.settings import levels_of
from gradfit.design.marginal.slopes import slopes_of
from gradfit.design.terms.scales import unscaled
from gradfit.design.terms.sources import Columns, Source
from gradfit.design.terms.term import Batch, Place, Term
from gradfit.errors import OptionError
from gradfit.inference.dual import Dual
from gradfit.results.original_scale import smeared
from gradfit.results.result import Result
from gradfit.runtime.arrays import Floats
from gradfit.tables.column import Column
from gradfit.text import shown


class Totals(NamedTuple):
    """Weighted sums over some rows. If there are `values`, each fit has a gradient of its own."""

    weight: float
    gradients: Sums
    values: Floats | None = None  # This has a row for each setting, and a column for each fit.

    def plus(self, other: Totals) -> Totals:
        values = None if self.values is None else self.values + cast(Floats, other.values)
        gradients = Sums.of([self.gradients, other.gradients])
        return Totals(self.weight + other.weight, gradients, values)


class Subject:
    """A result, with its terms by the columns that they read, and the grid that is asked for."""

    def __init__(self, result: Result, grid: Columns, points: int = 1) -> None:
        self.result, self.recipe, self.points = result, result.recipe, points
        self.inputs, self.width = inputs_of(self.recipe), 1 + self.recipe.width
        known = {*self.recipe.inputs, *self.inputs}
        self.grid = {name: column for name, column in grid.items() if name in known}
        self.terms, self.reading = list[tuple[int, Term]](), defaultdict[str, set[int]](set)
        first = 1
        for term in self.recipe.terms:
            if term.width:
                for name in (name for one in term.factors for name in one.source.columns):
                    self.reading[name].add(len(self.terms))
                self.terms.append((first, term))
            first += term.width

    @cached_property
    def coefs(self) -> Floats:
        """Each fit has a row, with the intercept first."""
        return np.array([fit.full_coef(True) for fit in self.result.fits])

    def batch(self, columns: Columns, n: int, place: Place) -> Batch:
        exact = self.recipe.conventions.is_exact
        return Batch(columns, place, exact, True, np.zeros(n, bool), {}, [], {})


class Question:
    """The settings are the points of the grid, each at every level of an input that has levels."""

    def __init__(self, subject: Subject, one: Input | None, is_linear: bool = True) -> None:
        """Without an input it asks for the prediction."""
        self.input, self._subject, recipe = one, subject, subject.recipe
        self.by_row = not is_linear or (one is None and bool(recipe.effects))
        self._is_linear, self._along = is_linear, one.name if one and not one.levels else None
        self._settings = settings = self._settings_of(subject, one)
        named = [*settings.columns, *([one.name] if one else [])]
        steps = {name for name in named if name in subject.inputs and subject.inputs[name].step}

        def products(terms: Sequence[tuple[int, Term]]) -> list[Product]:
            found = (Product.of(first, term, steps) for first, term in terms)
            return [p for p in found if not (p.is_indicator and p.reads & settings.columns.keys())]

        self._linear = [INTERCEPT, *products(subject.terms)] if self.by_row or not one else []
        self._whole, self._effects, self._operands = self._linear, recipe.effects[:0], []
        if one:
            columns = one.step.columns if one.step else [one.name]
            places = sorted(set[int]().union(*(subject.reading[name] for name in columns)))
            own = products([subject.terms[k] for k in places])
            self._linear = [p for p in own if one.name in p.reads]
        if self._along:
            self._linear = [slope for p in self._linear for slope in p.slopes(self._along)]
        reads = {name for p in (*self._linear, *self._whole) for name in p.reads}
        if self.by_row:
            self._effects = tuple(
                replace(e, sources=tuple(with_steps_as_columns(s, steps) for s in e.sources))
                if steps
                else e
                for e in recipe.effects
            )
            inverse = subject.result.inverse
            self._operands = inverse.operands if inverse else list[Source]()
            sources = [*self._operands, *(s for effect in self._effects for s in effect.sources)]
            reads.update(name for source in sources for name in source.columns)
        reads -= settings.columns.keys()
        # A step that moves by itself starts from the value that its columns give it.
        self._step = one.step if one and one.name in reads else None
        if one and self._step:
            reads = reads - {one.name} | self._step.columns.keys()
        self.needs = frozenset(reads)

    @staticmethod
    def _settings_of(subject: Subject, one: Input | None) -> Batch:
        columns, count = dict(subject.grid), subject.points
        if one and one.levels:
            points, levels = np.divmod(np.arange(count := count * len(one.levels)), len(one.levels))
            columns = {name: column[points] for name, column in columns.items()}
            columns[one.name] = levels_of(one, subject.recipe)[levels]
        elif one and one.step and one.name not in columns and one.step.columns.keys() & columns:
            if one.step.columns.keys() - columns:
                raise OptionError(f"at must set all the columns of {shown(one.name)}, or none.")
            columns[one.name] = cast(Column, one.step.value(columns))
        return subject.batch(columns, count, lambda row: "in at")

    def totals(self, rows: Batch, weights: Floats) -> Totals:
        """A slope is averaged over the rows that have its column, and not a filled value."""
        if self._along and self.input and self._along not in self._settings.columns:
            for name in self.input.step.columns if self.input.step else [self._along]:
                if name in rows.columns and (filled := rows.columns[name].filled) is not None:
                    weights = weights * ~filled
        if self._step and self._along:
            observed = cast(Column, self._step.value(rows.columns))
            rows = rows._replace(columns=rows.columns | {self._along: observed})
        with np.errstate(all="ignore"):
            if self.by_row:
                return self._row_by_row(rows, weights)
            width = self._subject.width
            sums = (p.sums(self._settings, rows, weights, width) for p in self._linear)
            return Totals(float(weights.sum()), Sums.of(sums))

    def without_rows(self) -> Totals:
        """If it needs no column, any one row stands for them all."""
        return self.totals(self._subject.batch({}, 1, self._settings.place), np.ones(1))

    def _row_by_row(self, rows: Batch, weights: Floats) -> Totals:
        settings, coefs, width = self._settings, self._subject.coefs, self._subject.width
        n, count = len(weights), len(settings.unseen)
        moving = [p for p in self._whole if p.reads & settings.columns.keys()]
        still = placed_entries(
            (p for p in self._whole if not p.reads & settings.columns.keys()), rows
        )
        rest, values, pieces = row_sums(still, coefs, n), np.empty((count, len(coefs))), []
        for j in range(count):
            batch = set_in(rows, settings, j)
            entries = placed_entries(moving, batch)
            slope_entries = placed_entries(self._linear if self._along else (), batch)
            centres, slopes = rest + row_sums(entries, coefs, n), row_sums(slope_entries, coefs, n)
            for m, effect in enumerate(self._effects):
                codes = effect.codes(batch)
                centres += [fit.effects[m].take(codes) for fit in self._subject.result.fits]
            for k, pair in enumerate(zip(centres, slopes, strict=True)):
                value, by_centre, by_slope = self._unscaled(*pair, batch.columns)
                values[j, k] = (weights * value).sum()
                gradient = column_sums([*still, *entries], weights * by_centre, width)
                gradient += column_sums(slope_entries, weights * by_slope, width)
                places = np.flatnonzero(gradient)
                pieces.append(((j * len(coefs) + k) * width + places, gradient[places]))
        return Totals(float(weights.sum()), Sums.of(pieces), values)

    def _unscaled(self, centres: Floats, slopes: Floats, columns: Columns) -> tuple[Floats, ...]:
        """Return each row's answer, and its derivatives by the row's centre and by its slope."""
        result, along = self._subject.result, self._along

        def operand(source: Source) -> Floats:
            values = cast(Column, source.value(columns)).values
            if along not in source.columns:
                return values
            (slope,) = slopes_of(source, columns, cast(str, along))
            return cast(Floats, Dual(Dual(values, 0.0), Dual(slope, 0.0)))

        z = Dual(centres, 1.0)
        y = cast(Floats, Dual(z, Dual(slopes, 0.0)) if along else z)
        if not self._is_linear:
            y = unscaled(y, result.recipe.scale)
            y = smeared(result, y, operand) if result.inverse else y
        z = cast(Dual, y)
        if along:
            return z.slope.value, z.slope.slope, z.value.slope
        return z.value, z.slope, np.zeros(1)
