"""Products with the categories that stay out of a tile, since they have too many levels.

Such a category is a column and an amount for each of the tile's rows. A linear form is then a
lookup, and a block of a Gram matrix is a cross-tabulation (Li and Wood 2020). Each function here
completes what `runtime/compiled/tiles.py` does for the columns that the tile holds.

Rows with no such category have None for their lookups. Numba then drops all that follows each test
for None, which halves the time that their kernels take to compile.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper
from gradfit.runtime.compiled.memory import codes_at, copy_square, read
from gradfit.runtime.compiled.simd import LANES, load, splat, store
from gradfit.runtime.compiled.tiles import new_tile

# An entry of a coded matrix is its first column, its number of columns, the addresses of its codes
# and of its values, and the bytes from one value to the next. An address is zero if it has none.
COLUMN, WIDTH, CODES, VALUES, VALUE_STEP, FIELDS = range(6)


class LargeEntries(NamedTuple):
    """The entries that stay out of the tile. Their columns count any column of ones."""

    entries: Indices  # This has a row of `FIELDS` for each.
    places: Indices  # Each column of the tile is this column of the design, and y is the last.
    transform: Floats = np.empty((0, 0))  # This is any transform of the whole design, transposed.


class Lookups(NamedTuple):
    """All that a tile's rows have beside the tile."""

    size: int  # This many entries are looked up. A tile that was transformed has them in it.
    places: Indices
    columns: Indices  # Entry e of row i is in the design's column `columns[e, i]`.
    amounts: Floats  # Its value is `amounts[e, i]`, which is zero for a base level.
    square: Floats  # This is room to transpose a few vectors.


@helper(allocates=True)
def new_lookups(large: LargeEntries | None, length: int) -> Lookups | None:
    if large is None:
        return None
    size, places = len(large.entries), large.places
    columns, amounts = np.empty((size + 1, length), np.int64), np.empty((size, length))
    if len(large.transform):
        size, places = 0, np.empty(large.transform.shape[1], np.int64)
        for j in range(len(places)):
            places[j] = j
    return Lookups(size, places, columns, amounts, new_tile(np.int64(0), np.int64(0)))


@helper
def read_large(
    large: LargeEntries | None, run: int, count: int, row_ids: Indices, lookups: Lookups
) -> None:
    """Set the columns and the amounts. Unless `run` is zero, so many rows are consecutive."""
    if large is None:
        return
    for e in range(len(large.entries)):
        entry, columns, amounts = large.entries[e], lookups.columns[e], lookups.amounts[e]
        codes, first, start = codes_at(entry[CODES]), entry[COLUMN], row_ids[0]
        for i in range(run):
            columns[i] = codes[start + i]
        for i in range(run, count):
            columns[i] = codes[row_ids[i]]
        for i in range(count):
            amounts[i], columns[i] = columns[i] >= 0, first + max(columns[i], 0)
        for i in range(count if entry[VALUES] else 0):
            amounts[i] *= read(entry[VALUES] + entry[VALUE_STEP] * row_ids[i], 8)


@helper
def transform_large(large: LargeEntries | None, lookups: Lookups, count: int, tile: Floats) -> None:
    """Add the entries' part of the transformed columns to the tile."""
    if large is None:
        return
    _, places, columns, amounts, square = lookups
    whole = Lookups(len(large.entries), places, columns, amounts, square)
    look_up(large.transform, whole, count, tile, np.int64(0))


@helper
def place_of(lookups: Lookups | None, j: int) -> int:
    """Return the column of the design that column `j` of the tile holds."""
    if lookups is None:
        return j
    return int(lookups.places[j])


@helper
def spread_out(lookups: Lookups | None, count: int, chosen: Indices, table: Floats) -> None:
    """Turn copies of the tile's `chosen` rows, or of its first ones, into rows of the design."""
    if lookups is None:
        return
    size, places, columns, amounts, _ = lookups
    for at in range(count if size else 0):
        for j in range(len(places), places[-1] + 1):
            table[at, j] = 0.0
        for j in range(len(places) - 1, -1, -1):
            value, table[at, j] = table[at, j], 0.0
            table[at, places[j]] = value
        i = chosen[at] if len(chosen) else at
        for e in range(size):
            table[at, columns[e, i]] += amounts[e, i]


@helper
def add_row(
    lookups: Lookups | None, i: int, weight: float, table: Floats, at: int, first: int
) -> None:
    """Add the entries of row `i`, times a weight, to `table[at, first:]`."""
    if lookups is None:
        return
    for e in range(lookups.size):
        table[at, first + lookups.columns[e, i]] += weight * lookups.amounts[e, i]


@helper
def add_summaries(lookups: Lookups | None, count: int, weights: Floats, out: Floats) -> None:
    """Add to each column's weighted sum and sum of squares, and raise its largest size."""
    if lookups is None:
        return
    for e in range(lookups.size):
        for i in range(count):
            j, value = lookups.columns[e, i], lookups.amounts[e, i]
            out[0, j] += weights[i] * value
            out[1, j] += weights[i] * value * value
            out[2, j] = max(out[2, j], abs(value) * (weights[i] > 0))


