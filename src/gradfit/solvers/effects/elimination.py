"""Sum the dense blocks of the normal equations that are left once the largest effect is gone."""

import math
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, aligned_zeros
from gradfit.runtime.compiled.simd import LANES
from gradfit.runtime.threads import map_blocks
from gradfit.solvers.effects.kernels import elimination as kernels
from gradfit.solvers.effects.kernels.elimination import BATCH, Scratch, Sums, Weights
from gradfit.solvers.effects.layout import Layout

# A block has this many rows for each value in its sums, to be worth adding those up.
ROWS_PER_SUM = 1


class Eliminated(NamedTuple):
    """The border has the levels of the small effects, and then the columns of X."""

    corner: Floats  # This is the border by itself. Only its lower triangle is right.
    cross: Floats  # This is the nodes by the border.
    sizes: Floats  # Rounding in each column of the corner is relative to this.
    weights: Weights


def eliminated(layout: Layout, X: Floats, of_rows: Floats, n_jobs: int | None) -> Eliminated:
    """X and the weights `of_rows` are in the layout's sorted order."""
    groups, nodes, border = layout.graph.groups, layout.graph.size, layout.border
    levels, p = layout.n_levels - layout.n_nodes, X.shape[1]
    weights = Weights(of_rows, np.empty(len(groups.stops)), np.empty(layout.n_groups))
    wide, long = padded(p), padded(levels)
    shapes = (wide, wide), (levels, wide), (long, long), (nodes, wide), (nodes, long), (levels,)
    spare = (1, wide), (2 * BATCH, wide), (2 * BATCH, wide), (BATCH, long), (BATCH, long)

    def work(start: int, stop: int) -> Sums:
        some = groups, *groups.starts.searchsorted(np.array([start, stop], np.uint32))
        sums = Sums._make(aligned_zeros(*shape) for shape in shapes)
        scratch = Scratch._make(
            [*(aligned_zeros(*shape) for shape in spare), np.empty(levels + 1, np.uint32)]
        )
        kernels.weigh(*some, weights)
        if p:
            kernels.sum_columns(*some, border, weights, X, sums, scratch)
        if levels:
            kernels.sum_levels(*some, border, weights, sums, scratch)
        return sums

    least = min(ROWS_PER_SUM * sum(map(math.prod, shapes)), layout.n // 2)
    sums, *rest = map_blocks(work, layout.n, 10 + 3 * p + levels / LANES, n_jobs, max(least, 1))
    for more in rest:
        for total, part in zip(sums, more, strict=True):
            total += part
    corner = np.zeros((levels + p, levels + p))
    corner[:levels, :levels] = sums.level_by_level[:levels, :levels]
    corner[np.diag_indices(levels)] += sums.level_weights
    corner[levels:, :levels], corner[levels:, levels:] = (
        sums.level_by_x[:, :p].T,
        sums.x_by_x[:p, :p],
    )
    cross = np.hstack([sums.node_by_level[:, :levels], sums.node_by_x[:, :p]])
    return Eliminated(
        corner, cross, np.append(sums.level_weights, corner.diagonal()[levels:]), weights
    )


def padded(count: int) -> int:
    return -(-count // LANES) * LANES
