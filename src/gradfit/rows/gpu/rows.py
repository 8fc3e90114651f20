"""Rows of a CuPy array. X stays on its GPU, and the host has a copy of y and of the weights.

Passes that need a residual and a gradient are one fused kernel, and Gram matrices go to cuBLAS.
What is sequential or has no kernel of its own, such as an epoch of single steps, is done by the
host, a block at a time.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Self

import cupy
import numpy as np

from gradfit.errors import DataError
from gradfit.losses.function import LossFunction
from gradfit.rows.blockwise import Gathering, for_one_of, in_turn, run_blockwise_epoch
from gradfit.rows.checks import refuse_non_finite_X
from gradfit.rows.dense import DenseRows
from gradfit.rows.epochs import EpochResult, EpochSettings
from gradfit.rows.gpu import kernels
from gradfit.rows.gpu.device import on_gpu
from gradfit.rows.gpu.kernels import GpuChunk, apply_loss, reduced_columns
from gradfit.rows.interface import ColumnStats, Evaluation, Rows, Traits
from gradfit.rows.kernels.source import hashed_noise
from gradfit.rows.local import LocalRows, residual_form, upper_medians
from gradfit.rows.queries import (
    AggregateQuery,
    Aggregates,
    Answer,
    BandQuery,
    BandResult,
    DualCheck,
    DualResult,
    Query,
    added,
)
from gradfit.rows.stretch import Stretch
from gradfit.rows.subset import EXTRA_COLUMNS, POSITIONS, RESIDUALS, Subset
from gradfit.runtime.arrays import Floats, Indices, on_host
from gradfit.runtime.frequencies import at

# One fused pass takes this many rows, and needs 33 bytes for each.
SWEPT_ROWS = 30_000_000
# A tile that is made whole on the GPU has this many values, and a block for the host this many.
TILE_VALUES, HOST_VALUES = 30_000_000, 8_000_000

# A pass is taken to be this many times as quick as the host's, once it has started. Starting it
# takes as long as the host would need for this many values.
SPEED, LAUNCH_VALUES = 60, 2_000_000

type Tile = cupy.ndarray


class GpuRows(LocalRows):
    _CACHED = ("_gpu_centres",)

    @property
    def traits(self) -> Traits:
        return Traits(pass_share=min(1 / SPEED + LAUNCH_VALUES / (self._X.size + 1), 1.0))

    def _store(self, X: cupy.ndarray) -> None:
        _refuse_too_wide(X.shape[1])
        self.gpu = X.device.id
        with on_gpu(self.gpu):
            self._X, self._gpu_y = cupy.ascontiguousarray(X), cupy.asarray(self._y)
            self._gpu_weights = None if self.weights is None else cupy.asarray(self.weights)

    def _view(self, **changes: object) -> Self:
        rows = super()._view(**changes)
        with on_gpu(self.gpu):
            if "_y" in changes:
                rows._gpu_y = cupy.asarray(rows._y)
            if "weights" in changes:
                rows._gpu_weights = cupy.asarray(rows.weights)
        return rows

    def _medians(self, picks: Indices) -> Floats:
        with on_gpu(self.gpu):
            return upper_medians(self._X[cupy.asarray(picks)].get())

    def _with_columns(self, columns: Indices) -> LocalRows:
        if not len(kept := columns[self._ones :] - self._ones):
            return self._with_matrix(DenseRows, np.empty((self.n, 0)), self.centres[columns])
        with on_gpu(self.gpu):
            X = self._X.take(cupy.asarray(kept), axis=1)
            return self._with_matrix(GpuRows, X, self.centres[columns])

    def _copy(self, picks: Indices) -> Floats:
        picks = picks if len(picks) else np.arange(self.n)
        with on_gpu(self.gpu):
            tile = self._apply_transform(self._whole().tile(cupy.asarray(picks)))
            return self._download(tile, picks, 0.0).table

    def map_stretches[Result](
        self, work: Callable[[Stretch], Result], least: int = 0
    ) -> Iterator[Result]:
        for block in self._host_blocks():
            yield from block.map_stretches(work, least)

    def gram(self, coef: Floats | None = None) -> Floats:
        def work(tile: Tile, weights: cupy.ndarray) -> tuple[cupy.ndarray]:
            if coef is not None:
                tile *= (weights * (tile @ cupy.asarray(residual_form(coef))))[:, None]
            elif self.is_weighted:
                tile *= cupy.sqrt(weights)[:, None]
            return (tile.T @ tile,)

        return self._sum_tiles(work)[0]

    def column_stats(self) -> ColumnStats:
        def work(tile: Tile, weights: cupy.ndarray) -> tuple[cupy.ndarray, cupy.ndarray]:
            largest.append(reduced_columns(abs(tile) * (weights > 0)[:, None], by_maximum=True))
            return weights @ tile, weights @ (tile * tile)

        largest: list[Floats] = []
        means, mean_squares = (sums / self.total_weight for sums in self._sum_tiles(work))
        return ColumnStats(means, mean_squares, np.max(largest, axis=0))

    def evaluate(self, loss: LossFunction, coef: Floats, other: LossFunction) -> Evaluation:
        form = residual_form(coef)
        if loss.user_loss is not None or other.user_loss is not None:
            (value,), (sums,) = self._evaluate_tiles(loss, form[None])
            (second,) = [value] if other == loss else self._evaluate_tiles(other, form[None])[0]
            return Evaluation(value, second, sums[:-1], sums @ form)
        settings = [x for one in (loss, other) for x in (one.family.code, one.quantile, one.width)]
        with on_gpu(self.gpu):
            swept = [one.sweep(kernels.evaluate, form[None], settings) for one in self._chunks()]
        value, second, _ = np.sum([one.totals for one in swept], axis=0) / self.total_weight
        sums = np.sum([one.sums for one in swept], axis=0) * (loss.factor / self.total_weight)
        value, second = loss.factor * value, other.factor * second
        return Evaluation(value, second, sums[:-1], float(sums @ form))

    def evaluate_many(
        self, loss: LossFunction, coefs: Floats, gradients: bool
    ) -> tuple[Floats, Floats]:
        losses, sums = self._evaluate_tiles(loss, residual_form(coefs))
        return losses, sums[:, : -1 if gradients else 0]

    def hessian(self, loss: LossFunction, coef: Floats, span: float) -> Floats:
        def work(tile: Tile, weights: cupy.ndarray) -> tuple[cupy.ndarray]:
            residuals = tile @ cupy.asarray(residual_form(coef)) * (weights > 0)
            above, below = (apply_loss(loss, residuals + end, False) for end in (span, -span))
            tile *= cupy.sqrt(weights * cupy.maximum(above - below, 0) / (2 * span))[:, None]
            return (tile.T @ tile,)

        return self._sum_tiles(work)[0][:-1, :-1] / self.total_weight

    def precise_residuals(self, coef: Floats) -> Floats:
        return np.concatenate([block.precise_residuals(coef) for block in self._host_blocks()])

    def precise_terms(self, coef: Floats) -> tuple[Floats, float]:
        parts = [block.precise_terms(coef) for block in self._host_blocks()]
        return np.hstack([terms for terms, _ in parts]), sum(squares for _, squares in parts)

    def query_bands(self, queries: Sequence[BandQuery]) -> list[BandResult]:
        # Standard errors on thousands of columns and few rows ask for a probe of each column.
        if not all(kernels.can_sweep(self.width + 1, 1 + len(one.band.probes)) for one in queries):
            return self.on_host().query_bands(queries)
        return [gathering.answer(BandResult) for gathering in self._gather(queries)]

    def check_duals(self, checks: Sequence[DualCheck]) -> list[DualResult]:
        return [gathering.answer(DualResult) for gathering in self._gather(checks)]

    def aggregate(self, query: AggregateQuery) -> Aggregates:
        return reduce(Aggregates.joined, (block.aggregate(query) for block in self._host_blocks()))

    def run_epoch(self, loss: LossFunction, coef: Floats, settings: EpochSettings) -> EpochResult:
        return run_blockwise_epoch(self, self._epoch_over_blocks, loss, coef, settings)

    def _refuse_non_finite_X(self) -> None:
        with on_gpu(self.gpu):
            _refuse_non_finite(self._X, self.names)

    def on_host(self) -> DenseRows:
        return self._host_block(slice(0, self.n))

    def _whole(self) -> GpuChunk:
        return GpuChunk(0, self._X, self._gpu_y, self._gpu_weights, self._ones, self._gpu_centres)

    @cached_property
    def _gpu_centres(self) -> cupy.ndarray:
        return cupy.asarray(np.append(self._stored_centres, self.y_centre))

    def _chunks(self, forms: int | None = None) -> Iterator[GpuChunk]:
        """Chunks for a fused pass, or else small enough to be tiles with the values of `forms`."""
        self.scheduler.count_pass()
        whole, tiled = self._whole(), forms is not None or len(self._transform)
        size = max(TILE_VALUES // (self._p + 2 + 4 * (forms or 0)), 1) if tiled else SWEPT_ROWS
        for first in range(0, self.n, size):
            rows = slice(first, first + size)
            weights = None if whole.weights is None else whole.weights[rows]
            chunk = whole._replace(first=first, X=whole.X[rows], y=whole.y[rows], weights=weights)
            if len(self._transform):
                tile = self._apply_transform(chunk.tile())
                X, y = cupy.ascontiguousarray(tile[:, :-1]), tile[:, -1].copy()
                chunk = GpuChunk(first, X, y, weights, 0, cupy.zeros(self.width + 1))
            yield chunk

    def _apply_transform(self, tile: Tile) -> Tile:
        return tile @ cupy.asarray(self._transform).T if len(self._transform) else tile

    def _sum_tiles(
        self, work: Callable[[Tile, cupy.ndarray], tuple[cupy.ndarray, ...]], forms: int = 1
    ) -> list[Floats]:
        with on_gpu(self.gpu):
            parts = (work(chunk.tile(), chunk.all_weights()) for chunk in self._chunks(forms))
            return [total.get() for total in reduce(added, parts)]

    def _evaluate_tiles(self, loss: LossFunction, forms: Floats) -> list[Floats]:
        def work(tile: Tile, weights: cupy.ndarray) -> tuple[cupy.ndarray, cupy.ndarray]:
            residuals = cupy.asarray(forms) @ tile.T * (weights > 0)
            losses, slopes = (apply_loss(loss, residuals, values) for values in (True, False))
            return losses @ weights, slopes * weights @ tile

        return [sums / self.total_weight for sums in self._sum_tiles(work, len(forms))]

    def _gather(self, queries: Sequence[Query]) -> list[Gathering]:
        gatherings = [Gathering(query, self.width) for query in queries]
        with on_gpu(self.gpu):
            for k, chunk in enumerate(self._chunks()):
                for query, gathering in zip(queries, gatherings, strict=True):
                    share = query.for_block(chunk.first, len(chunk.y), query.limit)
                    gathering.add(k, self._answer(chunk, share))
        return gatherings

    def _answer(self, chunk: GpuChunk, query: Query) -> Answer:
        band, form = query.band, residual_form(query.band.coef)
        if isinstance(query, BandQuery):
            forms = np.vstack([form, np.pad(band.probes, [(0, 0), (0, 1)])])
            settings = [query.quantile, band.jitter, *band.bandwidth, band.open_side]
            swept = chunk.sweep(kernels.query_band, forms, settings)
        else:
            duals = cupy.full(len(chunk.y), np.nan)
            duals[cupy.asarray(query.positions - chunk.first)] = cupy.asarray(query.duals)
            settings = [query.quantile, band.jitter, query.slack, self.y_centre]
            forms = np.array([form, residual_form(query.coef)])
            swept = chunk.sweep(kernels.check_dual, forms, settings, duals)
        picks, count = swept.kept, len(swept.kept)
        if count > query.limit:
            picks = picks[cupy.arange(query.limit) * count // max(query.limit, 1)]
        rows = self._download(chunk.tile(picks), chunk.first + picks.get(), swept.notes[picks])
        if isinstance(query, BandQuery):
            return BandResult(count, rows, swept.sums[:-1])
        return DualResult(count, rows, swept.sums[:-1], *swept.totals.tolist())

    def _download(self, tile: Tile, positions: Indices, notes: cupy.ndarray | float) -> Subset:
        """Lay the table out on the GPU, so that the host need not copy it again."""
        table = cupy.empty((len(positions), self.width + EXTRA_COLUMNS))
        table[:, : self.width + 1], table[:, RESIDUALS:] = tile, notes
        rows = Subset(on_host(table))
        rows.table[:, POSITIONS] = positions
        rows.weights[:] = 1.0 if self.weights is None else self.weights[positions]
        rows.noise[:] = inspect.unwrap(hashed_noise)(positions)  # NumPy runs its Python source.
        return rows

    def _epoch_over_blocks(
        self, loss: LossFunction, coef: Floats, settings: EpochSettings
    ) -> EpochResult:
        firsts = settings.random.permutation(self._host_firsts).tolist()
        blocks = self._host_blocks(firsts)
        if not settings.averaged_share:
            return in_turn(blocks, loss, coef, settings)
        shared = for_one_of(len(firsts), settings)
        return EpochResult.mean([block.run_epoch(loss, coef, shared) for block in blocks])

    @property
    def _host_firsts(self) -> range:
        return range(0, self.n, max(HOST_VALUES // (self._p + 1), 1))

    def _host_blocks(self, firsts: Iterable[int] = ()) -> Iterator[DenseRows]:
        self.scheduler.count_pass()
        for first in firsts or self._host_firsts:
            yield self._host_block(slice(first, first + self._host_firsts.step))

    def _host_block(self, rows: slice) -> DenseRows:
        """This view of some consecutive rows, copied to the host."""
        with on_gpu(self.gpu):
            X = on_host(self._X[rows])
        block = DenseRows(
            X,
            self._y[rows],
            None if self.weights is None else self.weights[rows],
            intercept=bool(self._ones),
            labels=self._labels_at(rows),
            frequencies=at(self.frequencies, rows),
            names=self.names,
            n_jobs=self.n_jobs,
            first=rows.start,
            centres=np.append(self._stored_centres, self.y_centre),
        )
        if not len(transform := self._transform):
            return block
        return block.transformed(transform[:-1, :-1], -transform[-1, :-1])


def _refuse_too_wide(p: int) -> None:
    if p > kernels.MAX_COLUMNS:
        raise DataError(f"A GPU takes up to {kernels.MAX_COLUMNS:,} columns, and there are {p:,}.")


def uploaded(rows: Rows, gpu: int) -> GpuRows:
    """Move any rows to a GPU, a block at a time. Sparse and coded ones become dense."""
    _refuse_too_wide(rows.width - rows.has_intercept)
    ones, dtype = int(rows.has_intercept), rows.dtype if isinstance(rows, LocalRows) else np.float64
    y, weights = np.empty(rows.n), np.empty(rows.n)
    labels = tuple(np.empty(rows.n, np.int64) for _ in rows.label_counts)
    blocks = rows.recentred(np.zeros(rows.width), 0.0).map_blocks(
        lambda block: (block.X[:, ones:].astype(dtype), block.y, block.weights, *block.labels)
    )
    with on_gpu(gpu):
        X, start = cupy.empty((rows.n, rows.width - ones), dtype), 0
        for values, *others in blocks:
            block = slice(start, start := start + len(values))
            X[block].set(values)
            for whole, part in zip((y, weights, *labels), others, strict=True):
                whole[block] = part
    return GpuRows(
        X,
        y,
        weights if rows.is_weighted else None,
        intercept=rows.has_intercept,
        labels=labels,
        frequencies=rows.frequencies_at(np.arange(rows.n)),
        names=rows.names,
        n_jobs=rows.n_jobs,
    )


def predictions_on_gpu(
    X: cupy.ndarray,
    coef: Floats,
    intercept: Floats | float,
    names: Sequence[str] | None,
    strict: bool,
) -> cupy.ndarray:
    """Predict in double precision, without converting all of a float32 X at once.

    With `strict`, NaN or infinity in X is an error.
    """
    with on_gpu(X.device.id):
        if strict:
            _refuse_non_finite(X, names)
        size, slopes = max(TILE_VALUES // X.shape[1], 1), cupy.asarray(coef.T)
        parts = [X[first : first + size] @ slopes for first in range(0, max(len(X), 1), size)]
        return cupy.concatenate(parts) + cupy.asarray(intercept)


def _refuse_non_finite(X: cupy.ndarray, names: Sequence[str] | None) -> None:
    size = max(HOST_VALUES // max(X.shape[1], 1), 1)
    for first in range(0, len(X), size):
        if not bool(cupy.isfinite(block := X[first : first + size]).all()):
            refuse_non_finite_X(block.get(), names, first)
