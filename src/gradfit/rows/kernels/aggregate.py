"""Sum the rows that are on the same sides of some hyperplanes, in a hash table."""

import numpy as np

from gradfit.losses.formulas import pinball
from gradfit.rows.kernels.source import SPARE, WEIGHT, Source, after, fill, new_tiles
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, load, splat, store, total
from gradfit.runtime.compiled.tiles import apply_lines, new_tile


@helper(allocates=True)
def _new_slots(most: int) -> Indices:
    size = 16
    while size < 2 * most:
        size *= 2
    return np.zeros(size, np.int32)


@helper
def _find_row(key: float, slots: Indices, table: Floats, found: int) -> int:
    """The key's row in the table. A new key gets row `found`, or if the table is full, the last."""
    mask = np.uint64(len(slots) - 1)
    slot = (np.uint64(np.int64(key)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
    while slots[slot]:
        if table[np.uint64(slots[slot] - 1), 0] == key:
            return slots[slot] - 1
        slot = (slot + np.uint64(1)) & mask
    if found == len(table):
        return found - 1
    slots[slot], table[found, 0] = found + 1, key
    for j in range(1, table.shape[1]):
        table[found, j] = 0.0
    return found


@helper
def _add_rows(
    tile: Floats, count: int, scratch: Floats, slots: Indices, table: Floats, found: int
) -> int:
    for i in range(count):
        weight = scratch[WEIGHT, i]
        if weight > 0:
            row = _find_row(scratch[SPARE, i], slots, table, found)
            found = max(found, row + 1)
            table[row, 1] += weight
            for j in range(table.shape[1] - 2):
                table[row, j + 2] += weight * tile[j, i]
    return found


@kernel
def aggregate(
    source: Source,
    start: int,
    stop: int,
    length: int,
    forms: Floats,
    thresholds: Floats,
    quantile: float,
    limit: int,
) -> tuple[Floats, float, float]:
    """Answer an `AggregateQuery` with a table, the loss, and the loss of predicting zero.

    A row of the table has a key, its weight, and the weighted sums of the columns and residuals.
    """
    tiles = new_tiles(source, length)
    height, tile, _, scratch, _, _ = tiles
    values, last, most = new_tile(len(forms), length), len(forms) - 1, min(limit, stop - start)
    table, slots, found = np.empty((most, height + 2)), _new_slots(most), np.int64(0)
    loss = zero_loss = splat(0.0)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, tiles.in_order, first, count, tiles)
        apply_lines(forms, tile, padded, values, after(source, first, length))
        for i in range(0, padded, LANES):
            weight = load(scratch, WEIGHT, i)
            loss += weight * pinball(load(values, last, i), quantile)
            zero_loss += weight * pinball(load(tile, height - 1, i) + source.y_centre, quantile)
            store(tile, height - 1, i, load(values, last, i))
            store(scratch, SPARE, i, splat(0.0))
        for k in range(len(thresholds)):
            form, worth = int(thresholds[k, 0]), thresholds[k, 3]
            low, high = thresholds[k, 1], thresholds[k, 2]
            for i in range(0, padded, LANES):
                value = load(values, form, i)
                sides = (value > low) + (value > high)
                store(scratch, SPARE, i, load(scratch, SPARE, i) + worth * sides)
        found = _add_rows(tile, count, scratch, slots, table, found)
    return table[:found], total(loss), total(zero_loss)


@kernel
def merged(parts: Floats) -> Floats:
    """Add up the rows that have the same key."""
    table, slots, found = np.empty_like(parts), _new_slots(len(parts)), np.int64(0)
    for i in range(len(parts)):
        row = _find_row(parts[i, 0], slots, table, found)
        found = max(found, row + 1)
        for j in range(1, parts.shape[1]):
            table[row, j] += parts[i, j]
    return table[:found]
