"""Penalised least squares along a path of strengths, from the Gram matrix of a working set.

The Gram matrix grows with the set, and the solution at one strength starts the next. One pass over
all the columns checks several strengths at once.
"""

from collections.abc import Callable, Iterator, Sequence
from operator import methodcaller
from typing import Any

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Rows
from gradfit.rows.storage import as_dense, is_sparse
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.compiled.threads import map_tasks
from gradfit.solvers.linalg.basis import UNRESOLVED, inverse_root
from gradfit.solvers.linalg.coordinates import Coordinates
from gradfit.solvers.linalg.quadratic import Quadratic
from gradfit.solvers.linalg.tiled import WORTH_SHARING, add_products, tiled_gram
from gradfit.solvers.problem import (
    COORDINATE_COLUMNS,
    FEW_COLUMNS,
    GRAM_COLUMNS,
    JOINING,
    Optimum,
    Problem,
)

# Strengths checked in one pass. More need a larger working set to look that far ahead.
CHECKED_TOGETHER = 8
# The share of its penalty from which a column's pull gets it into the working set.
AHEAD = 0.85
# The share from which it shows that the plane is not the optimum.
BEYOND = 1 + 1e-13
# Columns for which a path takes the whole Gram matrix, if there are more rows than that; and for
# which its folds do, or a working set that is on its way to this share of them.
PATH_COLUMNS, WHOLE_COLUMNS, MOST_SHARE = 1000, 3000, 0.4
# Rows up to which the working set's columns are held, so that each product is computed once.
HELD_ROWS = 10_000
# Held columns in one product. More run a little faster, and share out worse.
HELD_TOGETHER = 128
# On a sparse Gram matrix, the share of the tolerance that is aimed at.
INSIDE = 0.03
# A factorisation takes over after this many sweeps, or as many as cost this many dense products.
SWEEPS, SWEEPS_WORTH = 2000, 30
# The ridge that chooses among the optima of no penalty. More would show in the loss, and less would
# let rounding choose.
TIE_BREAK = 1e-11


sparse_gram = methodcaller("sparse_gram")


def whole_gram_maker(
    rows: Rows, many: bool, ridge: bool, folds: bool
) -> Callable[[Rows], Any] | None:
    """What gives the Gram matrix of these rows or of a fold, if a fit should have all of it."""
    if many and rows.width > COORDINATE_COLUMNS and rows.has_sparse_gram:
        return sparse_gram
    if (
        many
        and ridge
        and rows.is_at_hand
        and PATH_COLUMNS < rows.width <= min(GRAM_COLUMNS, rows.n)
    ):
        return tiled_gram
    many = many or rows.is_dear
    most = WHOLE_COLUMNS if folds and rows.is_at_hand else PATH_COLUMNS
    if rows.width <= FEW_COLUMNS or (many and rows.width <= min(most, rows.n)):
        return methodcaller("gram")
    return None


def planes_from_gram(problem: Problem, gram: Any, alphas: Sequence[float], tol: float) -> Floats:
    """`gram` has the mean products of all the columns and y. Only a sparse one needs `tol`."""
    if is_sparse(gram):
        return _by_coordinates(problem, gram, alphas, tol)
    columns, planes = np.flatnonzero(problem.usable), np.zeros((len(alphas), len(gram) - 1))
    quadratic = Quadratic(2 * gram[np.ix_(columns, columns)], np.zeros(len(columns)))
    pull, unit = 2 * gram[columns, -1], problem.unit.on(columns)
    for plane, alpha in zip(planes, alphas, strict=True):
        penalty = unit.times(alpha) if alpha else _no_penalty(problem, columns, quadratic)
        plane[columns] = quadratic.minimum(pull, penalty)
    return planes


def _no_penalty(problem: Problem, columns: Indices, quadratic: Quadratic) -> Penalty:
    """For a strength of zero, where nothing else would stop a step along a flat direction."""
    penalty, size = problem.unit.on(columns).times(0.0), len(columns)
    if problem.shape.positive or len(inverse_root(quadratic.curvature, floor=UNRESOLVED)) == size:
        return penalty
    is_slope = columns >= problem.rows.has_intercept
    return penalty._replace(squared=TIE_BREAK * is_slope * problem.spreads[columns] ** 2)


def _by_coordinates(problem: Problem, gram: Any, alphas: Sequence[float], tol: float) -> Floats:
    columns, planes = np.flatnonzero(problem.usable), np.zeros((len(alphas), problem.rows.width))
    if not len(columns):
        return planes
    curvature, unit = 2 * gram[:, columns][columns], problem.unit.on(columns)
    coordinates = Coordinates(curvature, True, problem.rows.has_intercept)
    first, small = 2 * as_dense(gram[:, [-1]])[columns, 0], len(columns) <= GRAM_COLUMNS
    coef = before = zero = np.zeros(len(columns))
    sweeps = max(SWEEPS, int(small * len(columns) ** 2 * SWEEPS_WORTH / curvature.nnz))
    for k, alpha in enumerate(alphas):
        pull, penalty, hint, before = (
            first - curvature @ coef,
            unit.times(alpha),
            coef - before,
            coef,
        )
        # The gap charges each pull that is left over about the size of y.
        loss = max(problem.y_size**2 - (first + pull) @ coef / 2, 0)
        stop = INSIDE * tol * loss / ((problem.y_size or 1) * np.sqrt(len(columns))), 0
        coef = coordinates.minimum(pull, penalty, coef, stop, sweeps, zero, hint)
        if coordinates.stalled and small:
            planes[k:] = planes_from_gram(problem, gram.toarray(), alphas[k:], tol)
            break
        planes[k, columns] = coef
    return planes


