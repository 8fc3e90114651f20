"""A recipe as a model file holds it: the conversion both ways, and the checks on reading.

The file has one record for every kind of factor, and the fields that are set show which kind it is.
"""

import math
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
from msgspec import UNSET

from gradfit.design.terms.averaging import Shares, may_be_unseen
from gradfit.design.terms.layout import MAX_WIDTH
from gradfit.design.terms.periods import Periods, marks_periods
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.scales import Scale
from gradfit.design.terms.smooth import Knots, SmoothTerm
from gradfit.design.terms.smoothing import MAX_KNOTS, Smoothing
from gradfit.design.terms.sources import Absence
from gradfit.design.terms.term import (
    MAX_LEVELS,
    Category,
    Date,
    Expansion,
    Factor,
    Flag,
    Number,
    Term,
    term_of,
)
from gradfit.design.terms.times import DAY_MINUTES, Clock
from gradfit.errors import OptionError
from gradfit.options import ReadingOptions
from gradfit.results.file_format import schema
from gradfit.results.file_format.effects import decode_effect, decode_source, encode_effect
from gradfit.tables.column import Variable
from gradfit.tables.reading import Conventions


def encode_recipe(recipe: Recipe) -> schema.Recipe:
    places, scale = {factor.source: k for k, factor in enumerate(recipe.factors)}, recipe.scale
    return schema.Recipe(
        variables={
            name: schema.Variable(variable.kind, variable.unit, variable.locale_format)
            for name, variable in recipe.variables.items()
        },
        target=_encode_factor(recipe.target) if recipe.target else None,
        factors=[_encode_factor(factor) for factor in recipe.factors],
        terms=[
            [schema.Use(places[factor.source], factor.reduced) for factor in term.factors]
            for term in recipe.terms
        ],
        intercept=recipe.intercept,
        na=recipe.na,
        conventions=encode_conventions(recipe.conventions),
        effects=list(map(encode_effect, recipe.effects)),
        scale=scale.name if scale else None,
        ceiling=scale.ceiling if scale and scale.ceiling < math.inf else UNSET,
        clocks={name: schema.Clock(*clock) for name, clock in recipe.clocks.items()},
        fills=None if recipe.fills is None else dict(recipe.fills),
        unseen=recipe.unseen,
        shares=None if recipe.shares is None else _encode_shares(recipe, recipe.shares),
        endogenous_terms=recipe.endogenous_terms,
        instruments=_encode_instruments(recipe.instruments) if recipe.instruments else None,
    )


def decode_recipe(saved: schema.Recipe, width: int | None) -> Recipe:
    """Raise `ValueError` unless the recipe is consistent and gives any `width` of columns."""
    variables = {
        name: Variable(variable.kind, variable.unit, variable.habit)
        for name, variable in saved.variables.items()
    }
    factors = [_decode_factor(factor, variables, k) for k, factor in enumerate(saved.factors)]
    if len({factor.source for factor in factors}) < len(factors):
        raise ValueError("a factor that comes twice - at `$.recipe.factors`")
    target = _decode_factor(saved.target, variables, len(factors)) if saved.target else None
    if not isinstance(target, Number | None):
        raise ValueError("a target that is not a number - at `$.recipe.target`")
    terms = [_decode_term(uses, factors, k) for k, uses in enumerate(saved.terms)]
    conventions = decode_conventions(saved.conventions)
    effects = tuple(decode_effect(effect, variables, k) for k, effect in enumerate(saved.effects))
    if effects and saved.intercept:
        raise ValueError("an intercept beside fixed effects - at `$.recipe.intercept`")
    recipe = Recipe(
        variables,
        target,
        factors,
        terms,
        saved.intercept,
        saved.na,
        conventions,
        effects,
        scale=Scale(saved.scale, saved.ceiling or math.inf) if saved.scale else None,
        clocks={name: _decode_clock(clock) for name, clock in saved.clocks.items()},
        fills=saved.fills,
        unseen=saved.unseen,
        endogenous_terms=saved.endogenous_terms,
        instruments=_decode_instruments(saved),
    )
    if not 0 <= recipe.endogenous_terms <= len(terms) or bool(recipe.endogenous) != bool(
        saved.instruments
    ):
        raise ValueError("not both endogenous terms and instruments - at `$.recipe.instruments`")
    if recipe.clocks and recipe.clocks.keys() - {*recipe.inputs}:
        raise ValueError("a clock of an unknown column - at `$.recipe.clocks`")
    if len(terms) > MAX_WIDTH or recipe.width > MAX_LEVELS or width not in (None, recipe.width):
        raise ValueError("the terms are not those of the recipe - at `$.terms`")
    filled = {name for name in recipe.optional if variables[name].kind != "text"}
    if saved.fills is not None and not filled <= saved.fills.keys() <= variables.keys():
        raise ValueError("values that are not those of the columns - at `$.recipe.fills`")
    if any(variables[name].kind == "text" for name in saved.fills or ()):
        raise ValueError("a value for a column of text - at `$.recipe.fills`")
    if saved.shares is None and (saved.fills is not None or saved.unseen == "average"):
        raise ValueError("no shares to average by - at `$.recipe.shares`")
    return (
        recipe
        if saved.shares is None
        else replace(recipe, shares=_decode_shares(saved.shares, recipe))
    )


