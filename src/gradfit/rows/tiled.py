"""Passes by compiled kernels, which read X in place, a tile at a time, on all usable cores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial, reduce
from itertools import accumulate, pairwise
from operator import iadd
from typing import Self

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows.interface import ColumnStats, Evaluation
from gradfit.rows.kernels import quantile, residuals, sums
from gradfit.rows.kernels.aggregate import aggregate
from gradfit.rows.kernels.source import CODED, Layout, Source, read_only
from gradfit.rows.local import ALL_ROWS, LocalRows, residual_form, stratified
from gradfit.rows.queries import (
    AggregateQuery,
    Aggregates,
    BandQuery,
    BandResult,
    DualCheck,
    DualResult,
    Query,
    added,
)
from gradfit.rows.stretch import Stretch
from gradfit.rows.subset import EXTRA_COLUMNS, RESIDUALS, Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.simd import LANES
from gradfit.runtime.frequencies import at
from gradfit.runtime.threads import (
    map_blocks,
    map_tasks,
    serial_blas,
    sum_blocks,
    thread_count,
)
lazy from gradfit.rows.epochs import EpochResult, EpochSettings, run_tiled_epoch

# A tile has about this many values. More spread the cost of starting each loop, and fewer stay in
# the first cache. Very many columns get short tiles, so that none passes the largest size.
TILE_VALUES, LARGEST_TILE = 3_300, 500_000
# A stretch has this many values when it is copied, or this many rows if that is more. Larger blocks
# spread the cost of calling NumPy.
SCAN_VALUES, SCAN_ROWS = 400_000, 512
# Looking up a row's key in `aggregate` costs as much as reading this many values.
LOOKUP_COST = 30
# A category that is looked up costs as much as this many columns in a tile.
LOOKED_UP_VALUES = 10

_NOTHING = read_only(np.empty(0))


class TiledRows(LocalRows):
    _CACHED: tuple[str, ...] = ("_source",)
    _layout: Layout

    @cached_property
    def _source(self) -> Source:
        return self._source_in(self._layout)

    @property
    def _whole_source(self) -> Source:
        """A source that has no lookups, for the kernel that needs every column in its tile."""
        return self._source

    def _source_in(self, layout: Layout) -> Source:
        held, transform = self._stored_centres[self._ones :], self._transform
        if large := layout.large:
            held = self._stored_centres[large.places[self._ones : -1]]
            if len(transform):
                table = np.zeros((transform.shape[1] + LANES, len(transform)))
                table[:-LANES] = transform.T
                layout = layout._replace(large=large._replace(transform=table))
                transform = transform.take(large.places, axis=1)
        centres = np.zeros((1, len(held) + LANES))
        centres[0, : len(held)] = held
        return Source(
            *layout,
            len(held),
            self._ones,
            centres,
            read_only(self._y),
            self.y_centre,
            _NOTHING if self.weights is None else read_only(self.weights),
            transform,
            self.first,
        )

    def _copy(self, picks: Indices) -> Floats:
        table = np.empty((len(picks) or self.n, self.width + EXTRA_COLUMNS))
        source, length = self._source, self._tile_length()
        map_blocks(
            lambda start, stop: sums.take(source, start, stop, length, picks, table[start:]),
            len(table),
            self._row_cost() + 2 * self.width,
            self.n_jobs,
        )
        return table

    def map_stretches[Result](
        self, work: Callable[[Stretch], Result], least: int = 0
    ) -> Iterator[Result]:
        size = max(SCAN_VALUES // (self.width + EXTRA_COLUMNS), SCAN_ROWS, 4 * self.width, least)
        wave = 4 * size * (thread_count(self.n_jobs) if self.n > size else 1)
        source, length = self._source, self._tile_length()
        self.scheduler.count_pass()

        def run(first: int, block: int) -> Result:
            start = first + block * size
            stop = min(start + size, self.n)
            rows = slice(start, stop)
            beside = self._labels_at(rows), at(self.frequencies, rows)
            return work(Stretch(source, start, stop - start, length, self.width, *beside))

        for first in range(0, self.n, wave):
            with serial_blas() if self.n > size else nullcontext():
                count = -(-min(wave, self.n - first) // size)
                results = map_tasks(partial(run, first), count, self.n_jobs)
            yield from results

    def gram(self, coef: Floats | None = None) -> Floats:
        form = np.empty((0, 0)) if coef is None else residual_form(coef)[None]
        return self._sum_grams(sums.gram, form)

    def column_stats(self) -> ColumnStats:
        blocks = np.array(self._map(sums.columns))
        means, mean_squares = blocks[:, :2].sum(axis=0) / self.total_weight
        return ColumnStats(means, mean_squares, blocks[:, 2].max(axis=0))

    def evaluate(self, loss: LossFunction, coef: Floats, other: LossFunction) -> Evaluation:
        form = residual_form(coef)
        blocks = self._map(sums.evaluate, ALL_ROWS, form[None], loss.packed, other.packed, True)
        means = reduce(added, blocks)[0] / self.total_weight
        return Evaluation(means.item(0), means.item(1), means[2:-1], means[2:].dot(form))

    def evaluate_many(
        self, loss: LossFunction, coefs: Floats, gradients: bool
    ) -> tuple[Floats, Floats]:
        arguments = self._picks, residual_form(coefs), loss.packed, loss.packed, gradients
        cost = self._row_cost(len(coefs))
        blocks = self._map(sums.evaluate, *arguments, n=len(self._picks), row_cost=cost)
        means = reduce(added, blocks) / self.total_weight
        return means[:, 0].copy(), means[:, 2:-1].copy()

    def hessian(self, loss: LossFunction, coef: Floats, span: float) -> Floats:
        totals = self._sum_grams(sums.hessian, residual_form(coef)[None], loss.packed, float(span))
        return totals[:-1, :-1] / self.total_weight

    def precise_residuals(self, coef: Floats) -> Floats:
        blocks = self._uncentred()._map(residuals.precise_residuals, residual_form(coef)[None])
        return np.concatenate(blocks)

    def precise_terms(self, coef: Floats) -> tuple[Floats, float]:
        blocks = self._uncentred()._map(residuals.precise_score, residual_form(coef)[None])
        terms, squares = zip(*blocks, strict=True)
        return np.hstack(terms), sum(squares)

    def query_bands(self, queries: Sequence[BandQuery]) -> list[BandResult]:
        probes = {id(query.band.probes): query.band.probes for query in queries}
        indices = {key: k for k, key in enumerate(probes)}
        ends = np.array([0, *accumulate(map(len, probes.values()))]) + len(queries)
        forms = np.zeros((ends[-1], self.width + 1))
        coefs = [-query.band.coef for query in queries]
        np.concatenate([coefs, *probes.values()], out=forms[:, :-1])
        forms[: len(queries), -1] = 1
        settings = [
            (level, band.jitter, *band.bandwidth, band.open_side, indices[id(band.probes)])
            for band, level, _ in queries
        ]
        found = self._collect(quantile.query_bands, queries, forms, np.array(settings), ends)
        return [BandResult(count, near, totals[: self.width]) for count, near, totals in found]

    def check_duals(self, checks: Sequence[DualCheck]) -> list[DualResult]:
        found = self._collect(
            quantile.check_duals,
            checks,
            residual_form(np.array([coef for one in checks for coef in (one.band.coef, one.coef)])),
            np.array([(check.quantile, check.band.jitter, check.slack) for check in checks]),
            np.array([0, *accumulate(len(check.positions) for check in checks)]),
            np.concatenate([check.positions for check in checks]) - self.first,
            np.concatenate([check.duals for check in checks]),
        )
        return [
            DualResult(count, crossed, totals[: self.width], *totals[-3:].tolist())
            for count, crossed, totals in found
        ]

    def aggregate(self, query: AggregateQuery) -> Aggregates:
        cost = self._row_cost(len(query.transform)) + LOOKUP_COST
        least = max(min(20 * query.limit, self.n // 2), 1)
        return Aggregates.joined(*self._map(aggregate, *query, row_cost=cost, least_rows=least))

    def run_epoch(self, loss: LossFunction, coef: Floats, settings: EpochSettings) -> EpochResult:
        self.scheduler.count_pass()
        mean_weight = settings.mean_weight or self.total_weight / self.n
        return run_tiled_epoch(self._whole_source, mean_weight, loss, coef, settings, self.n_jobs)

    def _uncentred(self) -> Self:
        """Transformed columns are made from centred ones, and have no centres of their own."""
        return self if len(self._transform) else self.recentred(np.zeros(self.width), 0.0)

    def _tile_length(self, least: int = 32) -> int:
        source = self._source
        if source.row_step in (source.itemsize, CODED):
            least = 256  # Each column is a stream of its own, and needs a long run.
        values = source.p + 2
        wanted = min(max(TILE_VALUES // values, least), LARGEST_TILE // values, 2 * self.n)
        return 256 if wanted >= 256 else 128 if wanted >= 128 else 64 if wanted >= 64 else 32

    @property
    def _row_values(self) -> int:
        large = self._source.large
        return self._source.p + (LOOKED_UP_VALUES * len(large.entries) if large else 0)

    def _row_cost(self, forms: int = 8) -> float:
        """Return the cost of reading a row and applying some linear forms to it, in values read."""
        return (self._row_values + 8) * (1 + (forms + len(self._transform)) / 16)

    def _map[Result](
        self,
        kernel: Callable[..., Result],
        *arguments: object,
        n: int = 0,
        row_cost: float = 0.0,
        least_rows: int = 1,
    ) -> list[Result]:
        """Run one pass of a kernel over blocks of the rows, or of `n` picked ones."""
        source, length = self._source, self._tile_length()
        self.scheduler.count_pass()
        return map_blocks(
            lambda start, stop: kernel(source, start, stop, length, *arguments),
            n or self.n,
            row_cost or self._row_cost(),
            self.n_jobs,
            least_rows,
        )

    def _sum_grams(self, kernel: Callable[..., Floats], *arguments: object) -> Floats:
        source, length = self._source, self._tile_length(least=128)
        self.scheduler.count_pass()
        n, size = len(self._picks) or self.n, self._row_values + 2

        def work(start: int, stop: int) -> Floats:
            return kernel(source, start, stop, length, self._picks, *arguments)

        if len(self._transform) or not source.large:
            return sum_blocks(work, n, self._p + 2, self.n_jobs)
        # A row costs so little that a block needs many, to be worth a matrix of its own.
        cost = size * (1 + size / 32)
        least = int(8 * self.width * max(self.width / cost, 1))
        return reduce(iadd, map_blocks(work, n, cost, self.n_jobs, least))

    def _collect(
        self,
        kernel: Callable[..., tuple[Indices, Floats, Floats]],
        queries: Sequence[Query],
        forms: Floats,
        *arguments: object,
    ) -> list[tuple[int, Subset, Floats]]:
        """Return each query's count, its rows up to its limit, and its sums."""
        limits = [min(query.limit, self.n) for query in queries]
        cost = self._row_cost(min(len(forms), 8))
        blocks = self._map(kernel, forms, np.array(limits), *arguments, row_cost=cost)
        counts, totals = reduce(added, [block[:2] for block in blocks])
        kept = []
        for k, limit in enumerate(limits):
            own = slice(k * quantile.MARKS, (k + 1) * quantile.MARKS)
            marks = _joined([table[own, : min(found[k], limit)] for found, _, table in blocks])
            size = marks.shape[1]
            kept.append(marks if size <= limit else marks[:, stratified(size, limit)])
        marks = _joined(kept)
        table = Subset.empty(0, self.width).table
        if marks.size:
            table = self._copy(marks[0].astype(np.int64))
            table[:, RESIDUALS:] = marks[1:].T
        ends = pairwise([0, *accumulate(part.shape[1] for part in kept)])
        subsets = [Subset(table[start:stop]) for start, stop in ends]
        return list(zip(counts.tolist(), subsets, totals, strict=True))


def _joined(parts: list[Floats]) -> Floats:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
