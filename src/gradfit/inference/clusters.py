"""Errors that allow for any dependence within clusters.

The scores are summed in each cluster, and the sums stand in for rows (Liang and Zeger 1986; for
quantiles, Parente and Santos Silva 2016). With a `window`, each sum is also corrected for
what its own cluster did to the fit, which is the jackknife to first order. In a tail, the few
clusters that hold most of the rows beyond the plane would otherwise hide their own effect.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from gradfit.errors import DataError
from gradfit.inference.frame import Estimate, Estimates, Frame, Refusal, root_of
from gradfit.inference.kernels.sums import add_at, by_label
from gradfit.inference.leverage import mark_lone_rows
from gradfit.rows import Subset
from gradfit.rows.storage import row_products
from gradfit.runtime.arrays import Flags, Floats, Indices
from gradfit.text import counted

# Values that the sums of several fits may take at once, if that is more than the design has.
HELD_VALUES = 20_000_000
# Values in the roots of a joint covariance. Past them, each fit keeps only its own.
JOINT_VALUES = 4_000_000
# Few clusters: in all, and in effect for one coefficient.
FEW_CLUSTERS, FEW_IN_EFFECT = 30, 5
# The share of that correction that is made. A half is CR2, whose intervals are a little short in
# the tails. All of it is CR3, whose joint tests reject too seldom.
RESTORED = 0.75


class Bread(NamedTuple):
    """What a sandwich needs of one fit."""

    inverse: Floats  # Of the curvature of the summed loss.
    usual: float  # See `Frame.estimate`.
    slopes: Callable[[Floats], Floats]  # Of the loss, at residuals.
    window: tuple[Indices, Floats] | None = None  # The rows that have curvature, and theirs.


def _by_cluster(frame: Frame, fits: int, factors: Callable[[Subset, Indices], Floats]) -> Floats:
    """Clusters × fits × columns: the rows summed with their weights and a row of factors each."""
    count, width = frame.rows.clusters or 0, frame.rows.width
    if frame.rows.is_sparse:
        whole, labels = (
            frame.sample,
            np.concatenate(list(frame.rows.target_only().scan(lambda _, own: own))),
        )
        places, shape = (labels, np.arange(len(whole))), (count, len(whole))
        totals = (
            sparse.csr_array((own * whole.weights, places), shape) @ whole.X
            for own in factors(whole, labels)
        )
        return np.stack([total.toarray() for total in totals], axis=1)
    if count > frame.rows.room:
        raise DataError(
            f"The sums of {count:,} clusters in {width:,} columns need more memory than this fit "
            "may use. Raise memory, or use fewer clusters."
        )
    sums = np.zeros((count, fits, width))
    for labels, part in frame.rows.scan(
        lambda block, own: by_label(
            block.table, width, factors(block, own) * block.weights, own, count
        )
    ):
        add_at(sums, labels, part)
    return sums


def score_sums(frame: Frame, breads: dict[int, Bread]) -> Floats:
    def slopes(block: Subset, _: Indices) -> Floats:
        residuals = zip(breads.values(), frame.residuals(block, list(breads)), strict=True)
        return np.array([bread.slopes(own) for bread, own in residuals])

    return _by_cluster(frame, len(breads), slopes)


def _absorbed(frame: Frame, breads: dict[int, Bread], sums: Floats) -> Floats:
    """The part of each cluster's score that went away when the fit moved towards it."""
    steps = [
        sums[:, k] @ frame.lines.T @ own.inverse @ frame.lines
        for k, own in enumerate(breads.values())
    ]

    def changes(block: Subset, labels: Indices) -> Floats:
        factors, start = np.zeros((len(breads), len(block))), int(block.positions[0])
        for k, (positions, densities) in enumerate(
            own.window for own in breads.values() if own.window
        ):
            inside = slice(*positions.searchsorted([start, start + len(block)]))
            rows = positions[inside] - start
            moves = row_products(block.X[rows], steps[k], labels[rows])
            factors[k, rows] = densities[inside] * moves
        return factors

    return _by_cluster(frame, len(breads), changes)


