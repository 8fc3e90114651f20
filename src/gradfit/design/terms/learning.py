"""From a plan and the training rows to a recipe whose design has full rank.

A factor spans the constant if its columns add up to one, as those of a category or of a natural
spline do. It leaves one out only where another term, or the intercept, takes its place.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from gradfit.design.terms.coding import coded_terms
from gradfit.design.terms.effect import Effect
from gradfit.design.terms.formula import Plan, Product, written
from gradfit.design.terms.knots import Sample
from gradfit.design.terms.layout import refuse_too_wide
from gradfit.design.terms.periods import Periods, marks_periods
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.smooth import Coordinate, learn_smooth
from gradfit.design.terms.smoothing import Smoothing
from gradfit.design.terms.sources import (
    Categories,
    Columns,
    ColumnSource,
    Source,
    as_column,
    gathering,
)
from gradfit.design.terms.term import Factor, Flag, Number, Place, Term, learn_factor, term_of
from gradfit.design.terms.times import Clock
from gradfit.design.terms.transforms import Spanning
from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import Codes, Floats
from gradfit.tables.column import Column
from gradfit.tables.reading import Conventions
from gradfit.text import counted, listed, shown

# A category with more levels than the first of these becomes a fixed effect, since a coefficient
# for each is slow and of little use. Beside it, so does any with more than the second.
MANY_LEVELS, SEVERAL_LEVELS = 1000, 100


def absorbed_categories(
    plan: Plan, columns: Columns, learnt: Mapping[Source, Source]
) -> list[Source]:
    """Return the terms that have so many levels in the training `columns` as to become effects."""
    large: dict[Source, Column] = {}
    for source, *others in plan.terms:
        has_many = source.is_column and len(columns[source.text].levels) > SEVERAL_LEVELS
        if not others and (has_many or source.text.startswith("C(")):
            value = learnt.get(source, source).learn(columns).value
            value = value.column if isinstance(value, Categories) else value
            if isinstance(value, Column) and len(value.levels) > SEVERAL_LEVELS:
                large[source] = value
    if not any(len(column.levels) > MANY_LEVELS for column in large.values()):
        return []
    counts = {source: len(column.present[0]) for source, column in large.items()}
    has_many = max(counts.values()) > MANY_LEVELS
    return [source for source, count in counts.items() if has_many and count > SEVERAL_LEVELS]


def learn_effects(
    plan: Plan,
    absorbed: Sequence[Source],
    columns: Columns,
    place: Place,
    frequencies: Floats | None,
) -> list[tuple[Effect, Codes]]:
    """Learn each fixed effect from all the training `columns`, and give those rows' codes."""
    automatic = dict.fromkeys((as_column(source),) for source in absorbed)
    planned, gather = dict.fromkeys([*plan.effects, *automatic]), gathering(columns, frequencies)
    return [
        Effect.learn(
            [one.learn(columns, gather).source if one.learns else one for one in sources],
            columns,
            place,
            is_automatic=sources not in plan.effects,
        )
        for sources in planned
    ]


def learn_recipe(
    plan: Plan,
    columns: Columns,
    unpenalised: frozenset[str] | None,
    na: Sequence[str],
    conventions: Conventions,
    learnt: Mapping[Source, Source] = frozendict(),
    absorbed: Sequence[Source] = (),
    samples: Mapping[Coordinate, Sample] = frozendict(),
) -> Recipe:
    """Learn every factor from the training `columns`, and code the terms.

    `unpenalised` names the factors that are free of a penalty, and is None if there is no penalty.
    `learnt` replaces any source of the plan whose transforms have learnt from blocks already.
    The `absorbed` terms are left for `learn_effects`, and so are the plan's own effects.
    The `samples` give smooth terms their knots.
    """
    target = _learn_target(learnt.get(plan.target, plan.target), columns) if plan.target else None
    # Fixed effects span the constant, so they take the place of an intercept.
    has_effects = bool(plan.effects or absorbed)
    coding = replace(plan, intercept=True) if has_effects else plan
    learn = partial(_learn_terms, coding, columns, unpenalised, learnt, absorbed, samples)
    factors, terms = learn([], plan.terms)
    intercept = plan.intercept and not has_effects
    variables = {name: column.variable for name, column in columns.items()}
    recipe = Recipe(variables, target, factors, terms, intercept, list(na), conventions)
    if plan.instruments:
        recipe = _with_instruments(recipe, plan, partial(learn, plan.terms))
    if clocks := _learn_clocks(plan, columns):
        recipe = replace(recipe, clocks=clocks)
    if recipe.intercept and "Intercept" in variables and "Intercept" in recipe.inputs:
        raise DataError(
            "The column 'Intercept' has the name of the model's own. Rename it, or use "
            "drop='Intercept'."
        )
    if not (recipe.width or intercept or has_effects):
        raise OptionError("The model has no terms at all.")
    refuse_too_wide(recipe.fitted_terms, unpenalised)
    return recipe


