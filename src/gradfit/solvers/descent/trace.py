"""The loss before a descent's first epoch ends, which is where most of a stochastic one's fall is.

An epoch only notes its coefficients now and then. Their losses are found after the descent, in
one pass, so that tracing changes neither its results nor the times in its history.
"""

import math

import numpy as np

from gradfit.options import Spec
from gradfit.rows import Rows, Trail
from gradfit.rows.epochs import WIDENING
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.objective import Objective

# Unless told, only rows with up to this many values are traced, which takes a millisecond or two.
CHEAP_VALUES = 500_000


def is_traced(spec: Spec, rows: Rows) -> bool:
    if (trace := spec.solver.trace) is not None:
        return bool(trace)
    is_cheap = not rows.traits.pass_is_costly and rows.n * rows.width <= CHEAP_VALUES
    return is_cheap and spec.solver.solver in ("sgd", "minibatch") and spec.table.by is None


def checkpoints(objective: Objective, start: Floats, trail: Trail) -> tuple[Floats, Floats, Floats]:
    """Return the share of the first epoch, the objective and the coefficients at each checkpoint.

    The start is the first. A descent with one update an epoch is still there at its last row.
    """
    rows, kept = objective.rows, [(0, start)]
    for seen, coef in trail or [(rows.n - 1, start)]:
        if max(WIDENING * kept[-1][0], 1) <= seen < rows.n:
            kept.append((seen, coef))
    shares, coefs = (np.array(values, np.float64) for values in zip(*kept, strict=True))
    losses, _ = rows.evaluate_many(objective.criterion, coefs, gradients=False)
    if objective.penalty:
        losses = losses + [objective.penalty.value(coef) for coef in coefs]
    return shares / rows.n, losses, coefs


def start_loss(objective: Objective, start: Floats) -> float:
    """Return the objective at the start, or NaN if that would cost a pass over the columns."""
    rows, first = objective.rows, objective.first_point
    if first is not None and (first.coef is start or np.array_equal(first.coef, start)):
        return first.objective
    if not isinstance(rows, LocalRows) or start[rows.has_intercept :].any():
        return math.nan
    return rows.loss_of_constant(objective.criterion, start.item(0) if rows.has_intercept else 0.0)
