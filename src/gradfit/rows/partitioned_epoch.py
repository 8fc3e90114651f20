"""An epoch of stochastic descent over blocks of rows."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from gradfit.arrays import Floats
from gradfit.losses.criterion import Criterion
from gradfit.rows.base import Stride, Travel
from gradfit.rows.dense import DenseRows


def in_turn(
    blocks: Iterable[DenseRows], criterion: Criterion, coef: Floats, stride: Stride
) -> Travel:
    """Each block goes on from where the last one ended."""
    change, velocity = np.zeros(len(coef)), stride.velocity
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
