"""Sample the training rows for the knots of all the curves at once. No filled value counts."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

import numpy as np

from gradfit.design.account import TRAIN, Counts
from gradfit.design.roles import Usable
from gradfit.design.terms.knots import Sample, sampled_rows
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.smooth import Coordinate, Knots
from gradfit.design.terms.sources import unfilled
from gradfit.runtime.arrays import Floats, Indices
from gradfit.tables.block_store import Blocks
from gradfit.text import shown


def knot_samples(
    coordinates: Sequence[Coordinate], blocks: Blocks[Usable], sizes: list[int]
) -> Mapping[Coordinate, Sample]:
    """This takes one pass if each block has so many values of each, and otherwise two."""
    if not coordinates:
        return {}
    counts = np.outer(sizes, np.ones(len(coordinates), np.int64))
    for _ in range(2):
        starts = np.cumsum(counts, axis=0) - counts
        work = partial(_pieces, coordinates, counts.sum(axis=0))
        found, pieces = zip(*blocks.map(work, list(starts), list(counts)), strict=True)
        if np.array_equal(found, counts):
            break
        counts = np.array(found)
    return dict(zip(coordinates, map(Sample, zip(*pieces, strict=True)), strict=True))


def _pieces(
    coordinates: Sequence[Coordinate],
    totals: Indices,
    usable: Usable,
    starts: Indices,
    expected: Indices,
) -> tuple[list[int], list[Floats]]:
    """Count a block's values of each coordinate, and sample them if the count was expected."""
    training, counts, pieces = usable.in_role(TRAIN), [], []
    rows = cache(sampled_rows)
    for coordinate, n, start, count in zip(coordinates, totals, starts, expected, strict=True):
        values = coordinate.values(training.columns, training.place) if training.n else np.empty(0)
        values = unfilled(values, (training.columns[name] for name in coordinate.source.columns))
        counts.append(len(values))
        if len(values) != count:
            values, count = values[:0], 0
        pieces.append(Sample.piece(values, rows(n, start, start + count)))
    return counts, pieces


def notes_on_gaps(recipe: Recipe, counts: Counts) -> list[str]:
    """Name each column that has a curve, though most rows lack it."""
    rows = sum(counts.used.values()) + counts.incomplete
    lines = (part for part in recipe.parts if isinstance(part, Knots))
    return [
        f"{shown(name)} is missing in {gaps:,} of {rows:,} rows, so its curve rests on the others."
        for name in dict.fromkeys(name for line in lines for name in line.source.columns)
        if 2 * (gaps := counts.filled[name] + counts.missing[name]) > rows
    ]
