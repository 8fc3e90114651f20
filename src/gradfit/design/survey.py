"""The passes over a table's blocks from which its plan and its recipe are learnt.

One block answers each question at once. With many, a pass is costly, so the first block suggests a
plan and a recipe, and a single pass tests them on all the rows while it starts the fit.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gradfit.design.account import TRAIN, Counts
from gradfit.design.choices import Choices
from gradfit.design.conditions import found_in
from gradfit.design.filling import Filling, Summaries, merged_summaries, summaries_of
from gradfit.design.knot_samples import knot_samples
from gradfit.design.matrix import detached, joined_rows
from gradfit.design.planning import Planned, plan_for
from gradfit.design.prepared import Designer, Findings
from gradfit.design.profiles import Profiles, merged_profiles, profiles_of
from gradfit.design.roles import Assigned, Usable, keep_usable
from gradfit.design.terms.knots import Sample
from gradfit.design.terms.layout import refuse_too_wide_for_blocks
from gradfit.design.terms.learning import MANY_LEVELS, absorbed_categories, learn_recipe
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.smooth import Coordinate, coordinates_of
from gradfit.design.terms.sources import Columns, Operand, Source, gathering
from gradfit.design.terms.term import example_rows
from gradfit.errors import DataError, GradfitError
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.series import Series
from gradfit.runtime.blocks.store import Store
from gradfit.tables.block import Block
from gradfit.tables.block_store import Blocks, Held, as_series, computed_once
from gradfit.tables.column import label
from gradfit.text import listed, shown
lazy from gradfit.rows.first_pass import sampled_share


class Census(NamedTuple):
    counts: Counts
    examples: Columns | None  # A recipe is learnt from these training rows, if there are any.
    profiles: Profiles
    summaries: Summaries  # Unless the rows have been filled, this has each column that may be.


class Survey:
    """Choose the columns, and count the usable rows. At most `training` of them are fitted."""

    def __init__(
        self,
        header: Block,
        choices: Choices,
        widest: Planned,
        blocks: Blocks[Assigned],
        sizes: list[int],
        training: int,
    ) -> None:
        self._header, self._choices, self._blocks = header, choices, blocks
        self._sizes, self._training, optional = sizes, training, widest.optional
        empty: dict[str, str] = {}

        def plan_by(profiles: Profiles) -> Planned:
            fills = choices.fills
            unfit = empty | {
                name: why for name, one in profiles.items() if (why := one.reason(fills))
            }
            return plan_for(header, choices, unfit) if unfit else widest

        # What a transform learns takes passes, which a wrong guess at the plan would waste.
        learns = widest.plan.smoothings or any(source.learns for source in widest.plan.sources)
        is_guess = len(sizes) > 1 and not learns
        profile = partial(profiles_of, optional, not isinstance(blocks, Held))
        profiles = self._map(blocks, profile, first_only=is_guess) if optional else iter([{}])
        self.planned = plan_by(found := reduce(merged_profiles, profiles))
        self._take_census(optional if is_guess else ())
        found = self.census.profiles if is_guess else found
        # A column may have its values only in rows that cannot be fitted.
        empty |= dict.fromkeys(set(optional) & {*self._empty}, "it is empty in the rows to fit")
        if is_guess or empty:
            guessed, self.planned = self.planned.plan, plan_by(found)
            if self.planned.plan != guessed:
                self._take_census(())
        if self._empty:
            raise DataError(
                f"No training row has a value in {listed(self._empty)}, so there is none to fill "
                "the other rows with. Leave it out of the model."
            )
        if not self._is_filled:
            self._take_census((), self.filling)

    def filled(self, blocks: Blocks[Usable]) -> Blocks[Usable]:
        return blocks.through(self.filling.applied) if self.filling.is_needed else blocks

    def absorbed(self, census: Census) -> list[Source]:
        """Return the terms that become fixed effects."""
        if (
            not (self._choices.absorbs and census.examples)
            or census.counts.used[TRAIN] <= MANY_LEVELS
        ):
            return []
        return absorbed_categories(self.planned.plan, census.examples, self._learnt)

    def recipe(self, census: Census, absorbed: Sequence[Source] = ()) -> Recipe:
        """Learn all but the fixed effects, which need every training row."""
        census.counts.refuse_no_training()
        header, planned, columns = self._header, self.planned, census.examples or {}
        if not isinstance(self.usable, Held):  # No block could order the levels by itself.
            columns = {
                name: header.in_numeric_order(name, column) if planned.uses[name] else column
                for name, column in columns.items()
            }
        any_case = [name for name, column in columns.items() if column.any_case]
        conventions, na = header.conventions(list(columns), any_case), header.reading.na
        plan, unpenalised = planned.plan, self._choices.unpenalised
        if indicators := self.filling.indicators:
            plan = replace(plan, terms=[*plan.terms, *zip(indicators)])
        recipe = learn_recipe(
            plan,
            columns,
            unpenalised,
            na,
            conventions,
            self._learnt,
            absorbed,
            self._samples,
        )
        return replace(recipe, scale=self._choices.scale) if self._choices.scale else recipe

    def designer(self, recipe: Recipe, store: Store, block_rows: int) -> Designer:
        """Plan designs that are made afresh in each pass, for blocks of up to so many rows."""
        refuse_too_wide_for_blocks(recipe.fitted_terms)
        # A block's sums by cluster are dense, and there may be as many as it has rows.
        added = recipe.row_values - recipe.shared_width
        values = recipe.fitted_width if self._choices.clusterings else added
        slices = max(math.ceil(8 * block_rows * values / store.block_bytes), 1)
        share = sampled_share(self._training, recipe.fitted_width + 1, store.budget)
        ways = self._choices.clusterings
        return Designer(recipe, sum(self._sizes), self._choices.seed, ways, slices, share)

    def _take_census(self, profiled: Sequence[str], filling: Filling | None = None) -> None:
        """If the pass gathers `findings` too, then `guess` is the designer that they are of.

        Blocks that have no `filling` yet are taken to need none, while the pass finds it.
        """
        plan, usable = self.planned.plan, keep_usable(self._blocks, self.planned, self._choices)
        self._learnt: dict[Source, Source] = {}
        self._samples: Mapping[Coordinate, Sample] = {}
        self.guess: Designer | None = None
        self.filling, self._is_filled, self._empty = filling or Filling(), True, list[str]()
        learners = [source for source in plan.sources if source.learns]
        names = [] if filling else self.planned.filled
        summarise = partial(summaries_of, names, sum(self._sizes), bool(plan.smoothings))
        if names and (isinstance(usable, Held) or learners or plan.smoothings):
            self._learn_filling(reduce(merged_summaries, usable.map(summarise)))
            names = []
            if self._empty:
                return
        self.usable = usable = self.filled(usable)
        count = partial(_census, plan.target, self._choices.where, summarise if names else None)
        if isinstance(usable, Held):
            self.census = count(None, (), usable.block)
            columns, frequencies = self.census.examples, usable.block.in_role(TRAIN).frequencies
            # Other transforms learn along with the recipe, which saves evaluating them once more.
            if columns and (plan.smoothings or frequencies is not None):
                gather = gathering(columns, frequencies)
                self._learnt = {one: one.learn(columns, gather).source for one in learners}
            if columns and plan.smoothings:
                self._sample(columns, [self.census.counts.used[TRAIN]])
            return
        if learners or plan.smoothings:
            self._learn(learners, usable, partial(count, [], ()))
        sources = [self._learnt.get(source, source) for source in plan.sources]
        # The first block may lack what a recipe needs, such as a base level or any training row.
        with suppress(GradfitError):
            (first,) = self._map(usable, partial(count, sources, ()), first_only=True)
            if first.examples is not None and not (plan.effects or self.absorbed(first)):
                self.guess = self.designer(self.recipe(first), usable, max(self._sizes))
        results = usable.map(partial(_inspected, partial(count, sources, profiled), self.guess))
        self.findings = Findings()
        for k, (census, findings) in enumerate(results):
            self.census = _merged(sources, self.census, census) if k else census
            if findings and self.guess:
                self.findings.add(findings, self.guess.recipe.intercept)
            else:
                self.guess = None
        if names:
            self._learn_filling(self.census.summaries)
            self._is_filled = not self.filling.is_needed

    def _learn_filling(self, summaries: Summaries) -> None:
        self.filling = Filling.learn(summaries, self.planned.plan, sum(self._sizes))
        self._empty = [name for name, one in summaries.items() if one.gaps == one.rows > 0]

    def _learn(self, sources: list[Source], usable: Store, count: Callable[..., Census]) -> None:
        """Let each transform learn from all the training rows, which takes it a pass."""
        (census,) = self._map(usable, count, first_only=True)
        if census.examples is None:
            census = reduce(partial(_merged, []), usable.map(count))
            census.counts.refuse_no_training()

        def gather(operand: Operand) -> Series:
            return as_series(computed_once(usable, partial(_on_training_rows, operand)))

        for source in sources:
            self._learnt[source] = source.learn(census.examples or {}, gather).source
        self._sample(census.examples or {}, self._sizes)

    def _sample(self, examples: Columns, sizes: list[int]) -> None:
        """Sample for the knots. `sizes` is a guess at the training rows in each block."""
        coordinates = coordinates_of(self.planned.plan.smoothings, examples, self._learnt)
        self._samples = knot_samples(coordinates, self.usable, sizes)

    def _map[T, U](
        self, blocks: Blocks[T], work: Callable[[T], U], first_only: bool
    ) -> Iterator[U]:
        if isinstance(blocks, Held) or not first_only:
            return blocks.map(work)
        return blocks.map(work, only=[next(k for k, n in enumerate(self._sizes) if n)])


def _census(
    target: Source | None,
    where: str | None,
    summarise: Callable[[Usable], Summaries] | None,
    sources: Sequence[Source] | None,
    profiled: Sequence[str],
    usable: Usable,
) -> Census:
    """With `sources`, the examples are only as many as those need. Otherwise they are all rows."""
    counts, rows = usable.counts, usable.in_role(TRAIN)
    if where is not None:
        counts = replace(counts, found=found_in(usable.assigned.block, where))
    profiles = profiles_of(profiled, True, usable.assigned) if profiled else {}
    summaries = summarise(usable) if summarise else {}
    if not rows.n or any(one.needs_filling for one in summaries.values()):
        return Census(counts, None, profiles, summaries)
    if target and target.is_column and (y := rows.columns[target.text]).kind in ("text", "date"):
        first, is_text = y.values[0], y.kind == "text"
        example = y.levels[int(first)] if is_text else label("date", first)
        raise DataError(
            f"The target {shown(target.text)} must hold numbers, but it holds "
            f"{'text' if is_text else 'dates'} such as {shown(example)} {rows.place(0)}."
        )
    return Census(
        counts,
        rows.columns if sources is None else _few(sources, rows.columns),
        profiles,
        summaries,
    )


def _merged(sources: Sequence[Source], earlier: Census, later: Census) -> Census:
    earlier.counts.add(later.counts)
    pieces = [rows for rows in (earlier.examples, later.examples) if rows is not None]
    examples = _few(sources, joined_rows(pieces)) if pieces else None
    profiles = merged_profiles(earlier.profiles, later.profiles)
    summaries = merged_summaries(earlier.summaries, later.summaries)
    return Census(earlier.counts, examples, profiles, summaries)


def _few(sources: Sequence[Source], columns: Columns) -> Columns:
    rows = example_rows(sources, columns)
    return detached({name: column[rows] for name, column in columns.items()})


def _inspected(
    count: Callable[[Usable], Census], guess: Designer | None, usable: Usable
) -> tuple[Census, Findings | None]:
    census = count(usable)
    if any(one.needs_filling for one in census.summaries.values()):
        return census, None
    # A fault may be the guess's. If it is real, it comes again under the final recipe.
    with suppress(DataError):
        return census, guess.inspect(usable) if guess else None
    return census, None


def _on_training_rows(operand: Operand, usable: Usable) -> Floats:
    training = usable.in_role(TRAIN)
    return np.array(operand(training.columns, training.frequencies)) if training.n else np.empty(0)
