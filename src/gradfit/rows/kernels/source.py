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
    read_large,
    transform_large,
)
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper
from gradfit.runtime.compiled.memory import (
    INTEGERS,
    addresses_of,
    codes_at,
    copy_square,
    fetch,
    prefetch,
    read,
)
from gradfit.runtime.compiled.simd import LANES, load, splat, store
from gradfit.runtime.compiled.tiles import (
    STEP,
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
# So much of a picked row is prefetched. The processor follows a longer one by itself.
PREFETCHED_BYTES = 512

# A column in memory is its address, the bytes from one value to the next, and each value's width.
Column = tuple[int, int, int]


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
def _read_rows(source: Source, run: int, count: int, row_ids: Indices, raw: Floats) -> None:
    """Read rows whose values are adjacent. Here and below, `run` rows are consecutive, or none."""
    p, width, step = source.p, source.itemsize, source.row_step
    whole, ahead = p // LANES * LANES, source.address + (row_ids[0] + run) * step
    # The squares prefetch the first half of the next tile, unless its rows are far apart.
    share = LANES * LANES // 2 * width if run and whole and 0 < step <= 2 * p * width else 0
    for i in range(0, count, LANES):
        starts = addresses_of(source.address, step, row_ids, i)
        for k in range(0 if share else LANES):
            prefetch(source.address + (row_ids[i] + run + k) * step)
        for j in range(0, whole, LANES):
            centres = load(source.centres, 0, j)
            copy_square(raw, source.ones + j, i, starts, (j * width, width, LANES), centres)
            for line in range(0, 4 * LANES * LANES, 64):
                prefetch(ahead + line)
            ahead += share
        if whole < p:
            rest, centres = (whole * width, width, p - whole), load(source.centres, 0, whole)
            copy_square(raw, source.ones + whole, i, starts, rest, centres)


@helper
def _read_column(
    column: Column, centre: float, run: int, count: int, row_ids: Indices, out: Floats, j: int
) -> None:
    address, step, width = column
    if run and step == abs(width):
        address += step * row_ids[0]
        whole = run // LANES * LANES
        for i in range(0, whole, LANES):
            store(out, j, i, fetch((address + step * i, width, LANES)) - centre)
            prefetch(address + step * (run + i))
        for i in range(whole, count, LANES):
            store(out, j, i, fetch((address + step * i, width, run - i)) - centre)
    else:
        for i in range(count):
            out[j, i] = read(address + step * row_ids[i], width) - centre


@helper
def _centred_zeros(source: Source, first: int, stop: int, count: int, raw: Floats) -> None:
    for j in range(first, stop):
        zeros = splat(-source.centres[0, j])
        for i in range(0, count, LANES):
            store(raw, source.ones + j, i, zeros)


@helper
def _read_compressed(source: Source, count: int, row_ids: Indices, raw: Floats) -> None:
    _centred_zeros(source, np.int64(0), source.p, count, raw)
    for i in range(count):
        for k in range(source.offsets[row_ids[i]], source.offsets[row_ids[i] + 1]):
            j = source.ones + source.indices[-source.column_step * k]
            raw[j, i] += read(source.address + k * source.itemsize, source.itemsize)


@helper
def _read_coded(source: Source, run: int, count: int, row_ids: Indices, raw: Floats) -> None:
    """Write a plain column or a category to columns that are still free. Add any other entry."""
    offsets, free = source.offsets, np.int64(0)
    for k in range(0, len(offsets), FIELDS):
        first, width, codes = offsets[k + COLUMN], offsets[k + WIDTH], offsets[k + CODES]
        values, step, j = offsets[k + VALUES], offsets[k + VALUE_STEP], source.ones + first
        is_alone = first >= free and not (codes and values)
        _centred_zeros(source, free, first if is_alone else first + width, count, raw)
        free = max(free, first + width)
        if not is_alone:
            for i in range(count):
                code = codes_at(codes)[row_ids[i]] if codes else 0
                value = read(values + step * row_ids[i], 8) if values else 1.0
                raw[np.uint64(j + max(code, 0)), i] += value * (code >= 0)
        elif values:
            _read_column(
                (values, step, np.int64(8)), source.centres[0, first], run, count, row_ids, raw, j
            )
        elif width:
            _read_column((codes, np.int64(4), np.int64(INTEGERS)), 0.0, run, count, row_ids, raw, j)
            for level in range(width - 1, -1, -1):
                centre = source.centres[0, first + level]
                for i in range(0, count, LANES):
                    store(raw, j + level, i, (load(raw, j, i) == level) - centre)
    _centred_zeros(source, free, source.p, count, raw)


@helper
def _column_of(values: Floats) -> Column:
    return np.int64(values.ctypes.data), np.int64(8), np.int64(8)  # type: ignore[return-value]


@helper
def _prefetch_rows(source: Source, count: int, row_ids: Indices) -> None:
    """Start on all the picked rows at once, since the processor cannot guess where they are."""
    for i in range(count):
        prefetch(np.int64(source.y.ctypes.data) + 8 * row_ids[i])
        if source.column_step == source.itemsize:
            row = source.address + row_ids[i] * source.row_step
            for offset in range(0, min(source.p * source.itemsize + 63, PREFETCHED_BYTES), 64):
                prefetch(row + offset)


@helper
def after(source: Source, start: int, count: int) -> Ahead:
    """Return the memory to prefetch while a tile is worked on. `fill` has its own share of it."""
    address, step = source.address, source.row_step
    if step == source.itemsize:
        return address + (start + 2 * count) * step, source.column_step, step, source.p
    share = step // max(2 * source.p, 1)
    middle = address + (start + 2 * count) * step - count * share * source.p
    return middle, count * share, share, source.p


@helper
def in_two_parts(source: Source, start: int, count: int) -> tuple[Ahead, Ahead]:
    """Split that memory between `apply_transform` and `add_products`, each in its loops' order."""
    ahead = address, _, share, p = after(source, start, count)
    if source.row_step == source.itemsize:
        return ahead, ahead
    first = address, STEP * share // 2, p * share // 2, p
    return first, (address + count * p * share // 2, count * share // 2, 2 * share, p)


@helper(shared=True)
def fill(source: Source, picks: Indices, start: int, count: int, tiles: Tiles) -> int:
    """Load `count` rows from `start` on, or those that `picks` lists there if it is not empty.

    Returns the count after padding. The padding rows weigh nothing.
    """
    _, tile, raw, scratch, row_ids, _, lookups = tiles
    padded, run, one = whole_steps(count), 0 if len(picks) else count, splat(1.0)
    for i in range(padded):
        row_ids[i] = start + i
    for i in range(count, padded):
        row_ids[i] = start + count - 1
    if len(picks):
        for i in range(padded):
            row_ids[i] = picks[np.uint64(row_ids[i])]
        _prefetch_rows(source, count, row_ids)
    if source.row_step == COMPRESSED:
        _read_compressed(source, padded, row_ids, raw)
    elif source.row_step == CODED:
        _read_coded(source, run, padded, row_ids, raw)
        read_large(source.large, run, padded, row_ids, lookups)
    elif source.column_step == source.itemsize != source.row_step:
        _read_rows(source, run, padded, row_ids, raw)
    else:
        for j in range(source.p):
            column = source.address + source.offsets[j], source.row_step, source.itemsize
            _read_column(column, source.centres[0, j], run, padded, row_ids, raw, source.ones + j)

    for i in range(0, padded, LANES):
        store(scratch, WEIGHT, i, one)
        if source.ones:
            store(raw, 0, i, one)
    last = source.ones + source.p
    _read_column(_column_of(source.y), source.y_centre, run, padded, row_ids, raw, last)
    if len(source.weights):
        weights = _column_of(source.weights)
        _read_column(weights, 0.0, run, padded, row_ids, scratch, np.int64(WEIGHT))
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
    # Numba widens each result, and vectors of 64 bits are slow to multiply.
    bits = np.uint32(np.uint32(bits ^ np.uint32(bits >> np.uint32(15))) * np.uint32(0x85EBCA77))
    return np.float64(np.int32(bits ^ np.uint32(bits >> np.uint32(13)))) / 2.0**31
