"""A sandwich that allows for any dependence within clusters.

The scores are summed in each cluster, and the sums take the place of rows (Liang and Zeger 1986;
for quantiles, Parente and Santos Silva 2016). If the bread has a `window`, each sum is corrected
for what its own cluster did to the fit, which is the jackknife to first order. In a tail, the few
clusters that hold most of the rows beyond the fit would otherwise hide their own effect.
"""

import math
from collections.abc import Sequence

import numpy as np

from gradfit.inference.covariance.clusters import (
    Block,
    Cells,
    Clusters,
    clusters_and_cells,
    occupied,
    sum_by_cluster,
)
from gradfit.inference.covariance.fitted_rows import FittedRows
from gradfit.inference.covariance.multiway import MADE_DEFINITE, MeatRoot, meat_roots
from gradfit.inference.covariance.sandwich import (
    SINGLE_CLUSTER,
    Bread,
    Covariance,
    Covariances,
    Refusal,
    for_each_fit,
    root_of,
    sandwich,
    withhold_single_rows,
)
from gradfit.inference.kernels.rules import FEW_CLUSTERS, JACKKNIFE_SHARE, rests_on_few
from gradfit.rows import row_products
from gradfit.runtime.arrays import Flags, Floats
from gradfit.text import counted

# The sums of several fits may hold this many values at once, or as many as the design has.
HELD_VALUES = 20_000_000
# The roots of a joint covariance may hold this many values. Past it, the fits are kept apart.
JOINT_VALUES = 4_000_000
# This many clusters are enough to show that most columns are not confined to one.
FIRST_CLUSTERS = 64


def clustered(data: FittedRows, breads: Sequence[Bread | Refusal], method: str) -> Covariances:
    usable = {k: bread for k, bread in enumerate(breads) if isinstance(bread, Bread)}
    jackknife = all(bread.window for bread in usable.values())
    batches, found = _batches(data, usable), dict[int, Covariance]()
    for batch in batches:
        found |= _covariances(data, batch, jackknife)
    joint = np.ones((len(breads), len(breads))) if len(batches) == 1 else None
    method = in_clusters(method, data.counts.clusters, jackknife)
    fits = for_each_fit(breads, lambda k, _: found[k])
    return Covariances(fits, method, data.clusters - 1, joint, data.clusters)


def in_clusters(method: str, counts: Sequence[int], jackknife: bool) -> str:
    return f"{method}, {'jackknifed ' * jackknife}in {clusters_in_words(counts)}"


def clusters_in_words(counts: Sequence[int]) -> str:
    return " by ".join([*(f"{count:,}" for count in counts[:-1]), counted(counts[-1], "cluster")])


def _covariances(
    data: FittedRows, breads: dict[int, Bread], jackknife: bool
) -> dict[int, Covariance]:
    """Estimate the covariances of some fits, whose roots then give those between them too."""
    roots, single, few_clusters = _meat_roots(data, breads, jackknife)
    factor, found = 1.0 if jackknife else math.sqrt(data.counts.cluster_factor), {}
    for (k, bread), (root, was_fixed), terms in zip(breads.items(), roots, single, strict=True):
        covariance = found[k] = sandwich(data, bread, factor * root)
        covariance.withheld[SINGLE_CLUSTER] = terms
        if was_fixed:
            covariance.notes.append(MADE_DEFINITE)
        withhold_single_rows(data, covariance, root_of(root @ root.T))
        note_few_clusters(covariance, data.clusters, few_clusters)
    return found


def note_few_clusters(covariance: Covariance, count: int, is_fragile: Flags) -> None:
    """Say if the clusters are few: in all, or in effect for the flagged terms."""
    if count >= FEW_CLUSTERS:
        covariance.cautions["it rests on a few large or unusual clusters"] = is_fragile
    covariance.notes.extend(notes_on_clusters(count))


def notes_on_clusters(count: int) -> list[str]:
    note = f"With only {count} clusters, the errors are rough and tend to be too small."
    return [note] * (0 < count < FEW_CLUSTERS)


