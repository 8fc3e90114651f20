"""Read rows of the caller's array into a tile, centred and in double precision.

X is described by its address and strides, not by a Numba array type. One compiled kernel then
serves float32 and float64, any order, slices, and read-only or memory-mapped arrays, with no copy.
"""

from typing import Any, NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper
from gradfit.runtime.compiled.memory import copy_square, fetch, prefetch, read
from gradfit.runtime.compiled.simd import LANES, load, splat, store
from gradfit.runtime.compiled.tiles import Ahead, apply_lines, new_tile, nothing_ahead, whole_steps

# Rows of the scratch tile that comes with every tile.
WEIGHT, FACTOR, SPARE = 0, 1, 2
# The row step that marks a CSR matrix. No array of floats has it.
COMPRESSED = 1


class Source(NamedTuple):
    """Dense rows. A tile of them holds a column of ones if asked for, then X, then y."""

    address: int
    itemsize: int
    row_step: int  # Bytes from a row to the next.
    column_step: int  # Zero if the columns are not evenly spaced.
    offsets: Indices  # Bytes from the first column to each.
    # For a CSR matrix, `offsets` are where the rows start, and `column_step` is minus the number
    # of these that make one of its column indices, the lowest first.
    indices: Any
    p: int
    ones: int  # 1 with an intercept, otherwise 0.
    centres: Floats  # 1 × (p + padding)
    y: Floats
    y_centre: float
    weights: Floats  # Empty when every row weighs 1.
    lines: Floats  # Unless empty, a tile holds these combinations of the columns above.
    first: int  # The position of the first row, if these are one block among several.


class Tiles(NamedTuple):
    """One thread's working memory."""

    height: int  # Columns in `tile`, with y last.
    tile: Floats
    raw: Floats  # The tile before `Source.lines` is applied.
    scratch: Floats
    numbers: Indices  # Which rows the tile holds.
    in_order: Indices  # No picks.


@helper(allocates=True)
def new_tiles(source: Source, length: int) -> Tiles:
    height = source.ones + source.p + 1
    tile = raw = new_tile(height, length)
    if len(source.lines):
        height = len(source.lines)
        tile = new_tile(height, length)
    numbers = np.empty(length, np.int64)
    return Tiles(height, tile, raw, new_tile(np.int64(SPARE), length), numbers, numbers[:0])


@helper
def _read_rows(source: Source, count: int, in_order: bool, numbers: Indices, raw: Floats) -> None:
    for i in range(0, count, LANES):
        for j in range(0, source.p, LANES):
            run = (
                source.address + j * source.itemsize,
                source.row_step,
                source.itemsize,
                source.p - j,
            )
            copy_square(raw, source.ones + j, i, numbers, i, run, load(source.centres, 0, j))
            if in_order:
                for k in range(LANES):
                    prefetch(run[0] + (numbers[i] + count + k) * source.row_step)


@helper
def _read_columns(source: Source, start: int, count: int, raw: Floats) -> None:
    for j in range(source.p):
        address = source.address + source.offsets[j] + start * source.itemsize
        centre = source.centres[0, j]
        for i in range(0, whole_steps(count), LANES):
            store(
                raw,
                source.ones + j,
                i,
                fetch((address + i * source.itemsize, source.itemsize, count - i)) - centre,
            )
            prefetch(address + (count + i) * source.itemsize)


@helper
def _read_scattered(source: Source, count: int, numbers: Indices, raw: Floats) -> None:
    for j in range(source.p):
        for i in range(count):
            address = source.address + numbers[i] * source.row_step + source.offsets[j]
            raw[source.ones + j, i] = read(address, source.itemsize) - source.centres[0, j]


@helper
def _read_compressed(source: Source, count: int, numbers: Indices, raw: Floats) -> None:
    for j in range(source.p):
        for i in range(0, count, LANES):
            store(raw, source.ones + j, i, splat(-source.centres[0, j]))
    for i in range(count):
        for k in range(source.offsets[numbers[i]], source.offsets[numbers[i] + 1]):
            j = source.ones + source.indices[-source.column_step * k]
            raw[j, i] += read(source.address + k * source.itemsize, source.itemsize)


