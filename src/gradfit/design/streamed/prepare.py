"""From a stream and the user's choices to a recipe, and to the rows in each role.

The first block suggests a plan and a recipe, and one pass tests them on all the rows while it
starts the fit. Only if it shows them wrong, as when a level comes late, is that pass made again.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np

from gradfit.design.clusters import in_fixed_order
from gradfit.design.conditions import meeting
from gradfit.design.holdout import Holdout, holdout_for, ordering
from gradfit.design.matrix import (
    Design,
    Selection,
    in_sample,
    joined_rows,
)
from gradfit.design.needs import arrays_in, needs_of
from gradfit.design.planning import ATTACHED, Choices, column_uses, names_of, plan_for, sources_of
from gradfit.design.prepare import learn_recipe, notes_on_codes
from gradfit.design.prepared import TRAIN, Prepared
from gradfit.design.roles import account_of
from gradfit.design.streamed.profiles import reason_from
from gradfit.design.streamed.reader import Numbering, Reader, Spot
from gradfit.design.streamed.settling import Blocks, Settled, SettledTable, settled_blocks
from gradfit.design.streamed.survey import Census, Survey
from gradfit.design.terms.expressions import Expression, States
from gradfit.design.terms.formula import Plan, Source
from gradfit.design.terms.recipe import Columns, Recipe, bare_factor
from gradfit.errors import DataError, GradfitError
from gradfit.rows import Rows
from gradfit.rows.overview import overview_of, sampled_share
from gradfit.rows.partitioned import PartitionedRows
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.series import Series
from gradfit.runtime.blocks.store import Store
from gradfit.tables.column import Column
from gradfit.tables.streamed.stream import Stream
from gradfit.tables.table import Part, Table, unread


@dataclass
class Streamed(Prepared):
    store: Store
    spots: list[Spot]
    reader: Reader
    census: Census

    def rows(self, role: str, n_jobs: int | None) -> Rows:
        reader, slices = self.reader, self.reader.slices
        store = self.store.through(lambda *placed: placed, self.spots).repeated(slices)
        store = store.through(partial(reader.piece, role), list(range(slices)) * len(self.spots))
        trains = role == TRAIN
        return PartitionedRows(
            store,
            self.census.overview if trains else overview_of(store, self.recipe.intercept),
            clusters=len(reader.numbering.keys) if reader.numbering and trains else None,
            names=self.recipe.names,
            n_jobs=n_jobs,
        )

    def each(self, works: Mapping[str, Callable[[Design], Any]]) -> dict[str, list[Any]]:
        blocks = list(self.store.map(partial(self.reader.each, works), self.spots))
        return {role: [one for own in blocks for one in own.get(role, ())] for role in works}

    def series(self, role: str, work: Callable[[Design], Floats], count: int) -> list[Series]:
        store = self.store.through(partial(self.reader.each, {role: work}), self.spots)
        store, _ = store.kept(
            lambda own: (np.hstack([np.empty((count, 0)), *own.get(role, ())]), 0)
        )
        return [Series(store.through(itemgetter(k))) for k in range(count)]

    def plotted(self, role: str) -> Design:
        columns, extras = zip(*self.census.plotted[role], strict=True)
        joined = {name: np.concatenate([own[name] for own in extras]) for name in extras[0]}
        rows = joined_rows(columns)
        n = len(next(iter([*joined.values(), *(own.values for own in rows.values())])))
        table = Table([Part("", [], n, unread, in_sample)], self.reader.settled.reading)
        design = Selection(table, rows, joined).design(self.recipe, None, False)
        return replace(design, X=[], clusters=None, place=in_sample)


def prepare_stream(stream: Stream, choices: Choices) -> Prepared:
    header, profiled = stream.header, list[str]()
    plan, left_out = plan_for(header, choices, profiled.append)  # With every column that might do.
    blocks = settled_blocks(stream, needs_of(header, plan, choices))
    if not (n := sum(blocks.sizes)):
        raise DataError(f"{header.source} has no rows.")
    arrays = arrays_in(header, n, choices)
    choices = replace(choices, **dict.fromkeys(arrays, ATTACHED))
    holdout, spots = _spots(blocks, choices, arrays)
    surveyor = _Surveyor(blocks, spots, profiled, header)
    reader = Reader(blocks.settled, choices, n, holdout, plan)

    def planned(census: Census) -> tuple[Plan, dict[str, str]]:
        return plan_for(header, choices, lambda name: reason_from(census.profiles[name]))

    if profiled:  # What a transform learns takes passes, so it waits for the final plan.
        plan, _ = planned(surveyor.census(reader, None, first_only=not _learns(plan)))
    while True:
        reader = replace(reader, plan=plan, recipe=None, slices=1)
        states = surveyor.states(reader)
        with suppress(GradfitError):
            reader = surveyor.with_recipe(reader, states, surveyor.census(reader, states, True))
        census = surveyor.census(reader, states)
        plan, left_out = planned(census)
        if plan == reader.plan:
            break
    census.counts.refuse_no_training()
    guess, reader = reader.recipe, surveyor.with_recipe(reader, states, census)
    if reader.recipe != guess:
        census = surveyor.census(reader, states)
    if census.fault:
        raise census.fault
    counts, recipe = census.counts, reader.recipe
    assert recipe is not None
    notes = blocks.notes + notes_on_codes(census.witnesses or {})
    account = account_of(header, n, choices, counts, left_out, notes, blocks.skipped)
    reader = replace(reader, complete=not counts.missing, numbering=_numbering(header, census))
    used = {role: count - counts.unseen[role] for role, count in counts.used.items()}
    variables = _variables(header, recipe, blocks.settled)
    return Streamed(
        replace(recipe, variables=variables), account, used, blocks.store, spots, reader, census
    )


def _spots(
    blocks: Blocks, choices: Choices, arrays: dict[str, Floats]
) -> tuple[Holdout, list[Spot]]:
    sizes, order, settled, where = blocks.sizes, None, blocks.settled, choices.where
    if by := choices.holdout_by:
        order = Series(blocks.store.kept(partial(_ordering, settled, by, where))[0])
    if where is not None and order:
        sizes = order.each(len)
    elif where is not None and (choices.holdout or choices.calibrate):
        sizes = list(blocks.store.map(partial(_count_inside, settled, where)))
    eligible = [0, *accumulate(sizes)]
    holdout, held = holdout_for(eligible[-1], choices, order), [0] * len(sizes)
    if holdout.calibrating and order:
        held = order.each(lambda values: np.count_nonzero(values >= holdout.edge))
    elif holdout.calibrating and holdout.held:
        held = [int(holdout.at_random(*own).sum()) for own in zip(eligible, sizes, strict=False)]
    starts, ranks = [0, *accumulate(blocks.sizes)], np.subtract(eligible, [0, *accumulate(held)])
    return holdout, [
        Spot(start, before, rank, {name: own[start : start + n] for name, own in arrays.items()})
        for start, before, rank, n in zip(
            starts, eligible, ranks.tolist(), blocks.sizes, strict=False
        )
    ]


def _count_inside(settled: Settled, where: str, part: Part) -> int:
    return int(meeting(SettledTable(part, settled), where).sum()) if part.n else 0


def _ordering(settled: Settled, by: str, where: str | None, part: Part) -> tuple[Floats, None]:
    if not part.n:
        return np.empty(0), None
    table = SettledTable(part, settled)
    return ordering(table, by, None if where is None else meeting(table, where)), None


def _learns(plan: Plan) -> list[Source]:
    """The factors whose transforms learn from the rows."""
    return [own for own in sources_of(plan) if not own.is_column and Expression(own.text).learns]


class _Reached(Exception):
    """Carries the values of the first transform that has yet to learn."""


def _reach(values: Floats) -> Series:
    raise _Reached(values)


def _operand(reader: Reader, source: Source, states: States, part: Part, spot: Spot) -> Any:
    if part.n and (block := reader.sorted(part, spot)).counts.used[TRAIN]:
        try:
            bare_factor(source, list(states)).value(
                block.selection.at(block.roles[TRAIN])[0], _reach
            )
        except _Reached as reached:
            return np.array(reached.args[0]), 0
    return np.empty(0), 0


@dataclass
class _Surveyor:
    blocks: Blocks
    spots: list[Spot]
    profiled: list[str]
    header: Table

    def census(
        self, reader: Reader, states: dict[Source, States] | None, first_only: bool = False
    ) -> Census:
        """Without `states` it does not look for levels."""
        store, sizes, share = self.blocks.store, self.blocks.sizes, 0.0
        sources = [] if states is None else sources_of(reader.plan)
        factors = [bare_factor(own, (states or {}).get(own, [])) for own in sources]
        if reader.recipe:
            holdout = reader.holdout
            n = holdout.n - holdout.held - holdout.calibrating
            share = sampled_share(n, reader.recipe.width + 1, store.budget)
        survey = Survey(reader, self.profiled, factors, share, first_only)
        only = [next(k for k, n in enumerate(sizes) if n)] if first_only else None
        return Census(survey, store.map(survey, self.spots, only=only))

    def states(self, reader: Reader) -> dict[Source, States]:
        found: dict[Source, States] = {source: [] for source in _learns(reader.plan)}
        if found:
            few = self.census(reader, None, True)
            if few.witnesses is None:
                (few := self.census(reader, None)).counts.refuse_no_training()
        for source, states in found.items():
            work = partial(_operand, reader, source, states)
            bare_factor(source, states).value(few.witnesses or {}, partial(self._series, work))
        return found

    def _series(self, work: Callable[..., Any], _: Floats) -> Series:
        return Series(self.blocks.store.kept(work, self.spots)[0])

    def with_recipe(self, reader: Reader, states: dict[Source, States], census: Census) -> Reader:
        census.counts.refuse_no_training()
        header = self.header
        uses = column_uses(header, reader.plan, set(names_of(reader.choices.categorical, header)))
        columns: Columns = {
            name: header.in_numeric_order(name, column) if uses[name] else column
            for name, column in (census.witnesses or {}).items()
        }
        recipe = learn_recipe(reader.plan, columns, reader.choices, header, states)
        # A block's sums by cluster are dense, and there may be as many as it has rows.
        values = recipe.passing_values if reader.choices.cluster is None else recipe.width
        size = 8 * max(self.blocks.sizes) * values
        room = self.blocks.store.block_bytes
        return replace(reader, recipe=recipe, slices=max(math.ceil(size / room), 1))


def _numbering(header: Table, census: Census) -> Numbering | None:
    if (keys := census.clusters) is None:
        return None
    numbers = np.arange(len(keys), dtype=np.float64)
    if keys.dtype == object:
        column = header.in_numeric_order("cluster", Column("text", numbers, keys.tolist()))
        numbers = in_fixed_order(column).values
    return Numbering(keys, numbers.astype(np.int64))


def _variables(header: Table, recipe: Recipe, settled: Settled) -> dict[str, Any]:
    """With the unit and the habit that any block showed."""
    variables = {}
    for name, own in recipe.variables.items():
        known = settled.variables.get(header.resolve(name))
        if known and known.kind == own.kind:
            own = replace(own, unit=known.unit or own.unit, habit=known.habit or own.habit)
        variables[name] = own
    return variables
