"""Passes that know nothing of the loss: Gram matrices and copies of rows."""

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.compiled.jit import kernel
from gradfit.compiled.tiles import add_gram, new_tile, scale_rows, symmetric
from gradfit.rows.kernels.source import FACTOR, WEIGHT, Source, copy_row, fill, new_tiles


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
            for i in range(padded):
                scratch[FACTOR, i] = np.sqrt(scratch[WEIGHT, i])
            scale_rows(tile, height, np.int64(0), padded, scratch, np.int64(FACTOR), tile)
        add_gram(tile, height, padded, sums)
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
def largest(source: Source, picks: Indices, start: int, stop: int, length: int) -> float:
    """The largest size of any column but y, among the rows that have weight."""
    tiles = new_tiles(source, length)
    height, tile, _, scratch, _ = tiles
    most = 0.0
    for first in range(start, stop, length):
        padded = fill(source, picks, first, min(length, stop - first), tiles)
        for j in range(height - 1):
            for i in range(padded):
                if scratch[WEIGHT, i] > 0 and abs(tile[j, i]) > most:
                    most = abs(tile[j, i])
    return most
