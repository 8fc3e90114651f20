"""Passes for a loss that is known only by its address: its sum, its gradient and its curvature."""

import numpy as np

from gradfit.losses.criterion import Packed
from gradfit.rows.kernels.source import FACTOR, SPARE, WEIGHT, Source, after, fill, new_tiles
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.jit import helper, kernel
from gradfit.runtime.compiled.memory import call_loss
from gradfit.runtime.compiled.simd import LANES, load, splat, sqrt, store, total
from gradfit.runtime.compiled.tiles import (
    add_column_sums,
    add_gram,
    add_products,
    apply_line,
    apply_lines,
    new_tile,
    scale_rows,
    symmetric,
)

RESIDUAL, ABOVE = 3, 4  # More rows of the scratch tile.


@helper
def residuals(line: Floats, tile: Floats, count: int, scratch: Floats) -> None:
    """A row with no weight gets a residual of zero, so that its loss cannot overflow."""
    apply_line(line, tile, count, scratch, np.int64(RESIDUAL))
    for i in range(0, count, LANES):
        store(scratch, RESIDUAL, i, load(scratch, RESIDUAL, i) * (load(scratch, WEIGHT, i) > 0))


@helper
def _summed(loss: Packed, count: int, scratch: Floats) -> float:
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
    line: Floats,
    loss: Packed,
    other: Packed,
) -> tuple[float, float, Floats]:
    """The sums of both losses, and of the first one's slope times each column and y."""
    tiles = new_tiles(source, length)
    height, tile, _, scratch, _, _ = tiles
    pull = new_tile(np.int64(0), height)
    value = other_value = 0.0
    same = loss[1] == other[1] and loss[3] == other[3]
    for first in range(start, stop, length):
        padded = fill(source, tiles.in_order, first, min(length, stop - first), tiles)
        residuals(line, tile, padded, scratch)
        value += _summed(loss, padded, scratch)
        other_value = value if same else other_value + _summed(other, padded, scratch)
        call_loss(loss, scratch, RESIDUAL, SPARE, 0, padded, 0)
        for i in range(0, padded, LANES):
            store(scratch, FACTOR, i, loss[4] * load(scratch, WEIGHT, i) * load(scratch, SPARE, i))
        add_column_sums(tile, height, padded, scratch, np.int64(FACTOR), pull)
    return value, other_value, pull[0, :height]


@kernel
def survey(
    source: Source,
    start: int,
    stop: int,
    length: int,
    picks: Indices,
    lines: Floats,
    loss: Packed,
    with_pulls: bool,
) -> tuple[Floats, Floats]:
    """For the residuals on each line, the sums of the loss and of its slope times each column."""
    tiles = new_tiles(source, length)
    height, tile, _, scratch, _, _ = tiles
    values, sums = new_tile(len(lines), length), np.zeros(len(lines))
    pulls = new_tile(len(lines), height if with_pulls else np.int64(0))
    for first in range(start, stop, length):
        padded = fill(source, picks, first, min(length, stop - first), tiles)
        apply_lines(lines, tile, padded, values, after(source, first, length))
        for k in range(len(lines)):
            for i in range(0, padded, LANES):
                store(scratch, RESIDUAL, i, load(values, k, i) * (load(scratch, WEIGHT, i) > 0))
            sums[k] += _summed(loss, padded, scratch)
            if with_pulls:
                call_loss(loss, scratch, RESIDUAL, SPARE, 0, padded, 0)
                for i in range(0, padded, LANES):
                    store(
                        values, k, i, loss[4] * load(scratch, WEIGHT, i) * load(scratch, SPARE, i)
                    )
        if with_pulls:
            add_products(tile, height, padded, values, len(lines), pulls)
    return sums, pulls[: len(lines), : height - 1 if with_pulls else 0]


@kernel
def curvature(
    source: Source,
    start: int,
    stop: int,
    length: int,
    picks: Indices,
    line: Floats,
    loss: Packed,
    span: float,
) -> Floats:
    """The Gram matrix weighted by the slope's rise over each residual ± `span`, if it rises."""
    tiles = new_tiles(source, length)
    height, tile, _, scratch, _, _ = tiles
    sums = new_tile(height, height)
    for first in range(start, stop, length):
        count = min(length, stop - first)
        padded = fill(source, picks, first, count, tiles)
        residuals(line, tile, padded, scratch)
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
    return symmetric(sums, height - 1)
