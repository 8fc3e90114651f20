"""One epoch of stochastic or mini-batch descent, over the rows in a seeded random order."""

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.compiled.jit import helper, kernel
from gradfit.compiled.memory import call_loss, copy_square, prefetch
from gradfit.compiled.simd import (
    LANES,
    fma_four,
    load,
    load_along,
    splat,
    store,
    store_along,
    total,
)
from gradfit.compiled.tiles import STEP, new_tile
from gradfit.losses.criterion import Packed
from gradfit.rows.kernels.any_loss import RESIDUAL, residuals
from gradfit.rows.kernels.source import FACTOR, SPARE, WEIGHT, Source, Tiles, fill, new_tiles

# Rows of the state, which has a column for each coefficient.
CHANGE, VELOCITY, PULL, DIRECTION, ANCHOR, SUM = range(6)
# Places in the counters.
SEEN, IN_BATCH, UPDATES, AVERAGED = range(4)
ANCHOR_SLOPE = 4  # Another row of the scratch tile.
# Rows in a tile.
LENGTH = 64


@helper
def _shuffled(place: int, count: int, keys: Indices) -> int:
    """A keyed permutation of 0 … count − 1, which needs no memory: a Feistel network, repeated
    until it lands in range."""
    half = keys[0]
    mask = (1 << half) - 1
    while True:
        left, right = place >> half, place & mask
        for k in range(1, len(keys)):
            mixed = (right + keys[k]) * 0x2545F4914F6CDD1D
            mixed = (mixed ^ (mixed >> 32)) * 0x5851F42D4C957F2D
            left, right = right, left ^ ((mixed >> 32) & mask)
        place = (left << half) | right
        if place < count:
            return place


@helper
def _pick(n: int, run: int, keys: Indices, tile_number: int, picks: Indices) -> int:
    """The rows of one tile. Runs of `run` adjacent rows are dealt out over as many tiles."""
    runs, found = (n + run - 1) // run, 0
    first = tile_number // run * LENGTH
    for place in range(first, min(first + LENGTH, runs)):
        picks[found] = _shuffled(place, runs, keys) * run + tile_number % run
        found += picks[found] < n
    return found


@helper
def _update(
    scales: Floats, width: int, share: float, rate: float, momentum: float, state: Floats
) -> None:
    """Step along the batch's pull. `scales` is the preconditioner, or in one row its diagonal."""
    zero = splat(0.0)
    for j in range(0, width, LANES):
        store(state, PULL, j, share * load(state, PULL, j) + load(state, ANCHOR, j))
    if len(scales) == 1:
        for j in range(0, width, LANES):
            store(state, DIRECTION, j, load(scales, 0, j) * load(state, PULL, j))
    else:
        for j in range(0, width, STEP):
            sums = (zero, zero, zero, zero)
            for k in range(width):
                sums = fma_four(splat(state[PULL, k]), load_along(scales, k, j), sums)
            store_along(state, DIRECTION, j, sums)
    for j in range(0, width, LANES):
        velocity = momentum * load(state, VELOCITY, j) + load(state, DIRECTION, j)
        store(state, VELOCITY, j, velocity)
        store(state, CHANGE, j, load(state, CHANGE, j) + rate * velocity)
        store(state, PULL, j, zero)


@helper
def _add_pull(
    loss: Packed, tiles: Tiles, rows: Floats, first: int, last: int, state: Floats
) -> None:
    """Add what some rows of the tile pull at the current coefficients, less their anchor's."""
    width, scratch = tiles.height - 1, tiles.scratch
    for i in range(first, last):
        moved = splat(0.0)
        for j in range(0, width, LANES):
            moved += load(rows, i, j) * load(state, CHANGE, j)
        scratch[FACTOR, i] = scratch[RESIDUAL, i] - total(moved)
    call_loss(loss, scratch, FACTOR, SPARE, first, last - first, 0)
    for i in range(first, last):
        weight = scratch[WEIGHT, i]
        factor = weight * (scratch[SPARE, i] - scratch[ANCHOR_SLOPE, i]) if weight > 0 else 0.0
        for j in range(0, width, LANES):
            store(state, PULL, j, load(state, PULL, j) + factor * load(rows, i, j))


@kernel
def run_tiles(
    source: Source,
    order: tuple[int, int],
    keys: Indices,
    start: int,
    stop: int,
    line: Floats,
    loss: Packed,
    scales: Floats,
    plan: tuple[int, int, bool, bool],
    pace: tuple[float, float, float],
    state: Floats,
    counters: Indices,
    record: Floats,
) -> None:
    """Go on with an epoch for some tiles. See `Stride` for the plan and the pace."""
    n, run = order
    batch_size, average_from, anchored, even = plan
    rate, momentum, mean_weight = pace
    tiles = new_tiles(source, np.int64(LENGTH))
    height, tile, _, scratch, _ = tiles
    width, rows, zero = height - 1, new_tile(np.int64(LENGTH), height), splat(0.0)
    picks, upcoming = np.empty(LENGTH, np.int64), np.empty(LENGTH, np.int64)
    columns = np.empty(height + LANES, np.int64)
    for j in range(len(columns)):
        columns[j] = j if j < width else height  # y is left out: its place reads a row of zeros.
    row_bytes = source.p * source.width if source.column_step == source.width else 0
    ahead = _pick(n, run, keys, start, upcoming)
    for tile_number in range(start, stop):
        picks, upcoming, count = upcoming, picks, ahead
        ahead = _pick(n, run, keys, tile_number + 1, upcoming)
        if not count:
            continue
        padded = fill(source, picks, np.int64(0), count, tiles)
        residuals(line, tile, padded, scratch)
        if anchored:
            call_loss(loss, scratch, RESIDUAL, ANCHOR_SLOPE, 0, padded, 0)
        for i in range(0, count, LANES):
            place = (np.int64(tile.ctypes.data) + 8 * i, tile.strides[0], 8, LANES)
            for j in range(0, width, LANES):
                copy_square(rows, i, j, columns, place, zero)
            for k in range(i, min(i + LANES, ahead)):
                prefetch(np.int64(source.y.ctypes.data) + 8 * upcoming[k])
                for offset in range(0, row_bytes + 63 * (row_bytes > 0), 64):
                    prefetch(source.address + upcoming[k] * source.row_step + offset)
        first = np.int64(0)
        while first < count:
            last = min(count, first + batch_size - counters[IN_BATCH])
            _add_pull(loss, tiles, rows, first, last, state)
            counters[IN_BATCH] += last - first
            counters[SEEN] += last - first
            first = last
            if counters[IN_BATCH] == batch_size or counters[SEEN] == n:
                share = loss[4] / (mean_weight * counters[IN_BATCH])
                step = rate * counters[IN_BATCH] / batch_size if even else rate
                _update(scales, width, share, step, momentum, state)
                for j in range(width if counters[UPDATES] < len(record) else 0):
                    record[counters[UPDATES], j] = state[CHANGE, j]
                counters[IN_BATCH] = 0
                counters[UPDATES] += 1
                if counters[SEEN] > average_from:
                    counters[AVERAGED] += 1
                    for j in range(0, width, LANES):
                        store(state, SUM, j, load(state, SUM, j) + load(state, CHANGE, j))
