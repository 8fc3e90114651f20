"""How the effects' levels hang together: singletons, connected sets and reference levels."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Flags, Floats, Unsigned
from gradfit.solvers.effects.kernels import levels
from gradfit.solvers.effects.layout import Layout


class Link(NamedTuple):
    """The sets into which rows connect the levels of two effects.

    A constant can move from one effect to the other within each set, and no row can tell.
    """

    earlier: int
    later: int
    # Each level has the later effect's first level in its set, which is the set's reference.
    earlier_references: Unsigned
    later_references: Unsigned
    sets: int


def singletons(layout: Layout) -> Flags | None:
    """Flag the rows that are alone in a level, or that become so (Correia 2015)."""
    if min(sizes.min() for sizes in layout.sizes) > 1:
        return None
    firsts = np.array([0, *accumulate(map(len, layout.sizes[:-1]))], np.uint32)
    flags: Flags = levels.peel_singletons(
        layout.codes + firsts[:, None], np.concatenate(layout.sizes)
    )
    return flags


def links(layout: Layout) -> list[Link]:
    """Link each effect after the first to the earlier one with which it falls into most sets."""

    def link(earlier: int, later: int) -> Link:
        counts = len(layout.sizes[earlier]), len(layout.sizes[later])
        first, second = levels.connect(layout.codes[earlier], layout.codes[later], *counts)
        return Link(earlier, later, first, second, int((second == np.arange(counts[1])).sum()))

    return [
        max((link(earlier, later) for earlier in range(later)), key=lambda found: found.sets)
        for later in range(1, len(layout.codes))
    ]


def normalised(values: Sequence[Floats], found: Sequence[Link]) -> tuple[Floats, ...]:
    """Return effects with the same sums in which each reference is zero."""
    values = list(values)
    for earlier, later, earlier_references, later_references, _ in reversed(found):
        values[earlier] = values[earlier] + values[later][earlier_references]
        values[later] = values[later] - values[later][later_references]
    return tuple(values)
