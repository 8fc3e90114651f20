"""The pass that sums groups of rows, where a row's sides of some hyperplanes make its key."""

import numpy as np

from gradfit.losses.formulas import pinball
from gradfit.rows.kernels.lookups import add_row, has_entries, look_up, place_of, split_forms
from gradfit.rows.kernels.source import SPARE, WEIGHT, Source, after, fill, new_tiles
from gradfit.runtime.arrays import Codes, Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, load, splat, store, total
from gradfit.runtime.compiled.tiles import apply_transform, new_tile, transpose


@helper(allocates=True)
def _new_slots(most: int) -> Codes:
    size = 16
    while size < 4 * most:
        size *= 2
    return np.zeros(size, np.int32)


@helper
def _place_of_key(key: float, slots: Codes, keys: Floats, found: int) -> int:
    """A new key goes after the `found` ones. If there is no room, it shares the last place."""
    mask = np.uint64(len(slots) - 1)
    slot = (np.uint64(np.int64(key)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & mask
    while slots[slot]:
        if keys[np.uint64(slots[slot] - 1)] == key:
            return int(slots[slot] - 1)
        slot = (slot + np.uint64(1)) & mask
    if found == len(keys):
        return found - 1
    slots[slot], keys[found] = found + 1, key
    return found


@helper
def _find_groups(
    scratch: Floats,
    count: int,
    slots: Codes,
    keys: Floats,
    found: int,
    sums: Floats,
    groups: Indices,
) -> int:
    """Set the group of each row that has weight, and return how many groups there now are."""
    for i in range(count):
        if scratch[WEIGHT, i] > 0:
            groups[i] = group = _place_of_key(scratch[SPARE, i], slots, keys, found)
            if group == found:
                for j in range(sums.shape[1]):
                    sums[found, j] = 0.0
                found += 1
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
    height, tile, scratch, lookups = tiles.height, tiles.tile, tiles.scratch, tiles.lookups
    own, by_column = split_forms(forms, lookups)
    values, last, most = new_tile(len(forms), length), len(forms) - 1, min(limit, stop - start)
    keys, slots, found = np.empty(most), _new_slots(most), np.int64(0)
    # A group's sums are those of the tile's columns and of the weights, and then any by level.
    width, padding = forms.shape[1], height // LANES * LANES + LANES
    sums = np.empty((most, padding + width * has_entries(lookups)))
    rows, groups = new_tile(length, padding), tiles.row_ids
    loss = zero_loss = splat(0.0)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, tiles.in_order, first, count, tiles)
        apply_transform(own, tile, padded, values, after(source, first, length))
        look_up(by_column, lookups, padded, values, np.int64(0))
        for i in range(0, padded, LANES):
            weight = load(scratch, WEIGHT, i)
            loss += weight * pinball(load(values, last, i), quantile)
            zero_loss += weight * pinball(load(tile, height - 1, i) + source.y_centre, quantile)
            store(tile, height - 1, i, load(values, last, i))
            store(tile, height, i, splat(1.0))
            store(scratch, SPARE, i, splat(0.0))
        for k in range(len(thresholds)):
            form, worth = int(thresholds[k, 0]), thresholds[k, 3]
            low, high = thresholds[k, 1], thresholds[k, 2]
            for i in range(0, padded, LANES):
                value = load(values, form, i)
                sides = (value > low) + (value > high)
                store(scratch, SPARE, i, load(scratch, SPARE, i) + worth * sides)
        found = _find_groups(scratch, count, slots, keys, found, sums, groups)
        transpose(tile, padding, padded, rows)
        for i in range(count):
            group, share = np.uint64(groups[i]), scratch[WEIGHT, i]
            if share > 0:
                for j in range(0, padding, LANES):
                    store(sums, group, j, load(sums, group, j) + share * load(rows, i, j))
                add_row(lookups, i, share, sums, groups[i], padding)
    table = np.zeros((found, width + 2))
    for k in range(found):
        table[k, 0], table[k, 1] = keys[k], sums[k, height]
        for j in range(sums.shape[1] - padding):
            table[k, 2 + j] = sums[k, padding + j]
        for j in range(height):
            table[k, 2 + place_of(lookups, j)] += sums[k, j]
    return table, total(loss), total(zero_loss)


@kernel
def merge(table: Floats) -> int:
    """Add up the rows that have the same key, in the table's first rows, and count those."""
    keys, slots, found = np.empty(len(table)), _new_slots(len(table)), np.int64(0)
    for i in range(len(table)):
        row = _place_of_key(table[i, 0], slots, keys, found)
        table[row, 0] = table[i, 0]
        for j in range(1, table.shape[1]):
            table[row, j] = table[i, j] + (table[row, j] if row < found else 0.0)
        found = max(found, row + 1)
    return int(found)
