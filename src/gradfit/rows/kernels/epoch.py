"""One epoch of stochastic or mini-batch descent, over the rows in a seeded random order."""

from typing import NamedTuple

import numpy as np

from gradfit.losses.function import PackedLoss
from gradfit.rows.kernels.source import (
    FACTOR,
    RESIDUAL,
    SPARE,
    WEIGHT,
    Source,
    Tiles,
    fill,
    new_tiles,
)
from gradfit.rows.kernels.sums import residuals
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.runtime.compiled.active_set import minimise
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.memory import addresses_of, call_loss, copy_square, fetch, prefetch
from gradfit.runtime.compiled.simd import (
    LANES,
    fma_four,
    load,
    load_along,
    splat,
    store,
    store_along,
    total,
)
from gradfit.runtime.compiled.tiles import STEP, new_tile

# The state has these rows, and a column for each coefficient. SCORE is minus the batch's gradient.
CHANGE, VELOCITY, SCORE, DIRECTION, ANCHOR, START, ABSOLUTE, SQUARED, DOWN, SUM = range(10)
# These are the indices of the counters.
SEEN, IN_BATCH, UPDATES, ACTIVE, AVERAGED = range(5)
ANCHOR_SLOPE = RESIDUAL + 1  # This is one more row of the scratch tile.
# A tile has this many rows.
LENGTH = 64


class EpochPlan(NamedTuple):
    """The scalars of an epoch, most of which `EpochSettings` explains."""

    run: int  # The shuffle moves runs of this many adjacent rows.
    batch_size: int
    average_from: int  # The average starts after this many rows.
    anchored: bool
    scale_last_batch: bool
    penalised: bool
    rate: float
    momentum: float
    mean_weight: float


class ScaledProx(NamedTuple):
    """The arguments of `minimise` for a proximal map in a metric, or empty arrays if none."""

    curvature: Floats  # This is the metric divided by the rate.
    positive: Flags
    floors: Floats
    coef: Floats
    upper: Floats
    order: Indices


@helper
def _scramble(places: Indices, count: int, keys: Indices) -> None:
    """Permute numbers under 4^keys[0] in place, by a Feistel network with the other keys."""
    half = keys[0]
    mask = (1 << half) - 1
    for k in range(1, len(keys)):
        key = keys[k]
        for i in range(count):
            left, right = places[i] >> half, places[i] & mask
            mixed = (right + key) * 0x2545F4914F6CDD1D
            mixed = (mixed ^ (mixed >> 32)) * 0x5851F42D4C957F2D
            places[i] = (right << half) | (left ^ ((mixed >> 32) & mask))


@helper
def _pick(n: int, run: int, keys: Indices, tile_number: int, picks: Indices, spare: Indices) -> int:
    """Pick the rows of one tile, in a random order that needs no memory, and count them.

    An index that is scrambled out of range is scrambled again, which keeps it a permutation. The
    `run` adjacent rows of a run go to as many different tiles.
    """
    runs, first, offset = (n + run - 1) // run, tile_number // run * LENGTH, tile_number % run
    waiting, found = min(LENGTH, runs - first), 0
    for i in range(waiting):
        spare[i] = first + i
    while waiting > 0:
        _scramble(spare, waiting, keys)
        outside = 0
        for i in range(waiting):
            place = spare[i]
            picks[found], spare[outside] = place * run + offset, place
            found += place * run + offset < n
            outside += place >= runs
        waiting = outside
    return found


