"""The least-squares gradient in twice the working precision (Ogita, Rump and Oishi 2005).

Each sum is a pair: its rounded value, and all that rounding has taken from it.
"""

import numpy as np

from gradfit.arrays import Floats
from gradfit.compiled.jit import STRICT, helper, kernel
from gradfit.compiled.simd import product_error
from gradfit.compiled.tiles import new_tile
from gradfit.rows.kernels.source import WEIGHT, Source, fill, new_tiles


@helper(math=STRICT)
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    product = a * b
    total = high + product
    share = total - high
    lost = (high - (total - share)) + (product - share)
    return total, low + (lost + product_error(a, b))


@kernel(math=STRICT)
def precise_pull(
    source: Source, start: int, stop: int, length: int, line: Floats
) -> tuple[Floats, float]:
    """X'Wr as a pair for each column, and r'Wr, for the residuals `line @ tile`."""
    tiles = new_tiles(source, length)
    height, tile, _, scratch, _, _ = tiles
    pairs = new_tile(np.int64(0), length)  # The residuals' pairs, and then their squares.
    sums = new_tile(2 * height, length)  # A pair for each column and each place in the tile.
    for first in range(start, stop, length):
        padded = fill(source, tiles.in_order, first, min(length, stop - first), tiles)
        for i in range(padded):
            pairs[0, i] = pairs[1, i] = 0.0
        for j in range(height):
            factor = line[j]
            for i in range(padded):
                pairs[0, i], pairs[1, i] = _add_product(
                    pairs[0, i], pairs[1, i], factor, tile[j, i]
                )
        for i in range(padded):
            high, low, weight = pairs[0, i], pairs[1, i], scratch[WEIGHT, i]
            pairs[2, i] += weight * (high + low) * (high + low)
            pairs[0, i], pairs[1, i] = weight * high, weight * low + product_error(weight, high)
        for j in range(height - 1):
            for i in range(padded):
                low = sums[2 * j + 1, i] + tile[j, i] * pairs[1, i]
                high, low = _add_product(sums[2 * j, i], low, tile[j, i], pairs[0, i])
                sums[2 * j, i], sums[2 * j + 1, i] = high, low
    pull, squares = np.zeros((height - 1, 2)), 0.0
    for i in range(length):
        squares += pairs[2, i]
        for j in range(height - 1):
            low = pull[j, 1] + sums[2 * j + 1, i]
            pull[j, 0], pull[j, 1] = _add_product(pull[j, 0], low, sums[2 * j, i], np.float64(1))
    return pull, squares
