"""Products on tiles.

A tile holds a few hundred rows of a design, transposed: `tile[j, i]` is column j of row i, so
vectors run along the rows however few columns there are. Tiles are padded with zeros, which lets
every loop here work in whole blocks: `count` is always a multiple of `STEP`.
"""

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.jit import helper
from gradfit.runtime.compiled.memory import addresses_of, copy_square, prefetch
from gradfit.runtime.compiled.simd import (
    IS_WIDE,
    LANES,
    add_totals,
    fma_four,
    load,
    load_along,
    load_down,
    splat,
    store,
    store_along,
)

STEP = 4 * LANES
# A block of sums has four vectors for each of this many rows. More would not stay in registers.
DEPTH = 4 if IS_WIDE else 2
_LANE_NUMBERS = np.arange(LANES)

# The next tile will read runs of memory of equal length. This holds the first run's address, the
# bytes from one run to the next, the bytes for each row in a run, and the number of runs.
# Prefetching a little at a time lets the reading overlap the arithmetic.
Ahead = tuple[int, int, int, int]


@helper
def whole_steps(count: int) -> int:
    return (count + STEP - 1) // STEP * STEP


@helper(allocates=True)
def new_tile(height: int, count: int) -> Floats:
    """Allocate zeros for `height` columns of `count` rows, padded and aligned to a cache line."""
    # The odd extra cache line keeps the columns from competing for the same cache sets.
    height, length = height + LANES, (count + 31) // 32 * 32 + 8
    memory = np.zeros(height * length + 8)
    skip = -np.int64(memory.ctypes.data) // 8 % 8
    return memory[skip : skip + height * length].reshape(height, length)


@helper
def apply_coef(coef: Floats, tile: Floats, count: int, out: Floats, k: int) -> None:
    """Set `out[k] = coef @ tile`."""
    zero = splat(0.0)
    for i in range(0, count, STEP):
        sums = (zero, zero, zero, zero)
        for j in range(len(coef)):
            sums = fma_four(splat(coef[j]), load_along(tile, j, i), sums)
        store_along(out, k, i, sums)


@helper
def nothing_ahead(tile: Floats) -> Ahead:
    return np.int64(tile.ctypes.data), np.int64(0), np.int64(0), np.int64(1)  # type: ignore[return-value]


@helper
def apply_transform(transform: Floats, tile: Floats, count: int, out: Floats, ahead: Ahead) -> None:
    """Set `out = transform @ tile`, a few rows at a time. The last fills the padding."""
    zero, last = splat(0.0), len(transform) - 1
    for i in range(0, count, STEP):
        for k in range(0, last + 1, DEPTH):
            k1, k2, k3 = min(k + 1, last), min(k + 2, last), min(k + 3, last)
            s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
            address = ahead[0] + (i + k // DEPTH % 2 * STEP // 2) * ahead[2]
            for j in range(transform.shape[1]):
                prefetch(address + j * ahead[1])
                column = load_along(tile, j, i)
                s0 = fma_four(splat(transform[k, j]), column, s0)
                s1 = fma_four(splat(transform[k1, j]), column, s1)
                if IS_WIDE and k2 > k1:
                    s2 = fma_four(splat(transform[k2, j]), column, s2)
                    s3 = fma_four(splat(transform[k3, j]), column, s3)
            store_along(out, k, i, s0)
            store_along(out, k + 1, i, s1)
            if IS_WIDE and k2 > k1:
                store_along(out, k + 2, i, s2)
                store_along(out, k + 3, i, s3)


@helper
def add_column_sums(
    tile: Floats, height: int, count: int, factors: Floats, k: int, out: Floats
) -> None:
    """Add `tile @ factors[k]` to `out[0]`."""
    _add_sums(tile, height, count, factors, k, out, nothing_ahead(tile))


@helper
def _add_sums(
    tile: Floats, height: int, count: int, factors: Floats, k: int, out: Floats, ahead: Ahead
) -> None:
    zero = splat(0.0)
    for j in range(0, height, 4):
        even = odd = (zero, zero, zero, zero)
        for i in range(0, count, 2 * LANES):
            prefetch(ahead[0] + j * ahead[1] + i * ahead[2])
            even = fma_four(load(factors, k, i), load_down(tile, j, i), even)
            odd = fma_four(load(factors, k, i + LANES), load_down(tile, j, i + LANES), odd)
        add_totals(out, 0, j, fma_four(splat(1.0), odd, even))


@helper
def _add_block(
    left: Floats, j: int, right: Floats, k: int, count: int, out: Floats, ahead: tuple[int, int]
) -> None:
    """Add `left[j:j + DEPTH] @ right[k:k + 4].T` to that block of `out`, and prefetch one run."""
    zero = splat(0.0)
    s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
    for i in range(0, count, LANES):
        prefetch(ahead[0] + i * ahead[1])
        columns = load_down(right, k, i)
        s0 = fma_four(load(left, j, i), columns, s0)
        s1 = fma_four(load(left, j + 1, i), columns, s1)
        if IS_WIDE:
            s2 = fma_four(load(left, j + 2, i), columns, s2)
            s3 = fma_four(load(left, j + 3, i), columns, s3)
    add_totals(out, j, k, s0)
    add_totals(out, j + 1, k, s1)
    if IS_WIDE:
        add_totals(out, j + 2, k, s2)
        add_totals(out, j + 3, k, s3)


@helper
def add_gram(tile: Floats, height: int, count: int, out: Floats, ahead: Ahead) -> None:
    """Add `tile @ tile.T` to the lower triangle of `out`."""
    run = 0
    for k in range(0, height, 4):
        for j in range(k, height, DEPTH):
            address = ahead[0] + min(run, ahead[3] - 1) * ahead[1]
            run += 1
            _add_block(tile, j, tile, k, count, out, (address, ahead[2]))


@helper
def add_products(
    tile: Floats, height: int, count: int, factors: Floats, sets: int, out: Floats, ahead: Ahead
) -> None:
    """Add `factors[:sets] @ tile.T` to `out[:sets]`."""
    for j in range(0, sets, DEPTH):
        if j + 1 == sets:
            _add_sums(tile, height, count, factors, j, out[j:], ahead)
            return
        for k in range(0, height, 4):
            _add_block(factors, j, tile, k, count, out, (ahead[0] + k * ahead[1], ahead[2] // 2))


@helper
def scale_rows(
    tile: Floats, height: int, start: int, count: int, factors: Floats, k: int, out: Floats
) -> None:
    """Set `out[:, :count] = (tile * factors[k])[:, start:start + count]`."""
    for j in range(height):
        for i in range(0, count, LANES):
            store(out, j, i, load(tile, j, start + i) * load(factors, k, start + i))


@helper
def transpose(tile: Floats, height: int, count: int, out: Floats) -> None:
    """Set `out[:count, :height] = tile[:height, :count].T`, in whole vectors."""
    address, step = np.int64(tile.ctypes.data), tile.strides[0]
    for j in range(0, height, LANES):
        starts = addresses_of(address + j * step, step, _LANE_NUMBERS, 0)
        for i in range(0, count, LANES):
            copy_square(out, i, j, starts, (8 * i, 8, LANES), splat(0.0))


@helper(allocates=True)
def symmetric(lower: Floats, size: int) -> Floats:
    """Return the symmetric matrix whose lower triangle is the corner of `lower`."""
    out = np.empty((size, size))
    for first in range(0, size, 32):  # A few rows of `out` at a time stay in the cache.
        for j in range(first, size):
            for k in range(first, min(first + 32, j + 1)):
                out[j, k] = out[k, j] = lower[j, k]
    return out
