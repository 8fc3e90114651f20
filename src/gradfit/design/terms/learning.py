"""From a plan and the training rows to a recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gradfit.design.terms.coding import coded_terms, refuse_lone_conditions
from gradfit.design.terms.factors import Number, learn_factor
from gradfit.design.terms.formula import Plan
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Columns, Source
from gradfit.design.terms.term import Factor, Term, term_of
from gradfit.design.terms.transforms import Spanning
from gradfit.errors import DataError, OptionError
from gradfit.tables.column import Column
from gradfit.tables.reading import Conventions
from gradfit.text import shown


def learn_recipe(
    plan: Plan,
    columns: Columns,
    unpenalised: frozenset[str] | None,
    na: Sequence[str],
    conventions: Conventions,
    learnt: Mapping[Source, Source] = frozendict(),
) -> Recipe:
    """Learn every factor from the training `columns`, and code the terms.

    `unpenalised` names the factors that are free of a penalty, and is None if there is no penalty.
    `learnt` replaces any source of the plan whose transforms have learnt from blocks already.
    """
    target = _learn_target(learnt.get(plan.target, plan.target), columns) if plan.target else None
    factors, terms = _learn_terms(plan, columns, unpenalised, learnt)
    variables = {name: column.variable for name, column in columns.items()}
    recipe = Recipe(variables, target, factors, terms, plan.intercept, list(na), conventions)
    if recipe.intercept and "Intercept" in variables and "Intercept" in recipe.inputs:
        raise DataError(
            "The column 'Intercept' has the name of the model's own. Rename it, or use --drop."
        )
    if not recipe.width + recipe.intercept:
        raise OptionError("The model has no terms at all.")
    recipe.refuse_too_wide()
    return recipe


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
) -> tuple[list[Factor], list[Term]]:
    factors: dict[Source, Factor] = {}
    spanning, conditions = set[Source](), set[Source]()
    for planned in dict.fromkeys(source for term in plan.terms for source in term):
        source, value = learnt.get(planned, planned).learn(columns)
        factors[planned] = factor = learn_factor(source, value, plan.is_formula)
        if factor.levels or isinstance(value, Spanning):
            spanning.add(planned)
        elif not source.is_column and isinstance(value, Column) and value.kind == "flag":
            conditions.add(planned)
    refuse_lone_conditions(plan, spanning, conditions)
    reduced = {
        source: replace(factors[source], reduced=True)
        for source in spanning
        if _has_base(factors[source], unpenalised)
    }
    coded = factors | reduced
    return list(factors.values()), [
        term_of([(coded if may_reduce else factors)[source] for source, may_reduce in term])
        for term in coded_terms(plan, spanning)
    ]


def _has_base(factor: Factor, unpenalised: frozenset[str] | None) -> bool:
    """A penalty draws the levels towards the base, so it has one only if that is no accident."""
    is_penalised = unpenalised is not None and factor.text not in unpenalised
    return not is_penalised or len(factor.levels) <= 2 or factor.has_chosen_base
