"""Rows of a NumPy array, read in place by compiled kernels on all usable cores."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.compiled.simd import LANES
from gradfit.compiled.threads import map_blocks, sum_blocks
from gradfit.losses.criterion import Criterion
from gradfit.rows.base import (
    EXTRAS,
    Band,
    Check,
    Columns,
    Evaluation,
    Rows,
    Split,
    Stride,
    Subset,
    Travel,
)
from gradfit.rows.checks import column_name, refuse_non_finite
from gradfit.rows.column_list import ColumnList
from gradfit.rows.dense_epoch import run_epoch
from gradfit.rows.kernels import any_loss, moments, pinball, residuals
from gradfit.rows.kernels.source import Source

# Values in a tile. More spreads the cost of starting each loop; fewer stay in the first cache.
TILE_VALUES = 3_000
# Very many columns get short tiles, whatever else would be faster.
LARGEST_TILE = 500_000
# Rows that choose the centres. A centre need only be within a few deviations of the mean.
CENTRE_ROWS = 31

_ALL: Indices = np.empty(0, np.int64)
_NO_LINES = np.empty((0, 0))


def _frozen(values: Floats | None) -> Floats:
    """A contiguous read-only view, so that kernels see one type whatever the caller gave."""
    view = np.empty(0) if values is None else np.ascontiguousarray(values, np.float64).view()
    view.flags.writeable = False
    return view


_NONE = _frozen(None)


class DenseRows(Rows):
    """Rows of a float32 or float64 array, or of a `ColumnList`. X is never copied or changed."""

    def __init__(
        self,
        X: Any,
        y: Floats,
        weights: Floats | None = None,
        *,
        intercept: bool = False,
        noise: Floats | None = None,
        names: Sequence[str] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        if X.dtype != np.float64 and X.dtype != np.float32:
            raise TypeError(f"Dense rows must be float32 or float64, not {X.dtype}.")
        self.n, p = X.shape
        self.width, self.has_intercept, self.n_jobs = p + intercept, intercept, n_jobs
        self._X = X  # Keeps the memory behind the source's address alive.
        self._weights, self._names = weights, names
        self._passes = [0]  # Shared with the views of these rows.
        centres = np.zeros((1, p + LANES + 1))
        self.centres, self.y_centre = centres[0, : self.width], 0.0
        if intercept:
            # Medians, so that constant columns become exact zeros and integers stay integers.
            few = self._spread_evenly(CENTRE_ROWS)
            self.centres[1:] = np.sort(X[few], axis=0)[len(few) // 2]
            self.y_centre = float(np.sort(y[few])[len(few) // 2])
        separate = isinstance(X, ColumnList)
        self._source = Source(
            X.address if separate else X.ctypes.data,
            X.itemsize,
            X.strides[0],
            X.strides[1],
            X.offsets if separate else np.arange(p) * X.strides[1],
            p,
            int(intercept),
            centres[:, int(intercept) :].copy(),
            _frozen(y),
            self.y_centre,
            _NONE if weights is None else _frozen(weights),
            _NONE if noise is None else _frozen(noise),
            _NO_LINES,
        )

    @property
    def passes(self) -> int:
        return self._passes[0]

    @cached_property
    def total_weight(self) -> float:
        return float(self.n if self._weights is None else self._weights.sum())

    @cached_property
    def least_weight(self) -> float:
        weights = self._weights
        return 1.0 if weights is None else float(weights.min(where=weights > 0, initial=np.inf))

    def gram(self) -> Floats:
        return self._sum_grams(moments.gram)

    def refuse_non_finite(self) -> None:
        refuse_non_finite(self._X, self._source.y, self._names)

    def name(self, column: int) -> str:
        return (
            "y" if column == self.width else column_name(column - self.has_intercept, self._names)
        )

    def combined(self, lines: Floats, offset: Floats | None = None) -> "DenseRows":
        with_y = np.zeros((len(lines) + 1, self.width + 1))
        with_y[:-1, :-1], with_y[-1, -1] = lines, 1
        if offset is not None:
            with_y[-1, :-1] = -offset
        if len(self._source.lines):
            with_y = with_y @ self._source.lines
        rows = self._view(lines=with_y)
        rows.width, rows.has_intercept, rows.centres = len(lines), False, np.zeros(len(lines))
        return rows

    def recentred(self, centres: Floats, y_centre: float) -> "DenseRows":
        padded = np.zeros_like(self._source.centres)
        padded[0, : self._source.p] = centres[self.has_intercept :]
        rows = self._view(centres=padded, y_centre=float(y_centre))
        rows.centres, rows.y_centre = centres, float(y_centre)
        return rows

    def columns(self) -> Columns:
        blocks = np.array(self._map(moments.columns))
        means, mean_squares = blocks[:, :2].sum(axis=0) / self.total_weight
        return Columns(means, mean_squares, blocks[:, 2].max(axis=0))

    def sample(self, count: int, seed: int) -> Subset:
        picks = _ALL
        if count < self.n:
            picks = self._spread_evenly(count, np.random.default_rng(seed))
        elif self._weights is not None and not self._weights.all():
            picks = np.flatnonzero(self._weights)
        table = np.empty((len(picks) or self.n, self.width + EXTRAS))
        length = self._tile_length()
        map_blocks(
            lambda start, stop: moments.take(self._source, picks, start, stop, length, table),
            len(table),
            self._row_cost(8),
            self.n_jobs,
        )
        return Subset(table)

    def precise_pull(self, coef: Floats) -> tuple[Floats, float]:
        raw = self.recentred(np.zeros(self.width), 0.0)
        pulls, squares = zip(*raw._map(residuals.precise_pull, np.append(-coef, 1)), strict=True)
        return np.array([math.fsum(pairs) for pairs in np.hstack(pulls).tolist()]), sum(squares)

    def split(self, band: Band, quantile: float, limit: int) -> Split:
        lines = self._lines(band.coef, band.probes)
        count, near, (pull,) = self._sift(
            pinball.split,
            lines,
            quantile,
            band.jitter,
            limit,
            lambda *_: (tuple(band.reach), band.open_side),
        )
        return Split(count, near, pull[: self.width])

    def check(
        self,
        band: Band,
        quantile: float,
        coef: Floats,
        positions: Indices,
        duals: Floats,
        slack: float,
        limit: int,
    ) -> Check:
        lines = self._lines(band.coef, -coef[None])
        lines[1, -1] = 1

        def own_duals(start: int, stop: int) -> tuple[Any, ...]:
            first, last = positions.searchsorted((start, stop))
            return positions[first:last], duals[first:last], slack

        count, crossed, (pull, *sums) = self._sift(
            pinball.check, lines, quantile, band.jitter, limit, own_duals
        )
        return Check(count, crossed, pull[: self.width], *sums)

    def evaluate(self, criterion: Criterion, coef: Floats, other: Criterion) -> Evaluation:
        line = np.append(-coef, 1)
        blocks = self._map(any_loss.evaluate, line, criterion.packed, other.packed)
        value, other_value, pull = (
            np.sum(parts, axis=0) / self.total_weight for parts in zip(*blocks, strict=True)
        )
        return Evaluation(value, other_value, pull[:-1], pull @ line)

    def curvature(self, criterion: Criterion, coef: Floats, span: float) -> Floats:
        return (
            self._sum_grams(any_loss.curvature, np.append(-coef, 1), criterion.packed, float(span))
            / self.total_weight
        )

    def epoch(self, criterion: Criterion, coef: Floats, stride: Stride) -> Travel:
        self._passes[0] += 1
        return run_epoch(
            self._source, self.n, self.total_weight / self.n, criterion, coef, stride, self.n_jobs
        )

    def _sum_grams(self, kernel: Any, *args: Any) -> Floats:
        length = self._tile_length(least=128)
        self._passes[0] += 1
        return sum_blocks(
            lambda start, stop: kernel(self._source, start, stop, length, *args),
            self.n,
            self._source.p + 2,
            self.n_jobs,
        )

    def _view(self, **changes: Any) -> "DenseRows":
        rows = object.__new__(DenseRows)
        rows.__dict__.update(self.__dict__, _source=self._source._replace(**changes))
        return rows

    def _spread_evenly(self, count: int, random: np.random.Generator | None = None) -> Indices:
        """One row from each of `count` equal stretches of the rows that have weight."""
        weights = self._weights
        usable = None if weights is None or weights.all() else np.flatnonzero(weights)
        n = self.n if usable is None else len(usable)
        count = min(count, n)
        edges = np.arange(0, (count + 1) * n, n) // count
        picks = edges[:-1]
        if random is not None:
            picks = picks + (random.random(count) * (edges[1:] - picks)).astype(np.int64)
        return picks if usable is None else usable[picks]

    def _tile_length(self, least: int = 32) -> int:
        if self._source.row_step == self._source.itemsize:
            least = 256  # Each column is a stream of its own, and needs a long run.
        values = self._source.p + 2
        wanted = min(max(TILE_VALUES // values, least), LARGEST_TILE // values, 2 * self.n)
        return 256 if wanted >= 256 else 128 if wanted >= 128 else 64 if wanted >= 64 else 32

    def _row_cost(self, lines: int) -> float:
        return (self._source.p + 8) * (1 + (lines + len(self._source.lines)) / 16)

    def _map(self, kernel: Any, *args: Any) -> list[Any]:
        length = self._tile_length()
        self._passes[0] += 1
        return map_blocks(
            lambda start, stop: kernel(self._source, start, stop, length, *args),
            self.n,
            self._row_cost(8),
            self.n_jobs,
        )

    def _lines(self, coef: Floats, others: Floats) -> Floats:
        lines = np.zeros((len(others) + 1, self.width + 1))
        lines[0, :-1], lines[0, -1], lines[1:, :-1] = -coef, 1, others
        return lines

    def _sift(
        self,
        kernel: Any,
        lines: Floats,
        quantile: float,
        jitter: float,
        limit: int,
        block_args: Callable[[int, int], tuple[Any, ...]],
    ) -> tuple[int, Subset, list[Any]]:
        """Run a kernel that copies out some rows and sums over all of them."""
        length = self._tile_length()
        self._passes[0] += 1

        def run(start: int, stop: int, room: int) -> tuple[Any, ...]:
            table = np.empty((room, self.width + EXTRAS))
            count, *sums = kernel(
                self._source,
                start,
                stop,
                length,
                lines,
                quantile,
                jitter,
                table,
                *block_args(start, stop),
            )
            return start, stop, count, table[:count], *sums

        def with_its_share(start: int, stop: int) -> tuple[Any, ...]:
            return run(start, stop, min(limit * (stop - start) // self.n + 1, stop - start))

        blocks = map_blocks(with_its_share, self.n, self._row_cost(len(lines)), self.n_jobs)
        _, _, counts, tables, *sums = zip(*blocks, strict=True)
        if sum(counts) <= limit:  # Sorted rows crowd into a few blocks, which then need more room.
            tables = tuple(
                table if len(table) == count else run(start, stop, count)[3]
                for start, stop, count, table, *_ in blocks
            )
        kept = Subset(tables[0] if len(tables) == 1 else np.concatenate(tables))
        return sum(counts), kept, [sum(parts[1:], parts[0]) for parts in sums]
