"""The graph Laplacian that is left once the largest effect is eliminated, and its rough factor.

A level of that effect whose rows lie in several cells is a star, which joins those cells' nodes.
A large star is a hub. It has nodes of its own in the factor, where a right-hand side is zero.
A vector over the nodes has a number for each, or a row of `LANES` numbers that are solved at once.
"""

from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, Indices, Unsigned
from gradfit.runtime.compiled.jit import IN_ORDER, helper, kernel
from gradfit.runtime.compiled.memory import prefetch
from gradfit.runtime.compiled.simd import entry, set_entry

# A row of lanes is fetched this many cells before it is needed.
AHEAD = 24
# A chunk has this many slots. More waste memory, and fewer wait for it more often.
CHUNK = 8


class Stars(NamedTuple):
    starts: Unsigned  # Star s has the cells from `starts[s]` to `starts[s + 1]`.
    nodes: Unsigned  # Each cell has a row, with its node in each effect of the graph.
    hubs: Unsigned  # Each of the last stars has a row, with a node of its own for each effect.
    weights: Floats  # These are the cells' own.
    heaviest: Unsigned  # This is a cell of each star.
    reciprocals: Floats  # Each star has one over its weight.
    ground: Floats  # This is added to the diagonal.


class Factor(NamedTuple):
    """LDL', by the columns of L. Its entries under the unit diagonal are minus the `shares`."""

    starts: Indices
    rows: Unsigned
    shares: Floats
    reciprocals: Floats  # These are of D, and zero for the last node of a part with no ground.


class _Edges(NamedTuple):
    """Each node has its edges to later nodes in a list of chunks, which keeps them close in memory.

    Chunk c has the slots from c × `CHUNK` on. Slot 0 ends a list.
    """

    ends: Unsigned  # Each node has the slot after its newest edge.
    nodes: Unsigned  # A chunk's first slot has the end of the next chunk. Any other has a node.
    weights: Floats
    spare: Unsigned  # This has the first chunk in the list of freed ones, and the first unused one.


class _Neighbours(NamedTuple):
    nodes: Unsigned
    weights: Floats
    places: Unsigned  # Each node has its place here plus one, or zero.
    tails: Floats  # These sum the weights from each place on.


@helper(math=IN_ORDER)
def _value(stars: Stars, vector: Floats, cell: int) -> float:
    value = entry(vector, stars.nodes[cell, 0])
    if stars.nodes.shape[1] > 1:  # This test lets the compiler make a copy with no loop.
        for k in range(1, stars.nodes.shape[1]):
            value += entry(vector, stars.nodes[cell, k])
    return value


@helper(math=IN_ORDER)
def _add_flow(stars: Stars, cell: int, flow: float, out: Floats) -> None:
    set_entry(out, stars.nodes[cell, 0], entry(out, stars.nodes[cell, 0]) + flow)
    if stars.nodes.shape[1] > 1:
        for k in range(1, stars.nodes.shape[1]):
            set_entry(out, stars.nodes[cell, k], entry(out, stars.nodes[cell, k]) + flow)


@helper
def _prefetch(vector: Floats, node: int) -> None:
    prefetch(np.int64(vector.ctypes.data) + node * vector.strides[0])


