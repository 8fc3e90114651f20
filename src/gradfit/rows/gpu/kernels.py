"""The fused pass: each row is read from the GPU's memory once, for its residual and gradient.

A block of threads loads a tile of rows into shared memory, in double precision, with a thread to
each column so that the reads are adjacent at any width. It applies some forms to the tile, turns
each row's values into a factor by a rule, and adds the tile up by those factors. Nothing is summed
by atomics, so a pass gives the same bits every time.

`cupyx.jit` compiles these functions, and the CPU's own loss formulas, from their Python source.
"""

import inspect
import math
from collections.abc import Callable
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import NamedTuple, Self

import cupy
import numpy as np
from cupyx import jit
from cupyx.scipy import special

from gradfit.errors import ignoring
from gradfit.losses import formulas
from gradfit.losses.function import LossFunction
from gradfit.rows.kernels import source
from gradfit.runtime.arrays import Floats

# A block has this many threads, and at most this many work along one row.
THREADS, MAX_ACROSS = 256, 512
# A block has this many doubles of shared memory. Fewer let more blocks run at once, and more keep
# more loads in flight. A single row may take more, up to the 48 KiB that any GPU gives a block.
TILE_VALUES, MAX_SHARED_VALUES, MAX_COLUMNS = 3000, 6144, 4500
# A pass has at most this many blocks, each of which leaves partial sums.
MAX_BLOCKS = 2048
# A thread may start this many loads before it waits for one.
LOADS = 8
# One round of a reduction turns this many rows into one.
FOLDED_ROWS = 64

# Places within a tile have this type. With 64 bits a thread needs over half as many registers
# again, so fewer can run at once.
Small = np.uint32
type Array = cupy.ndarray
type Outcome = tuple[float, float, float, float, bool, float, float]
type Rule = Callable[..., Outcome]
type Kernel = Callable[..., None]

_MATH = SimpleNamespace(erfc=special.erfc, exp=cupy.exp, sqrt=cupy.sqrt, pi=math.pi)


def rawkernel[Function](device: bool = False) -> Callable[[Function], Function]:
    with ignoring(FutureWarning, "cupyx.jit.rawkernel is experimental"):
        # In its usual mode, the compiler would make every constant single precision.
        return jit.rawkernel(mode="numpy", device=device)


@cache
def _device(function: Callable[..., object]) -> Callable[..., float]:
    """Compile a function of the CPU's kernels for the GPU, with all the formulas that it calls."""
    plain = getattr(function, "py_func", function)
    names = dict(plain.__globals__, math=_MATH, abs=cupy.absolute)
    used = plain.__code__.co_names
    names |= {name: _device(vars(formulas)[name]) for name in used if _is_formula(name)}
    # CuPy would warn of Numba's decorator, so the source that it reads starts below that line.
    lines, first = inspect.getsourcelines(plain)
    first += next(k for k, line in enumerate(lines) if line.startswith("def "))
    return rawkernel(device=True)(FunctionType(plain.__code__.replace(co_firstlineno=first), names))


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


