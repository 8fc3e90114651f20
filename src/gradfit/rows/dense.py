"""Rows of a NumPy array, read in place by compiled kernels on all usable cores."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np

from gradfit.losses.criterion import Criterion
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
from gradfit.rows.column_list import ColumnList
from gradfit.rows.dense_epoch import run_epoch
from gradfit.rows.dense_sift import sift
from gradfit.rows.kernels import any_loss, moments, pinball, pools, residuals
from gradfit.rows.kernels.source import Source
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.simd import LANES
from gradfit.runtime.compiled.threads import (
    map_blocks,
    map_tasks,
    serial_blas,
    sum_blocks,
    thread_count,
)

# Values in a tile. More spreads the cost of starting each loop; fewer stay in the first cache.
TILE_VALUES = 3_000
# Very many columns get short tiles, whatever else would be faster.
LARGEST_TILE = 500_000
# Rows that choose the centres. A centre need only be within a few deviations of the mean.
CENTRE_ROWS = 31
# Values in a block of a scan, and its least rows. More spread the cost of calling NumPy.
SCAN_VALUES, SCAN_ROWS = 400_000, 512
# Of finding a row its pool, in values read.
POOL_COST = 30
# Values of y that show its typical size. More are needed where y is mostly one value.
SOME_TARGETS = 1000

# Multiples of the golden ratio spread evenly, and fall in step with no period in the rows.
_SCATTERED = np.arange(SOME_TARGETS) * (math.sqrt(5) - 1) / 2 % 1
_ALL: Indices = np.empty(0, np.int64)
_NO_LINE, _NO_LINES = np.empty(0), np.empty((0, 0))


def _frozen(values: Floats | None) -> Floats:
    """A contiguous read-only view, so that kernels see one type whatever the caller gave."""
    view = np.empty(0) if values is None else np.ascontiguousarray(values, np.float64).view()
    view.flags.writeable = False
    return view


_NONE = _frozen(None)
_NO_INDICES = _NONE.view(np.int32)


def _line(coef: Floats) -> Floats:
    """The combination of the columns and y that gives the residuals."""
    line = np.empty(len(coef) + 1)
    line[:-1], line[-1] = -coef, 1.0
    return line


def added(first: Any, second: Any) -> Any:
    """Tuples add place by place, and anything else by `+`."""
    if isinstance(first, tuple):
        return tuple(map(added, first, second, strict=True))
    return first + second


def spread_evenly(n: int, count: int, random: np.random.Generator | None = None) -> Indices:
    """One place from each of `count` equal stretches of `n`."""
    edges = np.arange(0, (count + 1) * n, n) // count
    if random is None:
        return edges[:-1]
    return edges[:-1] + (random.random(count) * (edges[1:] - edges[:-1])).astype(np.int64)


class DenseRows(Rows):
    """Rows of a float32 or float64 array, or of a `ColumnList`. X is never copied or changed."""

    def __init__(
        self,
        X: Any,
        y: Floats,
        weights: Floats | None = None,
        *,
        intercept: bool = False,
        clusters: Indices | None = None,
        names: Sequence[str] | None = None,
        n_jobs: int | None = None,
        first: int = 0,
    ) -> None:
        """`first` is the position of the first row, if these are one block among several."""
        if X.dtype != np.float64 and X.dtype != np.float32:
            raise TypeError(f"Dense rows must be float32 or float64, not {X.dtype}.")
        (self.n, p), self.dtype = X.shape, X.dtype
        self.width, self.has_intercept, self.n_jobs = p + intercept, intercept, n_jobs
        self._X = X  # Keeps the memory behind the source's address alive.
        self._weights, self.names, self.first = weights, names, first
        self._clusters, self.clusters = (
            clusters,
            None if clusters is None else int(clusters.max()) + 1,
        )
        self._passes = [0]  # Shared with the views of these rows.
        self._picks = _ALL  # If not empty, no other row has weight.
        centres = np.zeros((1, p + LANES + 1))
        self.centres, self.y_centre = centres[0, : self.width], 0.0
        # Medians, so that constant columns become exact zeros and integers stay integers.
        if intercept and len(few := self._spread_evenly(CENTRE_ROWS)):
            self.centres[1:] = self._medians(X, few)
            self.y_centre = float(np.sort(y[few])[len(few) // 2])
        self._source = Source(
            *self._layout(X),
            _NO_INDICES,
            p,
            int(intercept),
            centres[:, int(intercept) :].copy(),
            _frozen(y),
            self.y_centre,
            _NONE if weights is None else _frozen(weights),
            _NO_LINES,
            first,
        )

    @property
    def passes(self) -> int:
        return self._passes[0]

    @property
    def is_weighted(self) -> bool:
        return self._weights is not None

    @property
    def weights(self) -> Floats | None:
        return self._weights

    @cached_property
    def total_weight(self) -> float:
        return float(self.n if self._weights is None else self._weights.sum())

    @cached_property
    def least_weight(self) -> float:
        weights = self._weights
        return 1.0 if weights is None else float(weights.min(where=weights > 0, initial=np.inf))

    def gram(self, coef: Floats | None = None) -> Floats:
        return self._sum_grams(moments.gram, _NO_LINE if coef is None else _line(coef))

    def refuse_non_finite(self) -> None:
        refuse_non_finite(self._X, self._source.y, self.names, self.first)

    def combined(self, lines: Floats, offset: Floats | None = None) -> DenseRows:
        with_y = np.zeros((len(lines) + 1, self.width + 1))
        with_y[:-1, :-1], with_y[-1, -1] = lines, 1
        if offset is not None:
            with_y[-1, :-1] = -offset
        if len(self._source.lines):
            with_y = with_y @ self._source.lines
        rows = self._view(lines=with_y)
        rows.width, rows.has_intercept, rows.centres = len(lines), False, np.zeros(len(lines))
        return rows

    def recentred(self, centres: Floats, y_centre: float) -> DenseRows:
        padded = np.zeros_like(self._source.centres)
        padded[0, : self._source.p] = centres[self.has_intercept :]
        rows = self._view(centres=padded, y_centre=float(y_centre))
        rows.centres, rows.y_centre = centres, float(y_centre)
        return rows

    def clipped(self, limit: float) -> DenseRows:
        y, centre = self._source.y, self.y_centre
        return self._with_target(np.clip(y, centre - limit, centre + limit), centre)

    def with_residuals(self, coef: Floats) -> DenseRows:
        return self._with_target(self._precise_residuals(coef), 0.0)

    def _precise_residuals(self, coef: Floats) -> Floats:
        return np.concatenate(self._uncentred()._map(residuals.precise_residuals, _line(coef)))

    def _uncentred(self) -> DenseRows:
        """Combined columns are made from centred ones, and have no centres of their own."""
        return self if len(self._source.lines) else self.recentred(np.zeros(self.width), 0.0)

    def _with_target(self, y: Floats, centre: float) -> DenseRows:
        rows = self._view(y=_frozen(y), y_centre=centre)
        rows.y_centre = centre
        return rows

    def some_targets(self) -> Floats:
        y, weights = self._source.y, self._weights
        if weights is not None and not weights.all():
            y = y[weights > 0]
        if len(y) > SOME_TARGETS:
            y = y[(_SCATTERED * len(y)).astype(np.int64)]
        return y - self.y_centre

    def reweighted(self, rule: Callable[[Floats, Indices], Floats]) -> DenseRows:
        given = np.ones(self.n) if self._weights is None else self._weights
        weights = rule(given, self._labels(0, self.n))
        return self._weighted(weights)

    def among(self, positions: Indices) -> DenseRows:
        weights = np.zeros(self.n)
        weights[positions] = 1.0 if self._weights is None else self._weights[positions]
        rows = self._weighted(weights)
        rows._picks = np.ascontiguousarray(positions, np.int64)
        return rows

    def _weighted(self, weights: Floats) -> DenseRows:
        rows = self._view(weights=_frozen(weights))
        rows._weights = weights
        for name in "total_weight", "least_weight":
            rows.__dict__.pop(name, None)
        return rows

    def chosen(self, columns: Indices) -> DenseRows:
        X, places = self._X, columns[self.has_intercept :] - self.has_intercept
        if isinstance(X, ColumnList):
            X = ColumnList([X.columns[j] for j in places], self.n)
        elif X.strides[0] == X.itemsize == 8:
            X = ColumnList([X[:, j] for j in places], self.n)
        else:  # A few values from each row would cost as much to read as all of them.
            X = np.take(X, places, axis=1) if X.flags.c_contiguous else X[:, places]
        return self._like(DenseRows, X, columns)

    def target_only(self) -> DenseRows:
        y = self._source.y
        return DenseRows(
            y[:, None][:, :0],
            y,
            self._weights,
            intercept=self.has_intercept,
            clusters=self._clusters,
            n_jobs=self.n_jobs,
            first=self.first,
        )

    def scan[Result](self, work: Callable[[Subset, Indices], Result]) -> Iterator[Result]:
        size = max(SCAN_VALUES // (self.width + EXTRAS), SCAN_ROWS, 4 * self.width)
        source = self._readable
        length = self._tile_length()
        wave = 4 * size * (thread_count(self.n_jobs) if self.n > size else 1)
        self._passes[0] += 1

        def run(first: int, block: int) -> Result:
            start = first + block * size
            stop = min(start + size, self.n)
            table = np.empty((stop - start, self.width + EXTRAS))
            moments.take(source, _ALL, start, stop, length, table)
            return work(Subset(table), self._labels(start, stop))

        for first in range(0, self.n, wave):
            with serial_blas() if self.n > size else nullcontext():
                count = -(-min(wave, self.n - first) // size)
                results = map_tasks(partial(run, first), count, self.n_jobs)
            yield from results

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
        return self.take(picks)

    def usable(self, ranks: Indices) -> Indices:
        """Where the rows are that have these places among the rows with weight."""
        weights = self._weights
        return ranks if weights is None or weights.all() else np.flatnonzero(weights)[ranks]

    def take(self, picks: Indices) -> Subset:
        """These rows, or all of them if none is listed."""
        table = np.empty((len(picks) or self.n, self.width + EXTRAS))
        source = self._readable
        length = self._tile_length()
        map_blocks(
            lambda start, stop: moments.take(source, picks, start, stop, length, table[start:]),
            len(table),
            self._row_cost(8),
            self.n_jobs,
        )
        return Subset(table)

    def precise_pull(self, coef: Floats) -> tuple[Floats, float]:
        terms, squares = self.precise_parts(coef)
        return np.array(list(map(math.fsum, terms.tolist()))), squares

    def precise_parts(self, coef: Floats) -> tuple[Floats, float]:
        """The same, with each column's pull as a row of terms that are still to be added."""
        pulls, squares = zip(
            *self._uncentred()._map(residuals.precise_pull, _line(coef)), strict=True
        )
        return np.hstack(pulls), sum(squares)

    def split(self, cuts: Sequence[Cut]) -> list[Split]:
        shapes = {id(cut.band.probes): cut.band.probes for cut in cuts}
        places = {key: k for k, key in enumerate(shapes)}
        ends = np.array([0, *accumulate(map(len, shapes.values()))]) + len(cuts)
        lines = np.zeros((ends[-1], self.width + 1))
        np.concatenate([[-cut.band.coef for cut in cuts], *shapes.values()], out=lines[:, :-1])
        lines[: len(cuts), -1] = 1
        settings = [
            (quantile, band.jitter, *band.reach, band.open_side, places[id(band.probes)])
            for band, quantile, _ in cuts
        ]
        sifted = self._sift(pinball.split, cuts, lines, np.array(settings), ends)
        return [Split(count, near, sums[: self.width]) for count, near, sums in sifted]

    def check(self, claims: Sequence[Claim]) -> list[Check]:
        lines = np.ones((2 * len(claims), self.width + 1))
        np.negative([x for claim in claims for x in (claim.band.coef, claim.coef)], lines[:, :-1])
        sifted = self._sift(
            pinball.check,
            claims,
            lines,
            np.array([(claim.quantile, claim.band.jitter, claim.slack) for claim in claims]),
            np.array([0, *accumulate(len(claim.positions) for claim in claims)]),
            np.concatenate([claim.positions for claim in claims]) - self.first,
            np.concatenate([claim.duals for claim in claims]),
        )
        return [
            Check(count, crossed, sums[: self.width], *sums[-3:].tolist())
            for count, crossed, sums in sifted
        ]

    def pool(self, pooling: Pooling) -> Pools:
        source, length = self._readable, self._tile_length()
        self._passes[0] += 1
        blocks = map_blocks(
            lambda start, stop: pools.pool(source, start, stop, length, *pooling),
            self.n,
            self._row_cost(len(pooling.lines)) + POOL_COST,
            self.n_jobs,
            least_rows=max(min(20 * pooling.limit, self.n // 2), 1),
        )
        return Pools.joined(*blocks)

    def evaluate(self, criterion: Criterion, coef: Floats, other: Criterion) -> Evaluation:
        line, weight = _line(coef), self.total_weight
        blocks = self._map(any_loss.evaluate, line, criterion.packed, other.packed)
        value, other_value, pull = reduce(added, blocks)
        pull /= weight
        return Evaluation(value / weight, other_value / weight, pull[:-1], pull @ line)

    def survey(self, criterion: Criterion, planes: Floats, pulls: bool) -> tuple[Floats, Floats]:
        source, length, loss = self._readable, self._tile_length(), criterion.packed
        lines = np.column_stack([-planes, np.ones(len(planes))])
        self._passes[0] += 1
        blocks = map_blocks(
            lambda *block: any_loss.survey(source, *block, length, self._picks, lines, loss, pulls),
            len(self._picks) or self.n,
            self._row_cost(len(lines)),
            self.n_jobs,
        )
        losses, sums = reduce(added, blocks)
        return losses / self.total_weight, sums / self.total_weight

    def curvature(self, criterion: Criterion, coef: Floats, span: float) -> Floats:
        return (
            self._sum_grams(any_loss.curvature, _line(coef), criterion.packed, float(span))
            / self.total_weight
        )

    def epoch(self, criterion: Criterion, coef: Floats, stride: Stride) -> Travel:
        self._passes[0] += 1
        return run_epoch(
            self._readable, self.n, self.total_weight / self.n, criterion, coef, stride, self.n_jobs
        )

    def _sum_grams(self, kernel: Any, *args: Any) -> Floats:
        source, length = self._readable, self._tile_length(least=128)
        self._passes[0] += 1
        return sum_blocks(
            lambda start, stop: kernel(source, start, stop, length, self._picks, *args),
            len(self._picks) or self.n,
            source.p + 2,
            self.n_jobs,
        )

    def _medians(self, X: Any, few: Indices) -> Floats:
        return np.sort(X[few], axis=0)[len(few) // 2]

    def _layout(self, X: Any) -> tuple[int, int, int, int, Indices]:
        """The first fields of the source."""
        if isinstance(X, ColumnList):
            return X.address, X.itemsize, X.strides[0], X.strides[1], X.offsets
        return (
            X.ctypes.data,
            X.itemsize,
            X.strides[0],
            X.strides[1],
            np.arange(X.shape[1]) * X.strides[1],
        )

    @property
    def _readable(self) -> Source:
        return self._source

    def _like(self, kind: Any, X: Any, columns: Indices) -> DenseRows:
        """Rows of a matrix of some of the columns, with the same centres, target and weights."""
        rows: DenseRows = kind(
            X,
            self._source.y,
            self._weights,
            intercept=self.has_intercept,
            n_jobs=self.n_jobs,
            first=self.first,
        )
        rows._passes, rows._picks = self._passes, self._picks
        return rows.recentred(self.centres[columns], self.y_centre)

    def _labels(self, start: int, stop: int) -> Indices:
        if self._clusters is None:
            return np.arange(self.first + start, self.first + stop)
        return self._clusters[start:stop]

    def _view(self, **changes: Any) -> DenseRows:
        rows = object.__new__(type(self))
        rows.__dict__.update(self.__dict__, _source=self._source._replace(**changes))
        return rows

    def _spread_evenly(self, count: int, random: np.random.Generator | None = None) -> Indices:
        n = self.n if self._weights is None else int(np.count_nonzero(self._weights))
        return self.usable(spread_evenly(n, min(count, n), random)) if n else _ALL

    def _tile_length(self, least: int = 32) -> int:
        if self._source.row_step == self._source.itemsize:
            least = 256  # Each column is a stream of its own, and needs a long run.
        values = self._source.p + 2
        wanted = min(max(TILE_VALUES // values, least), LARGEST_TILE // values, 2 * self.n)
        return 256 if wanted >= 256 else 128 if wanted >= 128 else 64 if wanted >= 64 else 32

    def _row_cost(self, lines: int) -> float:
        return (self._source.p + 8) * (1 + (lines + len(self._source.lines)) / 16)

    def _map(self, kernel: Any, *args: Any) -> list[Any]:
        source = self._readable
        length = self._tile_length()
        self._passes[0] += 1
        return map_blocks(
            lambda start, stop: kernel(source, start, stop, length, *args),
            self.n,
            self._row_cost(8),
            self.n_jobs,
        )

    def _sift(
        self, kernel: Any, requests: Sequence[Cut | Claim], lines: Floats, *args: Any
    ) -> list[tuple[int, Subset, Floats]]:
        source = self._readable
        length, cost = self._tile_length(), self._row_cost(min(len(lines), 8))
        self._passes[0] += 1
        return sift(
            lambda start, stop, *room: kernel(source, start, stop, length, lines, *room, *args),
            lambda work: map_blocks(work, self.n, cost, self.n_jobs),
            self.n,
            [request.limit for request in requests],
            self.width + EXTRAS,
        )
