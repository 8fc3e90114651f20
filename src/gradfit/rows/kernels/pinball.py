"""The two passes of exact quantile regression: split the rows at a plane, and check a solution.

Both take `lines`, whose first row turns a tile into residuals at the plane of the split.
"""

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.compiled.jit import helper, kernel
from gradfit.compiled.simd import LANES, list_lanes, load, size, splat, sqrt, store, total
from gradfit.compiled.tiles import add_column_sums, apply_lines, new_tile
from gradfit.losses.formulas import pinball, pinball_slope, uniform_slope
from gradfit.rows.kernels.source import (
    FACTOR,
    SPARE,
    WEIGHT,
    Source,
    Tiles,
    copy_row,
    fill,
    hashed_noise,
    new_tiles,
)


@helper
def _add_jitter(source: Source, first: int, count: int, jitter: float, values: Floats) -> None:
    if len(source.noise):
        for i in range(count):
            values[0, i] += jitter * source.noise[np.uint64(first + i)]
    else:
        for i in range(count):
            values[0, i] += jitter * hashed_noise(first + i)


@helper
def _keep(
    source: Source, tiles: Tiles, first: int, found: int, values: Floats, table: Floats, kept: int
) -> int:
    """Copy the rows listed in `tiles.numbers` while there is room, and count them all."""
    for k in range(min(found, len(table) - kept)):
        i = tiles.numbers[k]
        copy_row(source, tiles, i, first + i, table, kept + k)
        table[kept + k, tiles.height + 3] = values[0, i]
        table[kept + k, tiles.height + 4] = tiles.scratch[SPARE, i]
    return kept + found


@kernel
def split(
    source: Source,
    start: int,
    stop: int,
    length: int,
    lines: Floats,
    quantile: float,
    jitter: float,
    table: Floats,
    reach: tuple[float, float, float, float, float],
    open_side: float,
) -> tuple[int, Floats]:
    """Copy out the rows near the plane, and sum the pull of all rows under the smoothed loss.

    The other `lines` are the band's probes.
    """
    tiles = new_tiles(source, length)
    height, tile, _, scratch, numbers, _ = tiles
    values, pull = new_tile(len(lines), length), new_tile(np.int64(0), height)
    even, linear, squared, cap, guard = reach
    kept = np.int64(0)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, tiles.in_order, first, count, tiles)
        apply_lines(lines, tile, padded, values)
        _add_jitter(source, first, count, jitter, values)
        found = np.int64(0)
        for i in range(0, padded, LANES):
            square = splat(0.0)
            for k in range(1, len(lines)):
                square += load(values, k, i) * load(values, k, i)
            bandwidth = max(even + linear * sqrt(square), min(squared * square, cap))
            residual, weight = load(values, 0, i), load(scratch, WEIGHT, i)
            near = max(size(residual) < max(bandwidth, guard * square), residual * open_side > 0)
            store(
                scratch,
                FACTOR,
                i,
                weight * uniform_slope(residual, quantile, max(bandwidth, 1e-300)),
            )
            store(scratch, SPARE, i, bandwidth)
            found = list_lanes(near * weight, i, numbers, found)
        add_column_sums(tile, height, padded, scratch, np.int64(FACTOR), pull)
        kept = _keep(source, tiles, first, found, values, table, kept)
    return int(kept), pull[0]


@kernel
def check(
    source: Source,
    start: int,
    stop: int,
    length: int,
    lines: Floats,
    quantile: float,
    jitter: float,
    table: Floats,
    positions: Indices,
    duals: Floats,
    slack: float,
) -> tuple[int, Floats, float, float, float]:
    """Hold a dual solution against the residuals on the second line.

    The rows at `positions` have the given duals, and the others the slope on their side of the
    split. Copies out those others that are on the wrong side by more than `slack`. Also returns
    X'Wd, the loss, the complementarity gap, and the loss of predicting zero.
    """
    tiles = new_tiles(source, length)
    height, tile, _, scratch, numbers, _ = tiles
    values, pull = new_tile(len(lines), length), new_tile(np.int64(0), height)
    kept, given = np.int64(0), 0
    loss = gap = zero_loss = splat(0.0)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, tiles.in_order, first, count, tiles)
        apply_lines(lines, tile, padded, values)
        _add_jitter(source, first, count, jitter, values)
        for i in range(0, padded, LANES):
            store(scratch, FACTOR, i, pinball_slope(load(values, 0, i), quantile))
            store(scratch, SPARE, i, load(scratch, WEIGHT, i))
        while given < len(positions) and positions[given] < first + count:
            scratch[FACTOR, positions[given] - first] = duals[given]
            scratch[SPARE, positions[given] - first] = 0.0
            given += 1
        found = np.int64(0)
        for i in range(0, padded, LANES):
            residual, weight = load(values, 1, i), load(scratch, WEIGHT, i)
            dual = load(scratch, FACTOR, i)
            shortfall = residual * (pinball_slope(residual, quantile) - dual)
            loss += weight * pinball(residual, quantile)
            gap += weight * shortfall
            zero_loss += weight * pinball(load(tile, height - 1, i) + source.y_centre, quantile)
            store(scratch, FACTOR, i, weight * dual)
            found = list_lanes((shortfall > slack) * load(scratch, SPARE, i), i, numbers, found)
        add_column_sums(tile, height, padded, scratch, np.int64(FACTOR), pull)
        kept = _keep(source, tiles, first, found, values, table, kept)
    return int(kept), pull[0], total(loss), total(gap), total(zero_loss)