@kernel(math=IN_ORDER, allocates=False)
def multiply(stars: Stars, start: int, stop: int, vector: Floats, out: Floats) -> None:
    """Multiply by these stars' part of the Laplacian, into zeros. The first part has the ground.

    Values are measured from the heaviest cell's, so that its rounding cannot swamp a light one.
    """
    for node in range(0 if start else len(vector)):
        set_entry(out, node, stars.ground[node] * entry(vector, node))
    for star in range(np.uint32(start), np.uint32(stop)):
        first, last = stars.starts[star], stars.starts[star + np.uint32(1)]
        if vector.ndim > 1:
            for cell in range(first + AHEAD, min(last + AHEAD, len(stars.nodes))):
                _prefetch(vector, stars.nodes[cell, 0])
                _prefetch(out, stars.nodes[cell, 0])
        if last - first == 2:  # Most stars are a single edge.
            second = np.uint32(first + 1)
            weight = stars.weights[first] * stars.weights[second] * stars.reciprocals[star]
            flow = weight * (_value(stars, vector, first) - _value(stars, vector, second))
            _add_flow(stars, first, flow, out)
            _add_flow(stars, second, -1.0 * flow, out)
            continue
        origin = _value(stars, vector, stars.heaviest[star])
        mean = 0.0 * origin
        for cell in range(first, last):
            mean += stars.weights[cell] * (_value(stars, vector, cell) - origin)
        mean = mean * stars.reciprocals[star]
        for cell in range(first, last):
            flow = stars.weights[cell] * ((_value(stars, vector, cell) - origin) - mean)
            _add_flow(stars, cell, flow, out)


@kernel(math=IN_ORDER, allocates=False)
def solve_factored(factor: Factor, vector: Floats) -> None:
    """Solve LDL'x = vector in place."""
    starts, rows, shares, reciprocals = factor
    for node in range(len(reciprocals)):
        value = entry(vector, node)
        for k in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            set_entry(vector, rows[k], entry(vector, rows[k]) + shares[k] * value)
    for node in range(len(reciprocals) - 1, -1, -1):
        value = reciprocals[node] * entry(vector, node)
        for k in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            value += shares[k] * entry(vector, rows[k])
        set_entry(vector, node, value)


@helper(math=IN_ORDER)
def _add_neighbour(found: _Neighbours, count: int, node: int, weight: float) -> int:
    place = found.places[node]
    if place:
        found.weights[np.uint32(place - 1)] += weight
        return count
    found.nodes[count], found.weights[count] = node, weight
    found.places[node] = (count + 1) * (weight > 0)
    return count + (weight > 0)


@helper(math=IN_ORDER)
def _add_edge(edges: _Edges, one: int, other: int, weight: float) -> None:
    earlier = min(one, other)
    slot = edges.ends[earlier]
    if not slot % CHUNK:
        chunk = edges.spare[0]
        if chunk:
            edges.spare[0] = edges.nodes[chunk]
        else:
            chunk = edges.spare[1]
            edges.spare[1] = chunk + CHUNK
        edges.nodes[chunk], slot = slot, np.uint32(chunk + 1)
    edges.nodes[slot], edges.weights[slot], edges.ends[earlier] = max(one, other), weight, slot + 1


@helper(math=IN_ORDER)
def _sort_by_weight(nodes: Unsigned, weights: Floats, count: int) -> None:
    """Shell's sort is as quick as any on so few, and needs no memory."""
    gap = 1
    while 5 * gap < count:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, count):
            node, weight, j = nodes[np.uint64(i)], weights[np.uint64(i)], i
            while j >= gap and weights[np.uint64(j - gap)] > weight:
                nodes[np.uint64(j)] = nodes[np.uint64(j - gap)]
                weights[np.uint64(j)] = weights[np.uint64(j - gap)]
                j -= gap
            nodes[np.uint64(j)], weights[np.uint64(j)] = node, weight
        gap //= 3


@helper(math=IN_ORDER)
def _join(found: _Neighbours, count: int, ground: float, edges: _Edges, seed: int) -> float:
    """Replace a node by a random tree on its neighbours, and return its pivot.

    On average the tree is the clique that exact elimination would leave. Each neighbour in turn,
    from the lightest, is joined to a heavier one that is drawn by weight.
    """
    nodes, weights, places, tails = found
    _sort_by_weight(nodes, weights, count)
    tails[count] = 0.0
    for j in range(count - 1, -1, -1):
        places[nodes[j]], tails[j] = 0, tails[j + 1] + weights[j]
    pivot, bits = tails[0] + ground, np.uint64(seed + 1) * np.uint64(0x9E3779B97F4A7C15)
    for j in range(count - 1):
        bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(1)
        drawn = tails[j + 1] * np.float64(np.int64(bits >> np.uint64(11))) / 2.0**53
        other, span = j + 1, count - j - 1
        while span > 1:
            half = span >> 1
            other, span = other + half * (tails[np.uint64(other + half)] > drawn), span - half
        _add_edge(edges, nodes[j], nodes[other], weights[j] * (tails[j + 1] / pivot))
    return pivot


