"""An epoch over rows that can only be read a block at a time, made of an epoch on each block."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from gradfit.losses.function import LossFunction
from gradfit.rows.dense import DenseRows
from gradfit.rows.epochs.settings import EpochResult, EpochSettings
from gradfit.rows.interface import Rows
from gradfit.runtime.arrays import Floats

# The sample that ends an epoch has at most this many values. More forget the last blocks better.
CLOSING_VALUES = 5_000_000


def run_blockwise_epoch(
    rows: Rows,
    over_blocks: Callable[[LossFunction, Floats, EpochSettings], EpochResult],
    loss: LossFunction,
    coef: Floats,
    settings: EpochSettings,
) -> EpochResult:
    """Run an epoch whose result does not depend on how the rows were sorted into blocks.

    An automatic rate needs nothing more. At a given rate a descent forgets all but its latest rows,
    so the epoch ends on a fresh random sample of all the rows. The blocks' steps are shortened by
    the sample's share, and the steps still add up to those of one epoch.
    """
    settings = replace(settings, mean_weight=rows.total_weight / rows.n)
    if settings.scale_last_batch:
        return over_blocks(loss, coef, settings)
    count = max(int(min(rows.n, rows.traits.max_rows_held / 2, CLOSING_VALUES / rows.width)), 1)
    earlier = None
    if count < rows.n:
        shortened = replace(settings, rate=settings.rate * (1 - count / rows.n))
        earlier = over_blocks(loss, coef, shortened)
    sample = rows.sample(count, int(settings.random.integers(2**31)))
    closing = DenseRows(sample.X, sample.y, sample.weights)
    return in_turn([closing], loss, coef, settings, earlier)


def in_turn(
    blocks: Iterable[Rows],
    loss: LossFunction,
    coef: Floats,
    settings: EpochSettings,
    so_far: EpochResult | None = None,
) -> EpochResult:
    """Let each block go on from where the one before it ended."""
    for block in blocks:
        if so_far is None:
            so_far = block.run_epoch(loss, coef, settings)
            continue
        change, velocity, updates = so_far
        left = settings.recorded_updates - len(updates)
        resumed = replace(settings, initial_change=change, velocity=velocity, recorded_updates=left)
        result = block.run_epoch(loss, coef, resumed)
        so_far = result._replace(updates=np.vstack([updates, result.updates]))
    assert so_far is not None
    return so_far


def for_one_of(count: int, settings: EpochSettings) -> EpochSettings:
    """The settings for one of `count` descents that share out the rows and are averaged.

    An automatic rate is set for a whole epoch's updates, so with fewer of them it rises.
    """
    rate = settings.rate * (count / settings.chains if settings.scale_last_batch else 1)
    return replace(settings, rate=rate, chains=1)