def clustered(frame: Frame, given: list[Bread | Refusal], method: str) -> Estimates:
    count = frame.rows.clusters or 0
    fits = [each.estimate if isinstance(each, Refusal) else Estimate(None) for each in given]
    usable = {k: each for k, each in enumerate(given) if not isinstance(each, Refusal)}
    jackknife = all(bread.window for bread in usable.values())
    factor = 1.0 if jackknife else np.sqrt(count / (count - 1) * (frame.rows.n - 1) / frame.df)
    groups, (absorbed, narrow) = list(_groups(frame, usable)), _reliance(frame)
    for breads in groups:
        sums = score_sums(frame, breads)
        nested = [_nested(frame, sums[:, place]) for place in range(len(breads))]
        if jackknife:
            sums += RESTORED * _absorbed(frame, breads, sums)
        scores = (sums.reshape(-1, frame.rows.width) @ frame.lines.T).reshape(count, -1)
        roots = np.split(compressed(scores).T * factor, len(breads))
        for (k, bread), root, blank in zip(breads.items(), roots, nested, strict=True):
            fits[k] = frame.estimate(bread.inverse, root, bread.usual)
            fits[k].blanks["it rests on a single cluster"] = blank | absorbed
            mark_lone_rows(frame, fits[k], root_of(root @ root.T))
            if count >= FEW_CLUSTERS:
                fits[k].cautions["it rests on a few large or unusual clusters"] = narrow
            if count < FEW_CLUSTERS:
                fits[k].notes.append(
                    f"With only {count} clusters, the errors are rough and tend to be too small."
                )
    joint = np.ones((len(fits), len(fits))) if len(groups) == 1 else None
    method += f", {'jackknifed ' * jackknife}in {counted(count, 'cluster')}"
    return Estimates(fits, method, count - 1, joint, count)


def compressed(samples: Floats) -> Floats:
    """Rows with the same Gram matrix, and no more of them than there are columns."""
    tall = len(samples) > samples.shape[1]
    return np.asarray(np.linalg.qr(samples, mode="r")) if tall else samples


def _groups(frame: Frame, breads: dict[int, Bread]) -> Iterator[dict[int, Bread]]:
    """All the fits together if there is room, and otherwise each alone."""
    rows, size = frame.rows, len(breads) * frame.rows.width
    count = rows.clusters or 0
    if (
        count * size > max(HELD_VALUES, min(rows.n, rows.room) * rows.width)
        or size * min(size, count) > JOINT_VALUES
    ):
        yield from ({k: bread} for k, bread in breads.items())
    elif breads:
        yield breads


def _nested(frame: Frame, sums: Floats) -> Flags:
    """The columns that are zero outside one cluster, whose noise the fit has absorbed."""
    shift = np.outer(sums[:, 0], frame.rows.centres)
    return (np.abs(sums + shift) > 1e-9 * np.abs(shift)).sum(axis=0) <= 1


def _reliance(frame: Frame) -> tuple[Flags, Flags]:
    """The terms that take up a whole cluster's shock, and those that only a few clusters move."""
    sums = _by_cluster(frame, 1, lambda block, _: np.ones((1, len(block))))[:, 0]
    totals, count = sums[:, 0].copy(), len(sums)
    if not frame.rows.has_intercept:
        totals[:] = 0
        for labels, part in frame.rows.target_only().scan(
            lambda block, own: by_label(
                np.ones((len(block), 1)), 1, block.weights[None].copy(), own, count
            )
        ):
            totals[labels] += part[:, 0, 0]
    shocks = sums @ frame.whitening.T
    effects = frame.effects
    moves = (shocks @ effects.T) ** 2
    alone = (effects**2).sum(axis=1) * frame.rows.total_weight / frame.rows.n  # By rows' own noise.
    absorbed = (shocks**2).sum(axis=1) > (1 - 1e-9) * totals
    total = moves.sum(axis=0)
    few = (total > 2 * alone) & (total**2 < FEW_IN_EFFECT * (moves**2).sum(axis=0))
    return moves[absorbed].sum(axis=0) > 1e-9 * alone, few
