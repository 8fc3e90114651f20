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
from gradfit.runtime.compiled.memory import (
    add_runs,
    add_transposed,
    addresses_of,
    codes_at,
    read,
    zero_square,
)
from gradfit.runtime.compiled.simd import LANES, load, store
from gradfit.runtime.compiled.tiles import new_tile, transpose

# An entry of a coded matrix is its first column, its number of columns, the addresses of its codes
# and of its values, and the bytes from one value to the next. An address is zero if it has none.
COLUMN, WIDTH, CODES, VALUES, VALUE_STEP, FIELDS = range(6)
# Up to so many columns, rows take turns among several sums for each. With one sum, each row of a
# sorted category would wait for the last.
FEW_COLUMNS, TURNS = 1000, 4


class LargeEntries(NamedTuple):
    """The entries that stay out of the tile. Their columns count any column of ones."""

    entries: Indices  # This has a row of `FIELDS` for each.
    places: Indices  # Each column of the tile is this column of the design, and y is the last.
    transform: Floats = np.empty((0, 0))  # This is any transform, as a table for `look_up`.


class Lookups(NamedTuple):
    """All that a tile's rows have beside the tile."""

    size: int  # This many entries are looked up. A tile that was transformed has them in it.
    places: Indices
    columns: Indices  # Entry e of row i is in the design's column `columns[e, i]`.
    amounts: Floats  # Its value is `amounts[e, i]`, which is zero for a base level.


@helper(allocates=True)
def new_lookups(large: LargeEntries | None, length: int) -> Lookups | None:
    if large is None:
        return None
    size, places = len(large.entries), large.places
    columns, amounts = np.empty((size, length), np.int64), np.empty((size, length))
    if len(large.transform):
        size, places = 0, np.empty(large.transform.shape[1], np.int64)
        for j in range(len(places)):
            places[j] = j
    return Lookups(size, places, columns, amounts)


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
            amounts[i], columns[i] = codes[start + i] >= 0, first + max(codes[start + i], 0)
        for i in range(run, count):
            amounts[i], columns[i] = codes[row_ids[i]] >= 0, first + max(codes[row_ids[i]], 0)
        for i in range(count if entry[VALUES] else 0):
            amounts[i] *= read(entry[VALUES] + entry[VALUE_STEP] * row_ids[i], 8)


@helper
def transform_large(large: LargeEntries | None, lookups: Lookups, count: int, tile: Floats) -> None:
    """Add the entries' part of the transformed columns to the tile."""
    if large is None:
        return
    whole = Lookups(len(large.entries), lookups.places, lookups.columns, lookups.amounts)
    look_up(large.transform, whole, count, tile, np.int64(0))


@helper
def place_of(lookups: Lookups | None, j: int) -> int:
    """Return the column of the design that column `j` of the tile holds."""
    if lookups is None:
        return j
    return int(lookups.places[j])


@helper
def has_entries(lookups: Lookups | None) -> bool:
    if lookups is None:
        return False
    return lookups.size > 0


@helper
def write_rows(
    tile: Floats, height: int, lookups: Lookups | None, count: int, table: Floats
) -> None:
    """Write the tile's rows, with their entries, to the start of the table's rows."""
    width = place_of(lookups, height - 1) + 1
    for i in range(count):
        for j in range(width if width > height else 0):
            table[i, j] = 0.0
        for j in range(height):
            table[i, np.uint64(place_of(lookups, j))] = tile[j, i]
        add_row(lookups, i, np.float64(1), table, np.int64(i), np.int64(0))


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
    own, table = (
        np.empty((len(forms), len(lookups.places))),
        np.zeros((forms.shape[1] + LANES, len(forms))),
    )
    for k in range(len(forms)):
        for j in range(own.shape[1]):
            own[k, j] = forms[k, lookups.places[j]]
        for j in range(forms.shape[1]):
            table[j, k] = forms[k, j]
    return own, table


@helper
def look_up(table: Floats, lookups: Lookups | None, count: int, out: Floats, first: int) -> None:
    """Add the entries' part of each form to `out[first:]`.

    The table has a column for each form, and `LANES` rows to spare.
    """
    if lookups is None:
        return
    size, _, columns, amounts = lookups
    sets = table.shape[1]
    for k in range(0, sets if size else 0, LANES):
        address = np.int64(table.ctypes.data) + 8 * k
        for i in range(0, count, LANES):
            sums = zero_square()
            for e in range(size):
                sums = add_runs(sums, addresses_of(address, 8 * sets, columns[e], i), amounts, e, i)
            add_transposed(out, first + k, i, sums, sets - k)


@helper(allocates=True)
def new_level_sums(lookups: Lookups | None, sets: int) -> Floats:
    """Return zeros for `add_by_level`: a row for each set, with each column's sums side by side."""
    if lookups is None:
        return np.zeros((sets, 0))
    width = lookups.places[-1] + 1
    return np.zeros((sets, width * _sums_each(width)))


@helper
def _sums_each(width: int) -> int:
    return TURNS if width <= FEW_COLUMNS else 1


@helper
def add_by_level(lookups: Lookups | None, count: int, factors: Floats, sums: Floats) -> None:
    """Add each entry, times its row's factor in `factors[k]`, to its column's sums in `sums[k]`."""
    if lookups is None:
        return
    size, places, columns, amounts = lookups
    each = _sums_each(places[-1] + 1)
    for e in range(size):
        for k in range(len(sums)):
            for i in range(count):
                at = np.uint64(columns[e, i] * each + (i & (each - 1)))
                sums[k, at] += factors[k, i] * amounts[e, i]


@helper
def add_in_places(
    sums: Floats, height: int, lookups: Lookups | None, by_level: Floats, totals: Floats
) -> None:
    """Add the sums of the tile's columns, and those by level, to their columns of `totals`."""
    each = _sums_each(place_of(lookups, height - 1) + 1)
    for k in range(len(totals)):
        for j in range(height):
            totals[k, place_of(lookups, j)] += sums[k, j]
        for j in range(by_level.shape[1] // each):
            for turn in range(each):
                totals[k, j] += by_level[k, j * each + turn]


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
    size, places, columns, amounts = lookups
    pairs, mixed, rows = sums
    transpose(tile, len(places) if size else 0, count, rows)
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
