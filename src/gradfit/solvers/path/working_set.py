"""Penalised least squares along a path of strengths, from the Gram matrix of a working set.

The Gram matrix grows with the set, and the solution at one strength starts the next. One pass over
all the columns checks several strengths at once.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gradfit.penalty import Penalty
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.threads import map_tasks
from gradfit.solvers.linalg.quadratic import Quadratic
from gradfit.solvers.linalg.tiled import WORTH_SHARING, add_products
from gradfit.solvers.path.gram import WHOLE_COLUMNS, minima
from gradfit.solvers.problem import JOINING, Optimum, PenalisedProblem

# One pass checks this many strengths. More need a larger working set to look that far ahead.
CHECKED_TOGETHER = 8
# A column joins ahead of need once its gradient is this share of its penalty.
LOOKAHEAD_SHARE = 0.85
# A gradient that is this share of its penalty shows that the column is missing from the optimum.
VIOLATING_SHARE = 1 + 1e-13
# A working set that is on its way to this share of the columns takes them all at once.
MOST_OF_THE_COLUMNS = 0.4
# Up to this many rows, the working set's columns are held, so that each product is computed once.
HELD_ROWS = 10_000
# One product takes this many held columns. More run a little faster, and share out worse.
HELD_TOGETHER = 128


def working_set_path(problem: PenalisedProblem, alphas: Sequence[float]) -> Iterator[Optimum]:
    """Yield the optimum at each strength, and end early if the working set grows too large."""
    working, new, done = _WorkingSet(problem), problem.first_columns(), 0
    while done < len(alphas) and len(working.columns) + len(new) <= problem.max_gram_columns:
        working.add(new)
        columns, batch = working.columns, alphas[done : done + CHECKED_TOGETHER]
        coefs = minima(problem, columns, working.quadratic, working.neg_gradient, batch)
        losses, neg_gradients = problem.rows.evaluate_many(problem.criterion, coefs, True)
        for alpha, coef, loss, neg_gradient in zip(
            batch, coefs, losses, neg_gradients, strict=True
        ):
            penalty = problem.unit.times(alpha)
            if len(problem.joining(penalty, neg_gradient, columns, VIOLATING_SHARE)):
                break
            yield problem.with_gap(penalty, coef, float(loss), neg_gradient)
            done += 1
        # A gradient mostly shrinks along with the strength, so its present share of it will hold.
        weakest = problem.unit.times(batch[-1])
        new = problem.joining(weakest, neg_gradients[-1], columns, LOOKAHEAD_SHARE)
        new = np.union1d(new, problem.joining(penalty, neg_gradient, columns, 1.0))
        if done < len(alphas) and _needs_most(problem, penalty, neg_gradient, columns):
            new = np.setdiff1d(np.flatnonzero(problem.usable), columns)


def _needs_most(
    problem: PenalisedProblem, penalty: Penalty, neg_gradient: Floats, columns: Indices
) -> bool:
    """Whether so many columns are still to join that one Gram matrix of all is the quicker way."""
    rows = problem.rows
    most = min(WHOLE_COLUMNS, rows.n, problem.max_gram_columns)
    if not (rows.traits.in_memory and rows.width <= most and len(columns) >= JOINING):
        return False
    wanted = (penalty.strength(neg_gradient) > penalty.absolute) & problem.usable
    wanted[columns] = True
    return bool(wanted.mean() > MOST_OF_THE_COLUMNS)


class _WorkingSet:
    """Some columns in the order that they joined, with the quadratic of the loss on them."""

    def __init__(self, problem: PenalisedProblem) -> None:
        self._problem, self._hessian = problem, np.empty((0, 0))
        self._held: list[Floats] = []
        self.columns, self.neg_gradient = np.empty(0, np.int64), np.empty(0)
        self.quadratic = Quadratic(self._hessian, np.empty(0))

    def add(self, new: Indices) -> None:
        if not len(new):
            return
        problem, rows, self.columns = (
            self._problem,
            self._problem.rows,
            np.append(self.columns, new),
        )
        is_whole = len(self.columns) == problem.usable.sum()
        if rows.traits.dense_is_costly or rows.n > HELD_ROWS or is_whole:
            order = np.argsort(self.columns)
            gram, places = problem.rows_of(self.columns[order]).gram(), np.argsort(order)
            gram *= 2 / rows.total_weight
            self._hessian, self.neg_gradient = gram[np.ix_(places, places)], gram[places, -1]
        else:
            self._add_products(new)
        self.quadratic.grow(self._hessian, len(self.columns))

    def _add_products(self, new: Indices) -> None:
        """Compute only the new columns' products, with one another and with the held columns."""
        rows, size, old = self._problem.rows, len(self.columns), len(self.columns) - len(new)
        X, y, weights = self._problem.dense_columns(new)
        roots = np.sqrt(2 * weights / rows.total_weight)
        if size > len(self._hessian):
            capacity = min(max(2 * size, 512), rows.width, self._problem.max_gram_columns)
            smaller, self._hessian = self._hessian, np.zeros((capacity, capacity))
            self._hessian[:old, :old] = smaller[:old, :old]
        added, held = X * roots[:, None], self._held
        add_products(added.T, self._hessian[old:size, old:size], rows.n_jobs)
        if old:
            n_jobs = rows.n_jobs if old * added.size > WORTH_SHARING else 1
            cross = np.vstack(map_tasks(lambda k: held[k].T @ added, len(held), n_jobs))
            self._hessian[:old, old:size], self._hessian[old:size, :old] = cross, cross.T
        held += np.array_split(added, -(-len(new) // HELD_TOGETHER), axis=1)
        self.neg_gradient = np.append(self.neg_gradient, (y * roots) @ added)