def _encode_instruments(instruments: Recipe) -> schema.Instruments:
    saved = encode_recipe(instruments)
    return schema.Instruments(saved.variables, saved.factors, saved.terms)


def _decode_instruments(saved: schema.Recipe) -> Recipe | None:
    if not (own := saved.instruments):
        return None
    bare = schema.Recipe(
        own.variables, None, own.factors, own.terms, False, saved.na, saved.conventions
    )
    try:
        return decode_recipe(bare, None)
    except ValueError as error:
        raise ValueError(re.sub(r"`\$(\.recipe)?", "`$.recipe.instruments", str(error))) from None


def _encode_shares(recipe: Recipe, shares: Shares) -> list[bytes]:
    arrays = [*(shares.categories[source] for source in recipe.averaged), *shares.effects]
    return [array.astype("<f8").tobytes() for array in arrays]


def _decode_shares(saved: list[bytes], recipe: Recipe) -> Shares:
    categories, at = recipe.averaged, "at `$.recipe.shares`"
    counts = [len(category.levels) for category in categories.values()]
    if list(map(len, saved)) != [8 * n for n in (*counts, *(one.count for one in recipe.effects))]:
        raise ValueError(f"shares that are not those of the levels - {at}")
    if any(
        len(part.levels) != len(categories[part.source].levels)
        for part in recipe.parts
        if may_be_unseen(part)
    ):
        raise ValueError(f"a category whose terms differ in their levels - {at}")
    shares = [np.frombuffer(values, "<f8") for values in saved]
    if not all(((one >= 0) & (one <= 1)).all() and math.isclose(one.sum(), 1) for one in shares):
        raise ValueError(f"shares that do not add up to one - {at}")
    return Shares(dict(zip(categories, shares, strict=False)), tuple(shares[len(categories) :]))


def encode_conventions(conventions: Conventions) -> schema.Conventions:
    return schema.Conventions(
        conventions.encoding,
        conventions.first_year,
        conventions.verbatim,
        conventions.any_case,
        conventions.is_exact,
        conventions.separator,
        conventions.header,
        conventions.sheet,
        conventions.numbered,
    )


def decode_conventions(saved: schema.Conventions) -> Conventions:
    try:
        ReadingOptions(separator=saved.separator, header=saved.header)
    except OptionError:
        raise ValueError("a layout that no file has - at `$.recipe.conventions`") from None
    return Conventions(
        encoding=saved.encoding,
        first_year=saved.first_year,
        verbatim=saved.verbatim,
        any_case=saved.any_case,
        is_exact=saved.is_exact,
        separator=saved.separator,
        header=saved.header,
        sheet=saved.sheet,
        numbered=saved.numbered,
    )


def _decode_clock(saved: schema.Clock) -> Clock:
    if not (-DAY_MINUTES <= saved.least <= saved.most <= DAY_MINUTES and saved.first <= saved.last):
        raise ValueError("a range that is no zone's - at `$.recipe.clocks`")
    return Clock(saved.least, saved.most, saved.first, saved.last)


def _encode_factor(factor: Factor) -> schema.Factor:
    if isinstance(factor, SmoothTerm):
        margins = list(map(_encode_margin, factor.margins))
        return schema.Factor(factor.text, False, None, None, None, [], False, margins, factor.shape)
    # A new kind of term would otherwise be saved as the kind that it derives from.
    kinds = Number, Date, Expansion, Category, Flag, Periods
    assert type(factor) in kinds, "This term has no saved form."
    source = factor.source
    return schema.Factor(
        text=source.text,
        is_column=source.is_column,
        levels=list(factor.levels) if isinstance(factor, Category) else None,
        parts=factor.size if isinstance(factor, Expansion) else None,
        origin=factor.origin if isinstance(factor, Date) else None,
        states=list(map(list, source.states)),
        is_flag=isinstance(factor, Flag),
        has_missing=isinstance(factor, Category) and factor.has_missing,
        absent=list(source.names) if isinstance(source, Absence) else None,
        references=list(factor.places) if isinstance(factor, Periods) else None,
    )


