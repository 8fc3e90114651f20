"""Passes that copy or sum rows: Gram matrices, column summaries, and any loss by its address."""

import numpy as np

from gradfit.losses.function import PackedLoss
from gradfit.rows.kernels.lookups import (
    add_by_level,
    add_in_places,
    add_summaries,
    look_up,
    new_level_sums,
    new_tabulation,
    place_of,
    split_forms,
    tabulate,
    whole_gram,
    write_rows,
)
from gradfit.rows.kernels.source import (
    FACTOR,
    RESIDUAL,
    SPARE,
    WEIGHT,
    Source,
    after,
    fill,
    hashed_noise,
    in_two_parts,
    new_tiles,
)
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.memory import call_loss
from gradfit.runtime.compiled.simd import LANES, fabs, greatest, load, splat, sqrt, store, total
from gradfit.runtime.compiled.tiles import (
    add_gram,
    add_products,
    apply_coef,
    apply_transform,
    new_tile,
    scale_rows,
    symmetric,
)

ABOVE = RESIDUAL + 1  # This is one more row of the scratch tile.


@kernel
def gram(
    source: Source, start: int, stop: int, length: int, picks: Indices, form: Floats
) -> Floats:
    """Sum the weighted Gram matrix of the columns and y, or else of the scores.

    For the scores, `form` has one row, which gives the residuals. Otherwise it has none.
    """
    tiles = new_tiles(source, length)
    height, tile, scratch, lookups = tiles.height, tiles.tile, tiles.scratch, tiles.lookups
    sums, tabulation = new_tile(height, height), new_tabulation(lookups)
    own, table = split_forms(form, lookups)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, picks, first, count, tiles)
        if len(form):
            apply_coef(own[0], tile, padded, scratch, np.int64(FACTOR))
            look_up(table, lookups, padded, scratch, np.int64(FACTOR))
        if len(form) or len(source.weights) or count < padded:
            for i in range(0, padded, LANES):
                weight = load(scratch, WEIGHT, i)
                factor = weight * load(scratch, FACTOR, i) if len(form) else sqrt(weight)
                store(scratch, FACTOR, i, factor)
            scale_rows(tile, height, np.int64(0), padded, scratch, np.int64(FACTOR), tile)
            factors = np.int64(FACTOR)
        else:
            factors = np.int64(WEIGHT)
        add_gram(tile, height, padded, sums, after(source, first, count))
        tabulate(tile, lookups, padded, scratch, factors, tabulation)
    return whole_gram(symmetric(sums, height), lookups, tabulation)


@kernel
def take(source: Source, start: int, stop: int, length: int, picks: Indices, out: Floats) -> None:
    """Copy the picked rows, or all if `picks` is empty, from `start` on into a `Subset`'s table."""
    tiles = new_tiles(source, length)
    height, lookups = tiles.height, tiles.lookups
    end = place_of(lookups, height - 1) + 1
    for first in range(start, stop, length):
        count = min(length, stop - first)
        fill(source, picks, first, count, tiles)
        table = out[first - start :]
        write_rows(tiles.tile, height, lookups, count, table)
        for i in range(count):
            position = source.first + tiles.row_ids[i]
            table[i, end] = tiles.scratch[WEIGHT, i]
            table[i, end + 1], table[i, end + 2] = hashed_noise(np.uint32(position)), position


@kernel
def columns(source: Source, start: int, stop: int, length: int) -> Floats:
    """Return the weighted sum, sum of squares and largest absolute value of each column and y."""
    tiles = new_tiles(source, length)
    height, tile, scratch, lookups = tiles.height, tiles.tile, tiles.scratch, tiles.lookups
    lanes, out = (
        new_tile(height, np.int64(3 * LANES)),
        np.zeros((3, place_of(lookups, height - 1) + 1)),
    )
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
                most = max(most, fabs(values) * (weights > 0))
            store(lanes, j, 0, sums)
            store(lanes, j, LANES, squares)
            store(lanes, j, 2 * LANES, most)
        add_summaries(lookups, padded, scratch[WEIGHT], out)
    for j in range(height):
        place = place_of(lookups, j)
        out[0, place] += total(load(lanes, j, 0))
        out[1, place] += total(load(lanes, j, LANES))
        out[2, place] = max(greatest(load(lanes, j, 2 * LANES)), out[2, place])
    return out


@helper
def _set_residuals(values: Floats, k: int, count: int, scratch: Floats) -> None:
    """A row with no weight gets a residual of zero, so that its loss cannot overflow."""
    for i in range(0, count, LANES):
        store(scratch, RESIDUAL, i, load(values, k, i) * (load(scratch, WEIGHT, i) > 0))


