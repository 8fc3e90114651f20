"""The fused pass: each row is read from the GPU's memory once, for its residual and gradient.

A block of threads loads a tile of rows into shared memory, in double precision, with a thread to
each column so that the reads are adjacent at any width. It applies some forms to the tile, turns
each row's values into a factor by a rule, and adds the tile up by those factors. Nothing is summed
by atomics, so a pass gives the same bits every time.

`cupyx.jit` compiles these functions, and the CPU's own loss formulas, from their Python source.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache, lru_cache
from types import FunctionType, SimpleNamespace
from typing import NamedTuple

import cupy
import numpy as np
from cupyx import jit
from cupyx.scipy import special

from gradfit.losses import formulas
from gradfit.losses.function import LossFunction
from gradfit.rows.kernels import source
from gradfit.runtime.arrays import Floats

# A block has this many threads, and at most this many work along one row.
THREADS, MAX_ACROSS = 256, 512
# A block has this many doubles of shared memory. Fewer let more blocks run at once, and more keep
# more loads in flight. A single row may take more, up to the 48 KiB that any GPU gives a block.
TILE_VALUES, MAX_COLUMNS = 3000, 4500
# A pass has at most this many blocks, each of which leaves partial sums.
MAX_BLOCKS = 2048

type Array = cupy.ndarray
type Outcome = tuple[float, float, float, float, bool, float, float]
type Rule = Callable[..., Outcome]

_MATH = SimpleNamespace(erfc=special.erfc, exp=cupy.exp, sqrt=cupy.sqrt, pi=math.pi)


def rawkernel[Function](device: bool = False) -> Callable[[Function], Function]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "cupyx.jit.rawkernel is experimental")
        # In its usual mode, the compiler would make every constant single precision.
        return jit.rawkernel(mode="numpy", device=device)


@cache
def _device(function: Callable[..., object]) -> Callable[..., float]:
    """Compile a function of the CPU's kernels for the GPU, with all the formulas that it calls."""
    plain = getattr(function, "py_func", function)
    names = dict(plain.__globals__, math=_MATH, abs=cupy.absolute)
    used = plain.__code__.co_names
    names |= {name: _device(vars(formulas)[name]) for name in used if _is_formula(name)}
    return rawkernel(device=True)(FunctionType(plain.__code__, names))


def _is_formula(name: str) -> bool:
    return hasattr(vars(formulas).get(name), "py_func")


built_in, hashed_noise = _device(formulas.apply_built_in), _device(source.hashed_noise)
pinball, pinball_slope = _device(formulas.pinball), _device(formulas.pinball_slope)
bandwidth_at, uniform_slope = _device(formulas.bandwidth_at), _device(formulas.uniform_slope)

# A rule gets two slots of shared memory that hold the row's values of the first two forms, the
# summed squares of its values of all but the first, and its weight, y, position and given dual. It
# returns the row's factor, three terms to sum, whether to keep it, and its residual and bandwidth.


@rawkernel(device=True)
def evaluate(
    pair: Array, square: float, weight: float, y: float, position: int, dual: float, s: Array
) -> Outcome:
    """`s` has the kind, the quantile and the width of one loss and then of another."""
    if weight == 0:  # Its loss must not overflow.
        pair[0] = 0.0
    built_in(pair, pair + 1, 1, 1, np.int64(s[0]), s[1], s[2])
    value = pair[1]
    if s[3] != s[0] or s[5] != s[2]:
        built_in(pair, pair + 1, 1, 1, np.int64(s[3]), s[4], s[5])
    other = pair[1]
    built_in(pair, pair + 1, 1, 0, np.int64(s[0]), s[1], s[2])
    return weight * pair[1], weight * value, weight * other, 0.0, False, 0.0, 0.0


@rawkernel(device=True)
def query_band(
    pair: Array, square: float, weight: float, y: float, position: int, dual: float, s: Array
) -> Outcome:
    """`s` has the quantile, the jitter, the `Bandwidth` and the open side."""
    residual = pair[0] + s[1] * hashed_noise(position)
    bandwidth = bandwidth_at(cupy.sqrt(square), s[2], s[3], s[4], s[5])
    inside = cupy.absolute(residual) < max(bandwidth, s[6] * square) or residual * s[7] > 0
    slope = uniform_slope(residual, s[0], max(bandwidth, 1e-300))
    return weight * slope, 0.0, 0.0, 0.0, inside and weight > 0, residual, bandwidth


