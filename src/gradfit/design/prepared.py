"""A table that is ready to fit."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from operator import itemgetter

import numpy as np

from gradfit.design.account import TRAIN, Account
from gradfit.design.clusters import Numbering, numbered
from gradfit.design.designer import Inspection
from gradfit.design.matrix import Design, joined_samples
from gradfit.design.roles import Usable
from gradfit.inference.scores import Score, scores_from
from gradfit.rows import DenseRows, Rows, rows_for
from gradfit.rows.checks import relative_weights
from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.series import Series
from gradfit.solvers.fit import Fit
from gradfit.tables.block import Block
from gradfit.tables.blocks import Blocks, Held, as_series, computed_once
lazy from gradfit.rows.partitioned import PartitionedRows, run_first_pass


class Prepared:
    def __init__(
        self,
        account: Account,
        counts: dict[str, int],
        header: Block,
        blocks: Blocks[Usable],
        inspection: Inspection,
        n_jobs: int | None,
    ) -> None:
        """`counts` has the number of rows in each role that was asked for."""
        self.account, self.counts, self.recipe = account, counts, inspection.designer.recipe
        self._header, self._blocks, self._n_jobs = header, blocks, n_jobs
        self._inspection, self._designer = inspection, inspection.designer

    def rows(self, role: str) -> Rows:
        if isinstance(self._blocks, Held):
            return self._held_training_rows if role == TRAIN else self._held_rows(role)
        keys, slices = self._inspection.clusters if role == TRAIN else None, self._designer.slices
        numbering = None if keys is None else Numbering.of(keys, self._header)
        places = list(range(slices)) * len(self._blocks)
        raw_rows = partial(self._designer.raw_rows, role, numbering)
        store = self._blocks.repeated(slices).through(raw_rows, places)
        return PartitionedRows(
            store,
            self._inspection.first_pass
            if role == TRAIN
            else run_first_pass(store, self.recipe.intercept),
            label_counts=() if keys is None else (len(keys),),
            names=self.recipe.names,
            n_jobs=self._n_jobs,
        )

    def each[T](self, works: Mapping[str, Callable[[Design], T]]) -> dict[str, list[T]]:
        """Work on the rows of some roles in one pass, and return the result for each slice."""
        blocks = list(self._blocks.map(partial(self._designer.each, works)))
        return {role: [result for block in blocks for result in block[role]] for role in works}

    def series(self, role: str, work: Callable[[Design], Floats], count: int) -> list[Series]:
        """`work` gives `count` series of numbers for the rows of a design."""
        slices = self._blocks.through(partial(self._designer.each, {role: work}))
        values = computed_once(slices, lambda it: np.hstack([np.empty((count, 0)), *it[role]]))
        return [as_series(values.through(itemgetter(k))) for k in range(count)]

    def plotted(self, role: str) -> Design:
        """Return a few of the rows, with their columns but no X."""
        samples = self._inspection.samples[role]
        return samples[0] if len(samples) == 1 else joined_samples(samples)

    def scores(self, roles: Sequence[str], fits: Sequence[Fit]) -> list[Score]:
        found = self.each(dict.fromkeys(roles, partial(Design.tallies, fits=fits))) if roles else {}
        return [score for role in roles for score in scores_from(role, fits, found[role])]

    def refuse_infinite(self) -> None:
        self.each({TRAIN: partial(Design.refuse_infinite, recipe=self.recipe)})

    def has_finite_gram(self) -> bool:
        """Compute the Gram matrix of training rows in memory, which keep it for the fit."""
        rows = self._held_training_rows
        with np.errstate(all="ignore"):
            return isinstance(rows, DenseRows) and bool(np.isfinite(rows.prefetch_gram()).all())

    @cached_property
    def _held_training_rows(self) -> Rows:
        return self._held_rows(TRAIN)

    def _held_rows(self, role: str) -> Rows:
        assert self._designer.held is not None
        design = self._designer.held[role]
        return rows_for(
            design.X,
            design.y,
            relative_weights(design.weights, "weights"),
            intercept=self.recipe.intercept,
            labels=(numbered(design.clusters.values),) if design.clusters else (),
            names=self.recipe.names,
            n_jobs=self._n_jobs,
        )
