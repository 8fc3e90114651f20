"""Terms whose estimates a discrete target holds in place.

Where many rows tie on the fit, the loss has a corner there. An estimate then moves in steps, and an
interval that is narrower than a step says nothing about where the truth lies between them.
"""

import numpy as np

from gradfit.inference.panel.design import Panel
from gradfit.runtime.arrays import Floats
from gradfit.runtime.frequencies import count_of
from gradfit.solvers.effects.projection import Projection

# A term's error allows for its step if that is more than this many errors.
LONGEST_STEP = 1.5
# A row is on the fit if its dual is this share of the tail inside its bounds.
INSIDE = 1e-3
# A target is discrete if this share of a sample repeats an earlier value.
REPEATED = 0.05


def target_step(sample: Floats) -> float:
    """Return the usual distance from a value of a discrete target to the next, or else zero."""
    values, counts = np.unique(sample, return_counts=True)
    if not 1 < len(values) <= (1 - REPEATED) * counts.sum():
        return 0.0
    return float(np.median(np.diff(values).repeat(np.minimum(counts[1:], counts[:-1]))))


def steps_of(
    panel: Panel, duals: Floats, quantile: float, influence: Floats, is_discrete: bool
) -> Floats:
    """Return how far each term would move if the tied rows all changed sides.

    `influence` turns a summed score into changes to the user's terms.
    """
    tail = min(quantile, 1 - quantile)
    is_tied = np.abs(duals - (quantile - 0.5)) < 0.5 - INSIDE * tail
    weights = panel.weights * is_tied
    if not is_discrete and count_of(weights > 0, panel.frequencies) <= panel.n - panel.df:
        return np.zeros(len(influence))
    # The effects absorb any rows that are on the fit only because a level needs one.
    X = Projection(panel.layout, weights, panel.rows.n_jobs).of(list(panel.X)).residuals
    # In a short level, the other rows can balance only so much of a change in a dual.
    reach = min(tail * panel.periods, 1.0)
    return reach * np.abs(influence @ X[:, is_tied]) @ weights[is_tied]