@helper
def residuals(form: Floats, tile: Floats, count: int, scratch: Floats) -> None:
    apply_coef(form, tile, count, scratch, np.int64(RESIDUAL))
    _set_residuals(scratch, np.int64(RESIDUAL), count, scratch)


@helper
def _summed(loss: PackedLoss, count: int, scratch: Floats) -> float:
    call_loss(loss, scratch, RESIDUAL, SPARE, 0, count, 1)
    sums = splat(0.0)
    for i in range(0, count, LANES):
        sums += load(scratch, WEIGHT, i) * load(scratch, SPARE, i)
    return loss[4] * total(sums)


@kernel
def evaluate(
    source: Source,
    start: int,
    stop: int,
    length: int,
    picks: Indices,
    forms: Floats,
    loss: PackedLoss,
    other: PackedLoss,
    gradients: bool,
) -> Floats:
    """Return a row for each form's residuals, which starts with the sums of both losses.

    With `gradients`, it goes on with the sums of the first loss's slope times each column and y.
    """
    tiles = new_tiles(source, length)
    height, tile, scratch, lookups = tiles.height, tiles.tile, tiles.scratch, tiles.lookups
    width, same = forms.shape[1] * gradients, loss[1] == other[1] and loss[3] == other[3]
    values, sums = new_tile(len(forms), length), new_tile(len(forms), height * gradients)
    out, totals = np.zeros((len(forms), 2 + width)), np.zeros((len(forms), width))
    own, table = split_forms(forms, lookups)
    by_level = new_level_sums(lookups, len(forms) * gradients)
    for first in range(start, stop, length):
        padded = fill(source, picks, first, min(length, stop - first), tiles)
        early, late = in_two_parts(source, first, length)
        apply_transform(own, tile, padded, values, early)
        look_up(table, lookups, padded, values, np.int64(0))
        for k in range(len(forms)):
            _set_residuals(values, k, padded, scratch)
            out[k, 0] += _summed(loss, padded, scratch)
            out[k, 1] = out[k, 0] if same else out[k, 1] + _summed(other, padded, scratch)
            if gradients:
                call_loss(loss, scratch, RESIDUAL, SPARE, 0, padded, 0)
                for i in range(0, padded, LANES):
                    weight = loss[4] * load(scratch, WEIGHT, i)
                    store(values, k, i, weight * load(scratch, SPARE, i))
        if gradients:
            add_products(tile, height, padded, values, len(forms), sums, late)
            add_by_level(lookups, padded, values, by_level)
    if gradients:
        add_in_places(sums, height, lookups, by_level, totals)
    for k in range(len(forms)):
        for j in range(width):
            out[k, 2 + j] = totals[k, j]
    return out


@kernel
def hessian(
    source: Source,
    start: int,
    stop: int,
    length: int,
    picks: Indices,
    form: Floats,
    loss: PackedLoss,
    span: float,
) -> Floats:
    """Sum the Gram matrix weighted by the slope's rise over each residual ± `span`, if it rises.

    The one row of `form` gives the residuals. The last row and column, for y, mean nothing.
    """
    tiles = new_tiles(source, length)
    height, tile, scratch, lookups = tiles.height, tiles.tile, tiles.scratch, tiles.lookups
    sums, tabulation = new_tile(height, height), new_tabulation(lookups)
    own, table = split_forms(form, lookups)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, picks, first, count, tiles)
        apply_coef(own[0], tile, padded, scratch, np.int64(RESIDUAL))
        look_up(table, lookups, padded, scratch, np.int64(RESIDUAL))
        _set_residuals(scratch, np.int64(RESIDUAL), padded, scratch)
        for shift, row in (span, ABOVE), (-2 * span, SPARE):
            for i in range(0, padded, LANES):
                store(scratch, RESIDUAL, i, load(scratch, RESIDUAL, i) + shift)
            call_loss(loss, scratch, RESIDUAL, row, 0, padded, 0)
        for i in range(0, padded, LANES):
            rise = max(load(scratch, ABOVE, i) - load(scratch, SPARE, i), 0.0)
            store(
                scratch, FACTOR, i, sqrt(load(scratch, WEIGHT, i) * rise * (loss[4] / (2 * span)))
            )
        scale_rows(tile, height, np.int64(0), padded, scratch, np.int64(FACTOR), tile)
        add_gram(tile, height - 1, padded, sums, after(source, first, count))
        tabulate(tile, lookups, padded, scratch, np.int64(FACTOR), tabulation)
    return whole_gram(symmetric(sums, height), lookups, tabulation)
