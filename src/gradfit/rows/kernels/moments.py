"""Passes that know nothing of the loss: Gram matrices, copies of rows, and extremes."""

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.compiled.jit import kernel
from gradfit.compiled.simd import LANES, greatest, load, size, splat, sqrt, store
from gradfit.compiled.tiles import add_gram, new_tile, scale_rows, symmetric
from gradfit.rows.kernels.source import FACTOR, WEIGHT, Source, after, copy_row, fill, new_tiles


@kernel
def gram(source: Source, picks: Indices, start: int, stop: int, length: int) -> Floats:
    """The weighted Gram matrix of the columns and y."""
    tiles = new_tiles(source, length)
    height, tile, _, scratch, _ = tiles
    sums = new_tile(height, height)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, picks, first, count, tiles)
        if len(source.weights) or count < padded:
            for i in range(0, padded, LANES):
                store(scratch, FACTOR, i, sqrt(load(scratch, WEIGHT, i)))
            scale_rows(tile, height, np.int64(0), padded, scratch, np.int64(FACTOR), tile)
        add_gram(tile, height, padded, sums, after(source, first, count))
    return symmetric(sums, height)


@kernel
def take(source: Source, picks: Indices, start: int, stop: int, length: int, out: Floats) -> None:
    """Copy the picked rows, or all if `picks` is empty, into `out[start:stop]`."""
    tiles = new_tiles(source, length)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        fill(source, picks, first, count, tiles)
        for i in range(count):
            position = picks[first + i] if len(picks) else first + i
            copy_row(source, tiles, i, position, out, first + i)


@kernel
def largest(source: Source, picks: Indices, start: int, stop: int, length: int) -> Floats:
    """The largest size in each column and in y, among the rows that have weight."""
    tiles = new_tiles(source, length)
    height, tile, _, scratch, _ = tiles
    sizes = np.zeros(height)
    for first in range(start, stop, length):
        padded = fill(source, picks, first, min(length, stop - first), tiles)
        for j in range(height):
            most = splat(sizes[j])
            for i in range(0, padded, LANES):
                most = max(most, size(load(tile, j, i)) * (load(scratch, WEIGHT, i) > 0))
            sizes[j] = greatest(most)
    return sizes