def survey_gram(gram: Any, planes: Floats) -> tuple[Floats, Floats]:
    """As `Rows.survey`, for the squared loss."""
    products = as_dense(gram[-1:]) - planes @ gram[:-1]
    losses = products[:, -1] - np.einsum("ij,ij->i", products[:, :-1], planes)
    return np.maximum(losses, 0), 2 * products[:, :-1]


class _WorkingSet:
    """Some columns in the order that they joined, with the quadratic of the loss on them."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._rows = problem, problem.rows
        self.columns, self.pull = np.empty(0, np.int64), np.empty(0)
        self._held: list[Floats] = []
        self._curvature = np.empty((0, 0))
        self.quadratic = Quadratic(self._curvature, np.empty(0))

    def add(self, new: Indices) -> None:
        rows, old, size = self._rows, len(self.columns), len(self.columns) + len(new)
        self.columns = np.append(self.columns, new)
        if not len(new):
            return
        if rows.is_sparse or rows.n > HELD_ROWS or size == self._problem.usable.sum():
            order = np.argsort(self.columns)
            gram, back = self._problem.rows_of(self.columns[order]).gram(), np.argsort(order)
            gram *= 2 / rows.total_weight
            self._curvature, self.pull = gram[np.ix_(back, back)], gram[back, -1]
        else:
            self._hold(new, old, size)
        self.quadratic.grow(self._curvature, size)

    def _hold(self, new: Indices, old: int, size: int) -> None:
        rows, (X, y, weights) = self._rows, self._problem.dense_columns(new)
        roots = np.sqrt(2 * weights / rows.total_weight)
        if size > len(self._curvature):
            room = min(max(2 * size, 512), rows.width, self._problem.most_in_gram)
            curvature, self._curvature = self._curvature, np.zeros((room, room))
            self._curvature[:old, :old] = curvature[:old, :old]
        added = X * roots[:, None]
        add_products(added.T, self._curvature[old:size, old:size], rows.n_jobs)
        if old:
            parts, shared = self._held, old * added.size > WORTH_SHARING
            products = map_tasks(
                lambda k: parts[k].T @ added, len(parts), rows.n_jobs if shared else 1
            )
            self._curvature[:old, old:size] = np.vstack(products)
            self._curvature[old:size, :old] = self._curvature[:old, old:size].T
        self._held += np.array_split(added, -(-len(new) // HELD_TOGETHER), axis=1)
        self.pull = np.append(self.pull, (y * roots) @ added)


def squared_path(problem: Problem, alphas: Sequence[float]) -> Iterator[Optimum]:
    """The optimum at each strength. It ends early if the working set grows too large."""
    working, done = _WorkingSet(problem), 0
    new = problem.first_columns()
    while done < len(alphas) and len(working.columns) + len(new) <= problem.most_in_gram:
        working.add(new)
        columns, unit = working.columns, problem.unit.on(working.columns)
        some = alphas[done : done + CHECKED_TOGETHER]
        penalties = (
            unit.times(alpha) if alpha else _no_penalty(problem, columns, working.quadratic)
            for alpha in some
        )
        minima = (working.quadratic.minimum(working.pull, own) for own in penalties)
        planes = np.array([problem.spread_out(coef, columns) for coef in minima])
        losses, pulls = problem.rows.survey(problem.criterion, planes, True)
        for alpha, coef, loss, pull in zip(some, planes, losses, pulls, strict=True):
            penalty = problem.unit.times(alpha)
            if len(problem.joining(penalty, pull, columns, BEYOND)):
                break
            yield problem.judged(penalty, coef, float(loss), pull)
            done += 1
        # A pull mostly shrinks along with the strength, so its present share of it will hold.
        new = problem.joining(problem.unit.times(some[-1]), pulls[-1], columns, AHEAD)
        new = np.union1d(new, problem.joining(penalty, pull, columns, 1.0))
        if done < len(alphas) and _needs_most(problem, penalty, pull, columns):
            new = np.setdiff1d(np.flatnonzero(problem.usable), columns)


def _needs_most(problem: Problem, penalty: Penalty, pull: Floats, columns: Indices) -> bool:
    """Whether so many columns still pull that one Gram matrix of all is the quicker way."""
    rows = problem.rows
    if not (rows.is_at_hand and rows.width <= min(WHOLE_COLUMNS, rows.n, problem.most_in_gram)):
        return False
    wanted = (penalty.strength(pull) > penalty.absolute) & problem.usable
    wanted[columns] = True
    return len(columns) >= JOINING and bool(wanted.mean() > MOST_SHARE)
