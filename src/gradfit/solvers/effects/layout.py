"""The part that each effect plays in the normal equations, and the order of the rows.

The largest effect is a diagonal block, and is eliminated. Small ones border what is left with a
dense matrix. Any others are the nodes of a graph, whose edges are the largest effect's levels.
"""

from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gradfit.rows import Effects
from gradfit.runtime.arrays import Codes, Floats, Unsigned
from gradfit.solvers.effects.kernels import levels
from gradfit.solvers.effects.kernels.elimination import Groups

# With up to this many levels beside the largest effect's, there is no graph.
MAX_DENSE = 1000
# Beside a graph, the border has up to this many. Each costs a little in every iteration.
MAX_BORDER = 256
# Under steep weights, a graph of two effects takes thousands of iterations. So the border grows: to
# hold all the levels if they are at most the first number and the graph would have under the second
# share of them, or else as far as it may.
STEEP_DENSE, STEEP_SHARE = 4500, 0.85
# The border's dense blocks, with itself and with the graph, have up to this many values.
MAX_VALUES = 50_000_000
# A star of this many cells waits its turn among the nodes, since a random tree is a poor stand-in.
HUB = 6


class Graph(NamedTuple):
    groups: Groups
    star_starts: Unsigned
    # The levels of the graph's effects and the hubs have these nodes, in the order of elimination.
    numbers: Unsigned
    hubs: Unsigned

    @property
    def size(self) -> int:
        return len(self.numbers) + self.hubs.size


def unsigned(codes: Codes) -> Unsigned:
    """Kernels index faster by numbers that cannot be negative. They take only writable arrays."""
    return np.require(codes, np.int32, ["C", "W"]).view(np.uint32)


class Layout:
    """A reduced vector has the levels of the graph's effects, and then those of the border's."""

    def __init__(self, effects: Effects, is_steep: bool = False) -> None:
        """Steep weights, such as an interior-point method's, span many orders of magnitude."""
        counts = effects.counts
        self.codes = [unsigned(codes) for codes in effects.codes]
        self._largest, *self._rest = sorted(range(len(counts)), key=lambda k: -counts[k])
        self._edges = [0, *accumulate(counts[k] for k in self._rest)]
        self.n, self.n_groups, self.n_levels = len(self.codes[0]), max(counts), self._edges[-1]
        self.graph_effects = _graph_effects(self._edges, is_steep)
        self.n_nodes = self._edges[self.graph_effects]
        counted = map(levels.count_levels, self.codes, counts, strict=True)
        self.sizes, ascending = zip(*counted, strict=True)
        self.group_sizes, self._is_sorted = self.sizes[self._largest], ascending[self._largest]
        self.groups = self.codes[self._largest]
        self.others = np.empty((len(self._rest), self.n), np.uint32)
        for row, k, first in zip(self.others, self._rest, self._edges, strict=False):
            np.add(self.codes[k], first, out=row)

    @cached_property
    def order(self) -> Unsigned | None:
        """The rows by group, and within it by node. It is None if they are by group already."""
        if self._is_sorted:
            return None
        order = np.arange(self.n, dtype=np.uint32)
        for k in *self._rest[: self.graph_effects][::-1], self._largest:
            order = levels.sort_by_level(self.codes[k], self.sizes[k], order)
        return order

    def sorted[Value: np.generic](self, values: NDArray[Value]) -> NDArray[Value]:
        """Put the last axis in the sorted order of the rows."""
        return values if self.order is None else values.take(self.order, axis=-1)

    def unsorted(self, values: Floats) -> Floats:
        if self.order is None:
            return values
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    @cached_property
    def sorted_groups(self) -> Unsigned:
        if self._is_sorted:
            return self.groups
        return np.arange(self.n_groups, dtype=np.uint32).repeat(self.group_sizes)

    @cached_property
    def sorted_others(self) -> Unsigned:
        return self.sorted(self.others)

    @cached_property
    def border(self) -> Unsigned:
        """Each small effect has a row of sorted codes, which are places in the border."""
        return self.sorted_others[self.graph_effects :] - np.uint32(self.n_nodes)

    @cached_property
    def graph(self) -> Graph:
        starts, cells = _starts(self.group_sizes), np.zeros((self.n_groups, 2), np.uint32)
        codes = self.sorted_others[: self.graph_effects]
        if not self.n_nodes:
            none = np.empty(0, np.uint32)
            return Graph(
                Groups(starts, cells, none, none[:, None].copy()), _starts(none), none, none
            )
        stops, runs = levels.cell_ends(self.sorted_groups, codes, self.n_groups)
        # Stars of one size are kept together, so that the processor can foresee their loops.
        stars = np.flatnonzero(runs > 1)
        stars = stars[np.argsort(np.minimum(runs[stars], 255).astype(np.uint8), kind="stable")]
        star_starts = _starts(runs[stars])
        cells[stars, 0], cells[stars, 1] = star_starts[:-1], star_starts[1:]
        shifts = (_starts(runs)[stars] - star_starts[:-1].astype(np.int64)).repeat(runs[stars])
        stops = stops[shifts + np.arange(len(shifts))]
        nodes = codes.take(stops - 1, axis=1).T
        # Nodes with few edges go first, which keeps the factor sparse. Ties fall at random.
        hubs = runs[stars][runs[stars] >= HUB].repeat(len(codes))
        degrees = np.append(np.bincount(nodes.ravel(), minlength=self.n_nodes), hubs)
        numbers = np.empty(len(degrees), np.uint32)
        numbers[np.argsort(degrees + np.random.default_rng(0).random(len(degrees)))] = np.arange(
            len(degrees)
        )
        numbers, hubs = np.split(numbers, [self.n_nodes])
        groups = Groups(starts, cells, stops, np.ascontiguousarray(numbers[nodes]))
        return Graph(groups, star_starts, numbers, hubs.reshape(-1, len(codes)))

    def by_effect(self, of_groups: Floats, reduced: Floats) -> list[Floats]:
        """Return the values of each effect's levels, with the effects in their own order."""
        parts = dict(zip(self._rest, np.split(reduced, self._edges[1:], axis=-1), strict=False))
        return [parts.get(k, of_groups) for k in range(len(self.codes))]


def _graph_effects(edges: list[int], is_steep: bool) -> int:
    """Choose how many effects go in the graph. `edges` count the levels of the first few."""
    if (total := edges[-1]) <= MAX_DENSE:
        return 0
    if is_steep and total <= STEEP_DENSE and edges[1] < STEEP_SHARE * total:
        return 0
    most = min(MAX_VALUES / total, total if is_steep else MAX_BORDER)
    return next(k for k, nodes in enumerate(edges) if k and total - nodes <= most)


def _starts(sizes: Unsigned) -> Unsigned:
    starts = np.zeros(len(sizes) + 1, np.uint32)
    np.cumsum(sizes, out=starts[1:])
    return starts
