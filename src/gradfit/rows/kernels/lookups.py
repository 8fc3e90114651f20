"""Products with the categories that stay out of a tile, since they have too many levels.

Such a category is a column and an amount for each of the tile's rows. A linear form is then a
lookup, and a block of a Gram matrix is a cross-tabulation (Li and Wood 2020). Each function here
completes what `runtime/compiled/tiles.py` does for the columns that the tile holds.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper
from gradfit.runtime.compiled.memory import copy_square
from gradfit.runtime.compiled.simd import LANES, load, splat, store
from gradfit.runtime.compiled.tiles import new_tile


class Lookups(NamedTuple):
    """All that a tile's rows have beside the tile. Most designs have nothing there."""

    size: int  # This many entries are looked up.
    places: Indices  # Each column of the tile is this column of the design, and y is the last.
    columns: Indices  # Entry e of row i is in the design's column `columns[e, i]`.
    amounts: Floats  # Its value is `amounts[e, i]`, which is zero for a base level.
    square: Floats  # This is room to transpose a few vectors.


@helper(allocates=True)
def split_forms(forms: Floats, lookups: Lookups) -> tuple[Floats, Floats]:
    """Return the forms for the tile's columns alone, and all of them transposed for `look_up`."""
    if not lookups.size:
        return forms, forms
    own, table = np.empty((len(forms), len(lookups.places))), np.empty(forms.shape[::-1])
    for k in range(len(forms)):
        for j in range(own.shape[1]):
            own[k, j] = forms[k, lookups.places[j]]
        for j in range(len(table)):
            table[j, k] = forms[k, j]
    return own, table


@helper
def look_up(table: Floats, lookups: Lookups, count: int, out: Floats, first: int) -> None:
    """Add the entries' part of each form to `out[first:]`."""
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
def add_by_level(lookups: Lookups, count: int, factors: Floats, totals: Floats) -> None:
    """Add each entry, times its row's factor in `factors[k]`, to its column of `totals[k]`."""
    for e in range(lookups.size):
        for k in range(len(totals)):
            for i in range(count):
                column = np.uint64(lookups.columns[e, i])
                totals[k, column] += factors[k, i] * lookups.amounts[e, i]


@helper
def add_in_places(sums: Floats, lookups: Lookups, totals: Floats) -> None:
    """Add the sums of the tile's columns to their columns of `totals`."""
    for k in range(len(totals)):
        for j in range(len(lookups.places)):
            totals[k, lookups.places[j]] += sums[k, j]


class Tabulation(NamedTuple):
    """The parts of a Gram matrix that involve an entry."""

    pairs: Floats  # This has the products of two entries, in their places in the whole matrix.
    mixed: Floats  # This has a row for each column of the design, and a column for each of a tile.
    rows: Floats  # This is room for the tile, transposed.


@helper(allocates=True)
def new_tabulation(lookups: Lookups) -> Tabulation:
    size, height = (lookups.places[-1] + 1, len(lookups.places)) if lookups.size else (0, 0)
    length = lookups.columns.shape[1] if lookups.size else 0
    return Tabulation(np.zeros((size, size)), new_tile(size, height), new_tile(length, height))


@helper
def tabulate(
    tile: Floats, lookups: Lookups, count: int, factors: Floats, k: int, sums: Tabulation
) -> None:
    """Add the entries' products, for a tile that has been scaled by `factors[k]` already."""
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
def whole_gram(own: Floats, lookups: Lookups, sums: Tabulation) -> Floats:
    """Join the tabulation with the Gram matrix of the tile's own columns."""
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