@rawkernel(device=True)
def check_dual(
    pair: Array, square: float, weight: float, y: float, position: int, dual: float, s: Array
) -> Outcome:
    """`s` has the quantile, the jitter, the slack and y's centre. A dual of NaN is not given."""
    residual = pair[0] + s[1] * hashed_noise(position)
    collapsed = dual != dual
    slope = pinball_slope(residual, s[0]) if collapsed else dual
    shortfall = pair[1] * (pinball_slope(pair[1], s[0]) - slope)
    loss = weight * pinball(pair[1], s[0])
    zero_loss = weight * pinball(y + s[3], s[0])
    crossed = collapsed and shortfall > s[2] and weight > 0
    return weight * slope, loss, weight * shortfall, zero_loss, crossed, residual, weight


class Sweep(NamedTuple):
    kernel: Callable[..., None]
    threads: int
    groups: int  # A block loads this many rows at a time.
    rows: int  # A tile has this many rows.


@lru_cache(maxsize=64)
def sweep_for(rule: Rule, ones: int, p: int, count: int) -> Sweep:
    """Return the kernel for `count` forms of `p` columns, after a column of ones if `ones` is 1."""
    height = ones + p + 1
    across = min(height, MAX_ACROSS)
    groups, pitch = max(THREADS // across, 1), height | 1  # An odd pitch spreads over the banks.
    threads, narrow = across * groups, height == across
    depth = max(min(TILE_VALUES // (groups * (pitch + count + 3)), across), 1)
    rows = groups * depth
    parts = max(threads // (rows * count), 1)  # These threads share one form of one row.
    tasks, keeps, has_duals = rows * count * parts, rule is not evaluate, rule is check_dual

    @rawkernel()
    def sweep(
        X: Array,
        y: Array,
        weights: Array,
        weighted: bool,
        duals: Array,
        centres: Array,
        forms: Array,
        settings: Array,
        first: int,
        n: int,
        sums: Array,
        totals: Array,
        marks: Array,
        notes: Array,
    ) -> None:
        tile = jit.shared_memory(np.float64, rows * pitch)
        products = jit.shared_memory(np.float64, tasks)
        factors = jit.shared_memory(np.float64, 3 * rows)
        me = np.int64(jit.threadIdx.x)
        block = np.int64(jit.blockIdx.x)
        group = me // across
        column = me - group * across
        slot = (block * groups + group) * height
        column_sum = 0.0
        first_sum = 0.0
        second_sum = 0.0
        third_sum = 0.0
        for start in range(block * rows, n, np.int64(jit.gridDim.x) * rows):
            for j in range(column, height, across):
                centre = centres[j]
                if j >= ones and j < height - 1:
                    for u in jit.range(depth, unroll=True):
                        i = min(start + u * groups + group, n - 1)
                        tile[(u * groups + group) * pitch + j] = X[i * p + j - ones] - centre
                else:
                    for u in jit.range(depth, unroll=True):
                        i = min(start + u * groups + group, n - 1)
                        tile[(u * groups + group) * pitch + j] = 1.0 if j < ones else y[i] - centre
            jit.syncthreads()
            for task in range(me, tasks, threads):
                at = task % rows * pitch
                form = task // rows % count * height
                product = 0.0
                for j in range(task // (rows * count), height, parts):
                    product += forms[form + j] * tile[at + j]
                products[task] = product
            jit.syncthreads()
            if me < rows:
                square = 0.0
                for k in range(count):
                    product = 0.0
                    for part in range(parts):
                        product += products[(part * count + k) * rows + me]
                    if k < 2:
                        factors[3 * me + 1 + k] = product
                    if k > 0:
                        square += product * product
                factors[3 * me] = 0.0
                i = start + me
                if i < n:
                    dual = 0.0
                    if has_duals:
                        dual = duals[i]
                    factor, one, two, three, kept, residual, bandwidth = rule(
                        factors + (3 * me + 1),
                        square,
                        weights[i] if weighted else 1.0,
                        tile[me * pitch + height - 1],
                        first + i,
                        dual,
                        settings,
                    )
                    factors[3 * me] = factor
                    first_sum += one
                    second_sum += two
                    third_sum += three
                    if keeps:  # noqa: SIM102 - Only the outer test is made as it compiles.
                        if kept:
                            marks[i] = True
                            notes[3 * i] = residual
                            notes[3 * i + 1] = bandwidth
                            notes[3 * i + 2] = cupy.sqrt(square)
            jit.syncthreads()
            for j in range(column, height, across):
                for u in jit.range(depth, unroll=True):
                    i = u * groups + group
                    column_sum += factors[3 * i] * tile[i * pitch + j]
                if not narrow:
                    sums[slot + j] += column_sum
                    column_sum = 0.0
            jit.syncthreads()
        if narrow:
            sums[slot + column] = column_sum
        slot = 3 * (block * threads + me)
        totals[slot] = first_sum
        totals[slot + 1] = second_sum
        totals[slot + 2] = third_sum

    return Sweep(sweep, threads, groups, rows)


@rawkernel()
def replace_by_loss(
    residuals: Array, n: int, values: int, kind: int, quantile: float, width: float
) -> None:
    """Replace each residual by a built-in loss's value, or else by its slope."""
    slots = jit.shared_memory(np.float64, 2 * THREADS)
    me = np.int64(jit.threadIdx.x)
    for i in range(np.int64(jit.blockIdx.x) * THREADS + me, n, np.int64(jit.gridDim.x) * THREADS):
        slots[2 * me] = residuals[i]
        built_in(slots + 2 * me, slots + (2 * me + 1), 1, values, kind, quantile, width)
        residuals[i] = slots[2 * me + 1]


def launch(kernel: Callable[..., None], blocks: int, threads: int, *arguments: object) -> None:
    with warnings.catch_warnings():  # The compiler sees Numba's decorators in the formulas' source.
        warnings.filterwarnings("ignore", "Decorator helper")
        kernel((blocks,), (threads,), arguments)


class Swept(NamedTuple):
    sums: Floats  # These are of each column and y, times the rule's factors.
    totals: Floats  # These are of the rule's three terms.
    kept: cupy.ndarray  # These are the indices of the rows that the rule kept.
    notes: cupy.ndarray  # A row that was kept has its residual, bandwidth and uncertainty here.


class GpuChunk(NamedTuple):
    first: int
    X: cupy.ndarray  # It is row-major, in single or double precision.
    y: cupy.ndarray
    weights: cupy.ndarray | None
    ones: int
    centres: cupy.ndarray  # These are of any column of ones, of X, and of y.

    def tile(self, picks: cupy.ndarray | slice = slice(None)) -> cupy.ndarray:
        """Return the centred columns and y."""
        y = self.y[picks]
        tile = cupy.empty((len(y), len(self.centres)))
        tile[:, : self.ones], tile[:, self.ones : -1], tile[:, -1] = 1.0, self.X[picks], y
        tile -= self.centres
        return tile

    def all_weights(self) -> cupy.ndarray:
        return cupy.ones(len(self.y)) if self.weights is None else self.weights

    def sweep(
        self,
        rule: Rule,
        forms: Floats,
        settings: list[float],
        duals: cupy.ndarray | None = None,
    ) -> Swept:
        (n, p), height, keeps = self.X.shape, len(self.centres), rule is not evaluate
        sweep = sweep_for(rule, self.ones, p, len(forms))
        blocks = min(-(-n // sweep.rows), MAX_BLOCKS)
        sums = cupy.zeros((blocks * sweep.groups, height))
        terms = cupy.empty((blocks * sweep.threads, 3))
        marks, notes = cupy.zeros(n if keeps else 1, bool), cupy.empty((n if keeps else 1, 3))
        launch(
            sweep.kernel,
            blocks,
            sweep.threads,
            self.X.reshape(-1),
            self.y,
            self.y if self.weights is None else self.weights,
            self.weights is not None,
            self.y if duals is None else duals,
            self.centres,
            cupy.asarray(np.ravel(forms)),
            cupy.asarray(np.array(settings, np.float64)),
            self.first,
            n,
            sums.reshape(-1),
            terms.reshape(-1),
            marks,
            notes.reshape(-1),
        )
        totals = cupy.concatenate([sums.sum(axis=0), terms.sum(axis=0)]).get()
        return Swept(totals[:-3], totals[-3:], cupy.flatnonzero(marks) if keeps else None, notes)


def apply_loss(loss: LossFunction, residuals: cupy.ndarray, values: bool) -> cupy.ndarray:
    """Return a loss's values or derivatives. A user's loss is compiled for the CPU, so it runs
    there.
    """
    if loss.user_loss is not None:
        return cupy.asarray((loss.values if values else loss.derivatives)(residuals.get()))
    out = residuals.copy()
    blocks = min(-(-out.size // THREADS), MAX_BLOCKS)
    settings = int(values), loss.family.code, float(loss.quantile), float(loss.width)
    launch(replace_by_loss, blocks, THREADS, out.reshape(-1), out.size, *settings)
    return loss.factor * out
