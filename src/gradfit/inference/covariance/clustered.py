"""A sandwich that allows for any dependence within clusters.

The scores are summed in each cluster, and the sums take the place of rows (Liang and Zeger 1986;
for quantiles, Parente and Santos Silva 2016). If the bread has a `window`, each sum is corrected
for what its own cluster did to the fit, which is the jackknife to first order. In a tail, the few
clusters that hold most of the rows beyond the fit would otherwise hide their own effect.
"""

from collections.abc import Callable, Sequence

import numpy as np
lazy from scipy import sparse

from gradfit.errors import DataError
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.sandwich import (
    Bread,
    Covariance,
    Covariances,
    Refusal,
    for_each_fit,
    root_of,
    sandwich,
    withhold_single_rows,
)
from gradfit.inference.kernels.sums import add_at, by_label
from gradfit.rows import Subset, row_products, target_only
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.text import counted

# The sums of several fits may hold this many values at once, or as many as the design has.
HELD_VALUES = 20_000_000
# The roots of a joint covariance may hold this many values. Past it, the fits are kept apart.
JOINT_VALUES = 4_000_000
# Under these numbers the clusters are few: in all, and in effect for one coefficient.
FEW_CLUSTERS, FEW_IN_EFFECT = 30, 5
# This share of the jackknife's correction is made. A half is CR2, whose intervals are a little
# short in the tails. All of it is CR3, whose joint tests reject too seldom.
JACKKNIFE_SHARE = 0.75


def clustered(data: FittedRows, breads: Sequence[Bread | Refusal], method: str) -> Covariances:
    count, found = data.clusters, dict[int, Covariance]()
    usable = {k: bread for k, bread in enumerate(breads) if isinstance(bread, Bread)}
    jackknife = all(bread.window for bread in usable.values())
    factor = 1.0 if jackknife else np.sqrt(count / (count - 1) * (data.rows.n - 1) / data.df)
    batches, (absorbing, few_clusters) = _batches(data, usable), _fragile_terms(data)
    for batch in batches:
        sums = score_sums(data, batch)
        nested = [_nested_columns(data, sums[:, place]) for place in range(len(batch))]
        if jackknife:
            sums += JACKKNIFE_SHARE * _absorbed_scores(data, batch, sums)
        scores = (sums.reshape(-1, data.rows.width) @ data.transform.T).reshape(count, -1)
        roots = np.split(compressed(scores).T * factor, len(batch))
        for k, root, is_nested in zip(batch, roots, nested, strict=True):
            covariance = found[k] = sandwich(data, batch[k], root)
            covariance.withheld["it rests on a single cluster"] = is_nested | absorbing
            withhold_single_rows(data, covariance, root_of(root @ root.T))
            if count >= FEW_CLUSTERS:
                covariance.cautions["it rests on a few large or unusual clusters"] = few_clusters
            else:
                covariance.notes.append(
                    f"With only {count} clusters, the errors are rough and tend to be too small."
                )
    joint = np.ones((len(breads), len(breads))) if len(batches) == 1 else None
    method += f", {'jackknifed ' * jackknife}in {counted(count, 'cluster')}"
    return Covariances(for_each_fit(breads, lambda k, _: found[k]), method, count - 1, joint, count)


def compressed(samples: Floats) -> Floats:
    """Return rows with the same Gram matrix, and no more of them than there are columns."""
    tall = len(samples) > samples.shape[1]
    return np.asarray(np.linalg.qr(samples, mode="r")) if tall else samples


def score_sums(data: FittedRows, breads: dict[int, Bread]) -> Floats:
    """Sum the scores of these fits in each cluster, as clusters × fits × columns."""

    def derivatives(block: Subset) -> Floats:
        pairs = zip(breads.values(), data.residuals(block, list(breads)), strict=True)
        return np.array([bread.derivatives(residuals) for bread, residuals in pairs])

    return _sum_by_cluster(data, len(breads), derivatives)


