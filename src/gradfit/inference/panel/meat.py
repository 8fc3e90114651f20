"""The covariance of the summed scores, which are the columns times the linear program's duals.

A row on the fit has a dual between τ − 1 and τ, which balances the others of its level. The scores
of a unit therefore depend on each other even where its rows do not, and are summed first.
"""

from collections.abc import Iterator

import numpy as np

from gradfit.inference.covariance.clusters import clusters_and_cells
from gradfit.inference.kernels.rules import JACKKNIFE_SHARE
from gradfit.inference.panel.curvature import Curvature
from gradfit.inference.panel.design import Panel, gram_of
from gradfit.inference.panel.kernels.passes import products_by_label, sums_by_label
from gradfit.rows import Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.frequencies import distinct

# A unit that has more than this share of what is known about a term would make too rough a sum.
LARGEST_SHARE = 0.05
# With this many rows of the window in a level, its two kinds of mean are trusted equally.
TRUSTED_WINDOW = 3.0
# An effect with no more levels than this share of the rows takes too little to be worth counting.
NEGLIGIBLE = 1e-3


def score_columns(panel: Panel, curvature: Curvature) -> Floats:
    """Return the columns less their fit on the effects, by which the duals are multiplied.

    That fit should weigh each row by its density. In a short level the curvature is too noisy to
    stand for that, and equal densities do better.
    """
    in_level = curvature.window * panel.periods / panel.n
    columns = curvature.X - panel.X
    columns *= in_level**2 / (in_level**2 + TRUSTED_WINDOW**2)
    return np.add(columns, panel.X, out=columns)


class UnitMeat:
    """The meat for independent rows. Each unit is summed, unless it bears too much on a term."""

    def __init__(self, panel: Panel) -> None:
        self._panel, sizes = panel, panel.unit_sizes
        is_split = panel.shares(panel.units, len(sizes)).max(axis=0) > LARGEST_SHARE
        self._split_rows = np.flatnonzero(is_split[panel.units])
        self._is_summed = ~is_split
        # Taken row by row, a unit's scores miss the degree of freedom that its effect uses.
        self._row_factors = (sizes / np.maximum(sizes - 1, 1))[panel.units[self._split_rows]]

    def of(self, columns: Floats, duals: Floats) -> Floats:
        panel, rows, scores = self._panel, self._split_rows, self._panel.weights * duals
        sums = sums_by_label(columns, scores, panel.units, len(self._is_summed))
        meat = gram_of(sums, self._is_summed.astype(np.float64))
        squares = (panel.score_weights[rows] * duals[rows]) ** 2
        meat += gram_of(columns[:, rows], self._row_factors * squares)
        return meat * ((panel.n - panel.n_units) / panel.df)


class ClusterSums:
    """The sums of the scores in each way's clusters, and in the cells where ways meet."""

    def __init__(self, panel: Panel) -> None:
        self._panel, data = panel, panel.data
        whole, ways = Subset(np.empty((0, 0)), panel.rows.labels), clusters_and_cells(data.rows)
        self._labels, self.sizes, self.signs = zip(
            *((clusters.of(whole), clusters.size, clusters.sign) for clusters in ways), strict=True
        )
        self._factor = max(_kept_variance(panel, labels) for labels in whole.labels) ** -0.5

    def of(self, columns: Floats, duals: Floats, curvature: Curvature) -> Iterator[Floats]:
        """Yield the sums, each corrected for what its own cluster did to the slopes."""
        scores = self._factor * self._panel.weights * duals
        for labels, size in zip(self._labels, self.sizes, strict=True):
            sums = sums_by_label(columns, scores, labels, size)
            moves = products_by_label(curvature.X, curvature.inverse_hessian @ sums, labels)
            absorbed = sums_by_label(curvature.X, curvature.weights * moves, labels, size)
            yield sums + JACKKNIFE_SHARE * absorbed


def _kept_variance(panel: Panel, labels: Indices) -> float:
    """Return the share of their variance that the effects leave in the clusters' sums.

    A level takes none of a degree of freedom if it lies in one cluster, and nearly all of one if it
    is spread over many: its part is the chance that two of its rows are in different clusters.
    """
    layout, within = panel.layout, panel.n - panel.n_units
    by_units, by_others, span = 0.0, 0.0, int(labels.max()) + 1
    for codes, levels in zip(layout.codes, map(len, layout.sizes), strict=True):
        if levels > NEGLIGIBLE * within:
            cells, counts = distinct(codes.astype(np.int64) * span + labels, panel.frequencies)
            sizes = np.bincount(of_cells := cells // span, counts)
            taken = levels - float(np.square(counts / sizes[of_cells]).sum())
            if codes is layout.groups:
                by_units = taken
            else:
                by_others += taken
    return max(1 - by_units / within, 0.5) * max(within - by_others, panel.df) / within
