"""Rows that the fit passes through whatever their noise, such as a level's only row."""

import numpy as np

from gradfit.arrays import Floats, Indices
from gradfit.inference.frame import Estimate, Frame
from gradfit.rows import Subset

# A leverage this close to 1 is 1.
ALONE = 1e-9


def in_leverage(frame: Frame, block: Subset) -> tuple[Floats, Floats]:
    """The rows in coordinates where X'WX is the identity, and one less each one's leverage."""
    values = block.X @ (frame.information_root @ frame.lines).T
    return values, 1 - block.weights * np.einsum("ij,ij->i", values, values)


def mark_lone_rows(frame: Frame, estimate: Estimate, meat_root: Floats) -> Estimate:
    """Such a row has no residual, so a sandwich misses its noise in the terms that it moves."""

    def work(block: Subset, _: Indices) -> Floats:
        values, room = in_leverage(frame, block)
        return values[room < ALONE].T * block.weights[room < ALONE] @ values[room < ALONE]

    # It also leaves the meat all but singular, which spares most fits the pass.
    if np.abs(meat_root.diagonal()).min() < 1e-2 * np.abs(meat_root).max():
        effects = frame.to_user @ frame.information_root.T
        moved = (effects @ frame.total(work) * effects).sum(axis=1)
        estimate.blanks["it rests on a single row"] = moved > ALONE * (effects**2).sum(axis=1)
    return estimate
