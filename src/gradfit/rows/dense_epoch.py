"""Run the epoch kernel over dense rows, a stretch at a time so that Ctrl-C is heard."""

import numpy as np

from gradfit.losses.criterion import Criterion
from gradfit.rows.base import Stride, Travel
from gradfit.rows.kernels import epoch as kernel
from gradfit.rows.kernels.source import Source
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.threads import map_tasks

# Multiplications between two looks at Python's signals.
STRETCH = 200_000_000
# A column-major array above this many values is shuffled in runs of a cache line, since single
# rows would cost a line for each value.
FITS_IN_CACHE, RUN = 2_000_000, 8
# Rounds of the shuffle. Short keys need more of them to mix.
ROUNDS, ROUNDS_FOR_FEW, FEW = 4, 12, 1000
# A scaled proximal map ignores a gradient that is this small beside its terms, as rounding error.
ROUNDING = 1e-15


def aligned(height: int, length: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    memory = np.zeros(height * length + 8)
    skip = -memory.ctypes.data // 8 % 8
    return memory[skip : skip + height * length].reshape(height, length)


def shuffle_keys(n: int, run: int, random: np.random.Generator) -> Indices:
    """For a random order of `n` rows, in runs of `run`."""
    keys = random.integers(2**62, size=1 + (ROUNDS if n > FEW else ROUNDS_FOR_FEW))
    keys[0] = max((((n - 1) // run).bit_length() + 1) // 2, 1)  # Bits in half of a run's number.
    return keys


def _scaled_prox(coef: Floats, stride: Stride) -> kernel.ScaledProx:
    if stride.metric is None or stride.penalty is None:
        empty, square = np.empty(0), np.empty((0, 0))
        return kernel.ScaledProx(square, empty > 0, empty, empty, square, np.empty(0, np.int64))
    curvature = np.ascontiguousarray(stride.metric / stride.rate)
    now = coef.copy() if stride.lead is None else coef + stride.lead
    roots = np.sqrt(curvature.diagonal())
    floors = ROUNDING * (roots * (roots @ np.abs(now)) + stride.penalty.absolute)
    upper, order = np.empty_like(curvature), np.empty(len(coef), np.int64)
    return kernel.ScaledProx(curvature, stride.penalty.positive.copy(), floors, now, upper, order)


def run_epoch(
    source: Source,
    n: int,
    mean_weight: float,
    criterion: Criterion,
    coef: Floats,
    stride: Stride,
    n_jobs: int | None,
) -> Travel:
    width, line = len(coef), np.append(-coef, 1)
    padded = -(-width // 32) * 32
    scales = aligned(1 if stride.scales.ndim == 1 else width, padded)
    scales[:, :width] = stride.scales

    run = RUN if source.row_step == source.itemsize and n * source.p > FITS_IN_CACHE else 1
    runs = -(-n // run)
    keys = shuffle_keys(n, run, stride.random)
    tiles = -(-runs // kernel.LENGTH) * run
    update_cost = len(scales) if stride.metric is None else 4 * width
    row_cost = (source.p + 8) * (8 + len(source.lines) + update_cost // stride.batch_size)
    stretch = max(STRETCH // (row_cost * kernel.LENGTH), 1)
    average_from = int(n / stride.chains * (1 - stride.averaged))
    plan = (
        stride.batch_size,
        average_from,
        stride.anchor is not None,
        stride.even,
        stride.penalty is not None,
    )
    pace = (stride.rate, stride.momentum, stride.mean_weight or mean_weight)

    def chain(k: int) -> Travel:
        state, counters = aligned(kernel.SUM + 1, padded), np.zeros(kernel.AVERAGED + 1, np.int64)
        for row, values in (
            (kernel.CHANGE, stride.lead),
            (kernel.VELOCITY, stride.velocity),
            (kernel.ANCHOR, stride.anchor),
        ):
            if values is not None:
                state[row, :width] = values
        if penalty := stride.penalty:
            state[kernel.START : kernel.SUM, :width] = coef, *penalty[:2], ~penalty.positive
        record = np.zeros((0 if k else min(stride.record, -(-n // stride.batch_size)), width))
        prox = _scaled_prox(coef, stride)
        first, last = tiles * k // stride.chains, tiles * (k + 1) // stride.chains
        for start in range(first, last, stretch):
            kernel.run_tiles(
                source,
                (n, run),
                keys,
                start,
                min(start + stretch, last),
                line,
                criterion.packed,
                scales,
                prox,
                plan,
                pace,
                state,
                counters,
                record,
            )
        averaged = counters[kernel.AVERAGED]
        change = state[kernel.SUM] / averaged if averaged else state[kernel.CHANGE]
        return Travel(
            change[:width], state[kernel.VELOCITY, :width], record[: counters[kernel.UPDATES]]
        )

    if stride.chains == 1:
        return chain(0)
    travels = map_tasks(chain, stride.chains, n_jobs)
    return travels[0]._replace(change=np.mean([travel.change for travel in travels], axis=0))
