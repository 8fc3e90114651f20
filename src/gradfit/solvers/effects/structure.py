"""How the effects' levels hang together: singletons, connected sets and reference levels."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gradfit.rows import Effects
from gradfit.runtime.arrays import Flags, Floats, Unsigned
from gradfit.solvers.effects.kernels import levels
from gradfit.solvers.effects.layout import Layout


class Link(NamedTuple):
    """The sets into which rows connect the levels of two effects.

    A constant can move from one effect to the other within each set, and no row can tell.
    """

    earlier: int
    later: int
    # Each level has its set, which goes by the number of the later effect's first level in it.
    earlier_sets: Unsigned
    later_sets: Unsigned
    sets: int


def singletons(layout: Layout, frequencies: Floats | None) -> Flags | None:
    """Flag the rows that are alone in a level, or that become so (Correia 2015)."""
    sizes = np.concatenate(layout.sizes)
    if frequencies is not None:  # A row of several observations is never alone.
        several = (np.bincount(codes, frequencies > 1) for codes in layout.codes)
        sizes += np.concatenate(list(several)).astype(sizes.dtype)
    if sizes.min() > 1:
        return None
    firsts = np.array([0, *accumulate(map(len, layout.sizes[:-1]))], np.uint32)
    codes = np.array(layout.codes)
    codes += firsts[:, None]
    flags: Flags = levels.peel_singletons(codes, sizes)
    return flags


def links(layout: Layout) -> list[Link]:
    """Link each effect after the first to the earlier one with which it falls into most sets."""

    def link(earlier: int, later: int) -> Link:
        counts = len(layout.sizes[earlier]), len(layout.sizes[later])
        first, second = levels.connect(layout.codes[earlier], layout.codes[later], *counts)
        sets = int((second == np.arange(counts[1])).sum())
        return Link(earlier, later, first, second, sets)

    return [
        max((link(earlier, later) for earlier in range(later)), key=lambda found: found.sets)
        for later in range(1, len(layout.codes))
    ]


def rank_of(effects: Effects, found: Sequence[Link]) -> int:
    """Count the levels that are free. With three effects or more, the count may be too high."""
    return sum(effects.counts) - sum(link.sets for link in found)


def normalised(values: Sequence[Floats], found: Sequence[Link]) -> tuple[Floats, ...]:
    """Return effects with the same sums, in which each but the first is zero at its first level.

    Each also has the same median in all its sets, so that a prediction for a row that joins two
    sets does not depend on the order of the levels.
    """
    values = list(values)
    for earlier, later, earlier_sets, later_sets, sets in reversed(found):
        of_earlier = of_later = values[later][0]
        if sets > 1:
            shifts = _medians(values[later], later_sets)
            shifts = shifts - shifts[0] + values[later][0]
            of_earlier, of_later = shifts[earlier_sets], shifts[later_sets]
        values[earlier], values[later] = values[earlier] + of_earlier, values[later] - of_later
    return tuple(values)


def _medians(values: Floats, sets: Unsigned) -> Floats:
    """Return the median of the values with each number, and anything for a number with none."""
    ordered, counts = values[np.lexsort((values, sets))], np.bincount(sets)
    ends = counts.cumsum()
    return (ordered[ends - 1 - counts // 2] + ordered[ends - (counts + 1) // 2 - (counts == 0)]) / 2