def _meat_roots(
    data: FittedRows, breads: dict[int, Bread], jackknife: bool
) -> tuple[list[MeatRoot], Flags, Flags]:
    """Return each fit's root and terms that rest on one cluster, and the terms that few move."""
    fits, meat = len(breads), np.zeros(())
    single, few = (
        np.full((fits, data.rows.width), data.counts.lone),
        np.zeros(data.rows.width, bool),
    )
    for clusters in clusters_and_cells(data.rows):
        # A shock to a whole cluster moves nothing if an effect has centred its columns.
        shocks = isinstance(clusters, Clusters) and clusters.way not in data.counts.centred_ways
        sums = score_sums(data, breads, clusters, shocks)
        if isinstance(clusters, Clusters):
            single |= [_nested_columns(data, sums[:, k]) for k in range(fits)]
        if shocks:
            absorbing, moved_by_few = _fragile_terms(data, sums[:, -1])
            single, few = single | absorbing, few | moved_by_few
        scores = sums[:, :fits, :-1]
        if jackknife:
            scores = scores + JACKKNIFE_SHARE * _absorbed_scores(data, breads, clusters, scores)
        scores = (scores.reshape(-1, data.rows.width) @ data.transform.T).reshape(len(sums), -1)
        if len(data.counts.clusters) == 1 and len(scores) <= scores.shape[1]:
            return [MeatRoot(root) for root in np.split(scores.T, fits)], single, few
        meat = meat + clusters.sign * (scores.T @ scores)
    influences = [
        data.to_user[~terms] @ bread.inverse_hessian
        for bread, terms in zip(breads.values(), single, strict=True)
    ]
    return meat_roots(meat, influences), single, few


def score_sums(
    data: FittedRows, breads: dict[int, Bread], clusters: Clusters | Cells, shocks: bool = False
) -> Floats:
    """Sum each fit's scores by cluster, and then with `shocks` the weighted rows themselves."""
    coefs = data.coefs[list(breads)]

    def derivatives(block: Block) -> Floats:
        factors = block.residuals(coefs)
        for k, bread in enumerate(breads.values()):
            factors[k] = bread.derivatives(factors[k])
            if bread.tied_scores and len(tied := np.flatnonzero(factors[k] == 0)):
                factors[k, tied] = bread.tied_scores(block.copied(tied).X)
        return np.vstack([factors, np.ones(block.size)]) if shocks else factors

    return sum_by_cluster(data.rows, clusters, len(breads) + shocks, derivatives)


def _absorbed_scores(
    data: FittedRows, breads: dict[int, Bread], clusters: Clusters | Cells, sums: Floats
) -> Floats:
    """Return the part of each cluster's score that went away when the fit moved towards it."""
    steps = [
        sums[:, k] @ data.transform.T @ bread.inverse_hessian @ data.transform
        for k, bread in enumerate(breads.values())
    ]
    windows = [bread.window for bread in breads.values() if bread.window]

    def changes(block: Block) -> Floats:
        factors, start = np.zeros((len(breads), block.size)), block.first
        labels = clusters.of(block)
        for k, (positions, densities) in enumerate(windows):
            inside = slice(*positions.searchsorted([start, start + block.size]))
            rows = positions[inside] - start
            moves = row_products(block.copied(rows).X, steps[k], labels[rows])
            factors[k, rows] = densities[inside] * moves
        return factors

    return sum_by_cluster(data.rows, clusters, len(breads), changes)[..., :-1]


def _batches(data: FittedRows, breads: dict[int, Bread]) -> list[dict[int, Bread]]:
    """Take all the fits together if they fit in memory, and otherwise each alone."""
    rows, size = data.rows, len(breads) * data.rows.width
    held = min(rows.n, rows.traits.max_rows_held)
    count = rows.label_counts[0]
    if len(rows.label_counts) > 1:
        count = max(int(min(math.prod(rows.label_counts), held)), size)
    most = max(HELD_VALUES, held * rows.width)
    if breads and count * size <= most and size * min(size, count) <= JOINT_VALUES:
        return [breads]
    return [{k: bread} for k, bread in breads.items()]


def _nested_columns(data: FittedRows, sums: Floats) -> Flags:
    """Flag the columns that are zero outside one cluster, whose noise the fit has absorbed."""
    nested = occupied(data.rows, sums[:FIRST_CLUSTERS]).sum(axis=0) <= 1
    return occupied(data.rows, sums).sum(axis=0) <= 1 if nested.any() else nested


def _fragile_terms(data: FittedRows, sums: Floats) -> tuple[Flags, Flags]:
    """Flag the terms that absorb a whole cluster's shock, and those that few clusters move."""
    rows, shocks, weights = data.rows, data.whitening @ sums[:, :-1].T, sums[:, -1]
    moves = (data.influence @ shocks) ** 2
    row_noise = (data.influence**2).sum(axis=1) * rows.total_weight / rows.observations
    absorbed = np.einsum("ij,ij->j", shocks, shocks) > (1 - 1e-9) * weights
    few = rests_on_few(moves.sum(axis=1), np.vecdot(moves, moves), row_noise, 1.0)
    return moves[:, absorbed].sum(axis=1) > 1e-9 * row_noise, few