@helper
def _read_values(
    values: Floats, start: int, count: int, centre: float, out: Floats, j: int
) -> None:
    address = np.int64(values.ctypes.data) + 8 * start
    for i in range(0, whole_steps(count), LANES):
        store(out, j, i, fetch((address + 8 * i, 8, count - i)) - centre)


@helper
def _ask_for(source: Source, count: int, numbers: Indices) -> None:
    """Start on all the picked rows at once, since the processor cannot guess where they are."""
    for i in range(count):
        prefetch(np.int64(source.y.ctypes.data) + 8 * numbers[i])
        if source.column_step == source.itemsize:
            row = source.address + numbers[i] * source.row_step
            prefetch(row)
            prefetch(row + min(source.p * source.itemsize - 1, 64))


@helper
def after(source: Source, start: int, count: int) -> Ahead:
    """Where the tile after next lies in memory."""
    address = source.address + (start + 2 * count) * source.row_step
    if source.row_step == source.itemsize:
        return address, source.column_step, source.itemsize, source.p
    share = source.row_step // max(source.p, 1)
    return address, count * share, share, source.p


@helper
def fill(source: Source, picks: Indices, start: int, count: int, tiles: Tiles) -> int:
    """Load `count` rows from `start` on, or those that `picks` lists there if it is not empty.

    Returns the count after padding. The padding rows weigh nothing.
    """
    _, tile, raw, scratch, numbers, _ = tiles
    padded, last, one = whole_steps(count), source.ones + source.p, splat(1.0)
    for i in range(padded):
        numbers[i] = start + min(i, count - 1)
    if len(picks):
        for i in range(padded):
            numbers[i] = picks[np.uint64(numbers[i])]
        _ask_for(source, count, numbers)
    if source.row_step == COMPRESSED:
        _read_compressed(source, padded, numbers, raw)
    elif source.row_step == source.itemsize and not len(picks):
        _read_columns(source, start, count, raw)
    elif source.column_step == source.itemsize:
        _read_rows(source, padded, not len(picks), numbers, raw)
    else:
        _read_scattered(source, padded, numbers, raw)

    for i in range(0, padded, LANES):
        store(scratch, WEIGHT, i, one)
        if source.ones:
            store(raw, 0, i, one)
    if len(picks):
        for i in range(count):
            raw[last, i] = source.y[numbers[i]] - source.y_centre
            scratch[WEIGHT, i] = source.weights[numbers[i]] if len(source.weights) else 1.0
    else:
        _read_values(source.y, start, count, source.y_centre, raw, last)
        if len(source.weights):
            _read_values(source.weights, start, count, 0.0, scratch, np.int64(WEIGHT))
    for i in range(count, padded):
        scratch[WEIGHT, i] = 0.0
    if len(source.lines):
        apply_lines(source.lines, raw, padded, tile, nothing_ahead(raw))
    return padded


@helper
def hashed_noise(position: int) -> float:
    """A fixed pseudo-random number in (-1, 1) for each row number."""
    bits = np.uint32(np.uint32(position) * np.uint32(0x9E3779B1) + np.uint32(1))
    bits = np.uint32((bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA77))
    return np.float64(np.int32(bits ^ (bits >> np.uint32(13)))) / 2.0**31


@helper
def copy_row(source: Source, tiles: Tiles, i: int, position: int, table: Floats, at: int) -> None:
    """Write row i of the tile into a `Subset`'s table."""
    height = tiles.height
    for j in range(height):
        table[at, j] = tiles.tile[j, i]
    table[at, height] = tiles.scratch[WEIGHT, i]
    table[at, height + 1] = hashed_noise(source.first + position)
    table[at, height + 2] = source.first + position
