"""Read rows of the caller's array into a tile, centred and in double precision.

X is described by its address and strides, not by a Numba array type. One compiled kernel then
serves float32 and float64, any order, slices, and read-only or memory-mapped arrays, with no copy.

A coded matrix is a table of such addresses. A category with few levels is expanded in the tile, and
one with many stays beside it as `Lookups`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.rows.kernels.lookups import (
    CODES,
    COLUMN,
    FIELDS,
    VALUE_STEP,
    VALUES,
    WIDTH,
    LargeEntries,
    Lookups,
    new_lookups,
    place_of,
    read_large,
    spread_out,
    transform_large,
)
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper
from gradfit.runtime.compiled.memory import codes_at, copy_square, fetch, prefetch, read
from gradfit.runtime.compiled.simd import LANES, load, splat, store
from gradfit.runtime.compiled.tiles import (
    Ahead,
    apply_transform,
    new_tile,
    nothing_ahead,
    whole_steps,
)

# The scratch tile that comes with every tile has these rows.
WEIGHT, FACTOR, SPARE, RESIDUAL = range(4)
# These row steps mark a CSR matrix and a coded one, since no array of floats has them.
COMPRESSED, CODED = 1, 2
# Up to this many levels, it is quicker to compare the codes with each than to follow them.
FEW_LEVELS = 7


def read_only[Value: np.generic](values: NDArray[Value]) -> NDArray[Value]:
    """Return a read-only view, so that kernels see one type whatever the caller gave."""
    view = values.view()
    view.flags.writeable = False
    return view


class Layout(NamedTuple):
    """Where the values of X lie in memory. The steps and offsets are in bytes.

    For a CSR matrix, `offsets` are where the rows start. `indices` are its column indices as 32-bit
    words, the lowest first, and `column_step` is minus the number of words in each. For a coded
    matrix, `offsets` has the `FIELDS` of each entry that goes in the tile.
    """

    address: int
    itemsize: int
    row_step: int
    column_step: int  # This is zero if the columns are not evenly spaced.
    offsets: Indices  # These lead from the first column to each.
    indices: NDArray[np.int32] = read_only(np.empty(0, np.int32))
    large: LargeEntries | None = None


class Source(NamedTuple):
    """A `Layout` and the rest of some rows. Their tile has any column of ones, then X, then y."""

    address: int
    itemsize: int
    row_step: int
    column_step: int
    offsets: Indices
    indices: NDArray[np.int32]
    large: LargeEntries | None
    p: int  # The tile holds this many columns of X.
    ones: int  # This is 1 with an intercept, and otherwise 0.
    centres: Floats  # This is one row of p values and some padding.
    y: Floats
    y_centre: float
    weights: Floats  # This is empty if every row weighs 1.
    transform: Floats  # Unless this is empty, a tile holds these forms instead.
    first: int  # This is the position of the first row, if these are one block among several.


class Tiles(NamedTuple):
    """One thread's working memory."""

    height: int  # The tile holds this many columns, with y last.
    tile: Floats
    raw: Floats  # This is the tile before the source's transform.
    scratch: Floats
    row_ids: Indices  # The tile holds these rows.
    in_order: Indices  # This empty list of picks reads the rows in order.
    lookups: Lookups | None


@helper(allocates=True)
def new_tiles(source: Source, length: int) -> Tiles:
    height = source.ones + source.p + 1
    tile = raw = new_tile(height, length)
    if len(source.transform):
        height = len(source.transform)
        tile = new_tile(height, length)
    row_ids, scratch = np.empty(length, np.int64), new_tile(np.int64(SPARE), length)
    return Tiles(
        height, tile, raw, scratch, row_ids, row_ids[:0], new_lookups(source.large, length)
    )


@helper
def _read_rows(source: Source, count: int, in_order: bool, row_ids: Indices, raw: Floats) -> None:
    for i in range(0, count, LANES):
        for j in range(0, source.p, LANES):
            run = (
                source.address + j * source.itemsize,
                source.row_step,
                source.itemsize,
                source.p - j,
            )
            copy_square(raw, source.ones + j, i, row_ids, i, run, load(source.centres, 0, j))
            if in_order:
                for k in range(LANES):
                    prefetch(run[0] + (row_ids[i] + count + k) * source.row_step)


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
def _read_scattered(source: Source, count: int, row_ids: Indices, raw: Floats) -> None:
    for j in range(source.p):
        for i in range(count):
            address = source.address + row_ids[i] * source.row_step + source.offsets[j]
            raw[source.ones + j, i] = read(address, source.itemsize) - source.centres[0, j]


@helper
def _centred_zeros(source: Source, count: int, raw: Floats) -> None:
    for j in range(source.p):
        zeros = splat(-source.centres[0, j])
        for i in range(0, count, LANES):
            store(raw, source.ones + j, i, zeros)


@helper
def _read_compressed(source: Source, count: int, row_ids: Indices, raw: Floats) -> None:
    _centred_zeros(source, count, raw)
    for i in range(count):
        for k in range(source.offsets[row_ids[i]], source.offsets[row_ids[i] + 1]):
            j = source.ones + source.indices[-source.column_step * k]
            raw[j, i] += read(source.address + k * source.itemsize, source.itemsize)


