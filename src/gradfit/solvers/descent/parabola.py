"""The squared loss and its gradient from the Gram matrix, which spares a batch epoch its pass.

They are expanded about the last point that had a pass. Another is made whenever the expansion would
lose too many digits, as it does once the loss has fallen far.
"""

import math
from functools import cached_property

import numpy as np

from gradfit.losses.families import SQUARED
from gradfit.runtime.arrays import Floats
from gradfit.solvers.descent.curvature import COLUMNS_A_PASS
from gradfit.solvers.descent.objective import Objective, Point

# A loss from a Gram matrix may be this many times smaller than its terms. More would save passes,
# and lose digits. Such a matrix is formed for up to so many columns.
CANCELLATION, GRAM_COLUMNS = 1e3, 3000


class Parabola:
    @staticmethod
    def suits(objective: Objective, epochs: int) -> bool:
        rows = objective.rows
        is_small = rows.width <= min(rows.n, GRAM_COLUMNS) and not rows.traits.dense_is_costly
        is_repaid = epochs > 2 * _passes_for_gram(objective) + 1
        return objective.criterion.family is SQUARED and is_small and is_repaid

    def __init__(self, objective: Objective) -> None:
        self._objective, self._waits = objective, _passes_for_gram(objective)
        self._anchor: Point | None = None

    def at(self, coef: Floats, last: Point) -> Point:
        objective, criterion = self._objective, last.surrogate
        if self._waits:  # The descent may stop before it has cost as much as the matrix would.
            self._waits -= 1
            return objective.at(coef, criterion)
        anchor = self._anchor = self._anchor or last
        hessian, sizes = self._hessian
        change = coef - anchor.coef
        neg_gradient = anchor.neg_gradient - hessian.dot(change)
        loss = anchor.loss - float(change.dot(anchor.neg_gradient + neg_gradient)) / 2
        terms = float(sizes.dot(abs(change)))
        if not anchor.loss + terms * terms <= CANCELLATION * loss < math.inf:
            self._anchor = objective.at(coef, criterion)
            return self._anchor
        penalty = objective.penalty.value(coef) if objective.penalty else 0.0
        return Point(coef, criterion, neg_gradient, loss, loss, penalty)

    @cached_property
    def _hessian(self) -> tuple[Floats, Floats]:
        """The Hessian, and the columns' root mean squares."""
        rows, gram = self._objective.rows, _known_gram(self._objective)
        gram = (rows.gram() / rows.total_weight if gram is None else gram)[:-1, :-1]
        return 2 * self._objective.criterion.factor * gram, np.sqrt(gram.diagonal())


def _known_gram(objective: Objective) -> Floats | None:
    return objective.basis.gram if objective.basis.rows is objective.rows else None


def _passes_for_gram(objective: Objective) -> int:
    is_known = _known_gram(objective) is not None
    return 0 if is_known else 1 + objective.rows.width // COLUMNS_A_PASS
