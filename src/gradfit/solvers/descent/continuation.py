"""Descend on a blunt version of a sharp loss, and sharpen it as the plane settles.

A kink has no curvature to precondition with, and its gradient never vanishes. The loss averaged
over ± h has both, and its optimum is within the difference of the two losses of the real one.
"""

import math

from gradfit.losses.criterion import SIGMOID, Criterion
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.objective import Objective, Point

# The most and the least that one stage narrows the bend by.
FASTEST, SLOWEST = 5.0, 1.5


def first_stand_in(objective: Objective, coef: Floats) -> Criterion:
    criterion = objective.criterion
    width = objective.sample.spread(objective.sample.residuals(coef))
    # The sigmoid is not convex, so a convex fit comes first however wide it is.
    return criterion.softened(max(width, 2 * criterion.width * (criterion.kind == SIGMOID)))


def sharpened(objective: Objective, point: Point, root: Floats, tol: float) -> Point | None:
    """The point under the next stand-in, if this one has little more to give."""
    if point.stand_in == objective.criterion:
        return None
    blur = point.blur
    if objective.shortfall(point, root) > 2 * blur > 0:
        return None
    narrowing = FASTEST
    if objective.criterion.has_kink:
        wanted = tol * objective.scale(point) / 3
        if blur <= wanted or point.stand_in.width < 1e-14 * abs(objective.rows.y_centre):
            return None
        narrowing = min(max(math.sqrt(blur / max(wanted, 1e-300)), SLOWEST), FASTEST)
    return objective.at(point.coef, objective.criterion.softened(point.stand_in.width / narrowing))