def _with_instruments(
    controls: Recipe,
    plan: Plan,
    learn: Callable[[Sequence[Product]], tuple[list[Factor], list[Term]]],
) -> Recipe:
    """Add the endogenous terms and the instruments, each of which is coded beside the controls."""

    def reading(recipe: Recipe) -> Recipe:
        """Keep only the columns that the recipe's own terms, effects and target use."""
        sources = [*plan.effect_sources, recipe.target.source] if recipe.target else []
        used = {*recipe.inputs, *(name for source in sources for name in source.columns)}
        return replace(recipe, variables={k: v for k, v in recipe.variables.items() if k in used})

    factors, terms = learn(plan.instruments)
    instruments = replace(controls, target=None, factors=factors, terms=terms, intercept=False)
    factors, terms = learn(plan.endogenous)
    known = {factor.source for factor in controls.factors}
    recipe = replace(
        controls,
        factors=controls.factors + [factor for factor in factors if factor.source not in known],
        terms=controls.terms + terms,
        endogenous_terms=len(terms),
        instruments=reading(instruments),
    )
    if not (endogenous := recipe.endogenous):
        raise DataError(
            f"Nothing is left of {listed(map(written, plan.endogenous))} to instrument, since it "
            "has only one level or the controls include it."
        )
    if instruments.width < len(endogenous):
        raise DataError(
            f"There are too few instruments for {listed(endogenous)}. Each of those columns needs "
            f"one, and there is a total of {counted(instruments.width, 'column')} in "
            f"{listed(map(written, plan.instruments))}."
        )
    return reading(recipe)


def _learn_clocks(plan: Plan, columns: Columns) -> dict[str, Clock]:
    sources = chain(*plan.terms, *plan.endogenous, *plan.effects)
    names = sorted({name for source in sources for name in source.clocked} & columns.keys())
    return {name: clock for name in names if (clock := Clock.learn(columns[name]))}


def _learn_target(source: Source, columns: Columns) -> Number:
    source, value = source.learn(columns)
    is_numbers = isinstance(value, Column) and value.kind != "text"
    if not (is_numbers and isinstance(target := learn_factor(source, value, False), Number)):
        raise DataError(f"The target {shown(source.text)} must be one column of numbers.")
    return target


