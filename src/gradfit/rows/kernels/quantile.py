"""The passes of exact quantile regression: query bands and check dual solutions.

Both serve several queries on one reading of the rows. Query k has row k of `settings`,
and gets a count, some sums, and `MARKS` rows of a table in which it marks up to `limits[k]` rows.
"""

import numpy as np

from gradfit.losses.formulas import bandwidth_at, pinball, pinball_slope, uniform_slope
from gradfit.rows.kernels.lookups import (
    add_by_level,
    add_in_places,
    look_up,
    new_level_sums,
    split_forms,
)
from gradfit.rows.kernels.source import (
    FACTOR,
    RESIDUAL,
    SPARE,
    WEIGHT,
    Source,
    fill,
    hashed_noise,
    in_two_parts,
    new_tiles,
)
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.simd import LANES, fabs, list_lanes, load, splat, sqrt, store, total
from gradfit.runtime.compiled.tiles import add_products, apply_transform, new_tile

NOISE = RESIDUAL + 1  # This is one more row of the scratch tile.
MARKS = 4  # A row is marked with its number, its residual, its bandwidth and its uncertainty.


@helper
def _set_noise(position: int, count: int, scratch: Floats) -> None:
    low = np.uint32(position)
    for i in range(count):
        scratch[NOISE, i], low = hashed_noise(low), np.uint32(low + np.uint32(1))


@helper(allocates=True)
def _marked(
    marks: Floats,
    k: int,
    at: int,
    count: int,
    first: int,
    listed: Indices,
    scratch: Floats,
    uncertainties: Floats,
) -> Floats:
    """Add `count` listed rows of a tile to query k's marks, in a longer table if they need one."""
    if at + count > marks.shape[1]:
        old, marks = marks, np.empty((len(marks), 3 * (at + count)))
        for j in range(len(old)):
            for i in range(old.shape[1]):
                marks[j, i] = old[j, i]
    for place in range(count):
        row, j, to = np.uint64(listed[place]), MARKS * k, np.uint64(at + place)
        marks[j, to], marks[j + 1, to] = first + listed[place], scratch[RESIDUAL, row]
        marks[j + 2, to], marks[j + 3, to] = scratch[SPARE, row], uncertainties[row]
    return marks


@kernel
def query_bands(
    source: Source,
    start: int,
    stop: int,
    length: int,
    forms: Floats,
    limits: Indices,
    settings: Floats,
    ends: Indices,
) -> tuple[Indices, Floats, Floats]:
    """Mark the rows in each band, and sum the smoothed loss's negative gradient over all.

    Form k gives query k's residuals, and `forms[ends[s]:ends[s + 1]]` are probe set s. The
    settings are the quantile, the jitter, the `Bandwidth`, the open side and the probe set.
    """
    tiles = new_tiles(source, length)
    height, tile, scratch, lookups = tiles.height, tiles.tile, tiles.scratch, tiles.lookups
    row_ids, (own, by_column) = tiles.row_ids, split_forms(forms, lookups)
    values, sums = new_tile(len(forms), length), new_tile(len(settings), height)
    totals = np.zeros((len(settings), forms.shape[1] + 3))
    marks, by_level = np.empty((MARKS * len(settings), 0)), new_level_sums(lookups, len(settings))
    lengths, counts = new_tile(2 * len(ends), length), np.zeros(len(settings), np.int64)
    for first in range(start, stop, length):
        padded = fill(source, tiles.in_order, first, min(length, stop - first), tiles)
        _set_noise(source.first + first, padded, scratch)
        early, late = in_two_parts(source, first, length)
        apply_transform(own, tile, padded, values, early)
        look_up(by_column, lookups, padded, values, np.int64(0))
        for s in range(len(ends) - 1):
            for i in range(0, padded if ends[s] < ends[s + 1] else 0, LANES):
                square = splat(0.0)
                for j in range(ends[s], ends[s + 1]):
                    square += load(values, j, i) * load(values, j, i)
                store(lengths, 2 * s, i, square)
                store(lengths, 2 * s + 1, i, sqrt(square))
        for k in range(len(settings)):
            quantile, jitter, constant = settings[k, 0], settings[k, 1], settings[k, 2]
            linear, quadratic, cap = settings[k, 3], settings[k, 4], settings[k, 5]
            guard, open_side, s = settings[k, 6], settings[k, 7], 2 * int(settings[k, 8])
            found = np.int64(0)
            for i in range(0, padded, LANES):
                square, weight = load(lengths, s, i), load(scratch, WEIGHT, i)
                bandwidth = bandwidth_at(load(lengths, s + 1, i), constant, linear, quadratic, cap)
                residual = load(values, k, i) + jitter * load(scratch, NOISE, i)
                inside = fabs(residual) < max(bandwidth, guard * square)
                slope = uniform_slope(residual, quantile, max(bandwidth, 1e-300))
                store(values, k, i, weight * slope)
                store(scratch, SPARE, i, bandwidth)
                store(scratch, RESIDUAL, i, residual)
                found = list_lanes(
                    max(inside, residual * open_side > 0) * weight, i, row_ids, found
                )
            kept = min(found, limits[k] - counts[k])
            if kept > 0:
                marks = _marked(marks, k, counts[k], kept, first, row_ids, scratch, lengths[s + 1])
            counts[k] += found
        add_products(tile, height, padded, values, len(settings), sums, late)
        add_by_level(lookups, padded, values, by_level)
    add_in_places(sums, height, lookups, by_level, totals)
    return counts, totals, marks


