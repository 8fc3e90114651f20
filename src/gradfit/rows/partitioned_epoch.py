"""An epoch of stochastic descent over blocks of rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from gradfit.losses.criterion import Criterion
from gradfit.rows.base import Rows, Stride, Travel
from gradfit.rows.dense import DenseRows
from gradfit.runtime.arrays import Floats

# The most values in the sample that ends an epoch. More rows forget the last blocks more fully.
CLOSING_VALUES = 5_000_000


def ending_on_a_sample(
    rows: Rows,
    by_blocks: Callable[[Stride], Travel],
    criterion: Criterion,
    coef: Floats,
    stride: Stride,
) -> Travel:
    """An epoch over the blocks that does not depend on how the rows were sorted into them.

    An automatic rate needs nothing more. At a given rate a descent forgets all but its latest rows,
    so the epoch ends on a fresh random sample of all the rows. The blocks' steps are shortened by
    the sample's share, and the steps still add up to those of one epoch.
    """
    stride = replace(stride, mean_weight=rows.total_weight / rows.n)
    if stride.even:
        return by_blocks(stride)
    count = max(int(min(rows.n, rows.room / 2, CLOSING_VALUES / rows.width)), 1)
    updates = np.empty((0, len(coef)))
    if count < rows.n:
        lead, velocity, updates = by_blocks(
            replace(stride, rate=stride.rate * (1 - count / rows.n))
        )
        stride = replace(stride, lead=lead, velocity=velocity, record=stride.record - len(updates))
    sample = rows.sample(count, int(stride.random.integers(2**31)))
    last = DenseRows(sample.X, sample.y, sample.weights).epoch(criterion, coef, stride)
    return last._replace(updates=np.vstack([updates, last.updates]))


def in_turn(
    blocks: Iterable[DenseRows], criterion: Criterion, coef: Floats, stride: Stride
) -> Travel:
    """Each block goes on from where the last one ended."""
    change = np.zeros(len(coef)) if stride.lead is None else stride.lead
    velocity = stride.velocity
    updates = np.empty((0, len(coef)))
    for rows in blocks:
        own = replace(stride, velocity=velocity, record=stride.record - len(updates), lead=change)
        change, velocity, recorded = rows.epoch(criterion, coef, own)
        updates = np.vstack([updates, recorded])
    assert velocity is not None
    return Travel(change, velocity, updates)


def for_each_of(count: int, stride: Stride) -> Stride:
    """The stride of one of `count` descents that share out the rows and are averaged.

    An automatic rate is set for a whole epoch's updates, so with fewer of them it rises.
    """
    rate = stride.rate * (count / stride.chains if stride.even else 1)
    return replace(stride, rate=rate, chains=1)


def averaged(travels: list[Travel]) -> Travel:
    changes, velocities, updates = zip(*travels, strict=True)
    return Travel(np.mean(changes, axis=0), np.mean(velocities, axis=0), updates[0])
