"""Passes over a stretch of rows that copy none of them: residuals, and sums by label."""

import numpy as np

from gradfit.rows.kernels.lookups import add_row, look_up, place_of, split_forms
from gradfit.rows.kernels.source import WEIGHT, Source, after, fill, new_tiles
from gradfit.runtime.arrays import Codes, Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.tiles import apply_transform, new_tile

_ONE, _GOLDEN = np.uint64(1), np.uint64(0x9E3779B97F4A7C15)


@kernel
def residuals(source: Source, start: int, stop: int, length: int, forms: Floats) -> Floats:
    """Return a row of values for each form of the columns and y."""
    tiles, values = new_tiles(source, length), new_tile(len(forms), length)
    own, table = split_forms(forms, tiles.lookups)
    out = np.empty((len(forms), stop - start))
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, tiles.in_order, first, count, tiles)
        apply_transform(own, tiles.tile, padded, values, after(source, first, length))
        look_up(table, tiles.lookups, padded, values, np.int64(0))
        for k in range(len(forms)):
            row = out[k, first - start :]
            for i in range(count):
                row[i] = values[k, i]
    return out


@kernel
def sum_by_label(
    source: Source, start: int, length: int, factors: Floats, labels: Indices, size: int
) -> tuple[Indices, Floats]:
    """Return the labels that occur, of `size`, and their sums for each row of `factors` in turn."""
    tiles, (seen, slots) = new_tiles(source, length), _numbered(labels, size)
    tile, scratch, lookups, columns = tiles.tile, tiles.scratch, tiles.lookups, tiles.height - 1
    width = place_of(lookups, columns)
    sums = np.zeros((len(seen) * len(factors), width + 1))
    for first in range(0, len(labels), length):
        count, its_slots = min(length, len(labels) - first), slots[first:]
        fill(source, tiles.in_order, start + first, count, tiles)
        for k in range(len(factors)):
            its_factors = factors[k, first:]
            for i in range(count):
                if its_slots[i] >= 0 and its_factors[i] != 0:
                    at = np.uint64(its_slots[i] * len(factors) + k)
                    factor = its_factors[i] * scratch[WEIGHT, i]
                    for j in range(columns):
                        sums[at, np.uint64(place_of(lookups, j))] += factor * tile[j, i]
                    sums[at, np.uint64(width)] += factor
                    add_row(lookups, i, factor, sums, at, np.int64(0))
    return seen, sums


@helper(allocates=True)
def _numbered(labels: Indices, count: int) -> tuple[Indices, Codes]:
    """Number the labels as they occur, by a hash table whose size is set by the rows."""
    bits = 1
    while 1 << bits < 2 * min(len(labels), count):
        bits += 1
    entries, mask = np.zeros(1 << bits, np.int32), np.uint64((1 << bits) - 1)
    seen, slots = np.empty(min(len(labels), count), np.int64), np.empty(len(labels), np.int32)
    found, last, slot = 0, -1, -1
    for i in range(len(labels)):
        if labels[i] != last:
            last, slot = labels[i], -1
            if last >= 0:
                place = np.uint64(last) * _GOLDEN >> np.uint64(64 - bits)
                while entries[place] and seen[entries[place] - 1] != last:
                    place = (place + _ONE) & mask
                if not entries[place]:
                    seen[found], entries[place], found = last, found + 1, found + 1
                slot = entries[place] - 1
        slots[i] = slot
    return seen[:found].copy(), slots
