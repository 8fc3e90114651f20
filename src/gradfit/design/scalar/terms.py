"""Each kind of term for one row: which of its coefficients the row takes, and with what weights."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import product, starmap
from typing import NamedTuple

import numpy as np

import gradfit.design.scalar.splines  # noqa: F401  It lets the splines take a node.
from gradfit.design.grouping import Label
from gradfit.design.scalar.graph import (
    Key,
    Node,
    as_node,
    coalesce,
    find,
    if_null,
    interval,
    take,
    unless_null,
)
from gradfit.design.scalar.row import Level, Row
from gradfit.design.terms.averaging import may_be_unseen, with_averages
from gradfit.design.terms.effect import Effect
from gradfit.design.terms.recipe import NO_SHARES, Recipe
from gradfit.design.terms.smooth import Knots
from gradfit.design.terms.sources import Source
from gradfit.design.terms.term import Category, Date, Expansion, Factor, Number, Term
from gradfit.errors import OptionError
from gradfit.runtime.arrays import Floats
from gradfit.solvers.fit import Fit
from gradfit.tables.column import EXACT
from gradfit.text import shown


class Pick(NamedTuple):
    """The coefficient at `first` plus any code, times any weight."""

    first: int
    code: Node | None = None
    weight: Node | None = None


class Piece(NamedTuple):
    """What one term adds to each fit's prediction is the sum of its picks."""

    coefficients: Floats  # This has a column for each fit.
    picks: list[Pick]


class _Axis(NamedTuple):
    """One direction of a term's grid of coefficients."""

    places: Sequence[int]  # Each of its coefficients is here in the fit's grid, or is zero for -1.
    picks: list[Pick]


def pieces_of(recipe: Recipe, fits: Sequence[Fit], averages: bool) -> Iterator[Piece]:
    """With `averages`, an unknown level has the average effect. Without, it makes a pick null."""
    terms, start = _Terms(recipe, averages), 0
    coefficients = np.array([fit.coef for fit in fits]).T
    yield Piece(np.array([[fit.intercept for fit in fits]], float), [Pick(0)])
    for term in recipe.terms:
        if any(factor.parts for factor in term.factors):
            yield terms.piece(term, coefficients[start : (start := start + term.width)])
    for k, effect in enumerate(recipe.effects):
        values = np.array([fit.effects[k] for fit in fits]).T
        if recipe.shares:
            values = np.vstack([values, recipe.shares.effects[k] @ values])
        yield Piece(values, [Pick(0, terms.effect_code(effect))])


