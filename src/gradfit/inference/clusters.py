"""Errors that allow for any dependence within clusters.

The scores are summed in each cluster, and the sums stand in for rows (Liang and Zeger 1986; for
quantiles, Parente and Santos Silva 2016).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gradfit.arrays import Flags, Floats, Indices
from gradfit.inference.frame import Estimate, Estimates, Frame
from gradfit.inference.kernels.sums import add_at, by_label
from gradfit.rows import Subset
from gradfit.text import counted

# Values that the sums of several fits may take at once, if that is more than the design has.
HELD_VALUES = 20_000_000
# Values in the roots of a joint covariance. Past them, each fit keeps only its own.
JOINT_VALUES = 4_000_000
FEW_CLUSTERS = 30


class Bread(NamedTuple):
    """What a sandwich needs of one fit."""

    inverse: Floats  # Of the curvature of the summed loss.
    usual: float  # See `Frame.estimate`.
    slopes: Callable[[Floats], Floats]  # Of the loss, at residuals.


def score_sums(frame: Frame, breads: dict[int, Bread]) -> Floats:
    """Clusters × fits × columns."""
    count, width = frame.rows.clusters or 0, frame.rows.width

    def work(block: Subset, labels: Indices) -> tuple[Indices, Floats]:
        residuals = zip(breads.values(), frame.residuals(block, list(breads)), strict=True)
        factors = np.array([bread.slopes(own) for bread, own in residuals]) * block.weights
        return by_label(block.table, width, factors, labels, count)

    sums = np.zeros((count, len(breads), width))
    for labels, part in frame.rows.scan(work):
        add_at(sums, labels, part)
    return sums


def clustered(frame: Frame, given: list[Bread | str], method: str) -> Estimates:
    """A text in place of a fit's bread says why it has no errors."""
    count, fits = (
        frame.rows.clusters or 0,
        [
            Estimate(None, [str(each)]) if isinstance(each, str) else Estimate(None)
            for each in given
        ],
    )
    factor = np.sqrt(count / (count - 1) * (frame.rows.n - 1) / frame.df)
    groups = list(
        _groups(frame, {k: each for k, each in enumerate(given) if not isinstance(each, str)})
    )
    for breads in groups:
        sums = score_sums(frame, breads)
        scores = (sums.reshape(-1, frame.rows.width) @ frame.lines.T).reshape(count, -1)
        roots = np.split(compressed(scores).T * factor, len(breads))
        for place, (k, bread) in enumerate(breads.items()):
            fits[k] = frame.estimate(bread.inverse, roots[place], bread.usual)
            fits[k].blanks["it varies in only one cluster"] = _nested(frame, sums[:, place])
            if count < FEW_CLUSTERS:
                fits[k].notes.append(
                    f"With only {count} clusters, the errors are rough and tend to be too small."
                )
    joint = np.ones((len(fits), len(fits))) if len(groups) == 1 else None
    return Estimates(fits, f"{method}, in {counted(count, 'cluster')}", count - 1, joint, count)


def compressed(samples: Floats) -> Floats:
    """Rows with the same Gram matrix, and no more of them than there are columns."""
    tall = len(samples) > samples.shape[1]
    return np.asarray(np.linalg.qr(samples, mode="r")) if tall else samples


def _groups(frame: Frame, breads: dict[int, Bread]) -> Iterator[dict[int, Bread]]:
    """All the fits together if there is room, and otherwise each alone."""
    rows, size = frame.rows, len(breads) * frame.rows.width
    count = rows.clusters or 0
    if (
        count * size > max(HELD_VALUES, rows.n * rows.width)
        or size * min(size, count) > JOINT_VALUES
    ):
        yield from ({k: bread} for k, bread in breads.items())
    elif breads:
        yield breads


def _nested(frame: Frame, sums: Floats) -> Flags:
    """The columns that are zero outside one cluster, whose noise the fit has absorbed."""
    shift = np.outer(sums[:, 0], frame.rows.centres)
    return (np.abs(sums + shift) > 1e-9 * np.abs(shift)).sum(axis=0) <= 1
