"""From a table and the user's choices to a recipe, and to the rows in each role.

Each step is a map over the table's blocks and a merge. A table in memory has one block, so each of
its steps runs once and copies nothing.
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

from gradfit.design.account import TRAIN, account_of
from gradfit.design.choices import Choices
from gradfit.design.codes import notes_on_numbered_categories
from gradfit.design.completeness import seemingly_complete, with_complete_columns
from gradfit.design.extras import EXTRAS
from gradfit.design.gathering import gathered, lack_of_memory
from gradfit.design.knot_samples import notes_on_gaps
from gradfit.design.planning import Planned, dispensable, needs_of, plan_for
from gradfit.design.prepared import Designer, Findings, Prepared, design_of
from gradfit.design.profiles import reasons_for
from gradfit.design.roles import Assigned, Usable, assign_roles, keep_usable
from gradfit.design.survey import Survey
from gradfit.design.terms.learning import learn_effects
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Columns, Source
from gradfit.design.terms.unseen import Policy
from gradfit.design.training_rows import RowChoices
from gradfit.errors import DataError
from gradfit.rows.coded_matrix import CodedMatrix
from gradfit.runtime.blocks.budget import Budget, fits
from gradfit.tables.block import Block
from gradfit.tables.block_store import Blocks, Held, Wanted
from gradfit.tables.column import label
from gradfit.tables.table import Table
from gradfit.text import listed, shown
lazy from gradfit.runtime.blocks.local import LocalStore, Run


def prepare(
    table: Table, choices: Choices, trusting: bool = False, planned: Planned | None = None
) -> Prepared:
    """With `trusting`, plain columns that seem complete are not searched for missing values.

    The groups of a table have the same names, so each is given what was `planned` for the whole.
    """
    widest = planned or plan_for(table.header, choices)
    table.header.load_together(widest.uses, choices.n_jobs)
    prepared = _prepare(table, choices, widest, trusting and table.in_memory)
    # A row that lacks its cluster may lack other values too, and each must be counted.
    is_unsure = prepared.is_trusting and prepared.account.missing
    return _prepare(table, choices, widest) if is_unsure else prepared


def surveyed(
    table: Table, choices: Choices, widest: Planned, trusting: bool = False
) -> tuple[Survey, Blocks[Assigned], list[int], bool]:
    """Give the rows their roles and survey them.

    Also return those blocks, their sizes, and whether some columns were assumed to lack no value.
    """
    header = table.header
    # A table in memory reads each column when it is asked for.
    wanted = Wanted([*widest.uses]) if table.in_memory else needs_of(header, widest, choices).wanted
    blocks, sizes, identifiers = table.typed_blocks(
        wanted._replace(optional=dispensable(header, widest, choices)), choices.n_jobs
    )
    if identifiers:
        choices = replace(
            choices, left_out={**choices.left_out, **reasons_for(identifiers, sum(sizes))}
        )
        widest, wanted = plan_for(header, choices), wanted.without(identifiers)
    complete = seemingly_complete(header, widest, choices) if trusting else frozenset()
    assigned, holdout = assign_roles(header, blocks, sizes, choices)
    # Blocks in a store have a thread each already.
    scan = partial(with_complete_columns, wanted.names, choices.n_jobs if table.in_memory else 1)
    scanned = _knowing(assigned, complete) if complete else assigned.through(scan)
    survey = Survey(header, choices, widest, scanned, sizes, holdout.training)
    return survey, assigned, sizes, bool(complete)


def _prepare(table: Table, choices: Choices, widest: Planned, trusting: bool = False) -> Prepared:
    """`widest` has every column that might do."""
    header = table.header
    survey, assigned, sizes, is_trusting = surveyed(table, choices, widest, trusting)
    planned, counts = survey.planned, survey.census.counts
    recipe, absorbed, notes = _recipe_within_budget(survey, header.reading.memory)

    if planned.plan.effects or absorbed:
        usable, designer = _with_effects(survey, header, recipe, absorbed, choices)
    elif isinstance(survey.usable, Held):
        usable, designer = _from_memory(survey, survey.usable.block, recipe, choices)
    else:  # Later passes need to search only the columns in which this one found a value missing.
        clusters = (name for way in choices.clusterings for name in way.columns)
        complete = frozenset([*planned.uses, *EXTRAS.values(), *clusters]).difference(
            counts.missing, counts.filled
        )
        usable = survey.filled(keep_usable(_knowing(assigned, complete), planned, choices))
        designer = survey.designer(recipe, survey.usable, max(sizes))
    if designer == survey.guess:
        findings = survey.findings
    elif isinstance(usable, Held):
        findings = designer.inspect(usable.block)
    else:
        findings = Findings()
        for found in usable.map(designer.inspect):
            findings.add(found, recipe.intercept)

    recipe = replace(
        designer.recipe,
        fills=survey.filling.values if choices.fills else None,
        unseen=cast(Policy, choices.unseen or "error"),
        shares=findings.shares(designer.recipe),
    )
    skips = recipe.unseen != "average"
    skipped = {role: unseen.rows for role, unseen in findings.unseen.items() if skips}
    notes = notes + _notes_on_codes(survey.census.examples or {})
    if planned.plan.smoothings:
        notes += recipe.notes + notes_on_gaps(recipe, counts)
    samples = (sample.columns for role, sample in findings.samples if role == TRAIN)
    notes += notes_on_numbered_categories(recipe, samples)
    account = account_of(header, sum(sizes), choices, planned, counts, skipped, notes)
    used = {role: count - skipped.get(role, 0) for role, count in counts.used.items()}
    return Prepared(
        account,
        used,
        is_trusting,
        recipe,
        RowChoices.of(choices),
        header,
        usable,
        designer,
        findings,
        choices.n_jobs,
    )


def _knowing(blocks: Blocks[Assigned], complete: frozenset[str]) -> Blocks[Assigned]:
    return blocks.through(partial(replace, complete=complete))


def _recipe_within_budget(
    survey: Survey, memory: float | str | None
) -> tuple[Recipe, list[Source], list[str]]:
    """Return the recipe without its effects, the terms that become effects, and any note."""
    census, plan = survey.census, survey.planned.plan
    absorbed = survey.absorbed(census)
    recipe = survey.recipe(census, absorbed)
    if not ((plan.effects or absorbed) and (lack := lack_of_memory(recipe, census.counts, memory))):
        return recipe, absorbed, []
    if not plan.effects:
        with suppress(DataError):  # There may be too many levels for a coefficient each.
            kept = (
                f"So each level of {listed(source.text for source in absorbed)} has a coefficient."
            )
            return survey.recipe(census), [], [f"{lack} {kept}"]
    raise DataError(f"{lack} Raise memory=..., or use where=... or by=... to fit fewer rows.")


def _with_effects(
    survey: Survey, header: Block, recipe: Recipe, absorbed: list[Source], choices: Choices
) -> tuple[Blocks[Usable], Designer]:
    """Gather any blocks, learn the fixed effects, and make the designs."""
    blocks, planned, counts = survey.usable, survey.planned, survey.census.counts
    usable = blocks.block if isinstance(blocks, Held) else gathered(blocks, header, planned, counts)
    rows = usable.in_role(TRAIN)
    effects, codes = zip(
        *learn_effects(planned.plan, absorbed, rows.columns, rows.place, rows.frequencies),
        strict=True,
    )
    training, recipe = design_of(rows, recipe), replace(recipe, effects=effects)
    X = CodedMatrix(training.X.entries, *training.X.shape, codes)
    designs = {TRAIN: replace(training, X=X)}
    for role in [role for role in usable.rows if role != TRAIN]:
        designs[role] = design_of(usable.in_role(role), recipe)
    n = usable.selection.n
    return Held(usable), Designer(recipe, n, choices.seed, choices.clusterings, held=designs)


def _from_memory(
    survey: Survey, usable: Usable, recipe: Recipe, choices: Choices
) -> tuple[Blocks[Usable], Designer]:
    """Make the designs now if they fit the memory, or else cut the rows into blocks."""
    n, memory = usable.selection.n, usable.assigned.block.reading.memory
    shared = recipe.shared_width if usable.rows[TRAIN] is None else 0
    if fits(8 * n * (recipe.row_values - shared), memory):
        designs = {role: design_of(usable.in_role(role), recipe) for role in usable.rows}
        return Held(usable), Designer(recipe, n, choices.seed, choices.clusterings, held=designs)
    budget = Budget.of(memory)
    count = math.ceil(n / Wanted(list(survey.planned.uses)).rows(budget))
    runs = [Run.of(partial(usable.slice, k, count)) for k in range(count)]
    store = LocalStore(runs, budget, choices.n_jobs)
    return store, survey.designer(recipe, store, math.ceil(n / count))


def _notes_on_codes(columns: Columns) -> list[str]:
    """A label may show that a number is no measurement, or that 1 is yes and 2 is no."""
    codes = {
        name: listed(f"{label('number', code)} = {text}" for code, text in column.labels.items())
        for name, column in columns.items()
        if column.kind == "number" and column.labels
    }
    return [
        f"{shown(name)} is read as numbers, with the labelled codes {pairs}. If one marks a "
        "missing value, give na=... its label."
        for name, pairs in codes.items()
    ]