@helper
def _read_coded(
    offsets: Indices, ones: int, run: int, count: int, row_ids: Indices, raw: Floats
) -> None:
    """Add each entry to the tile. Unless `run` is zero, so many rows are consecutive."""
    start = row_ids[0]
    for k in range(0, len(offsets), FIELDS):
        first, width, codes = ones + offsets[k + COLUMN], offsets[k + WIDTH], offsets[k + CODES]
        values, step = offsets[k + VALUES], offsets[k + VALUE_STEP]
        if run and not codes and step == 8:
            for i in range(0, count, LANES):
                store(
                    raw,
                    first,
                    i,
                    load(raw, first, i) + fetch((values + 8 * (start + i), 8, run - i)),
                )
                prefetch(values + 8 * (start + run + i))
        elif run and not values and width <= FEW_LEVELS:
            for level in range(width):
                for i in range(run):
                    raw[first + level, i] += codes_at(codes)[start + i] == level
        else:
            for i in range(count):
                code = codes_at(codes)[row_ids[i]] if codes else 0
                value = read(values + step * row_ids[i], 8) if values else 1.0
                raw[np.uint64(first + max(code, 0)), i] += value * (code >= 0)


@helper
def _read_values(
    values: Floats, start: int, count: int, centre: float, out: Floats, j: int
) -> None:
    address = np.int64(values.ctypes.data) + 8 * start
    for i in range(0, whole_steps(count), LANES):
        store(out, j, i, fetch((address + 8 * i, 8, count - i)) - centre)


@helper
def _prefetch_rows(source: Source, count: int, row_ids: Indices) -> None:
    """Start on all the picked rows at once, since the processor cannot guess where they are."""
    for i in range(count):
        prefetch(np.int64(source.y.ctypes.data) + 8 * row_ids[i])
        if source.column_step == source.itemsize:
            row = source.address + row_ids[i] * source.row_step
            prefetch(row)
            prefetch(row + min(source.p * source.itemsize - 1, 64))


@helper
def after(source: Source, start: int, count: int) -> Ahead:
    """Return where the tile after next lies in memory."""
    address = source.address + (start + 2 * count) * source.row_step
    if source.row_step == source.itemsize:
        return address, source.column_step, source.itemsize, source.p
    share = source.row_step // max(source.p, 1)
    return address, count * share, share, source.p


@helper(shared=True)
def fill(source: Source, picks: Indices, start: int, count: int, tiles: Tiles) -> int:
    """Load `count` rows from `start` on, or those that `picks` lists there if it is not empty.

    Returns the count after padding. The padding rows weigh nothing.
    """
    _, tile, raw, scratch, row_ids, _, lookups = tiles
    padded, last, one = whole_steps(count), source.ones + source.p, splat(1.0)
    for i in range(padded):
        row_ids[i] = start + min(i, count - 1)
    if len(picks):
        for i in range(padded):
            row_ids[i] = picks[np.uint64(row_ids[i])]
        _prefetch_rows(source, count, row_ids)
    if source.row_step == COMPRESSED:
        _read_compressed(source, padded, row_ids, raw)
    elif source.row_step == CODED:
        run = 0 if len(picks) else count
        _centred_zeros(source, padded, raw)
        _read_coded(source.offsets, source.ones, run, padded, row_ids, raw)
        read_large(source.large, run, padded, row_ids, lookups)
    elif source.row_step == source.itemsize and not len(picks):
        _read_columns(source, start, count, raw)
    elif source.column_step == source.itemsize:
        _read_rows(source, padded, not len(picks), row_ids, raw)
    else:
        _read_scattered(source, padded, row_ids, raw)

    for i in range(0, padded, LANES):
        store(scratch, WEIGHT, i, one)
        if source.ones:
            store(raw, 0, i, one)
    if len(picks):
        for i in range(count):
            raw[last, i] = source.y[row_ids[i]] - source.y_centre
            scratch[WEIGHT, i] = source.weights[row_ids[i]] if len(source.weights) else 1.0
    else:
        _read_values(source.y, start, count, source.y_centre, raw, last)
        if len(source.weights):
            _read_values(source.weights, start, count, 0.0, scratch, np.int64(WEIGHT))
    for i in range(count, padded):
        scratch[WEIGHT, i] = 0.0
    if len(source.transform):
        apply_transform(source.transform, raw, padded, tile, nothing_ahead(raw))
        transform_large(source.large, lookups, padded, tile)
    return padded


@helper
def hashed_noise(position: int) -> float:
    """Return a fixed pseudo-random number in (-1, 1) for each row number."""
    bits = np.uint32(np.uint32(position) * np.uint32(0x9E3779B1) + np.uint32(1))
    bits = np.uint32((bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA77))
    return np.float64(np.int32(bits ^ (bits >> np.uint32(13)))) / 2.0**31


@helper(shared=True)
def copy_rows(
    source: Source, tiles: Tiles, count: int, chosen: Indices, first: int, table: Floats
) -> None:
    """Write `count` rows of the tile to the start of a `Subset`'s table.

    They are the `chosen` ones of a tile that starts at the row `first`, or if that list is empty,
    the tile's first rows.
    """
    tile, width = tiles.tile, place_of(tiles.lookups, tiles.height - 1) + 1
    for at in range(count):
        i = np.uint64(chosen[at] if len(chosen) else at)
        for j in range(tiles.height):
            table[at, j] = tile[j, i]
        position = source.first + (first + chosen[at] if len(chosen) else tiles.row_ids[at])
        table[at, width] = tiles.scratch[WEIGHT, i]
        table[at, width + 1], table[at, width + 2] = hashed_noise(position), position
    spread_out(tiles.lookups, count, chosen, table)
