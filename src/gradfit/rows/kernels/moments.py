"""Passes that know nothing of the loss: Gram matrices, copies of rows, and column summaries."""

import numpy as np

from gradfit.rows.kernels.source import (
    FACTOR,
    WEIGHT,
    Source,
    after,
    copy_row,
    fill,
    hashed_noise,
    new_tiles,
)
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import kernel
from gradfit.runtime.compiled.simd import LANES, greatest, load, size, sqrt, store, total
from gradfit.runtime.compiled.tiles import add_gram, apply_line, new_tile, scale_rows, symmetric


@kernel
def gram(
    source: Source, start: int, stop: int, length: int, picks: Indices, form: Floats
) -> Floats:
    """The weighted Gram matrix of the columns and y, or with a residual `form` the scores'."""
    tiles = new_tiles(source, length)
    height, tile, _, scratch, _, _ = tiles
    sums = new_tile(height, height)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, picks, first, count, tiles)
        if len(form):
            apply_line(form, tile, padded, scratch, np.int64(FACTOR))
        if len(form) or len(source.weights) or count < padded:
            for i in range(0, padded, LANES):
                weight = load(scratch, WEIGHT, i)
                factor = weight * load(scratch, FACTOR, i) if len(form) else sqrt(weight)
                store(scratch, FACTOR, i, factor)
            scale_rows(tile, height, np.int64(0), padded, scratch, np.int64(FACTOR), tile)
        add_gram(tile, height, padded, sums, after(source, first, count))
    return symmetric(sums, height)


@kernel
def take(source: Source, start: int, stop: int, length: int, picks: Indices, out: Floats) -> None:
    """Copy the picked rows, or all if `picks` is empty, from `start` on into `out`."""
    tiles = new_tiles(source, length)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        fill(source, picks, first, count, tiles)
        for i in range(count):
            position = picks[first + i] if len(picks) else first + i
            copy_row(source, tiles, i, position, out, first + i - start)


@kernel
def noise_at(positions: Indices) -> Floats:
    noise = np.empty(len(positions))
    for i in range(len(positions)):
        noise[i] = hashed_noise(positions[i])
    return noise


@kernel
def columns(source: Source, start: int, stop: int, length: int) -> Floats:
    """The weighted sum, sum of squares and largest absolute value of each column and y."""
    tiles = new_tiles(source, length)
    height, tile, _, scratch, _, _ = tiles
    lanes = new_tile(height, np.int64(3 * LANES))
    for first in range(start, stop, length):
        padded = fill(source, tiles.in_order, first, min(length, stop - first), tiles)
        for j in range(height):
            sums, squares, most = (
                load(lanes, j, 0),
                load(lanes, j, LANES),
                load(lanes, j, 2 * LANES),
            )
            for i in range(0, padded, LANES):
                values, weights = load(tile, j, i), load(scratch, WEIGHT, i)
                sums += weights * values
                squares += weights * values * values
                most = max(most, size(values) * (weights > 0))
            store(lanes, j, 0, sums)
            store(lanes, j, LANES, squares)
            store(lanes, j, 2 * LANES, most)
    out = np.empty((3, height))
    for j in range(height):
        out[0, j], out[1, j] = total(load(lanes, j, 0)), total(load(lanes, j, LANES))
        out[2, j] = greatest(load(lanes, j, 2 * LANES))
    return out
