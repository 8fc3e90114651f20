"""Rows in blocks, which are read from files in turn or lie on the workers of a cluster.

Each block becomes local rows where it lies, and only its answers are joined here. A view is a list
of steps, which are taken again on every block in every pass.
"""

import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from hashlib import sha256
from itertools import accumulate, starmap
from operator import methodcaller
from typing import Self, cast

import numpy as np

from gradfit.errors import DataError
from gradfit.losses.function import LossFunction
from gradfit.rows.blockwise import Gathering, for_one_of, in_turn, run_blockwise_epoch
from gradfit.rows.checks import weight_scale
from gradfit.rows.epochs import EpochResult, EpochSettings
from gradfit.rows.first_pass import FirstPass, WeightSummary
from gradfit.rows.interface import (
    ColumnStats,
    Evaluation,
    Rows,
    Traits,
    WeightRule,
    require_memory,
    target_only,
)
from gradfit.rows.local import SAMPLED_TARGETS, LocalRows, RowOptions, stratified
from gradfit.rows.queries import (
    AggregateQuery,
    Aggregates,
    Answer,
    BandQuery,
    BandResult,
    DualCheck,
    DualResult,
    added,
    answer_up_to,
    share_of,
)
from gradfit.rows.scheduler import Job, Scheduler, SharedPasses
from gradfit.rows.storage import RawRows, rows_for
from gradfit.rows.stretch import Stretch
from gradfit.rows.subset import EXTRA_COLUMNS, Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.blocks.local import LocalStore
from gradfit.runtime.blocks.store import Store
from gradfit.runtime.threads import serial_blas

# This many Gram matrices and lists of weights are remembered, each of which saves its view a pass.
REMEMBERED = 6
type Step = Callable[[LocalRows], LocalRows]