def _sum_by_cluster(data: FittedRows, fits: int, factors_of: Callable[[Subset], Floats]) -> Floats:
    """Sum the weighted rows in each cluster, once for each fit's row of factors."""
    count, width = data.clusters, data.rows.width
    if data.rows.traits.dense_is_costly:
        whole = data.sample
        places, shape = (whole.units, np.arange(len(whole))), (count, len(whole))
        totals = (
            sparse.csr_array((factors * whole.weights, places), shape) @ whole.X
            for factors in factors_of(whole)
        )
        return np.stack([total.toarray() for total in totals], axis=1)
    if count > data.rows.traits.max_rows_held:
        raise DataError(
            f"The sums of {count:,} clusters in {width:,} columns need more memory than this fit "
            "may use. Raise memory, or use fewer clusters."
        )

    def work(block: Subset) -> tuple[Indices, Floats]:
        return by_label(block.table, width, factors_of(block) * block.weights, block.units, count)

    sums = np.zeros((count, fits, width))
    for labels, part in data.rows.map_blocks(work):
        add_at(sums, labels, part)
    return sums


def _absorbed_scores(data: FittedRows, breads: dict[int, Bread], sums: Floats) -> Floats:
    """Return the part of each cluster's score that went away when the fit moved towards it."""
    steps = [
        sums[:, k] @ data.transform.T @ bread.inverse_hessian @ data.transform
        for k, bread in enumerate(breads.values())
    ]
    windows = [bread.window for bread in breads.values() if bread.window]

    def changes(block: Subset) -> Floats:
        factors, start = np.zeros((len(breads), len(block))), int(block.positions[0])
        for k, (positions, densities) in enumerate(windows):
            inside = slice(*positions.searchsorted([start, start + len(block)]))
            rows = positions[inside] - start
            moves = row_products(block.X[rows], steps[k], block.units[rows])
            factors[k, rows] = densities[inside] * moves
        return factors

    return _sum_by_cluster(data, len(breads), changes)


def _batches(data: FittedRows, breads: dict[int, Bread]) -> list[dict[int, Bread]]:
    """Take all the fits together if they fit in memory, and otherwise each alone."""
    rows, size = data.rows, len(breads) * data.rows.width
    most = max(HELD_VALUES, min(rows.n, rows.traits.max_rows_held) * rows.width)
    if breads and data.clusters * size <= most and size * min(size, data.clusters) <= JOINT_VALUES:
        return [breads]
    return [{k: bread} for k, bread in breads.items()]


def _nested_columns(data: FittedRows, sums: Floats) -> Flags:
    """Flag the columns that are zero outside one cluster, whose noise the fit has absorbed."""
    shift = np.outer(sums[:, 0], data.rows.centres)
    return (np.abs(sums + shift) > 1e-9 * np.abs(shift)).sum(axis=0) <= 1


def _fragile_terms(data: FittedRows) -> tuple[Flags, Flags]:
    """Flag the terms that absorb a whole cluster's shock, and those that few clusters move."""
    rows, sums = data.rows, _sum_by_cluster(data, 1, lambda block: np.ones((1, len(block))))[:, 0]
    cluster_weights = sums[:, 0]
    if not rows.has_intercept:
        cluster_weights = np.zeros(len(sums))
        for labels, weights in target_only(rows).map_blocks(_labels_and_weights):
            np.add.at(cluster_weights, labels, weights)
    shocks = sums @ data.whitening.T
    moves = (shocks @ data.influence.T) ** 2
    row_noise = (data.influence**2).sum(axis=1) * rows.total_weight / rows.n
    absorbed = (shocks**2).sum(axis=1) > (1 - 1e-9) * cluster_weights
    total = moves.sum(axis=0)
    few = (total > 2 * row_noise) & (total**2 < FEW_IN_EFFECT * (moves**2).sum(axis=0))
    return moves[absorbed].sum(axis=0) > 1e-9 * row_noise, few


def _labels_and_weights(block: Subset) -> tuple[Indices, Floats]:
    return block.units, block.weights.copy()