class Tiling(NamedTuple):
    """How a block of threads shares a tile of rows. The kernel takes these in this order."""

    across: int  # This many threads work along one row.
    groups: int  # A block loads this many rows at a time.
    depth: int  # It does so this many times for a tile.
    parts: int  # This many threads share one form of one row.
    pitch: int  # A row takes this many doubles. An odd number spreads the rows over the banks.

    @classmethod
    def of(cls, height: int, count: int) -> Self:
        """Lay out rows of `height` values, to which `count` forms are applied."""
        across, pitch = min(height, MAX_ACROSS), height | 1
        groups = max(THREADS // across, 1)
        depth = max(min(TILE_VALUES // (groups * (pitch + count + 3)), across), 1)
        return cls(across, groups, depth, max(across // (depth * count), 1), pitch)

    @property
    def threads(self) -> int:
        return self.across * self.groups

    @property
    def rows(self) -> int:
        return self.groups * self.depth

    def shared_values(self, count: int) -> int:
        """The tile, its products and its factors. The same memory later holds the threads' sums."""
        return max(self.rows * (self.pitch + count * self.parts + 3), 4 * self.threads)


def can_sweep(height: int, count: int) -> bool:
    return Tiling.of(height, count).shared_values(count) <= MAX_SHARED_VALUES


@cache
def sweep_for(rule: Rule) -> Kernel:
    """Return a rule's kernel, which serves any number of columns and forms."""
    keeps, has_duals = rule is not evaluate, rule is check_dual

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
        ones: Small,
        p: Small,
        count: Small,
        across: Small,
        groups: Small,
        depth: Small,
        parts: Small,
        pitch: Small,
        sums: Array,
        marks: Array,
        notes: Array,
    ) -> None:
        height = Small(ones + p + 1)
        rows = groups * depth
        threads = across * groups
        tile = jit.shared_memory(np.float64, None)
        products = tile + rows * pitch
        factors = products + rows * count * parts
        me = jit.threadIdx.x
        block = np.int64(jit.blockIdx.x)
        group = me // across
        column = me - group * across
        lanes = threads // rows
        lane = me // rows
        row = me - lane * rows
        span = Small(height + parts - 1) // parts
        first_form = lane // parts
        part = lane - first_form * parts
        forms_at_once = lanes // parts
        slot = block * (height + 3)
        stride = groups * p
        leap = groups * pitch
        column_sum = 0.0
        first_sum = 0.0
        second_sum = 0.0
        third_sum = 0.0
        for start in range(block * rows, n, jit.gridDim.x * rows):
            present = rows if start + rows <= n else Small(n - start)
            filled = Small(present + groups - 1 - group) // groups
            # A thread for each row starts to load what the rule needs, while all load the tile.
            i = start + me
            target = 0.0
            weight = 1.0
            dual = 0.0
            if me < rows and i < n:
                target = y[i]
                if weighted:
                    weight = weights[i]
                if has_duals:
                    dual = duals[i]
            for j in range(column, height - 1, across):
                if j >= ones:
                    centre = centres[j]
                    source = (start + group) * p + j - ones
                    cells = tile + (group * pitch + j)
                    for batch in range(0, filled, LOADS):
                        for load in jit.range(LOADS, unroll=True):
                            own = min(Small(batch + load), Small(filled - 1))
                            cells[own * leap] = X[source + own * stride] - centre
            if me < rows:
                target -= centres[height - 1]
                if ones > 0:
                    tile[me * pitch] = 1.0
                tile[me * pitch + height - 1] = target
            jit.syncthreads()
            # Each thread applies a span of some forms to one row.
            if first_form < forms_at_once:
                for k in range(first_form, count, forms_at_once):
                    product = 0.0
                    for j in range(part * span, min(part * span + span, height)):
                        product += forms[k * height + j] * tile[row * pitch + j]
                    products[(k * parts + part) * rows + row] = product
            jit.syncthreads()
            # A thread for each row joins those parts, and applies the rule.
            if me < rows:
                square = 0.0
                for k in range(count):
                    product = 0.0
                    for at in range(k * parts, k * parts + parts):
                        product += products[at * rows + me]
                    if k < 2:
                        factors[rows + 2 * me + k] = product
                    if k > 0:
                        square += product * product
                if i < n:
                    factor, one, two, three, kept, residual, bandwidth = rule(
                        factors + (rows + 2 * me), square, weight, target, first + i, dual, settings
                    )
                    factors[me] = factor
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
            # Each thread adds up its group's cells of a column, by their rows' factors.
            for j in range(column, height, across):
                cells = tile + (group * pitch + j)
                for at in range(filled):
                    column_sum += factors[group + Small(at) * groups] * cells[Small(at) * leap]
                if height > across:  # There is one group, and a thread has several columns.
                    sums[slot + j] += column_sum
                    column_sum = 0.0
            jit.syncthreads()
        tile[me] = column_sum
        tile[threads + 3 * me] = first_sum
        tile[threads + 3 * me + 1] = second_sum
        tile[threads + 3 * me + 2] = third_sum
        jit.syncthreads()
        if group == 0:
            for at in range(me, threads, across):
                sums[slot + me] += tile[at]
        if me < 3:
            for at in range(rows):
                sums[slot + height + me] += tile[threads + 3 * at + me]

    return sweep


@rawkernel()
def fold(values: Array, size: int, by_maximum: bool, folded: Array, step: int) -> None:
    """Combine the values that lie `step` apart, by their sum or their maximum."""
    me = np.int64(jit.blockIdx.x) * THREADS + np.int64(jit.threadIdx.x)
    if me < step:
        total = values[me]
        for i in range(me + step, size, step):
            total = cupy.maximum(total, values[i]) if by_maximum else total + values[i]
        folded[me] = total


def reduced_columns(table: cupy.ndarray, by_maximum: bool = False) -> Floats:
    """Return each column's sum or maximum. CuPy's would use only two blocks for a tall table."""
    while len(table) > 1:
        folded = cupy.empty((-(-len(table) // FOLDED_ROWS), table.shape[1]))
        arguments = table.reshape(-1), table.size, by_maximum, folded.reshape(-1), folded.size
        launch(fold, -(-folded.size // THREADS), THREADS, arguments)
        table = folded
    return table.get()[0]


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


def launch(
    kernel: Kernel, blocks: int, threads: int, arguments: tuple[object, ...], shared_values: int = 0
) -> None:
    kernel((blocks,), (threads,), arguments, shared_mem=8 * shared_values)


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
        tiling = Tiling.of(height, len(forms))
        blocks = min(-(-n // tiling.rows), MAX_BLOCKS)
        sums = cupy.zeros((blocks, height + 3))
        marks, notes = cupy.zeros(n if keeps else 1, bool), cupy.empty((n if keeps else 1, 3))
        uploaded = cupy.asarray(np.append(forms, settings))
        arguments = (
            self.X.reshape(-1),
            self.y,
            self.y if self.weights is None else self.weights,
            self.weights is not None,
            self.y if duals is None else duals,
            self.centres,
            uploaded[: forms.size],
            uploaded[forms.size :],
            self.first,
            n,
            *map(Small, (self.ones, p, len(forms), *tiling)),
            sums.reshape(-1),
            marks,
            notes.reshape(-1),
        )
        launch(sweep_for(rule), blocks, tiling.threads, arguments, tiling.shared_values(len(forms)))
        totals = reduced_columns(sums)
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
    launch(replace_by_loss, blocks, THREADS, (out.reshape(-1), out.size, *settings))
    return loss.factor * out
