"""Rows of a CuPy array. X stays on its GPU, and the host has a copy of y and of the weights.

Passes that need a residual and a pull are one fused kernel, and Gram matrices go to cuBLAS. What is
sequential or has no kernel of its own, such as an epoch of single steps, is done by the host, a
block at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from gradfit.errors import DataError
from gradfit.losses.criterion import Criterion
from gradfit.rows import partitioned_epoch as epochs
from gradfit.rows.base import (
    EXTRAS,
    Check,
    Claim,
    Columns,
    Cut,
    Evaluation,
    Pooling,
    Pools,
    Rows,
    Split,
    Stride,
    Subset,
    Travel,
)
from gradfit.rows.checks import refuse_non_finite
from gradfit.rows.dense import DenseRows, added
from gradfit.rows.gathering import Gathering, local
from gradfit.rows.gpu import kernels
from gradfit.rows.gpu.chunk import Chunk, applied
from gradfit.rows.gpu.device import on_gpu
from gradfit.rows.kernels.moments import noise_at
from gradfit.runtime.arrays import Floats, Indices

# Rows in one fused pass, which needs 33 bytes for each; values in a tile that is made whole; and
# values in a block for the host.
SWEPT_ROWS, TILE_VALUES, HOST_VALUES = 30_000_000, 30_000_000, 8_000_000


class GpuRows(DenseRows):
    def __init__(self, X: Any, y: Floats, weights: Floats | None = None, **options: Any) -> None:
        if X.shape[1] > kernels.MOST_COLUMNS:
            raise DataError(
                f"A GPU takes up to {kernels.MOST_COLUMNS:,} columns, and there are {X.shape[1]:,}."
            )
        self.gpu = X.device.id
        with on_gpu(self.gpu) as cupy:
            super().__init__(cupy.ascontiguousarray(X), y, weights, **options)
            self._y = cupy.asarray(self._source.y)
        self._uploaded: tuple[Any, Any] = None, None  # Some weights, and their copy on the GPU.

    def _medians(self, X: Any, few: Indices) -> Floats:
        with on_gpu(self.gpu) as cupy:
            return super()._medians(X[cupy.asarray(few)].get(), np.arange(len(few)))

    def _layout(self, X: Any) -> tuple[int, int, int, int, Indices]:
        return 0, X.itemsize, 0, 0, np.empty(0, np.int64)

    @property
    def _readable(self) -> Any:
        raise TypeError("The CPU's kernels cannot read a GPU's memory.")

    def _chunks(self, lines: int | None) -> Iterator[Chunk]:
        """For a fused pass, or else small enough to make whole with their values on `lines`."""
        import cupy

        self._passes[0] += 1
        source, whole = self._source, self._whole()
        tiled = lines is not None or len(source.lines)
        size = max(TILE_VALUES // (source.p + 2 + 4 * (lines or 0)), 1) if tiled else SWEPT_ROWS
        for first in range(0, self.n, size):
            rows = slice(first, first + size)
            weights = None if whole.weights is None else whole.weights[rows]
            chunk = whole._replace(first=first, X=whole.X[rows], y=whole.y[rows], weights=weights)
            if len(source.lines):
                tile = self._combined(chunk.tile())
                X, y = cupy.ascontiguousarray(tile[:, :-1]), tile[:, -1].copy()
                chunk = Chunk(first, X, y, weights, 0, cupy.zeros(self.width + 1))
            yield chunk

    def _whole(self) -> Chunk:
        import cupy

        source = self._source
        if self._uploaded[0] is not self._weights:
            self._uploaded = self._weights, cupy.asarray(source.weights)
        centres = np.concatenate(
            [np.zeros(source.ones), source.centres[0, : source.p], [source.y_centre]]
        )
        return Chunk(0, self._X, self._y, self._uploaded[1], source.ones, cupy.asarray(centres))

    def _combined(self, tile: Any) -> Any:
        import cupy

        return tile @ cupy.asarray(self._source.lines).T if len(self._source.lines) else tile

    def _sum(self, work: Callable[[Any, Any, Any], Any], lines: int = 1) -> Any:
        """Of `work(cupy, tile, weights)`, which gives a tuple of arrays on the GPU."""
        with on_gpu(self.gpu) as cupy:
            parts = (work(cupy, own.tile(), own.all_weights()) for own in self._chunks(lines))
            total = next(parts)
            for part in parts:
                total = added(total, part)
            return [own.get() for own in total]

    def gram(self, coef: Floats | None = None) -> Floats:
        def work(cupy: Any, tile: Any, weights: Any) -> Any:
            if coef is not None:
                tile *= (weights * (tile @ cupy.asarray(np.append(-coef, 1))))[:, None]
            elif self.is_weighted:
                tile *= cupy.sqrt(weights)[:, None]
            return (tile.T @ tile,)

        return np.asarray(self._sum(work)[0])

    def columns(self) -> Columns:
        def work(cupy: Any, tile: Any, weights: Any) -> Any:
            largest.append((abs(tile) * (weights > 0)[:, None]).max(axis=0).get())
            return weights @ tile, weights @ (tile * tile)

        largest: list[Floats] = []
        sums, squares = self._sum(work)
        return Columns(
            sums / self.total_weight, squares / self.total_weight, np.max(largest, axis=0)
        )

    def curvature(self, criterion: Criterion, coef: Floats, span: float) -> Floats:
        def work(cupy: Any, tile: Any, weights: Any) -> Any:
            residuals = tile @ cupy.asarray(np.append(-coef, 1)) * (weights > 0)
            above, below = (applied(criterion, residuals + own, False) for own in (span, -span))
            tile *= cupy.sqrt(weights * cupy.maximum(above - below, 0) / (2 * span))[:, None]
            return (tile.T @ tile,)

        return np.asarray(self._sum(work)[0][:-1, :-1] / self.total_weight)

    def survey(self, criterion: Criterion, planes: Floats, pulls: bool) -> tuple[Floats, Floats]:
        losses, sums = self._surveyed(criterion, np.column_stack([-planes, np.ones(len(planes))]))
        return losses, sums[:, : -1 if pulls else 0]

    def _surveyed(self, criterion: Criterion, lines: Floats) -> list[Floats]:
        def work(cupy: Any, tile: Any, weights: Any) -> Any:
            residuals = cupy.asarray(lines) @ tile.T * (weights > 0)
            values, slopes = (applied(criterion, residuals, own) for own in (True, False))
            return values @ weights, slopes * weights @ tile

        return [own / self.total_weight for own in self._sum(work, len(lines))]

    def evaluate(self, criterion: Criterion, coef: Floats, other: Criterion) -> Evaluation:
        line = np.append(-coef, 1)
        if criterion.user is not None or other.user is not None:
            (value,), (pull,) = self._surveyed(criterion, line[None])
            (second,) = [value] if other == criterion else self._surveyed(other, line[None])[0]
            return Evaluation(value, second, pull[:-1], pull @ line)
        settings = [x for own in (criterion, other) for x in (own.kind, own.quantile, own.width)]
        with on_gpu(self.gpu):
            swept = [
                own.sweep(kernels.evaluate, line[None], settings) for own in self._chunks(None)
            ]
        value, second, _ = np.sum([own.sums for own in swept], axis=0) / self.total_weight
        pull = np.sum([own.pull for own in swept], axis=0) * (criterion.factor / self.total_weight)
        return Evaluation(criterion.factor * value, other.factor * second, pull[:-1], pull @ line)

    def split(self, cuts: Sequence[Cut]) -> list[Split]:
        return self._sifted(cuts)

    def check(self, claims: Sequence[Claim]) -> list[Check]:
        return self._sifted(claims)

    def _sifted(self, requests: Sequence[Any]) -> list[Any]:
        gatherings = [Gathering(request, self.width) for request in requests]
        with on_gpu(self.gpu) as cupy:
            for k, chunk in enumerate(self._chunks(None)):
                for request, gathering in zip(requests, gatherings, strict=True):
                    own = local(request, chunk.first, len(chunk.y), request.limit)
                    gathering.add(k, self._answer(cupy, chunk, own))
        return [gathering.answer() for gathering in gatherings]

    def _answer(self, cupy: Any, chunk: Chunk, request: Cut | Claim) -> Split | Check:
        band, line = request.band, np.append(-request.band.coef, 1)
        if isinstance(request, Cut):
            lines = np.vstack([line, np.pad(band.probes, [(0, 0), (0, 1)])])
            settings = [request.quantile, band.jitter, *band.reach, band.open_side]
            swept = chunk.sweep(kernels.split, lines, settings)
        else:
            duals = cupy.full(len(chunk.y), np.nan)
            duals[cupy.asarray(request.positions - chunk.first)] = cupy.asarray(request.duals)
            settings = [request.quantile, band.jitter, request.slack, self._source.y_centre]
            lines = np.array([line, np.append(-request.coef, 1)])
            swept = chunk.sweep(kernels.check, lines, settings, duals)
        picks, count = swept.kept, len(swept.kept)
        if count > request.limit:
            picks = picks[cupy.arange(request.limit) * count // max(request.limit, 1)]
        rows = self._subset(chunk.tile(picks), chunk.first + picks.get())
        rows.table[:, -3:] = swept.notes[picks].get()
        if isinstance(request, Cut):
            return Split(count, rows, swept.pull[:-1])
        return Check(count, rows, swept.pull[:-1], *swept.sums.tolist())

    def take(self, picks: Indices) -> Subset:
        picks = picks if len(picks) else np.arange(self.n)
        with on_gpu(self.gpu) as cupy:
            return self._subset(self._combined(self._whole().tile(cupy.asarray(picks))), picks)

    def _subset(self, tile: Any, positions: Indices) -> Subset:
        rows = Subset(np.zeros((len(positions), self.width + EXTRAS)))
        rows.table[:, : self.width + 1], rows.table[:, -4] = tile.get(), positions
        rows.weights[:] = 1.0 if self._weights is None else self._weights[positions]
        rows.noise[:] = noise_at(np.ascontiguousarray(positions, np.int64))
        return rows

    def chosen(self, columns: Indices) -> DenseRows:
        with on_gpu(self.gpu) as cupy:
            places = cupy.asarray(columns[self.has_intercept :] - self.has_intercept)
            return self._like(GpuRows, self._X.take(places, axis=1), columns)

    def refuse_non_finite(self) -> None:
        with on_gpu(self.gpu) as cupy:
            _refuse_non_finite(cupy, self._X, self.names)
        refuse_non_finite(np.empty((0, 0)), self._source.y, None)

    def scan[Result](self, work: Callable[[Subset, Indices], Result]) -> Iterator[Result]:
        for block in self._on_host(self._firsts()):
            yield from block.scan(work)

    def pool(self, pooling: Pooling) -> Pools:
        return reduce(Pools.joined, (own.pool(pooling) for own in self._on_host(self._firsts())))

    def precise_parts(self, coef: Floats) -> tuple[Floats, float]:
        parts = [block.precise_parts(coef) for block in self._on_host(self._firsts())]
        return np.hstack([terms for terms, _ in parts]), sum(squares for _, squares in parts)

    def _precise_residuals(self, coef: Floats) -> Floats:
        blocks = self._on_host(self._firsts())
        return np.concatenate([block._precise_residuals(coef) for block in blocks])

    def _with_target(self, y: Floats, centre: float) -> DenseRows:
        rows: Any = super()._with_target(y, centre)
        with on_gpu(self.gpu) as cupy:
            rows._y = cupy.asarray(y)
        return rows

    def epoch(self, criterion: Criterion, coef: Floats, stride: Stride) -> Travel:
        by_blocks = partial(self._epoch_by_blocks, criterion, coef)
        return epochs.ending_on_a_sample(self, by_blocks, criterion, coef, stride)

    def _epoch_by_blocks(self, criterion: Criterion, coef: Floats, stride: Stride) -> Travel:
        firsts = self._firsts()
        blocks = self._on_host(stride.random.permutation(firsts).tolist())
        if not stride.averaged:
            return epochs.in_turn(blocks, criterion, coef, stride)
        own = epochs.for_each_of(len(firsts), stride)
        return epochs.averaged([block.epoch(criterion, coef, own) for block in blocks])

    def _firsts(self) -> range:
        return range(0, self.n, max(HOST_VALUES // (self._source.p + 1), 1))

    def _on_host(self, firsts: Sequence[int]) -> Iterator[DenseRows]:
        """This view of each block."""
        source, size = self._source, self._firsts().step
        self._passes[0] += 1
        for first in firsts:
            rows = slice(first, first + size)
            with on_gpu(self.gpu):
                X = self._X[rows].get()
            block = DenseRows(
                X,
                source.y[rows],
                None if self._weights is None else self._weights[rows],
                intercept=bool(source.ones),
                clusters=None if self._clusters is None else self._clusters[rows],
                n_jobs=self.n_jobs,
                first=first,
            )._view(centres=source.centres, y_centre=source.y_centre, lines=source.lines)
            block.width, block.has_intercept, block.centres = (
                self.width,
                self.has_intercept,
                self.centres,
            )
            yield block

    def on_host(self) -> DenseRows:
        with on_gpu(self.gpu):
            X = self._X.get()
        return DenseRows(
            X,
            self._source.y,
            self._weights,
            intercept=self.has_intercept,
            clusters=self._clusters,
            names=self.names,
            n_jobs=self.n_jobs,
        )


def uploaded(rows: Rows, gpu: int) -> GpuRows:
    """Any rows, moved to a GPU a block at a time. Sparse ones become dense."""
    ones, y, weights = int(rows.has_intercept), np.empty(rows.n), np.empty(rows.n)
    labels = np.empty(rows.n, np.int64)
    with on_gpu(gpu) as cupy:
        X, start = cupy.empty((rows.n, rows.width - ones), rows.dtype), 0
        raw = rows.recentred(np.zeros(rows.width), 0.0)
        for values, *others in raw.scan(
            lambda block, own: (block.X[:, ones:].astype(rows.dtype), block.y, block.weights, own)
        ):
            block = slice(start, start := start + len(values))
            X[block].set(values)
            y[block], weights[block], labels[block] = others
    return GpuRows(
        X,
        y,
        weights if rows.is_weighted else None,
        intercept=rows.has_intercept,
        clusters=labels if rows.clusters else None,
        names=rows.names,
        n_jobs=rows.n_jobs,
    )


def predictions_on_gpu(
    X: Any, coef: Floats, intercept: Any, names: Sequence[str] | None, strict: bool
) -> Any:
    """In double precision, without converting all of a float32 X at once. `strict` refuses NaN."""
    with on_gpu(X.device.id) as cupy:
        if strict:
            _refuse_non_finite(cupy, X, names)
        size, slopes = max(TILE_VALUES // X.shape[1], 1), cupy.asarray(coef.T)
        parts = [X[first : first + size] @ slopes for first in range(0, max(len(X), 1), size)]
        return cupy.concatenate(parts) + cupy.asarray(intercept)


def _refuse_non_finite(cupy: Any, X: Any, names: Sequence[str] | None) -> None:
    size = max(HOST_VALUES // max(X.shape[1], 1), 1)
    for first in range(0, len(X), size):
        if not bool(cupy.isfinite(block := X[first : first + size]).all()):
            refuse_non_finite(block.get(), None, names, first)
