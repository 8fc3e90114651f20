"""Sample the training rows for the knots of all the curves at once."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate

from gradfit.design.account import TRAIN
from gradfit.design.roles import Usable
from gradfit.design.terms.knots import Sample, sampled_rows
from gradfit.design.terms.smooth import Coordinate
from gradfit.runtime.arrays import Floats
from gradfit.tables.block_store import Blocks


def knot_samples(
    coordinates: Sequence[Coordinate], blocks: Blocks[Usable], sizes: list[int]
) -> Mapping[Coordinate, Sample]:
    """This takes one pass if the blocks have so many training rows, and otherwise two."""
    if not coordinates:
        return {}
    starts = [0, *accumulate(sizes)]
    results = list(blocks.map(partial(_pieces, coordinates, starts[-1]), starts[:-1], sizes))
    if (counts := [count for count, _ in results]) != sizes:
        return knot_samples(coordinates, blocks, counts)
    by_coordinate = zip(*(pieces for _, pieces in results if pieces), strict=True)
    return dict(zip(coordinates, map(Sample, by_coordinate), strict=True))


def _pieces(
    coordinates: Sequence[Coordinate], n: int, usable: Usable, start: int, expected: int
) -> tuple[int, list[Floats]]:
    """Count a block's training rows, and sample them if they are as many as expected."""
    if (count := usable.counts.used[TRAIN]) != expected or not count:
        return count, []
    training, rows = usable.in_role(TRAIN), sampled_rows(n, start, start + count)
    values = (coordinate.values(training.columns, training.place) for coordinate in coordinates)
    return count, [Sample.piece(part, rows) for part in values]
