"""A recipe as a model file holds it: the conversion both ways, and the checks on reading."""

from gradfit.design.terms.recipe import MAX_LEVELS, MAX_WIDTH, Factor, Recipe, Use
from gradfit.results.file_format import schema
from gradfit.tables.column import Conventions, Variable


def encode_recipe(recipe: Recipe) -> schema.Recipe:
    return schema.Recipe(
        variables={
            name: schema.Variable(variable.kind, variable.unit, variable.habit)
            for name, variable in recipe.variables.items()
        },
        target=_encode_factor(recipe.target) if recipe.target else None,
        factors=[_encode_factor(factor) for factor in recipe.factors],
        terms=[[schema.Use(use.factor, use.reduced) for use in term] for term in recipe.terms],
        intercept=recipe.intercept,
        na=recipe.na,
        conventions=encode_conventions(recipe.conventions),
    )


def decode_recipe(saved: schema.Recipe, width: int) -> Recipe:
    """Raise `ValueError` unless the recipe is consistent and gives `width` columns."""
    recipe = Recipe(
        variables={
            name: Variable(kind=variable.kind, unit=variable.unit, habit=variable.habit)
            for name, variable in saved.variables.items()
        },
        target=_decode_factor(saved.target) if saved.target else None,
        factors=[_decode_factor(factor) for factor in saved.factors],
        terms=[[Use(use.factor, use.reduced) for use in term] for term in saved.terms],
        intercept=saved.intercept,
        na=saved.na,
        conventions=decode_conventions(saved.conventions),
    )
    _check(recipe, width)
    return recipe


def encode_conventions(conventions: Conventions) -> schema.Conventions:
    return schema.Conventions(
        conventions.encoding,
        conventions.first_year,
        conventions.verbatim,
        conventions.any_case,
        conventions.is_exact,
    )


def decode_conventions(saved: schema.Conventions) -> Conventions:
    return Conventions(
        encoding=saved.encoding,
        first_year=saved.first_year,
        verbatim=saved.verbatim,
        any_case=saved.any_case,
        is_exact=saved.is_exact,
    )


def _encode_factor(factor: Factor) -> schema.Factor:
    return schema.Factor(
        factor.text,
        factor.is_column,
        factor.levels,
        factor.parts,
        factor.origin,
        factor.states,
        factor.is_flag,
    )


def _decode_factor(saved: schema.Factor) -> Factor:
    return Factor(
        text=saved.text,
        is_column=saved.is_column,
        levels=saved.levels,
        parts=saved.parts,
        origin=saved.origin,
        states=saved.states,
        is_flag=saved.is_flag,
    )


def _check(recipe: Recipe, width: int) -> None:
    for k, factor in enumerate([*recipe.factors, *filter(None, [recipe.target])]):
        if set(factor.columns) - recipe.variables.keys() or factor.count(False) > MAX_LEVELS:
            raise ValueError(f"an unknown column, or too many levels - at `$.recipe.factors[{k}]`")
        if factor.is_flag and len(factor.levels or ()) != 2:
            raise ValueError(f"a flag without its two levels - at `$.recipe.factors[{k}]`")
        if factor.parts is not None and (factor.origin is not None or factor.levels is not None):
            raise ValueError(f"parts beside levels or a date - at `$.recipe.factors[{k}]`")
        if (
            factor.is_column
            and factor.levels is None
            and (recipe.variables[factor.text].kind == "date") != (factor.origin is not None)
        ):
            raise ValueError(f"a date without its origin - at `$.recipe.factors[{k}]`")
    for k, term in enumerate(recipe.terms):
        if not term or not all(0 <= use.factor < len(recipe.factors) for use in term):
            raise ValueError(f"an unknown factor - at `$.recipe.terms[{k}]`")
        reduced = (recipe.factors[use.factor] for use in term if use.reduced)
        if not all(factor.levels or factor.parts for factor in reduced):
            raise ValueError(f"a factor with no column to leave out - at `$.recipe.terms[{k}]`")
    if len(recipe.terms) > MAX_WIDTH or recipe.width > MAX_WIDTH or recipe.width != width:
        raise ValueError("the terms are not those of the recipe - at `$.terms`")
