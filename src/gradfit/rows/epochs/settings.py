"""What an epoch is asked to do, and what it did."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats


@dataclass(frozen=True)
class EpochSettings:
    """How an epoch steps, where g is minus the mean gradient of a batch.

    An update sets velocity = momentum × velocity + preconditioner @ g, and then moves the
    coefficients by rate × velocity.
    """

    batch_size: int
    rate: float
    preconditioner: Floats  # This is a symmetric matrix, or a diagonal.
    random: np.random.Generator
    momentum: float = 0.0
    velocity: Floats | None = None
    # This is g over all the rows at the epoch's coefficients. As in SVRG, it replaces each
    # batch's own g there.
    anchor: Floats | None = None
    scale_last_batch: bool = False  # A short last batch then takes a step as much shorter.
    averaged_share: float = 0.0  # The result is averaged over this last share of the epoch.
    chains: int = 1  # This many descents share out the rows, run side by side, and are averaged.
    recorded_updates: int = 0
    # The penalty's proximal map follows each update. The preconditioner must be a diagonal.
    penalty: Penalty | None = None
    # With a penalty and an anchor, this positive definite matrix replaces the preconditioner. An
    # update d then minimises penalty − g·d + d'·metric·d / (2 × rate).
    metric: Floats | None = None
    mean_weight: float | None = None  # One block among several is given the mean weight of all.
    initial_change: Floats | None = None  # It comes from earlier blocks, or from momentum.

    def start(self, coef: Floats) -> Floats:
        """A new array of the coefficients before the first update."""
        return coef.copy() if self.initial_change is None else coef + self.initial_change


class EpochResult(NamedTuple):
    """What an epoch did, as changes from the coefficients that it was given."""

    change: Floats
    velocity: Floats
    updates: Floats

    @classmethod
    def mean(cls, results: Sequence[EpochResult]) -> Self:
        """The average of descents that ran side by side, with the first one's updates."""
        changes, velocities, updates = zip(*results, strict=True)
        return cls(np.mean(changes, axis=0), np.mean(velocities, axis=0), updates[0])
