"""From a table and the user's choices to a recipe, and to the rows in each role.

Each step is a map over the table's blocks and a merge. A table in memory has one block, so each of
its steps runs once and copies nothing.
"""

import math
from dataclasses import replace
from functools import partial

from gradfit.design.account import TRAIN, account_of
from gradfit.design.choices import Choices
from gradfit.design.completeness import left_to_gram, with_complete_columns
from gradfit.design.designer import Designer, Inspection
from gradfit.design.extras import EXTRAS
from gradfit.design.needs import needs_of
from gradfit.design.planning import Planned, plan_for
from gradfit.design.prepared import Prepared
from gradfit.design.profiles import Profiles
from gradfit.design.roles import Assigned, Usable, assign_roles, keep_usable
from gradfit.design.survey import Surveyed, Surveyor
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Columns
from gradfit.runtime.blocks.budget import Budget, fits
from gradfit.tables.blocks import Blocks, Held
from gradfit.tables.column import label
from gradfit.tables.source import rows_in_block
from gradfit.tables.table import Table
from gradfit.text import listed, shown
lazy from gradfit.runtime.blocks.local import LocalStore, Run


def prepare(table: Table, choices: Choices) -> Prepared:
    widest = plan_for(table.header, choices)
    if table.in_memory and (assumed := left_to_gram(table.header, widest, choices)):
        prepared = _prepare(table, choices, widest, assumed)
        if not prepared.account.missing and prepared.has_finite_gram():
            return prepared
    return _prepare(table, choices, widest)


def _prepare(
    table: Table, choices: Choices, widest: Planned, complete: frozenset[str] = frozenset()
) -> Prepared:
    """`widest` has every column that might do. The `complete` are assumed to lack no value."""
    header = table.header
    wanted = needs_of(header, widest, choices).wanted
    typed = table.typed_blocks(wanted)
    assigned, holdout = assign_roles(header, typed, choices)
    # Blocks in a store have a thread each already.
    scan = partial(with_complete_columns, wanted.names, choices.n_jobs if table.in_memory else 1)
    scanned = _knowing(assigned, complete) if complete else assigned.through(scan)
    surveyor = Surveyor(header, choices, scanned, typed.sizes, holdout.training)
    planned, surveyed = _choose_columns(surveyor, widest)
    recipe, counts = surveyor.recipe(planned, surveyed), surveyed.census.counts

    usable, inspection = surveyed.usable, surveyed.inspection
    if isinstance(usable, Held):
        usable, designer = _from_memory(surveyor, recipe, usable)
    else:  # Later passes need to search only the columns in which this one found a value missing.
        complete = frozenset([*planned.uses, *EXTRAS.values()]).difference(counts.missing)
        designer = surveyor.designer(recipe, usable, max(typed.sizes))
        usable = keep_usable(_knowing(assigned, complete), planned, choices)
    if inspection is None or inspection.designer.recipe != recipe:
        inspection = Inspection(designer)
        for findings in usable.map(designer.inspect):
            inspection.add(findings)

    notes = _notes_on_codes(surveyed.census.examples or {})
    account = account_of(header, typed, choices, planned.left_out, counts, inspection.unseen, notes)
    sizes = {role: count - inspection.unseen[role] for role, count in counts.used.items()}
    return Prepared(account, sizes, header, usable, inspection, choices.n_jobs)


def _knowing(blocks: Blocks[Assigned], complete: frozenset[str]) -> Blocks[Assigned]:
    return blocks.through(partial(replace, complete=complete))


def _choose_columns(surveyor: Surveyor, widest: Planned) -> tuple[Planned, Surveyed]:
    """Leave out the columns that their values rule out, and survey the rest."""

    def plan_by(profiles: Profiles) -> Planned:
        unfit = {name: why for name, profile in profiles.items() if (why := profile.reason)}
        return plan_for(surveyor.header, surveyor.choices, unfit) if unfit else widest

    if not (optional := widest.optional):
        return widest, surveyor.survey(widest)
    # What a transform learns takes passes, which a wrong guess at the plan would waste.
    if len(surveyor.sizes) == 1 or any(source.learns for source in widest.plan.sources):
        planned = plan_by(surveyor.profiles(optional, first_only=False))
        return planned, surveyor.survey(planned)
    guess = plan_by(surveyor.profiles(optional, first_only=True))
    surveyed = surveyor.survey(guess, optional)
    planned = plan_by(surveyed.census.profiles)
    return planned, surveyed if planned.plan == guess.plan else surveyor.survey(planned)


def _from_memory(
    surveyor: Surveyor, recipe: Recipe, held: Held[Usable]
) -> tuple[Blocks[Usable], Designer]:
    """Make the designs now if they fit the memory, or else cut the rows into blocks."""
    usable, choices, memory = held.block, surveyor.choices, surveyor.header.reading.memory
    n, shared = usable.selection.n, recipe.plain_columns if usable.rows[TRAIN] is None else 0
    if fits(8 * n * (recipe.row_values - shared), memory):
        designs = {role: usable.in_role(role).design(recipe, False) for role in usable.rows}
        return held, Designer(recipe, n, choices.seed, held=designs)
    budget = Budget.of(memory)
    size = rows_in_block(len(usable.selection.columns), budget)
    count = math.ceil(n / size)
    runs = [Run.of(partial(usable.slice, k, count)) for k in range(count)]
    store = LocalStore(runs, budget, choices.n_jobs)
    return store, surveyor.designer(recipe, store, min(size, n))


def _notes_on_codes(columns: Columns) -> list[str]:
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
