"""Rows that the fit passes through whatever their noise, such as a level's only row."""

import numpy as np

from gradfit.inference.frame import Estimate, Frame
from gradfit.rows import Subset
from gradfit.rows.storage import squared_lengths
from gradfit.runtime.arrays import Floats

# A leverage this close to 1 is 1.
ALONE = 1e-9


def room_of(frame: Frame, block: Subset) -> Floats:
    """One less each row's leverage."""
    return 1 - block.weights * squared_lengths(block.X, frame.whitening, 1)


def mark_lone_rows(frame: Frame, estimate: Estimate, meat_root: Floats) -> Estimate:
    """Such a row has no residual, so a sandwich misses its noise in the terms that it moves."""

    def work(block: Subset) -> Floats:
        alone = np.flatnonzero(room_of(frame, block) < ALONE)
        return block.weights[alone] @ (block.X[alone] @ whitening.T @ effects.T) ** 2

    # It also leaves the meat all but singular, which spares most fits the pass.
    if np.abs(meat_root.diagonal()).min() < 1e-2 * np.abs(meat_root).max():
        effects, whitening = frame.effects, frame.whitening
        moved = frame.total(work)
        estimate.blanks["it rests on a single row"] = moved > ALONE * (effects**2).sum(axis=1)
    return estimate