@kernel
def shuffled(n: int, keys: Indices) -> Indices:
    """Return all the rows, in the order that the tiles take them."""
    order, spare = np.empty(n + LENGTH, np.int64), np.empty(LENGTH, np.int64)
    for first in range(0, n, LENGTH):
        _pick(n, np.int64(1), keys, first // LENGTH, order[first:], spare)
    return order[:n]


@helper
def _prefetch_row(source: Source, row: int) -> None:
    """Prefetch a row that lies in one piece."""
    prefetch(np.int64(source.y.ctypes.data) + 8 * row)
    for offset in range(0, source.p * source.itemsize + 63, 64):
        prefetch(source.address + row * source.row_step + offset)


@helper
def _transpose_rows(
    source: Source, picks: Indices, count: int, form: Floats, rows: Floats, tiles: Tiles
) -> None:
    """Put the picked rows in `rows`, and their weights and residuals in the scratch tile."""
    height, tile, scratch, columns = tiles.height, tiles.tile, tiles.scratch, tiles.row_ids
    residuals(form, tile, fill(source, picks, np.int64(0), count, tiles), scratch)
    for j in range(0, height - 1, LANES):
        for k in range(LANES):  # y is left out: its place reads a row of zeros.
            columns[k] = j + k if j + k < height - 1 else height + LANES - 1
        starts = addresses_of(np.int64(tile.ctypes.data), tile.strides[0], columns, 0)
        for i in range(0, count, LANES):
            copy_square(rows, i, j, starts, (8 * i, 8, LANES), splat(0.0))


@helper
def _copy_rows(
    source: Source,
    picks: Indices,
    count: int,
    form: Floats,
    rows: Floats,
    scratch: Floats,
    upcoming: Indices,
) -> None:
    """Do as `_transpose_rows` does, but faster, for contiguous rows with no transform."""
    for i in range(count):
        address, fitted = source.address + picks[i] * source.row_step, splat(0.0)
        rows[i, 0] = 1.0
        _prefetch_row(source, upcoming[i])
        for j in range(0, source.p, LANES):
            run = (address + j * source.itemsize, source.itemsize, source.p - j)
            values = fetch(run) - load(source.centres, 0, j)
            store(rows, i, source.ones + j, values)
            fitted += values * fetch(
                (np.int64(form.ctypes.data) + 8 * (source.ones + j), 8, source.p - j)
            )
        weight = source.weights[picks[i]] if len(source.weights) else 1.0
        residual = source.y[picks[i]] - source.y_centre + source.ones * form[0] + total(fitted)
        scratch[WEIGHT, i], scratch[RESIDUAL, i] = weight, residual * (weight > 0)


@helper
def _update(
    preconditioner: Floats, width: int, share: float, rate: float, momentum: float, state: Floats
) -> None:
    """Step along the batch's score. A preconditioner of one row is a diagonal."""
    zero = splat(0.0)
    for j in range(0, width, LANES):
        store(state, SCORE, j, share * load(state, SCORE, j) + load(state, ANCHOR, j))
    if len(preconditioner) == 1:
        for j in range(0, width, LANES):
            store(state, DIRECTION, j, load(preconditioner, 0, j) * load(state, SCORE, j))
    else:
        for j in range(0, width, STEP):
            sums = (zero, zero, zero, zero)
            for k in range(width):
                sums = fma_four(splat(state[SCORE, k]), load_along(preconditioner, k, j), sums)
            store_along(state, DIRECTION, j, sums)
    for j in range(0, width, LANES):
        velocity = momentum * load(state, VELOCITY, j) + load(state, DIRECTION, j)
        store(state, VELOCITY, j, velocity)
        store(state, CHANGE, j, load(state, CHANGE, j) + rate * velocity)
        store(state, SCORE, j, zero)


@helper
def _shrink(preconditioner: Floats, width: int, rate: float, state: Floats) -> None:
    """Apply the penalty's proximal map. `DOWN` is 1 for a coefficient that may be negative."""
    for j in range(0, width, LANES):
        start, step = load(state, START, j), rate * load(preconditioner, 0, j)
        coef, threshold = start + load(state, CHANGE, j), step * load(state, ABSOLUTE, j)
        coef = max(coef - threshold, 0.0) + min(coef + threshold, 0.0) * load(state, DOWN, j)
        store(state, CHANGE, j, coef / (1 + step * load(state, SQUARED, j)) - start)


@helper(allocates=True)
def _scaled_step(prox: ScaledProx, share: float, state: Floats, counters: Indices) -> None:
    """Take the batch's step and the proximal map together, warm from the last active set."""
    curvature, positive, floors, coef, upper, order = prox
    width = len(coef)
    for j in range(width):
        state[SCORE, j] = share * state[SCORE, j] + state[ANCHOR, j]
        state[DIRECTION, j] = coef[j]
    counters[ACTIVE] = minimise(
        curvature,
        state[DIRECTION, :width],
        state[SCORE, :width],
        state[ABSOLUTE, :width],
        state[SQUARED, :width],
        positive,
        floors,
        coef,
        upper,
        order,
        counters[ACTIVE],
    )
    for j in range(width):
        state[CHANGE, j], state[SCORE, j] = coef[j] - state[START, j], 0.0


@helper
def _add_score(
    loss: PackedLoss,
    scratch: Floats,
    width: int,
    rows: Floats,
    first: int,
    last: int,
    state: Floats,
) -> None:
    """Add the score of some rows at the current coefficients, less that at the anchor."""
    for i in range(first, last):
        moved = splat(0.0)
        for j in range(0, width, LANES):
            moved += load(rows, i, j) * load(state, CHANGE, j)
        scratch[FACTOR, i] = scratch[RESIDUAL, i] - total(moved)
    call_loss(loss, scratch, FACTOR, SPARE, first, last - first, 0)
    for i in range(first, last):
        weight = scratch[WEIGHT, i]
        scratch[FACTOR, i] = (
            weight * (scratch[SPARE, i] - scratch[ANCHOR_SLOPE, i]) if weight > 0 else 0.0
        )
    for j in range(0, width, STEP):
        sums = load_along(state, SCORE, j)
        for i in range(first, last):
            sums = fma_four(splat(scratch[FACTOR, i]), load_along(rows, i, j), sums)
        store_along(state, SCORE, j, sums)


@kernel
def run_tiles(
    source: Source,
    form: Floats,
    loss: PackedLoss,
    preconditioner: Floats,
    prox: ScaledProx,
    plan: EpochPlan,
    keys: Indices,
    start: int,
    stop: int,
    state: Floats,
    counters: Indices,
    record: Floats,
) -> None:
    """Go on with an epoch for the tiles from `start` to `stop`."""
    n, run, batch_size, rate = len(source.y), plan.run, plan.batch_size, plan.rate
    tiles = new_tiles(source, np.int64(LENGTH))
    width, scratch = tiles.height - 1, tiles.scratch
    rows = new_tile(np.int64(LENGTH), tiles.height + LANES)
    picks, upcoming = np.zeros(LENGTH, np.int64), np.zeros(LENGTH, np.int64)
    spare = np.empty(LENGTH, np.int64)
    contiguous = source.column_step == source.itemsize
    ahead = _pick(n, run, keys, start, upcoming, spare)
    for tile_number in range(start, stop):
        picks, upcoming, count = upcoming, picks, ahead
        ahead = _pick(n, run, keys, tile_number + 1, upcoming, spare)
        if not count:
            continue
        if contiguous and not len(source.transform):
            _copy_rows(source, picks, count, form, rows, scratch, upcoming)
        else:
            for k in range(ahead if contiguous else 0):
                _prefetch_row(source, upcoming[k])
            _transpose_rows(source, picks, count, form, rows, tiles)
        if plan.anchored:
            call_loss(loss, scratch, RESIDUAL, ANCHOR_SLOPE, 0, count, 0)
        first = np.int64(0)
        while first < count:
            last = min(count, first + batch_size - counters[IN_BATCH])
            _add_score(loss, scratch, width, rows, first, last, state)
            counters[IN_BATCH] += last - first
            counters[SEEN] += last - first
            first = last
            if counters[IN_BATCH] == batch_size or counters[SEEN] == n:
                if len(prox.coef):  # Its rate is fixed, so a short batch counts for less instead.
                    share = loss[4] / (plan.mean_weight * batch_size)
                    _scaled_step(prox, share, state, counters)
                else:
                    share = loss[4] / (plan.mean_weight * counters[IN_BATCH])
                    step = rate * counters[IN_BATCH] / batch_size if plan.scale_last_batch else rate
                    _update(preconditioner, width, share, step, plan.momentum, state)
                    if plan.penalised:
                        _shrink(preconditioner, width, step, state)
                for j in range(width if counters[UPDATES] < len(record) else 0):
                    record[counters[UPDATES], j] = state[CHANGE, j]
                counters[IN_BATCH] = 0
                counters[UPDATES] += 1
                if counters[SEEN] > plan.average_from:
                    counters[AVERAGED] += 1
                    for j in range(0, width, LANES):
                        store(state, SUM, j, load(state, SUM, j) + load(state, CHANGE, j))
