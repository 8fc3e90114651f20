"""A table that is ready to fit: the design of each block, and the rows in each role."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest
from operator import itemgetter

import numpy as np

from gradfit.design.account import CALIBRATION, TEST, TRAIN, Account
from gradfit.design.cluster_labels import FoundClusters, Numbering, clusters_in, labels_of
from gradfit.design.clusterings import Clustering
from gradfit.design.matrix import PLOTTED_ROWS, Design, Selection, detached, joined_samples
from gradfit.design.roles import Usable
from gradfit.design.terms.averaging import AveragedMatrix, Shares
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.unseen import Unseen, UnseenRows
from gradfit.design.training_rows import RowChoices, training_rows
from gradfit.inference.scores import Score, scores_from
from gradfit.rows import Effects, RawRows, Rows, rows_for
from gradfit.rows.checks import relative_weights
from gradfit.rows.first_pass import BlockSummary, FirstPass, run_first_pass, summarise_block
from gradfit.runtime.arrays import Codes, Floats
from gradfit.runtime.blocks.series import Series
from gradfit.solvers.fit import Fit
from gradfit.tables.block import Block
from gradfit.tables.block_store import Blocks, Held, as_series, computed_once
from gradfit.tables.column import Column
lazy from gradfit.rows.partitioned import PartitionedRows
lazy from gradfit.runtime.blocks.local import LocalStore


@dataclass
class Findings:
    """What the designs of one block show, or of all the blocks once they have been added."""

    # The rows that are set aside, and that have an unknown level, are counted by role.
    unseen: dict[str, UnseenRows] = field(default_factory=lambda: defaultdict(UnseenRows))
    validating: int = 0  # So many held-out rows have only known levels.
    # Each averaged category, and then each effect, has the training rows' weight at each level.
    level_weights: list[Floats] = field(default_factory=list)
    samples: list[tuple[str, Design]] = field(default_factory=list)  # Each comes with its role.
    clusters: dict[Clustering, FoundClusters] = field(
        default_factory=lambda: defaultdict(FoundClusters)
    )
    # Each slice of the training rows has a summary, unless it is held. They add up to a first pass.
    summaries: list[BlockSummary] = field(default_factory=list)
    first_pass: FirstPass | None = None

    def add(self, later: Findings, intercept: bool) -> None:
        for role, unseen in later.unseen.items():
            self.unseen[role].add(unseen.rows, unseen.levels)
        self.validating += later.validating
        self.weigh(later.level_weights)
        self.samples += later.samples
        for way, found in later.clusters.items():
            for piece in found.pieces:
                self.clusters[way].add(piece)
        for summary in later.summaries:
            self.first_pass = self.first_pass or FirstPass(intercept)
            self.first_pass.add(summary)

    def weigh(self, weights: list[Floats]) -> None:
        pairs = zip_longest(self.level_weights, weights, fillvalue=np.zeros(1))
        self.level_weights = [earlier + later for earlier, later in pairs]

    def shares(self, recipe: Recipe) -> Shares:
        shares, sources = [one / one.sum() for one in self.level_weights], recipe.averaged
        return Shares(dict(zip(sources, shares, strict=False)), tuple(shares[len(sources) :]))


def design_of(rows: Selection, recipe: Recipe) -> Design:
    """Count the rows that have an unknown level, and leave them out unless they get the average."""
    unseen = Unseen("average" if recipe.unseen == "average" else "empty")
    return rows.design(recipe, unseen)


@dataclass
class Designer:
    recipe: Recipe
    n: int  # The whole table has this many rows.
    seed: int
    clusterings: tuple[Clustering, ...]
    # Designs are made afresh in each pass, in so many slices that none is larger than a block.
    slices: int = 1
    sampled_share: float = 0.0  # The solver keeps this share of the rows from the first pass.
    # If the table is one block and its designs fit the memory, they are made once and held here.
    held: Mapping[str, Design] | None = None

    def design(self, usable: Usable, role: str, k: int) -> Design | None:
        """Return the `k`th slice of the rows in a role, or None if it has no rows."""
        held = self.held and self.held.get(role)
        # A held design was made before there were averages for the rows that it leaves out.
        if self.held is not None and not (held and held.left_out and self.recipe.shares):
            return held or None
        selection = usable.slice(k, self.slices).in_role(role)
        return design_of(selection, self.recipe) if selection.n else None

    def each[T](
        self, works: Mapping[str, Callable[[Design], T]], usable: Usable
    ) -> dict[str, list[T]]:
        return {role: list(map(work, self._designs(usable, role))) for role, work in works.items()}

    def raw_rows(
        self, role: str, numberings: Mapping[Clustering, Numbering], usable: Usable, k: int
    ) -> RawRows | None:
        if not (design := self.design(usable, role, k)):
            return None
        labels = tuple(one.labels(_marking(way, design)) for way, one in numberings.items())
        return RawRows(
            design.fitted_X(self.recipe),
            design.response,
            design.weights,
            labels,
            design.frequencies,
        )

    def inspect(self, usable: Usable) -> Findings:
        found = Findings()
        share = usable.share * usable.selection.n / (self.n * self.slices)
        for role in usable.rows:
            for k in range(self.slices):
                design = self.design(usable, role, k)
                if role == TRAIN and self.held is None:
                    self._summarise(design, [self.seed, usable.assigned.start, k], found)
                if design is None:
                    continue
                if role == TRAIN:
                    found.weigh(self._level_weights(design))
                elif design.unseen:  # The fit itself finds any infinity in the training rows.
                    design.refuse_infinite(self.recipe)
                    found.unseen[role].add(design.unseen.rows, design.unseen.levels)
                    if role == TEST:
                        found.validating += len(design.y)
                if role != CALIBRATION:
                    sample = design.sample(math.ceil(share * PLOTTED_ROWS))
                    if self.held is None:
                        sample = replace(sample, columns=detached(sample.columns))
                    found.samples.append((role, sample))
        return found

    def _level_weights(self, design: Design) -> list[Floats]:
        weights, effects = design.weights, zip(design.X.effects, self.recipe.effects, strict=True)
        totals = (np.bincount(codes, weights, one.count).astype(float) for codes, one in effects)
        return [*self.recipe.level_weights(design.columns, weights), *totals]

    def _designs(self, usable: Usable, role: str) -> Iterator[Design]:
        for k in range(self.slices):
            if (design := self.design(usable, role, k)) and len(design.y):
                if isinstance(design.X, AveragedMatrix):  # Its rows have not all been inspected.
                    design.refuse_infinite(self.recipe)
                yield design

    def _summarise(self, design: Design | None, seed: list[int], found: Findings) -> None:
        rows = (
            RawRows(design.fitted_X(self.recipe), design.response, design.weights)
            if design
            else None
        )
        found.summaries.append(
            summarise_block(rows, self.recipe.intercept, self.sampled_share, seed)
        )
        if design and len(design.y):
            for way in self.clusterings:
                found.clusters[way].add(clusters_in(_marking(way, design)))


def _marking(way: Clustering, design: Design) -> list[Column]:
    return [design.clusters[name] for name in way.columns]


@dataclass
class Prepared:
    account: Account
    counts: dict[str, int]  # This has the number of rows in each role that was asked for.
    is_trusting: bool  # Some columns were taken to be complete without a search.
    recipe: Recipe  # It is the designer's, with the values and the shares that new rows need.
    row_choices: RowChoices
    _header: Block
    _blocks: Blocks[Usable]
    _designer: Designer
    _findings: Findings
    _n_jobs: int | None

    @property
    def can_validate(self) -> bool:
        """Whether a solver can have held-out rows. It gets only those with known levels."""
        return self._findings.validating > 0

    @property
    def held(self) -> Design | None:
        """The design of the training rows, if it is in memory."""
        return self._designer.held[TRAIN] if self._designer.held else None

    @property
    def usable(self) -> Usable | None:
        """The table's rows and their roles, if they are one block."""
        return self._blocks.block if isinstance(self._blocks, Held) else None

    @property
    def averaged(self) -> UnseenRows:
        """The rows that were set aside, and that get the average effect for an unknown level."""
        total = UnseenRows()
        for unseen in self._findings.unseen.values() if self.recipe.unseen == "average" else ():
            total.add(unseen.rows, unseen.levels)
        return total

    @property
    def _scorer(self) -> Designer:
        return replace(self._designer, recipe=self.recipe)

    @property
    def cluster_names(self) -> list[str]:
        """The name of each way of clustering, in the order of the rows' labels."""
        return [way.name for way in self._designer.clusterings]

    def effects(self) -> Effects:
        """Return the fixed effects of the training rows. If there are any, those rows are held."""
        held = self._designer.held
        counts = tuple(effect.count for effect in self.recipe.effects)
        return Effects(held[TRAIN].X.effects if held else (), counts)

    def rows(self, role: str) -> Rows:
        if isinstance(self._blocks, Held):
            return self._held_rows(role)
        found, slices = self._findings.clusters if role == TRAIN else {}, self._designer.slices
        numberings = {way: Numbering.of(keys, self._header) for way, keys in found.items()}
        places = list(range(slices)) * len(self._blocks)
        raw_rows = partial(self._designer.raw_rows, role, numberings)
        store = self._blocks.repeated(slices).through(raw_rows, places)
        first_pass = self._findings.first_pass if role == TRAIN else None
        is_counted = role == TRAIN and self.account.frequencies is not None
        return PartitionedRows(
            store,
            first_pass or run_first_pass(store, self.recipe.intercept),
            label_counts=tuple(len(numbering.crossing) for numbering in numberings.values()),
            observations=self.account.observations if is_counted else None,
            names=self.recipe.fitted_names,
            n_jobs=self._n_jobs,
        )

    def each[T](self, works: Mapping[str, Callable[[Design], T]]) -> dict[str, list[T]]:
        """Work on the rows of some roles in one pass, and return the result for each slice."""
        blocks = list(self._blocks.map(partial(self._scorer.each, works)))
        return {role: [result for block in blocks for result in block[role]] for role in works}

    def series(self, role: str, work: Callable[[Design], Floats], count: int) -> list[Series]:
        """`work` gives `count` series of numbers for the rows of a design."""
        slices = self._blocks.through(partial(self._scorer.each, {role: work}))
        values = computed_once(slices, lambda it: np.hstack([np.empty((count, 0)), *it[role]]))
        return [as_series(values.through(itemgetter(k))) for k in range(count)]

    def training_rows(self) -> Blocks[Selection] | None:
        """Return the training rows for a model to keep, unless Dask has them."""
        is_local = type(self._blocks) is Held or isinstance(self._blocks, LocalStore)
        return training_rows(self._blocks) if is_local else None

    def plotted(self, role: str) -> Design:
        """Return a few of the rows, with their columns but no X."""
        samples = [sample for its_role, sample in self._findings.samples if its_role == role]
        return samples[0] if len(samples) == 1 else joined_samples(samples)

    def scores(self, roles: Sequence[str], fits: Sequence[Fit]) -> list[Score]:
        found = self.each(dict.fromkeys(roles, partial(Design.tallies, fits=fits))) if roles else {}
        return [score for role in roles for score in scores_from(role, fits, found[role])]

    def refuse_infinite(self) -> None:
        self.each({TRAIN: partial(Design.refuse_infinite, recipe=self.recipe)})

    def _held_rows(self, role: str) -> Rows:
        assert self._designer.held is not None
        design = self._designer.held[role]
        labels = (self._labels(way, design) for way in self._designer.clusterings)
        return rows_for(
            design.fitted_X(self.recipe),
            design.response,
            relative_weights(design.weights, "weights"),
            intercept=self.recipe.intercept,
            labels=tuple(codes.astype(np.int64) for codes in labels) if role == TRAIN else (),
            frequencies=design.frequencies,
            names=self.recipe.fitted_names,
            n_jobs=self._n_jobs,
        )

    def _labels(self, way: Clustering, design: Design) -> Codes:
        """Clusters that are the levels of a fixed effect have been numbered already."""
        for effect, codes in zip(self.recipe.effects, design.X.effects, strict=True):
            marks = {
                self._header.find(source.text)
                if source.is_column and design.columns[source.text].kind == "text"
                else None
                for source in effect.sources
            }
            if marks == set(way.columns):
                return codes
        return labels_of(_marking(way, design))