def _decode_factor(saved: schema.Factor, variables: dict[str, Variable], k: int) -> Factor:
    at = f"at `$.recipe.factors[{k}]`"
    if saved.margins is not None or saved.shape is not None:
        try:
            return _decode_smooth(saved, variables)
        except ValueError as error:
            raise ValueError(f"{error} - {at}") from None
    if saved.absent and (saved.is_column or saved.levels is not None or saved.parts is not None):
        raise ValueError(f"an indicator that is not one number - {at}")
    source = Absence(tuple(saved.absent)) if saved.absent else decode_source(saved)
    size = (saved.parts or 1) if saved.levels is None else len(saved.levels)
    if source.columns.keys() - variables.keys() or size > MAX_LEVELS:
        raise ValueError(f"an unknown column, or too many levels - {at}")
    if saved.is_flag and len(saved.levels or ()) != 2:
        raise ValueError(f"a flag without its two levels - {at}")
    if saved.parts is not None and (saved.origin is not None or saved.levels is not None):
        raise ValueError(f"parts beside levels or a date - {at}")
    if marks_periods(source) or saved.references is not None:
        levels, places = tuple(saved.levels or ()), saved.references
        if not (marks_periods(source) and places is not None and len(places) < len(levels)):
            raise ValueError(f"periods without their call, levels or references - {at}")
        if not all(a < b for a, b in pairwise([-1, *places, len(levels)])):
            raise ValueError(f"references that are not among the periods - {at}")
        return Periods(source, levels, saved.has_missing, tuple(places), reduced=bool(places))
    if saved.levels is not None:
        return (Flag if saved.is_flag else Category)(source, tuple(saved.levels), saved.has_missing)
    if saved.is_column and (variables[saved.text].kind == "date") != (saved.origin is not None):
        raise ValueError(f"a date without its origin - {at}")
    if saved.parts is not None:
        return Expansion(source, size)
    return Number(source) if saved.origin is None else Date(source, saved.origin)


def _encode_margin(margin: Knots | Category) -> schema.Margin:
    source, has_knots = margin.source, isinstance(margin, Knots)
    return schema.Margin(
        text=source.text,
        is_column=source.is_column,
        states=list(map(list, source.states)),
        levels=None if has_knots else list(margin.levels),
        is_flag=isinstance(margin, Flag),
        knots=list(margin.knots) if isinstance(margin, Knots) else None,
        period=margin.period if isinstance(margin, Knots) else None,
        is_date=isinstance(margin, Knots) and margin.is_date,
        has_missing=isinstance(margin, Category) and margin.has_missing,
    )


def _decode_smooth(saved: schema.Factor, variables: dict[str, Variable]) -> SmoothTerm:
    source = Smoothing(saved.text)
    if saved.margins is None or source.columns.keys() - variables.keys():
        raise ValueError("a smooth term with no margins, or with an unknown column")
    # Each margin must be found in the text, after the one before it.
    asked = ((one.source.text, one.source.is_column, one.period) for one in source.margins)
    if not all((one.text, one.is_column, one.period) in asked for one in saved.margins):
        raise ValueError("a margin that its term does not name")
    term = SmoothTerm(source, tuple(map(_decode_margin, saved.margins)), saved.shape)
    if saved.shape and not any(axis.kind == "line" for axis in term.axes):
        raise ValueError("a shape with no line to hold along")
    return term


def _decode_margin(saved: schema.Margin) -> Knots | Category:
    source, levels, knots = decode_source(saved), saved.levels, saved.knots
    if levels is not None and knots is None and saved.period is None:
        if not 2 <= len(set(levels)) == len(levels) <= (2 if saved.is_flag else MAX_LEVELS):
            raise ValueError("too few or too many levels, or one that comes twice")
        return (Flag if saved.is_flag else Category)(source, tuple(levels), saved.has_missing)
    if levels is not None or knots is None or not 2 <= len(knots) <= MAX_KNOTS:
        raise ValueError(f"a margin needs either levels, or from 2 to {MAX_KNOTS} knots")
    margin = Knots(source, tuple(knots), saved.period, saved.is_date)
    if not all(0 < after - before < math.inf for before, after in pairwise(margin.edges.tolist())):
        raise ValueError("knots that do not ascend within their period")
    return margin


def _decode_term(uses: list[schema.Use], factors: list[Factor], k: int) -> Term:
    at = f"at `$.recipe.terms[{k}]`"
    if not uses or not all(0 <= use.factor < len(factors) for use in uses):
        raise ValueError(f"an unknown factor - {at}")
    if len(uses) > 1 and any(isinstance(factors[use.factor], SmoothTerm) for use in uses):
        raise ValueError(f"a smooth term in an interaction - {at}")
    reduced = (factors[use.factor] for use in uses if use.reduced)
    if not all(factor.levels or isinstance(factor, Expansion) for factor in reduced):
        raise ValueError(f"a factor with no column to leave out - {at}")
    if any(factors[use.factor].reduced and not use.reduced for use in uses):
        raise ValueError(f"a reference that is not left out - {at}")
    return term_of([replace(factors[use.factor], reduced=use.reduced) for use in uses])
