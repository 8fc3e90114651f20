"""The normal equations that are left once the largest effect is eliminated.

    [ L   B ] [ nodes  ]        L is a graph Laplacian, and A is small and dense.
    [ B'  A ] [ border ]

A is eliminated too, and conjugate gradients solve for the nodes. They are preconditioned by M, an
approximate Cholesky factorisation of L (Kyng and Sachdeva 2016; Gao, Kyng and Spielman 2023).
With Z close to L⁻¹B, the inverse of L − BA⁻¹B' is about M⁻¹ + ZS⁻¹Z', where S is the Gram matrix
of the border's columns less their fit Z on the nodes. As a Gram matrix, S is never indefinite.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats, aligned_zeros
from gradfit.runtime.compiled.simd import LANES
from gradfit.runtime.threads import map_blocks, map_tasks
from gradfit.solvers.effects.elimination import eliminated
from gradfit.solvers.effects.kernels import elimination, laplacian
from gradfit.solvers.effects.kernels.laplacian import Factor, Stars
from gradfit.solvers.effects.layout import Layout
from gradfit.solvers.linalg.cholesky import Cholesky, cholesky

# Conjugate gradients stop once the error's squared energy norm is this share of the solution's.
SQUARED_TOLERANCE = 1e-20
# One large effect in the graph takes some 20 iterations. Several may take thousands.
MAX_ITERATIONS = 10_000
# This share of its weight is added to each column's diagonal, to still the flat directions that
# redundant levels leave. It must be well above the rounding in the sums.
DAMPING = 1e-13
# A star costs as much as reading this many values.
STAR_COST = 20
# A factor starts with room for this many entries for each cell.
FILL = 8


class Solutions(NamedTuple):
    values: Floats  # This has a row for each right-hand side.
    errors: Floats  # Each is about the weighted sum of squares that is still to be explained.


class ReducedEquations:
    """The equations at these weights of the sorted rows, whose border ends with the columns of X.

    `unexplained` is roughly the least share of a border column that the nodes leave unexplained. Z
    has to be that accurate to help.
    """

    def __init__(
        self,
        layout: Layout,
        X: Floats,
        weights: Floats,
        n_jobs: int | None,
        unexplained: float = 1.0,
    ) -> None:
        graph, self._n_jobs = layout.graph, n_jobs
        self._numbers = graph.numbers
        corner, cross, sizes, (_, cell_weights, self.reciprocals) = eliminated(
            layout, X, weights, n_jobs
        )
        corner[np.diag_indices_from(corner)] += DAMPING * sizes
        floors = DAMPING / 10 * sizes
        self._corner, self._cross = cholesky(corner, floors, n_jobs), cross
        if not layout.n_nodes:
            return
        nodes, ground = graph.groups.nodes, np.zeros(graph.size)
        for column in nodes.T:
            ground += DAMPING * np.bincount(column, cell_weights, len(ground))
        heaviest, reciprocals = elimination.weigh_stars(graph.star_starts, cell_weights)
        self._stars = Stars(
            graph.star_starts, nodes, graph.hubs, cell_weights, heaviest, reciprocals, ground
        )
        self._factor = _factorised(self._stars)
        fit = partial(_conjugate_gradients, self._laplacian, self._factor_solve, share=unexplained)
        self._fits = fits = self._in_lanes(fit if unexplained < 1 else self._factor_solve, cross)
        left = cross - self._in_lanes(self._laplacian, fits)
        gram = corner - cross.T @ fits - fits.T @ left
        self._schur = cholesky(gram, floors, n_jobs)

    def solve(self, rights: Floats, goal: float = 0.0) -> Solutions:
        """Solve for each row of `rights`, until its error is rounding or is under `goal`."""
        count, values = len(self._numbers), np.empty_like(rights)
        of_border, errors = rights[:, count:].T, np.zeros(len(rights))
        if count:
            right = self._cross @ -_solve(self._corner, of_border)
            right[self._numbers] += rights[:, :count].T
            iterate = partial(_conjugate_gradients, self._multiply, self._precondition, goal=goal)
            of_nodes = self._in_lanes(iterate, right)
            if not goal:
                left = right - self._in_lanes(self._multiply, of_nodes)
                errors = np.abs(np.vecdot(left.T, self._in_lanes(self._precondition, left).T))
            values[:, :count] = of_nodes[self._numbers].T
            of_border = of_border - self._cross.T @ of_nodes
        values[:, count:] = _solve(self._corner, of_border).T
        return Solutions(values, errors)

    def _multiply(self, vector: Floats) -> Floats:
        return self._laplacian(vector) - self._cross @ _solve(self._corner, self._cross.T @ vector)

    def _precondition(self, vector: Floats) -> Floats:
        return self._factor_solve(vector) + self._fits @ _solve(self._schur, self._fits.T @ vector)

    def _laplacian(self, vector: Floats) -> Floats:
        stars = self._stars

        def work(start: int, stop: int) -> Floats:
            laplacian.multiply(stars, start, stop, vector, part := aligned_zeros(*vector.shape))
            return part

        # Lanes have the threads already.
        count, least = len(stars.heaviest), len(vector) if vector.ndim == 1 else len(stars.nodes)
        first, *rest = map_blocks(work, count, STAR_COST, self._n_jobs, max(least, 1))
        return sum(rest, first)

    def _factor_solve(self, vector: Floats) -> Floats:
        solution = aligned_zeros(*vector.shape)
        solution[:] = vector
        laplacian.solve_factored(self._factor, solution)
        return solution

    def _in_lanes(self, work: Callable[[Floats], Floats], columns: Floats) -> Floats:
        """Apply `work` to a lone column, or to `LANES` columns at a time."""
        if columns.shape[1] == 1:
            return work(columns[:, 0].copy())[:, None]
        out = np.empty(columns.shape)

        def run(k: int) -> None:
            some, lanes = slice(k * LANES, (k + 1) * LANES), aligned_zeros(len(columns), LANES)
            count = columns[:, some].shape[1]
            lanes[:, :count] = columns[:, some]
            out[:, some] = work(lanes)[:, :count]

        map_tasks(run, -(-columns.shape[1] // LANES), self._n_jobs)
        return out


def _conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    right: Floats,
    goal: float = 0.0,
    share: float = SQUARED_TOLERANCE,
) -> Floats:
    """Solve for one vector, or for several side by side, to an error of `goal` or of this share."""
    solution, left = aligned_zeros(*right.shape), aligned_zeros(*right.shape)
    left[:] = right
    direction = precondition(left)
    energy = _dots(left, direction)
    enough = np.maximum(goal, share * energy)
    for _ in range(MAX_ITERATIONS):
        if not (is_active := energy > enough).any():
            break
        change = multiply(direction)
        curvature = _dots(direction, change)
        is_active &= curvature > 0  # Only rounding is left in any other direction.
        step = is_active * energy / np.where(is_active, curvature, 1)
        laplacian.combine(solution, step, direction, solution)
        laplacian.combine(left, -step, change, left)
        guess, before = precondition(left), np.where(is_active, energy, 1)
        energy = is_active * _dots(left, guess)
        laplacian.combine(guess, energy / before, direction, direction)
    return solution


def _factorised(stars: Stars) -> Factor:
    size, room = len(stars.ground), FILL * stars.nodes.size + 1
    while True:
        entries = np.empty(room, np.uint32), np.empty(room)
        factor = Factor(np.empty(size + 1, np.int64), *entries, np.empty(size))
        if laplacian.factorise(stars, factor):
            return factor
        room *= 4


def _solve(factor: Cholesky, right: Floats) -> Floats:
    if right.ndim == 1:
        return factor.solve(right)
    return np.array([factor.solve(column) for column in right.T]).reshape(right.T.shape).T


def _dots(left: Floats, right: Floats) -> Floats:
    """Return an array whose one entry is the inner product, or that of each lane."""
    laplacian.dot(left, right, product := np.zeros((1, *left.shape[1:])))
    return product