class PartitionedRows(Rows):
    """The store's blocks are `RawRows` or None, and the first pass has summarised them all."""

    scheduler: SharedPasses

    def __init__(
        self,
        store: Store,
        first_pass: FirstPass,
        *,
        label_counts: tuple[int, ...] = (),
        observations: int | None = None,
        names: Sequence[str] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        """`observations` is the sum of the blocks' frequencies, if they have any."""
        self._sizes, weights = first_pass.sizes, first_pass.weights
        *self._firsts, self.n = 0, *accumulate(self._sizes)
        self.label_counts, self.names, self.n_jobs = label_counts, names, n_jobs
        self.observations, self.has_frequencies = observations or self.n, observations is not None
        whole = sum(block.n_positive for block in weights) == self.n
        least, most = min(block.least for block in weights), max(block.most for block in weights)
        scale = weight_scale(least if whole else 0.0, most, "weights")
        centres, self.has_intercept = first_pass.centres(), first_pass.intercept
        self.centres, self.y_centre, self.width = centres[:-1], float(centres[-1]), len(centres) - 1
        self.is_weighted, self.is_remote = scale is not None, store.is_remote
        self.held_bytes = store.budget.held
        options = RowOptions(intercept=self.has_intercept, centres=centres, names=names, n_jobs=1)
        maker = partial(_make_block, scale, options)
        self.scheduler = SharedPasses(store.through(maker, self._firsts, self._sizes))
        self._steps: tuple[Step, ...] = ()
        self._is_reweighted = False
        self._weights: list[WeightSummary] | None = [
            block.times(scale) if scale else WeightSummary.of(None, n)
            for block, n in zip(weights, self._sizes, strict=True)
        ]
        self._gram: Floats | None = first_pass.gram_about(centres) * (scale or 1 / most)
        self._sample = first_pass.take_sample(centres, scale, n_jobs)
        self._cache: dict[bytes, object] = {}

    def __getstate__(self) -> dict[str, object]:
        """Work that goes to a worker may refer to these rows, but only for what describes them."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return public | {"scheduler": Scheduler()}

    @property
    def traits(self) -> Traits:
        row_bytes = 8 * (self.width + EXTRA_COLUMNS)
        most = self.held_bytes // (row_bytes * self.scheduler.memory_divisor)
        return Traits(pass_is_costly=True, is_remote=self.is_remote, max_rows_held=most)

    @property
    def total_weight(self) -> float:
        return math.fsum(block.total for block in self._block_weights())

    @property
    def least_weight(self) -> float:
        return float(min(block.least for block in self._block_weights()))

    def transformed(self, transform: Floats, offset: Floats | None = None) -> Self:
        rows = self._view("transformed", transform, offset)
        rows.width, rows.has_intercept = len(transform), False
        rows.centres = np.zeros(len(transform))
        return rows

    def recentred(self, centres: Floats, y_centre: float) -> Self:
        rows = self._view("recentred", centres, y_centre)
        rows.centres, rows.y_centre = centres, float(y_centre)
        return rows

    def clipped(self, limit: float) -> Self:
        return self._view("clipped", limit)

    def with_residuals(self, coef: Floats) -> Self:
        rows = self._view("with_residuals", coef)
        rows.y_centre = 0.0
        return rows

    def with_target(self, column: int) -> Self:
        rows = self._view("with_target", column)
        rows.y_centre = float(self.centres[column])
        return rows

    def reweighted(self, rule: WeightRule) -> Self:
        return self._view("reweighted", rule)._with_new_weights()

    def select_rows(self, positions: Indices) -> Self:
        return self._view("select_rows", positions)._with_new_weights()

    def select_columns(self, columns: Indices) -> Self:
        rows = self._view("select_columns", columns)
        rows.width, rows.centres = len(columns), self.centres[columns]
        if self._gram is not None:
            with_y = np.append(columns, -1)
            rows._gram = self._gram[np.ix_(with_y, with_y)]
        return rows

    def materialise(self) -> Subset:
        return self.sample(self.n, 0)

    def sample(self, count: int, seed: int, reuse: bool = False) -> Subset:
        if reuse and count < self.n:
            count = int(min(count, self.traits.max_rows_held / 4))
            if self._sample and not self._is_reweighted and self._sample.n >= count / 2:
                return _after_steps(self._sample, self._steps).materialise()
        *firsts, n = 0, *accumulate(block.n_positive for block in self._block_weights())
        require_memory(self, count := min(count, n))
        ranks = stratified(n, count, np.random.default_rng(seed))
        ends = ranks.searchsorted([*firsts, n])
        labels = tuple(np.empty(count, np.int64) for _ in self.label_counts)
        frequencies = np.empty(count) if self.has_frequencies else None
        sample = Subset(Subset.empty(count, self.width).table, labels, None, frequencies)

        def absorb(k: int, rows: Subset) -> None:
            for whole, part in zip((sample.table, *labels), (rows.table, *rows.labels)):  # noqa: B905
                whole[ends[k] : ends[k + 1]] = part
            if frequencies is not None:
                frequencies[ends[k] : ends[k + 1]] = rows.frequencies

        picks = [(ranks[ends[k] : ends[k + 1]] - first,) for k, first in enumerate(firsts)]
        self.scheduler.run(self._job(_take_ranks, absorb, picks))
        return sample

    def sample_targets(self) -> Floats:
        if self._sample is None:
            return target_only(self).sample(SAMPLED_TARGETS, 0).y
        return self._sample.recentred(self._sample.centres, self.y_centre).sample_targets()

    def frequencies_at(self, positions: Indices) -> Floats | None:
        if not self.has_frequencies:
            return None
        found, order = np.zeros(len(positions)), np.argsort(positions)
        places = np.split(order, positions[order].searchsorted(self._firsts[1:]))

        def absorb(k: int, frequencies: Floats) -> None:
            found[places[k]] = frequencies

        asked = [(positions[some],) for some in places]
        self.scheduler.run(self._job(LocalRows.frequencies_at, absorb, asked))
        return found

    def map_stretches[Result](
        self, work: Callable[[Stretch], Result], least: int = 0
    ) -> Iterator[Result]:
        def listed(rows: LocalRows) -> list[Result]:
            return list(rows.map_stretches(work, least))

        each = partial(_on_view, listed, self._steps, needs_weight=False)
        with serial_blas(), closing(self.scheduler.store.map(each)) as blocks:
            for results in blocks:
                yield from results or ()

    def sum_partitions[Sum](
        self, work: Callable[[LocalRows], Sum], join: Callable[[Sum, Sum], Sum] = added
    ) -> Sum:
        total: list[Sum] = []

        def absorb(_: int, result: Sum) -> None:
            total[:] = [join(total[0], result) if total else result]

        self.scheduler.run(self._job(work, absorb))
        return total[0]

    def gram(self, coef: Floats | None = None) -> Floats:
        if coef is not None:
            return self.sum_partitions(methodcaller("gram", coef))
        known = self._gram
        return np.array(self._cached("gram", self._gram_by_pass) if known is None else known)

    def column_stats(self) -> ColumnStats:
        def sums(rows: LocalRows) -> ColumnStats:
            means, squares, largest = rows.column_stats()
            return ColumnStats(rows.total_weight * means, rows.total_weight * squares, largest)

        def join(a: ColumnStats, b: ColumnStats) -> ColumnStats:
            return ColumnStats(*added(a[:2], b[:2]), np.maximum(a.largest, b.largest))

        totals, squares, largest = self.sum_partitions(sums, join)
        return ColumnStats(totals / self.total_weight, squares / self.total_weight, largest)

    def evaluate(self, loss: LossFunction, coef: Floats, other: LossFunction) -> Evaluation:
        return Evaluation._make(self._means(methodcaller("evaluate", loss, coef, other)))

    def evaluate_many(
        self, loss: LossFunction, coefs: Floats, gradients: bool
    ) -> tuple[Floats, Floats]:
        losses, sums = self._means(methodcaller("evaluate_many", loss, coefs, gradients))
        return losses, sums

    def hessian(self, loss: LossFunction, coef: Floats, span: float) -> Floats:
        return self._means(lambda rows: [rows.hessian(loss, coef, span)])[0]

    def precise_score(self, coef: Floats) -> tuple[Floats, float]:
        pairs, squares = self.sum_partitions(methodcaller("precise_terms", coef), _join_precisely)
        return np.array(list(map(math.fsum, pairs.tolist()))), float(squares)

    def query_bands(self, queries: Sequence[BandQuery]) -> list[BandResult]:
        found = [self._prefetched(query) for query in queries]
        rest = [query for query, result in zip(queries, found, strict=True) if result is None]
        fresh = iter(self._answer([], rest)[1] if rest else ())
        return [result or next(fresh) for result in found]

    def check_duals(self, checks: Sequence[DualCheck]) -> list[DualResult]:
        queries, largest, jobs = self._worth_prefetching(checks), np.zeros(self.width + 1), []

        def absorb(_: int, stats: ColumnStats) -> None:
            np.maximum(largest, stats.largest, out=largest)

        if self.known_largest is None and self._gram is not None and not self.is_remote:
            # The columns' largest values cost little now, and can spare the proof a pass.
            jobs.append(self._job(methodcaller("column_stats"), absorb))
        results, bands = self._answer(checks, queries, *jobs)
        if jobs:
            self.known_largest = largest
        for query, band in zip(queries, bands, strict=True):
            self.scheduler.prefetched[query.quantile] = query, band
        return results

    def aggregate(self, query: AggregateQuery) -> Aggregates:
        return self.sum_partitions(methodcaller("aggregate", query), Aggregates.joined)

    def run_epoch(self, loss: LossFunction, coef: Floats, settings: EpochSettings) -> EpochResult:
        return run_blockwise_epoch(self, self._epoch_over_blocks, loss, coef, settings)

    def refuse_non_finite(self) -> None:
        work = partial(_on_view, methodcaller("refuse_non_finite"), (), needs_weight=False)
        self.scheduler.run(Job(work, [()] * len(self._sizes), lambda *_: None))

    def _view(self, method: str, *arguments: object) -> Self:
        rows = object.__new__(type(self))
        vars(rows).update(vars(self), known_largest=None, _gram=None)
        rows._steps += (methodcaller(method, *arguments),)
        return rows

    def _with_new_weights(self) -> Self:
        self.is_weighted, self._is_reweighted, self._weights = True, True, None
        return self

    def _job(
        self,
        work: Callable[..., object],
        absorb: Callable[..., object],
        arguments: Sequence[Sequence[object]] = (),
    ) -> Job:
        """Make a job on this view of each block, with any arguments in a tuple for each."""
        return Job(
            partial(_on_view, work, self._steps), arguments or [()] * len(self._sizes), absorb
        )

    def _means(self, work: Callable[[LocalRows], Sequence[Floats]]) -> list[Floats]:
        """Return the overall values of several weighted means that `work` gives for a block."""

        def weighted(rows: LocalRows) -> tuple[float, tuple[Floats, ...]]:
            return rows.total_weight, tuple(rows.total_weight * mean for mean in work(rows))

        weight, sums = self.sum_partitions(weighted)
        return [total / weight for total in sums]

    def _epoch_over_blocks(
        self, loss: LossFunction, coef: Floats, settings: EpochSettings
    ) -> EpochResult:
        store = self.scheduler.store
        if isinstance(store, LocalStore) and not settings.averaged_share:
            store = store.through(partial(_on_view, lambda rows: rows, self._steps))
            with closing(store.shuffled(settings.random)) as blocks:
                return in_turn((rows for _, rows in blocks if rows), loss, coef, settings)
        shared = for_one_of(sum(block.n_positive > 0 for block in self._block_weights()), settings)
        seeds = [(seed,) for seed in settings.random.integers(2**62, size=len(self._sizes))]
        results: list[EpochResult] = []

        def descend(rows: LocalRows, seed: int) -> EpochResult:
            seeded = replace(shared, random=np.random.default_rng(seed))
            return rows.run_epoch(loss, coef, seeded)

        self.scheduler.run(self._job(descend, lambda _, result: results.append(result), seeds))
        return EpochResult.mean(results)

    def _cached[Value](self, name: str, compute: Callable[[], Value]) -> Value:
        """Return the value from any view that was made by the same steps, or else a new one."""
        try:
            key = sha256(pickle.dumps((name, self._steps))).digest()
        except pickle.PicklingError, AttributeError:  # A rule that is a closure has no key.
            return compute()
        value = self._cache.pop(key, None)
        self._cache[key] = value = compute() if value is None else value
        for stale in list(self._cache)[:-REMEMBERED]:
            self._cache.pop(stale, None)
        return cast(Value, value)

    def _block_weights(self) -> list[WeightSummary]:
        if self._weights is None:
            self._weights = self._cached("weights", lambda: self._weigh(with_gram=False)[0])
        return self._weights

    def _gram_by_pass(self) -> Floats:
        weights, gram = self._weigh(with_gram=True)
        if self._is_reweighted:
            self._weights = self._cached("weights", lambda: weights)
        return gram

    def _weigh(self, with_gram: bool) -> tuple[list[WeightSummary], Floats]:
        weights = [WeightSummary.of(None, 0)] * len(self._sizes)
        gram = np.zeros((self.width + 1,) * 2 if with_gram else ())

        def work(rows: LocalRows) -> tuple[WeightSummary, Floats | float]:
            return WeightSummary.of(rows.weights, rows.n), rows.gram() if with_gram else 0.0

        def absorb(k: int, result: tuple[WeightSummary, Floats | float]) -> None:
            weights[k] = result[0]
            gram[...] += result[1]

        self.scheduler.run(self._job(work, absorb))
        return weights, gram

    def _worth_prefetching(self, checks: Sequence[DualCheck]) -> list[BandQuery]:
        """Return the queries that are expected to follow these checks, as far as their rows will
        fit.
        """
        next_query, prefetched = self.scheduler.next_query, self.scheduler.prefetched
        if self._steps or self.is_remote:
            return []
        for check in checks:
            prefetched.pop(check.quantile, None)
        spare = self.traits.max_rows_held - sum(len(band.near) for _, band in prefetched.values())
        expected = filter(None, map(next_query, checks)) if next_query else ()
        return [query for query in expected if (spare := spare - query.limit / 2) >= 0]

    def _prefetched(self, query: BandQuery) -> BandResult | None:
        if self._steps or query.quantile not in self.scheduler.prefetched:
            return None
        expected, result = self.scheduler.prefetched.pop(query.quantile)
        fields = zip(vars(query.band).values(), vars(expected.band).values(), strict=True)
        same = query.limit == expected.limit and all(starmap(np.array_equal, fields))
        return result if same else None

    def _answer(
        self, checks: Sequence[DualCheck], queries: Sequence[BandQuery], *jobs: Job
    ) -> tuple[list[DualResult], list[BandResult]]:
        """Answer both kinds of query, and do any other jobs, in one pass."""
        checked = [Gathering(check, self.width) for check in checks]
        bands = [Gathering(query, self.width) for query in queries]
        groups = [("check_duals", checked), ("query_bands", bands)]
        # A worker returns more than its share only once the client has seen that all will fit.
        asking = (self._asking(*group, whole=not self.is_remote) for group in groups if group[1])
        self.scheduler.run(*asking, *jobs)
        for method, gatherings in groups:
            for gathering in gatherings:
                if blocks := gathering.incomplete_blocks:
                    work, arguments, _ = self._asking(method, [gathering], whole=True)
                    for (answer,) in self.scheduler.store.map(work, arguments, only=blocks):
                        gathering.complete(answer)
        return [one.answer(DualResult) for one in checked], [b.answer(BandResult) for b in bands]

    def _asking(self, method: str, gatherings: list[Gathering], whole: bool) -> Job:
        """Ask each block for its share of each limit, or for the `whole` limit if it has more."""
        queries, arguments = [gathering.query for gathering in gatherings], []
        for first, n in zip(self._firsts, self._sizes, strict=True):
            shares = [one.for_block(first, n, share_of(one.limit, n, self.n)) for one in queries]
            arguments.append((shares, [one.limit for one in (queries if whole else shares)]))

        def absorb(k: int, answers: list[Answer]) -> None:
            for gathering, answer in zip(gatherings, answers, strict=True):
                gathering.add(k, answer)

        return self._job(
            lambda rows, *asked: answer_up_to(getattr(rows, method), *asked), absorb, arguments
        )


def _take_ranks(rows: LocalRows, ranks: Indices) -> Subset | None:
    return rows.take(rows.at_ranks(ranks)) if len(ranks) else None


def _join_precisely(a: tuple[Floats, float], b: tuple[Floats, float]) -> tuple[Floats, float]:
    """Reduce two blocks' terms to a pair for each column, which has the same sum."""
    terms = np.hstack([a[0], b[0]]).tolist()
    pairs = [[total := math.fsum(row), math.fsum([*row, -total])] for row in terms]
    return np.array(pairs), a[1] + b[1]


def _make_block(
    scale: float | None, options: RowOptions, raw: RawRows | None, first: int, n: int
) -> LocalRows | None:
    """Make a block's arrays into rows. The weights' scale is None if they are all the same."""
    if (found := 0 if raw is None else len(raw.y)) != n:
        raise DataError(
            f"The data changed during the fit: the block from row {first:,} had {n:,} rows, "
            f"and now has {found:,}."
        )
    if raw is None or not n:
        return None
    weights = None if scale is None or raw.weights is None else raw.weights * scale
    own = RowOptions(labels=raw.labels, frequencies=raw.frequencies, first=first)
    return rows_for(raw.X, raw.y, weights, **options | own)


def _after_steps(rows: LocalRows, steps: Sequence[Step]) -> LocalRows:
    return reduce(lambda view, step: step(view), steps, rows)


def _on_view[Result](
    work: Callable[..., Result],
    steps: Sequence[Step],
    block: LocalRows | None,
    arguments: Sequence[object] = (),
    needs_weight: bool = True,
) -> Result | None:
    """Run `work` on a view of a block, or give None for a block that has nothing to add."""
    rows = block and _after_steps(block, steps)
    return work(rows, *arguments) if rows and (rows.total_weight or not needs_weight) else None
