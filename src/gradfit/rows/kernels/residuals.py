"""Residuals and the least-squares gradient in twice the precision (Ogita, Rump and Oishi 2005).

Each sum is a pair: its rounded value, and all that rounding has taken from it.
"""

import numpy as np

from gradfit.rows.kernels.lookups import Lookups, place_of, split_forms
from gradfit.rows.kernels.source import WEIGHT, Source, fill, new_tiles
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import STRICT, helper, kernel
from gradfit.runtime.compiled.simd import product_error
from gradfit.runtime.compiled.tiles import new_tile


@helper(math=STRICT)
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    product = a * b
    total = high + product
    share = total - high
    lost = (high - (total - share)) + (product - share)
    return total, low + (lost + product_error(a, b))


@helper(math=STRICT, allocates=True)
def new_sums(height: int, length: int) -> Floats:
    """Zeros for each row of a tile: a pair for each column and the residual, and a square."""
    return new_tile(2 * height, length)


@helper(math=STRICT)
def _apply_precisely(form: Floats, tile: Floats, count: int, highs: Floats, lows: Floats) -> None:
    """Set each row's pair to its value of `form @ tile`."""
    for i in range(count):
        highs[i] = lows[i] = 0.0
    for j in range(len(form)):
        factor = form[j]
        for i in range(count):
            highs[i], lows[i] = _add_product(highs[i], lows[i], factor, tile[j, i])


@helper(math=STRICT)
def _look_up_precisely(
    form: Floats, lookups: Lookups | None, count: int, highs: Floats, lows: Floats
) -> None:
    if lookups is None:
        return
    for e in range(lookups.size):
        for i in range(count):
            factor, amount = form[lookups.columns[e, i]], lookups.amounts[e, i]
            highs[i], lows[i] = _add_product(highs[i], lows[i], factor, amount)


@helper(math=STRICT)
def _add_scores_by_level(
    lookups: Lookups | None, count: int, highs: Floats, lows: Floats, score: Floats
) -> None:
    if lookups is None:
        return
    for e in range(lookups.size):
        for i in range(count):
            j, amount = lookups.columns[e, i], lookups.amounts[e, i]
            low = score[j, 1] + amount * lows[i]
            score[j, 0], score[j, 1] = _add_product(score[j, 0], low, amount, highs[i])


@helper(math=STRICT)
def add_precise_score(
    form: Floats, tile: Floats, count: int, scratch: Floats, sums: Floats
) -> None:
    """Add to X'Wr and r'Wr, for the residuals `form @ tile` and the weights in `scratch`."""
    width = len(form) - 1
    _apply_precisely(form, tile, count, sums[2 * width], sums[2 * width + 1])
    _add_scores(tile, width, count, scratch, sums)


@helper(math=STRICT)
def _add_scores(tile: Floats, width: int, count: int, scratch: Floats, sums: Floats) -> None:
    """The residuals' pairs are in `sums` already, and are left there times their weights."""
    highs, lows, squares = sums[2 * width], sums[2 * width + 1], sums[2 * width + 2]
    for i in range(count):
        high, low, weight = highs[i], lows[i], scratch[WEIGHT, i]
        squares[i] += weight * (high + low) * (high + low)
        highs[i], lows[i] = weight * high, weight * low + product_error(weight, high)
    for j in range(width):
        for i in range(count):
            low = sums[2 * j + 1, i] + tile[j, i] * lows[i]
            high, low = _add_product(sums[2 * j, i], low, tile[j, i], highs[i])
            sums[2 * j, i], sums[2 * j + 1, i] = high, low


@helper(math=STRICT, allocates=True)
def totals(sums: Floats, width: int, length: int) -> tuple[Floats, float]:
    """Return X'Wr as a pair for each column, and r'Wr."""
    score, squares = np.zeros((width, 2)), 0.0
    for i in range(length):
        squares += sums[2 * width + 2, i]
        for j in range(width):
            low = score[j, 1] + sums[2 * j + 1, i]
            score[j, 0], score[j, 1] = _add_product(score[j, 0], low, sums[2 * j, i], np.float64(1))
    return score, squares


@kernel(math=STRICT)
def precise_score(
    source: Source, start: int, stop: int, length: int, form: Floats
) -> tuple[Floats, float]:
    """The one row of `form` gives the residuals."""
    tiles = new_tiles(source, length)
    width, lookups, sums = tiles.height - 1, tiles.lookups, new_sums(tiles.height, length)
    own, score = split_forms(form, lookups)[0], np.zeros((form.shape[1] - 1, 2))
    highs, lows = sums[2 * width], sums[2 * width + 1]
    for first in range(start, stop, length):
        padded = fill(source, tiles.in_order, first, min(length, stop - first), tiles)
        _apply_precisely(own[0], tiles.tile, padded, highs, lows)
        _look_up_precisely(form[0], lookups, padded, highs, lows)
        _add_scores(tiles.tile, width, padded, tiles.scratch, sums)
        _add_scores_by_level(lookups, padded, highs, lows, score)
    pairs, squares = totals(sums, width, length)
    for k in range(width):
        j = place_of(lookups, k)
        low = score[j, 1] + pairs[k, 1]
        score[j, 0], score[j, 1] = _add_product(score[j, 0], low, pairs[k, 0], np.float64(1))
    return score, squares


@kernel(math=STRICT)
def precise_residuals(source: Source, start: int, stop: int, length: int, form: Floats) -> Floats:
    """Return each row's value of `form[0] @ row`, rounded only once."""
    tiles, values = new_tiles(source, length), np.empty(stop - start)
    highs, lows = np.empty(length), np.empty(length)
    own = split_forms(form, tiles.lookups)[0]
    for first in range(start, stop, length):
        count = min(length, stop - first)
        fill(source, tiles.in_order, first, count, tiles)
        _apply_precisely(own[0], tiles.tile, count, highs, lows)
        _look_up_precisely(form[0], tiles.lookups, count, highs, lows)
        for i in range(count):
            values[first - start + i] = highs[i] + lows[i]
    return values