@kernel(math=IN_ORDER)
def factorise(stars: Stars, factor: Factor) -> bool:
    """Eliminate the small stars, and then the nodes. Return False if `factor` is too small.

    Each effect in the graph is factorised as if it were the only one. Nothing is ever subtracted,
    so weights of any range keep their digits.
    """
    size, ground = len(stars.ground), stars.ground.copy()
    # Elimination never adds to the count of edges, but each node may have a chunk that is not full.
    slots = CHUNK * (stars.nodes.size // (CHUNK - 1) + size + 2)
    spare = np.zeros(2, np.uint32)
    spare[1] = CHUNK
    edges = _Edges(np.zeros(size, np.uint32), np.empty(slots, np.uint32), np.empty(slots), spare)
    found = _Neighbours(
        np.empty(size, np.uint32), np.empty(size), np.zeros(size, np.uint32), np.empty(size + 1)
    )
    return _eliminate(stars, ground, edges, found, factor)


@helper(math=IN_ORDER)
def _eliminate(
    stars: Stars, ground: Floats, edges: _Edges, found: _Neighbours, factor: Factor
) -> bool:
    size = len(ground)
    for star in range(len(stars.heaviest)):
        hub = star + len(stars.hubs) - len(stars.heaviest)
        for k in range(stars.nodes.shape[1]):
            if hub >= 0:
                for cell in range(stars.starts[star], stars.starts[star + 1]):
                    _add_edge(edges, stars.hubs[hub, k], stars.nodes[cell, k], stars.weights[cell])
                continue
            count = np.int64(0)
            for cell in range(stars.starts[star], stars.starts[star + 1]):
                count = _add_neighbour(found, count, stars.nodes[cell, k], stars.weights[cell])
            _join(found, count, np.float64(0), edges, size + star)
    factor.starts[0] = filled = np.int64(0)
    for node in range(size):
        count, end = np.int64(0), edges.ends[node]
        while end:
            chunk = np.uint32((end - 1) // CHUNK * CHUNK)
            for slot in range(np.uint32(chunk + 1), end):
                count = _add_neighbour(found, count, edges.nodes[slot], edges.weights[slot])
            end, edges.nodes[chunk], edges.spare[0] = edges.nodes[chunk], edges.spare[0], chunk
        if filled + count > len(factor.rows):
            return False
        pivot = _join(found, count, ground[node], edges, node)
        factor.reciprocals[node] = reciprocal = 1 / pivot if pivot > 0 else 0.0
        for j in range(count):
            share = found.weights[j] * reciprocal
            factor.rows[filled + j], factor.shares[filled + j] = found.nodes[j], share
            ground[found.nodes[j]] += share * ground[node]
        factor.starts[node + 1] = filled = filled + count
    return True


@kernel(allocates=False)
def dot(left: Floats, right: Floats, out: Floats) -> None:
    """Set the one entry of `out` to the inner product."""
    value = 0.0 * entry(out, 0)
    for node in range(len(left)):
        value += entry(left, node) * entry(right, node)
    set_entry(out, 0, value)


@kernel(allocates=False)
def combine(first: Floats, factor: Floats, second: Floats, out: Floats) -> None:
    """Set `out` to the first vector plus the second times the one entry of `factor`."""
    value = entry(factor, 0)
    for node in range(len(out)):
        set_entry(out, node, entry(first, node) + value * entry(second, node))
