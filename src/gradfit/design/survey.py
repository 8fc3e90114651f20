"""The passes over a table's blocks from which its plan and its recipe are learnt.

One block answers each question at once. With many, a pass is costly, so the first block suggests a
plan and a recipe, and a single pass tests them on all the rows while it starts the fit.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from gradfit.design.account import TRAIN
from gradfit.design.census import Census
from gradfit.design.choices import Choices
from gradfit.design.designer import Designer, Findings, Inspection
from gradfit.design.planning import Planned
from gradfit.design.profiles import Profiles, merged_profiles, profiles_of
from gradfit.design.roles import Assigned, Usable, keep_usable
from gradfit.design.terms.learning import learn_recipe
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Columns, Source
from gradfit.errors import DataError, GradfitError
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.series import Series
from gradfit.runtime.blocks.store import Store
from gradfit.tables.block import Block
from gradfit.tables.blocks import Blocks, Held, as_series, computed_once
lazy from gradfit.rows.partitioned import sampled_share


@dataclass(frozen=True)
class Surveyed:
    usable: Blocks[Usable]
    census: Census
    learnt: dict[Source, Source] = field(default_factory=dict)  # These learnt in earlier passes.
    inspection: Inspection | None = None  # It counts only if its guess at the recipe proves right.


@dataclass(frozen=True)
class Surveyor:
    header: Block
    choices: Choices
    blocks: Blocks[Assigned]
    sizes: list[int]
    training: int  # At most this many rows are fitted.

    def profiles(self, names: Sequence[str], first_only: bool) -> Profiles:
        profile = partial(profiles_of, names, not isinstance(self.blocks, Held))
        return reduce(merged_profiles, self._map(self.blocks, profile, first_only))

    def survey(self, planned: Planned, profiled: Sequence[str] = ()) -> Surveyed:
        usable = keep_usable(self.blocks, planned, self.choices)
        if isinstance(usable, Held):
            return Surveyed(
                usable, Census.of(usable.block, planned.plan.target, self.choices.where)
            )
        learnt, guess = self._learn(planned, usable), None
        sources = [learnt.get(source, source) for source in planned.plan.sources]
        count = partial(_counted, planned.plan.target, self.choices.where, sources)
        # The first block may lack what a recipe needs, such as a base level or any training row.
        with suppress(GradfitError):
            (first,) = self._map(usable, partial(count, ()), first_only=True)
            recipe = self.recipe(planned, Surveyed(usable, first, learnt))
            guess = self.designer(recipe, usable, max(self.sizes))
        inspection, censuses = Inspection(guess) if guess else None, list[Census]()
        for census, findings in usable.map(
            partial(_with_findings, partial(count, profiled), guess)
        ):
            censuses = [censuses[0].merged(census, sources) if censuses else census]
            if inspection and findings:
                inspection.add(findings)
            else:
                inspection = None
        return Surveyed(usable, censuses[0], learnt, inspection)

    def recipe(self, planned: Planned, surveyed: Surveyed) -> Recipe:
        surveyed.census.counts.refuse_no_training()
        header, columns = self.header, surveyed.census.examples or {}
        if not isinstance(surveyed.usable, Held):  # No block could order the levels by itself.
            columns = {
                name: header.in_numeric_order(name, column) if planned.uses[name] else column
                for name, column in columns.items()
            }
        any_case = [name for name, column in columns.items() if column.any_case]
        conventions, na = header.conventions(list(columns), any_case), header.reading.na
        unpenalised = self.choices.unpenalised
        return learn_recipe(planned.plan, columns, unpenalised, na, conventions, surveyed.learnt)

    def designer(self, recipe: Recipe, store: Store, block_rows: int) -> Designer:
        """Plan designs that are made afresh in each pass, for blocks of up to so many rows."""
        # A block's sums by cluster are dense, and there may be as many as it has rows.
        values = recipe.passing_values if self.choices.cluster is None else recipe.width
        slices = max(math.ceil(8 * block_rows * values / store.block_bytes), 1)
        share = sampled_share(self.training, recipe.width + 1, store.budget)
        return Designer(recipe, sum(self.sizes), self.choices.seed, slices, share)

    def _learn(self, planned: Planned, usable: Store) -> dict[Source, Source]:
        """Let each transform learn from all the training rows, which takes it a pass."""
        if not (sources := [source for source in planned.plan.sources if source.learns]):
            return {}
        count = partial(_counted, planned.plan.target, self.choices.where, [], ())
        (census,) = self._map(usable, count, first_only=True)
        if census.examples is None:
            census = reduce(partial(Census.merged, sources=[]), usable.map(count))
            census.counts.refuse_no_training()

        def gather(operand: Callable[[Columns], Floats]) -> Series:
            return as_series(computed_once(usable, partial(_on_training_rows, operand)))

        return {source: source.learn(census.examples or {}, gather).source for source in sources}

    def _map[T, U](
        self, blocks: Blocks[T], work: Callable[[T], U], first_only: bool
    ) -> Iterator[U]:
        if isinstance(blocks, Held) or not first_only:
            return blocks.map(work)
        return blocks.map(work, only=[next(k for k, n in enumerate(self.sizes) if n)])


def _counted(
    target: Source | None,
    where: str | None,
    sources: Sequence[Source],
    profiled: Sequence[str],
    usable: Usable,
) -> Census:
    census = Census.of(usable, target, where).summarised(sources)
    return replace(census, profiles=profiles_of(profiled, True, usable.assigned))


def _with_findings(
    count: Callable[[Usable], Census], guess: Designer | None, usable: Usable
) -> tuple[Census, Findings | None]:
    census = count(usable)
    # A fault may be the guess's. If it is real, it comes again under the final recipe.
    with suppress(DataError):
        return census, guess.inspect(usable) if guess else None
    return census, None


def _on_training_rows(operand: Callable[[Columns], Floats], usable: Usable) -> Floats:
    training = usable.in_role(TRAIN)
    return np.array(operand(training.columns)) if training.n else np.empty(0)