@helper(allocates=True)
def split_forms(forms: Floats, lookups: Lookups | None) -> tuple[Floats, Floats]:
    """Return the forms for the tile's columns alone, and all of them transposed for `look_up`."""
    if lookups is None:
        return forms, forms
    own, table = np.empty((len(forms), len(lookups.places))), np.empty(forms.shape[::-1])
    for k in range(len(forms)):
        for j in range(own.shape[1]):
            own[k, j] = forms[k, lookups.places[j]]
        for j in range(len(table)):
            table[j, k] = forms[k, j]
    return own, table


@helper
def look_up(table: Floats, lookups: Lookups | None, count: int, out: Floats, first: int) -> None:
    """Add the entries' part of each form to `out[first:]`."""
    if lookups is None:
        return
    sets, square = table.shape[1], lookups.square
    for e in range(lookups.size):
        columns = lookups.columns[e]
        for k in range(0, sets, LANES):
            run = np.int64(table.ctypes.data) + 8 * k, 8 * sets, 8, sets - k
            for i in range(0, count, LANES):
                copy_square(square, 0, 0, columns, i, run, splat(0.0))
                amounts = load(lookups.amounts, e, i)
                for lane in range(min(LANES, sets - k)):
                    j = first + k + lane
                    store(out, j, i, load(out, j, i) + amounts * load(square, lane, 0))


@helper
def add_by_level(lookups: Lookups | None, count: int, factors: Floats, totals: Floats) -> None:
    """Add each entry, times its row's factor in `factors[k]`, to its column of `totals[k]`."""
    if lookups is None:
        return
    for e in range(lookups.size):
        for k in range(len(totals)):
            for i in range(count):
                column = np.uint64(lookups.columns[e, i])
                totals[k, column] += factors[k, i] * lookups.amounts[e, i]


@helper
def add_in_places(sums: Floats, height: int, lookups: Lookups | None, totals: Floats) -> None:
    """Add the sums of the tile's columns to their columns of `totals`."""
    for k in range(len(totals)):
        for j in range(height):
            totals[k, place_of(lookups, j)] += sums[k, j]


class Tabulation(NamedTuple):
    """The parts of a Gram matrix that involve an entry."""

    pairs: Floats  # This has the products of two entries, in their places in the whole matrix.
    mixed: Floats  # This has a row for each column of the design, and a column for each of a tile.
    rows: Floats  # This is room for the tile, transposed.


@helper(allocates=True)
def new_tabulation(lookups: Lookups | None) -> Tabulation | None:
    if lookups is None:
        return None
    size, height = (lookups.places[-1] + 1, len(lookups.places)) if lookups.size else (0, 0)
    length = lookups.columns.shape[1] if lookups.size else 0
    return Tabulation(np.zeros((size, size)), new_tile(size, height), new_tile(length, height))


@helper
def tabulate(
    tile: Floats, lookups: Lookups | None, count: int, factors: Floats, k: int, sums: Tabulation
) -> None:
    """Add the entries' products, for a tile that has been scaled by `factors[k]` already."""
    if lookups is None:
        return
    size, places, columns, amounts, _ = lookups
    pairs, mixed, rows = sums
    for j in range(0, len(places) if size else 0, LANES):
        for lane in range(LANES):
            columns[size, lane] = j + lane
        for i in range(0, count, LANES):
            run = np.int64(tile.ctypes.data) + 8 * i, tile.strides[0], 8, LANES
            copy_square(rows, i, j, columns[size], 0, run, splat(0.0))
    for e in range(size):
        for i in range(count):
            amounts[e, i] *= factors[k, i]
        for i in range(count):
            column, amount = np.uint64(columns[e, i]), amounts[e, i]
            pairs[column, column] += amount * amount
            for j in range(0, len(places), LANES):
                store(mixed, column, j, load(mixed, column, j) + amount * load(rows, i, j))
        for other in range(e):
            for i in range(count):
                a, b = np.uint64(columns[e, i]), np.uint64(columns[other, i])
                product = amounts[e, i] * amounts[other, i]
                pairs[a, b] += product
                pairs[b, a] = pairs[a, b]


@helper(allocates=True)
def whole_gram(own: Floats, lookups: Lookups | None, sums: Tabulation) -> Floats:
    """Join the tabulation with the Gram matrix of the tile's own columns."""
    if lookups is None:
        return own
    if not lookups.size:
        return own
    places, (gram, mixed, _) = lookups.places, sums
    for j in range(len(places)):
        for column in range(len(gram)):
            gram[column, places[j]] += mixed[column, j]
            gram[places[j], column] += mixed[column, j]
    for j in range(len(own)):
        for k in range(len(own)):
            gram[places[j], places[k]] += own[j, k]
    return gram