def _learn_terms(
    plan: Plan,
    columns: Columns,
    unpenalised: frozenset[str] | None,
    learnt: Mapping[Source, Source],
    absorbed: Sequence[Source],
    samples: Mapping[Coordinate, Sample],
    earlier: Sequence[Product],
    products: Sequence[Product],
) -> tuple[list[Factor], list[Term]]:
    """Learn the factors of the `products`, and code them as if they followed the `earlier`."""
    if products is not plan.terms:
        plan = replace(plan, terms=[*earlier, *products])
    factors: dict[Source, Factor] = {}
    spanning, conditions = set(absorbed), set[Source]()
    kept = [term for term in plan.terms if len(term) > 1 or term[0] not in absorbed]
    has_periods = False
    for planned in dict.fromkeys(chain.from_iterable(kept)):
        if isinstance(planned, Smoothing):
            factors[planned] = learn_smooth(planned, columns, learnt, samples)
            continue
        source, value = (learnt.get(planned, planned) if learnt else planned).learn(columns)
        periods = None if source.is_column else Periods.learn(source, value, True)
        factors[planned] = factor = periods or learn_factor(source, value, plan.is_formula)
        has_periods |= periods is not None
        if (factor.levels and not factor.reduced) or isinstance(value, Spanning):
            spanning.add(planned)
        elif not source.is_column and isinstance(value, Column) and value.kind == "flag":
            conditions.add(planned)
    plan, numbers = _with_flags_as_numbers(plan, factors, conditions) if has_periods else (plan, {})
    _refuse_lone_conditions(plan, spanning, conditions)
    reduced = {
        source: replace(factors[source], reduced=True)
        for source in spanning & factors.keys()
        if _has_base(factors[source], unpenalised)
    }
    whole = factors | numbers
    coded = whole | reduced
    first = sorted(plan.terms[: len(earlier)], key=len)
    last = sorted(plan.terms[len(earlier) :], key=len)
    before = coded_terms(first, plan.intercept, spanning) if first else []
    terms = [
        term_of([(coded if may_reduce else whole)[source] for source, may_reduce in term])
        for term in coded_terms(first + last, plan.intercept, spanning)[len(before) :]
        if len(term) > 1 or term[0][0] not in absorbed
    ]
    if has_periods:
        _refuse_repeated_names(terms)
    if earlier:
        own = set(chain.from_iterable(products))
        factors = {source: factor for source, factor in factors.items() if source in own}
    return list(factors.values()), terms


def _with_flags_as_numbers(
    plan: Plan, factors: Mapping[Source, Factor], conditions: set[Source]
) -> tuple[Plan, dict[Source, Factor]]:
    """Beside periods a flag is 1 and 0, so the coding sees a number in its place.

    Return the plan that has those stand-ins, and the factor of each.
    """
    numbers: dict[Source, Factor] = {}

    def stand_in(source: Source) -> Source:
        if not (isinstance(factor := factors[source], Flag) or source in conditions):
            return source
        number = ColumnSource(f"`{source.text}` as a number")
        numbers[number] = replace(factor, reduced=isinstance(factor, Flag))
        return number

    terms = [
        tuple(map(stand_in, term)) if any(map(marks_periods, term)) else term for term in plan.terms
    ]
    return (replace(plan, terms=terms) if numbers else plan), numbers


def _refuse_repeated_names(terms: Sequence[Term]) -> None:
    owners: dict[str, Term] = {}
    for term in terms:
        for name in term.names:
            if (other := owners.setdefault(name, term)) is not term:
                raise OptionError(
                    f"{shown(other.text)} and {shown(term.text)} both have the column "
                    f"{shown(name)}. Leave one of them out."
                )


def _has_base(factor: Factor, unpenalised: frozenset[str] | None) -> bool:
    """A penalty draws the levels towards the base, so it has one only if that is no accident."""
    is_penalised = unpenalised is not None and factor.text not in unpenalised
    return not is_penalised or len(factor.levels) <= 2 or factor.has_chosen_base


def _refuse_lone_conditions(plan: Plan, spanning: set[Source], conditions: set[Source]) -> None:
    """R takes a condition for two levels, and formulaic for 1 and 0.

    They give one fit only if the model also has each of its terms without the condition.
    """
    if not conditions:
        return
    terms = [set(term) for term in plan.terms] + [set[Source]()] * plan.intercept
    for term in plan.terms:
        for source in filter(conditions.__contains__, term):
            margin = set(term) - {source}
            if not any(margin <= other and other - margin <= spanning for other in terms):
                raise OptionError(
                    f"In the term {shown(written(term))}, {source.text} could be two levels, as in "
                    f"R, or 1 and 0. Write C({source.text}) for the levels, or "
                    f"I(1 * {source.text}) for the numbers."
                )