class _Terms:
    def __init__(self, recipe: Recipe, averages: bool) -> None:
        if averages and not recipe.shares and (recipe.averaged or recipe.effects):
            raise OptionError(NO_SHARES)
        self._recipe, self._averages, self._row = recipe, averages, Row(recipe)

    def piece(self, term: Term, coefficients: Floats) -> Piece:
        parts = [part for factor in term.factors for part in factor.parts]
        if self._recipe.shares:
            grid = with_averages(term, coefficients, self._recipe.shares)
        else:
            grid = coefficients.reshape(*(part.width for part in parts), coefficients.shape[1])
        picks = [Pick(0)]
        for k, part in enumerate(parts):
            places, own = self._axis(part)
            # A slice of zeros goes at the end, where the place -1 finds it.
            grid = np.insert(grid, grid.shape[k], 0, axis=k).take(places, axis=k)
            picks = [_crossed(*pair, len(places)) for pair in product(picks, own)]
        return Piece(grid.reshape(-1, grid.shape[-1]), picks)

    def _axis(self, factor: Factor) -> _Axis:
        row = self._row
        match factor:
            case Date():
                return _of_columns([row.number(factor.source) - factor.origin])
            case Number():
                return _of_columns([row.number(factor.source)])
            case Expansion() if isinstance(columns := row.value(factor.source), list):
                return _of_columns(list(map(as_node, columns[len(columns) - factor.width :])))
            case Category():
                return self._of_levels(factor)
            case Knots():
                return self._of_knots(factor)
        raise OptionError(f"{shown(factor.text)} does not give the columns that the model expects.")

    def _of_levels(self, factor: Category) -> _Axis:
        level = self._level(factor.source, factor.levels, factor.has_missing)
        code, has_average = level.code, bool(self._recipe.shares) and may_be_unseen(factor)
        if has_average:
            code = self._or_average(code, [level], len(factor.levels))
        places = [-1] * factor.omitted + list(range(factor.width + has_average))
        return _Axis(places, [Pick(0, code)])

    def _of_knots(self, factor: Knots) -> _Axis:
        column, edges = self._row.column(factor.source), factor.edges
        if factor.period is None:
            x = column.values
            # The interval of a null is null, whatever the database makes of it here.
            inside = np.fmin(np.fmax(x, edges[0]), edges[-1])
        else:
            inside = x = np.mod(column.on_own_clock().values - edges[0], factor.period) + edges[0]
        code = interval(edges[1:-1], as_node(x))
        after = (as_node(inside) - take(edges[:-1], code)) * take(1 / np.diff(edges), code)
        places = [k % factor.width for k in range(len(edges))]
        return _Axis(places, [Pick(0, code, 1.0 - after), Pick(1, code, after)])

    def effect_code(self, effect: Effect) -> Node:
        parts = zip(effect.sources, effect.levels, effect.has_missing, strict=True)
        levels = list(starmap(self._level, parts))
        counts, code = list(map(len, effect.levels)), levels[0].code
        if effect.crossing is not None:
            known = zip(*(codes.tolist() for codes in effect.crossing.codes), strict=True)
            code = _combination([level.code for level in levels], counts, known)
        return self._or_average(code, levels, effect.count)

    def _level(self, source: Source, levels: Sequence[str], has_missing: bool) -> Level:
        level = self._row.level(source, levels[:-1] if has_missing else levels)
        if has_missing and level.given:
            return Level(coalesce(level.code, if_null(level.given, len(levels) - 1)), None, True)
        return level

    def _or_average(self, code: Node, levels: Sequence[Level], average: int) -> Node:
        """A row that may lack a level has the average, if no training row lacked one."""
        if self._averages:
            code = coalesce(code, average)
        for _, given, is_optional in levels:
            if given and self._averages and not is_optional:
                code = unless_null(given, code)
            elif is_optional and given and self._recipe.shares and not self._averages:
                code = coalesce(code, if_null(given, average))
        return code


def group_code(recipe: Recipe, by: Sequence[str], labels: Sequence[Label]) -> Node:
    """Return the place of the row's group among the labels, or null."""
    row, codes, counts, known = Row(recipe), [], [], []
    for name, own in zip(by, zip(*labels, strict=True), strict=True):
        places = {level: k for k, level in enumerate(dict.fromkeys(own))}
        codes.append(row.level_in(name, list(places))[0])
        counts.append(len(places))
        known.append(map(places.__getitem__, own))
    return codes[0] if len(by) == 1 else _combination(codes, counts, zip(*known, strict=True))


def _combination(
    codes: Sequence[Node], counts: Sequence[int], known: Iterable[Sequence[int]]
) -> Node:
    """Find a row's codes among the known combinations. A double holds them, as its digits."""
    if math.prod(counts) >= EXACT:
        raise OptionError("Some columns have too many possible combinations of levels for a query.")
    steps = [float(math.prod(counts[k + 1 :])) for k in range(len(counts))]
    numbers: dict[Key, int] = {math.sumprod(one, steps): k for k, one in enumerate(known)}
    return find(numbers, reduce(Node.__add__, map(Node.__mul__, codes, steps, strict=True)))


def coefficient_count(fits: Sequence[Fit]) -> int:
    return sum(len(fit.coef) + sum(map(len, fit.effects)) for fit in fits)


def _of_columns(columns: Sequence[Node]) -> _Axis:
    return _Axis(range(len(columns)), [Pick(k, None, x) for k, x in enumerate(columns)])


def _crossed(left: Pick, right: Pick, step: int) -> Pick:
    code, weight = right.code, right.weight
    if left.code is not None:
        code = left.code * step + (code or 0)
    if left.weight is not None:
        weight = left.weight * (weight or 1)
    return Pick(left.first * step + right.first, code, weight)
