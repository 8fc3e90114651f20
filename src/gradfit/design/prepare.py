"""From a table in memory and the user's choices to a recipe, and to the rows in each role."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gradfit.design.clusters import numbered
from gradfit.design.conditions import found_in, meeting
from gradfit.design.holdout import holdout_for, ordering
from gradfit.design.matrix import Design, in_sample, plotted_rows
from gradfit.design.planning import Choices, plan_for
from gradfit.design.prepared import TRAIN, Prepared
from gradfit.design.roles import account_of, not_aside, roles_of, selected, set_aside
from gradfit.design.selection import reason_in
from gradfit.design.terms.expressions import States
from gradfit.design.terms.formula import Plan, Source
from gradfit.design.terms.recipe import Columns, Place, Recipe, learn_target, learn_terms
from gradfit.errors import DataError, OptionError
from gradfit.rows import Rows, rows_for
from gradfit.rows.checks import relative_weights
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.budget import fits
from gradfit.runtime.blocks.series import Series
from gradfit.tables.column import label
from gradfit.tables.table import Table, TooLarge
from gradfit.text import listed, shown


@dataclass
class InMemory(Prepared):
    designs: dict[str, Design]

    def rows(self, role: str, n_jobs: int | None) -> Rows:
        design = self.designs[role]
        return rows_for(
            design.X,
            design.y,
            relative_weights(design.weights, "weights"),
            intercept=self.recipe.intercept,
            clusters=None if design.clusters is None else numbered(design.clusters),
            names=self.recipe.names,
            n_jobs=n_jobs,
        )

    def each(self, works: Mapping[str, Callable[[Design], Any]]) -> dict[str, list[Any]]:
        return {role: [work(self.designs[role])] for role, work in works.items()}

    def series(self, role: str, work: Callable[[Design], Floats], count: int) -> list[Series]:
        return list(map(Series, work(self.designs[role])))

    def plotted(self, role: str) -> Design:
        design = self.designs[role]
        rows = plotted_rows(len(design.y))
        return replace(
            design,
            X=[],
            y=design.y[rows],
            weights=None if design.weights is None else design.weights[rows],
            columns={name: column[rows] for name, column in design.columns.items()},
            clusters=None,
            place=in_sample,
        )


def prepare(table: Table, choices: Choices, complete: bool) -> Prepared:
    """`complete` assumes that no value is missing, for a caller who will find out if one is."""
    if not table.n:
        raise DataError(f"{table.source} has no rows.")
    inside = None if choices.where is None else meeting(table, choices.where)
    order = Series(ordering(table, choices.holdout_by, inside)) if choices.holdout_by else None
    holdout = holdout_for(table.n if inside is None else int(inside.sum()), choices, order)
    aside = set_aside(inside, *holdout.chosen(table, inside, 0, 0))
    training = not_aside(aside)
    reason = partial(reason_in, table, slice(None) if training is None else training, complete)
    plan, left_out = plan_for(table, choices, reason)
    selection = selected(table, plan, choices)
    complete = complete and not np.isnan(selection.extras.get("cluster", 0.0)).any()
    roles, counts = roles_of(selection, aside, complete)
    counts.refuse_no_training()
    counts.found = found_in(table, choices.where)
    columns, _, place = selection.at(roles[TRAIN])
    refuse_text_target(plan.target, columns, place)
    recipe = learn_recipe(plan, columns, choices, table, {})
    made = recipe.row_values - (0 if aside or counts.incomplete else recipe.plain_columns)
    if not fits(8 * table.n * made, table.reading.memory):
        raise TooLarge
    designs = {role: selection.design(recipe, rows, role == TRAIN) for role, rows in roles.items()}
    for role in [role for role in designs if role != TRAIN]:
        designs[role].refuse_infinite(recipe)
        counts.unseen[role] = designs[role].unseen
    notes = table.notes + notes_on_codes(columns)
    account = account_of(table, table.n, choices, counts, left_out, notes, table.skipped)
    return InMemory(recipe, account, {role: len(own.y) for role, own in designs.items()}, designs)


def learn_recipe(
    plan: Plan,
    columns: Columns,
    choices: Choices,
    header: Table,
    states: dict[Source, States],
) -> Recipe:
    """From the training rows. What transforms learn may have been learnt already, as `states`."""
    target = learn_target(plan.target, columns, states) if plan.target else None
    factors, terms = learn_terms(plan, columns, choices.unpenalised, states)
    variables = {name: column.variable for name, column in columns.items()}
    any_case = [name for name, column in columns.items() if column.any_case]
    na, conventions = list(header.reading.na), header.conventions(list(columns), any_case)
    recipe = Recipe(variables, target, factors, terms, plan.intercept, na, conventions)
    if recipe.intercept and "Intercept" in variables and "Intercept" in recipe.inputs:
        raise DataError(
            "The column 'Intercept' has the name of the model's own. Rename it, or use --drop."
        )
    if not recipe.width + recipe.intercept:
        raise OptionError("The model has no terms at all.")
    recipe.refuse_too_wide()
    return recipe


def notes_on_codes(columns: Columns) -> list[str]:
    """A label may show that a number is no measurement, or that 1 is yes and 2 is no."""
    codes = {
        name: listed(f"{label('number', code)} = {text}" for code, text in column.labels.items())
        for name, column in columns.items()
        if column.kind == "number" and column.labels
    }
    return [
        f"{shown(name)} is read as numbers, with the labelled codes {pairs}. If one marks a "
        "missing value, give its label to --na."
        for name, pairs in codes.items()
    ]


def refuse_text_target(source: Source | None, columns: Columns, place: Place) -> None:
    if source and source.is_column and (value := columns[source.text]).kind in ("text", "date"):
        first, text = value.values[0], value.kind == "text"
        raise DataError(
            f"The target {shown(source.text)} must hold numbers, but it holds "
            f"{'text' if text else 'dates'} such as "
            f"{shown(value.levels[int(first)] if text else label('date', first))} {place(0)}."
        )
