"""Run the epoch kernel over dense rows, a stretch at a time so that Ctrl-C is heard."""

import numpy as np

from gradfit.arrays import Floats
from gradfit.losses.criterion import Criterion
from gradfit.rows.base import Stride, Travel
from gradfit.rows.kernels import epoch as kernel
from gradfit.rows.kernels.source import Source

# Multiplications between two looks at Python's signals.
STRETCH = 200_000_000
# A column-major array above this many values is shuffled in runs of a cache line, since single
# rows would cost a line for each value.
FITS_IN_CACHE, RUN = 2_000_000, 8
# Rounds of the shuffle. Short keys need more of them to mix.
ROUNDS, ROUNDS_FOR_FEW, FEW = 4, 12, 1000


def run_epoch(
    source: Source, n: int, mean_weight: float, criterion: Criterion, coef: Floats, stride: Stride
) -> Travel:
    width = len(coef)
    padded = -(-width // 32) * 32
    state, counters = np.zeros((kernel.SUM + 1, padded)), np.zeros(kernel.AVERAGED + 1, np.int64)
    for row, values in (kernel.VELOCITY, stride.velocity), (kernel.ANCHOR, stride.anchor):
        if values is not None:
            state[row, :width] = values
    scales = np.zeros((1 if stride.scales.ndim == 1 else width, padded))
    scales[:, :width] = stride.scales
    record = np.zeros((min(stride.record, -(-n // stride.batch_size)), width))

    run = RUN if source.row_step == source.width and n * source.p > FITS_IN_CACHE else 1
    runs = -(-n // run)
    keys = stride.random.integers(2**62, size=1 + (ROUNDS if n > FEW else ROUNDS_FOR_FEW))
    keys[0] = max(((runs - 1).bit_length() + 1) // 2, 1)  # Bits in each half of a row's number.
    tiles = -(-runs // kernel.LENGTH) * run
    row_cost = (source.p + 8) * (8 + len(source.lines) + len(scales) // stride.batch_size)
    stretch = max(STRETCH // (row_cost * kernel.LENGTH), 1)
    plan = (
        stride.batch_size,
        int(n * (1 - stride.averaged)),
        stride.anchor is not None,
        stride.even,
    )
    for start in range(0, tiles, stretch):
        kernel.run_tiles(
            *(source, (n, run), keys, start, min(start + stretch, tiles)),
            *(np.append(-coef, 1), criterion.packed, scales, plan),
            *((stride.rate, stride.momentum, mean_weight), state, counters, record),
        )
    averaged = counters[kernel.AVERAGED]
    change = state[kernel.SUM] / averaged if averaged else state[kernel.CHANGE]
    return Travel(change[:width], state[kernel.VELOCITY, :width], record)
