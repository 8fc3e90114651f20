"""Round optimal coefficients to doubles, where rounding each to its nearest would cost too much.

That happens with a column far from zero, such as a timestamp, whose intercept has too coarse a last
place, and with columns that are all but equal, whose slopes are huge. The errors of several
coefficients can cancel, so a random search among the nearby doubles finds a far lower loss.
"""

import numpy as np

from gradfit.arrays import Floats
from gradfit.losses.criterion import PINBALL, Criterion
from gradfit.rows import Rows

# Candidates in each pass over the rows, and the most passes. More find a lower loss, but slowly.
CANDIDATES, PASSES = 400, 12
# The coefficients that a candidate changes, on average.
CHANGED = 3
# A change is up to these many times the coarsest last place, evenly on a logarithmic scale.
SHORTEST, LONGEST = 0.03, 100.0


def best_rounding(
    residual_rows: Rows, coef: Floats, sizes: Floats, quantile: float, enough: float
) -> Floats:
    """Uncentred coefficients near `coef`, whose residuals are the target of `residual_rows`.

    The search ends at a mean loss of `enough`. `sizes` are those of the centred columns.
    """
    rows, criterion = residual_rows, Criterion(PINBALL, quantile)
    random, shape = np.random.default_rng(0), (CANDIDATES, rows.width)
    coarsest = (np.spacing(np.abs(coef)) * (np.abs(rows.centres) + sizes)).max()
    # A column's centre magnifies its own last place, but the intercept takes that up.
    units = np.where(coef != 0, coarsest / (np.abs(rows.centres) + sizes + 1e-300), 0.0)
    best = coef
    for _ in range(PASSES):
        lengths = SHORTEST * (LONGEST / SHORTEST) ** random.random((CANDIDATES, 1))
        moves = lengths * units * random.uniform(-1, 1, shape)
        moves *= random.random(shape) < CHANGED / rows.width
        moves[0] = 0
        candidates = moved(rows, best, moves)
        losses = rows.survey(criterion, rows.centred(candidates - coef), False)[0]
        best = candidates[losses.argmin()]
        if losses.min() <= enough:
            break
    return best


def moved(rows: Rows, coef: Floats, steps: Floats) -> Floats:
    """Uncentred coefficients after centred steps. The intercept takes up the slopes' rounding."""
    result = coef + steps
    if rows.has_intercept:
        result[..., 0] = coef[0] + (steps[..., 0] - (result - coef) @ rows.centres)
    return result