@kernel
def check_duals(
    source: Source,
    start: int,
    stop: int,
    length: int,
    forms: Floats,
    limits: Indices,
    settings: Floats,
    ends: Indices,
    positions: Indices,
    duals: Floats,
) -> tuple[Indices, Floats, Floats]:
    """Hold each dual solution against the residuals of form 2k + 1.

    The rows at `positions[ends[k]:ends[k + 1]]` have the given duals. The others have the slope at
    their residual of form 2k, and are marked if they have crossed. The settings are the
    quantile, the jitter and the slack. The sums start with X'Wd, and end with the loss, the
    complementarity gap, and the loss of predicting zero.
    """
    tiles = new_tiles(source, length)
    height, tile, scratch, lookups = tiles.height, tiles.tile, tiles.scratch, tiles.lookups
    row_ids, (own, by_column) = tiles.row_ids, split_forms(forms, lookups)
    values, sums = new_tile(len(forms), length), new_tile(len(settings), height)
    totals = np.zeros((len(settings), forms.shape[1] + 3))
    marks, by_level = np.empty((MARKS * len(settings), 0)), new_level_sums(lookups, len(settings))
    counts, cursors = np.zeros(len(settings), np.int64), np.zeros(len(settings), np.int64)
    for k in range(len(settings)):
        low, high = ends[k], ends[k + 1]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if positions[middle] < start else (low, middle)
        cursors[k] = low
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, tiles.in_order, first, count, tiles)
        _set_noise(source.first + first, padded, scratch)
        early, late = in_two_parts(source, first, length)
        apply_transform(own, tile, padded, values, early)
        look_up(by_column, lookups, padded, values, np.int64(0))
        for k in range(len(settings)):
            quantile, jitter, slack = settings[k, 0], settings[k, 1], settings[k, 2]
            for i in range(0, padded, LANES):
                residual = load(values, 2 * k, i) + jitter * load(scratch, NOISE, i)
                store(scratch, RESIDUAL, i, residual)
                store(scratch, FACTOR, i, pinball_slope(residual, quantile))
                store(scratch, SPARE, i, load(scratch, WEIGHT, i))
            given = cursors[k]
            while given < ends[k + 1] and positions[given] < first + count:
                scratch[FACTOR, positions[given] - first] = duals[given]
                scratch[SPARE, positions[given] - first] = 0.0
                given += 1
            cursors[k], found = given, np.int64(0)
            loss = gap = zero_loss = splat(0.0)
            for i in range(0, padded, LANES):
                residual, weight = load(values, 2 * k + 1, i), load(scratch, WEIGHT, i)
                dual = load(scratch, FACTOR, i)
                shortfall = residual * (pinball_slope(residual, quantile) - dual)
                loss += weight * pinball(residual, quantile)
                gap += weight * shortfall
                zero_loss += weight * pinball(load(tile, height - 1, i) + source.y_centre, quantile)
                store(values, k, i, weight * dual)  # That form is no longer needed.
                found = list_lanes((shortfall > slack) * load(scratch, SPARE, i), i, row_ids, found)
            totals[k, -3] += total(loss)
            totals[k, -2] += total(gap)
            totals[k, -1] += total(zero_loss)
            kept = min(found, limits[k] - counts[k])
            if kept > 0:
                marks = _marked(marks, k, counts[k], kept, first, row_ids, scratch, values[0])
            counts[k] += found
        add_products(tile, height, padded, values, len(settings), sums, late)
        add_by_level(lookups, padded, values, by_level)
    add_in_places(sums, height, lookups, by_level, totals)
    return counts, totals, marks
