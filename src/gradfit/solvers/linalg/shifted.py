"""Solutions of (A + shift × I) x = b for many shifts at once, where A is positive semidefinite.

A shift leaves the Krylov space as it is, so one run of Lanczos's method serves them all (Frommer
and Maass 1999). If that is slow to converge, an eigendecomposition does.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from gradfit.runtime.arrays import Floats

# Eigenvalues are only accurate relative to the largest, so the shifted ones must span less.
WIDEST_RANGE = 1e9
# From this many shifts, one eigendecomposition is quicker than a solve for each.
MANY_SHIFTS = 8
# An eigendecomposition costs as much as this many steps for each row of A. If A has fewer rows than
# the second number, it is quicker than any steps.
STEPS_WORTH, SMALL = 1 / 3, 200
# With no matrix to fall back on, these limit the steps and the values in their directions.
MAX_STEPS, HELD_VALUES = 1000, 30_000_000

# A stopping rule takes the squared residual of a solution, and its product with b.
type StoppingRule = Callable[[float, float], bool]


class Shifted:
    """`product` applies A, and `whole` forms it if that can be done. Work is kept between calls."""

    def __init__(
        self, product: Callable[[Floats], Floats], right: Floats, whole: Callable[[], Floats] | None
    ) -> None:
        self._product, self._right, self._whole = product, right, whole
        size = len(right)
        most = int(STEPS_WORTH * size) if whole else min(MAX_STEPS, HELD_VALUES // size + 1)
        self._directions = np.empty((0 if whole and size < SMALL else most, size))
        self._next = right
        self._diagonal: list[float] = []
        self._lengths = [_length(right)]

    def solutions(self, shifts: Sequence[float], enough: StoppingRule) -> Floats | None:
        """Return a solution for each shift, or None if rounding would spoil them.

        With no `whole`, they are as near as the steps allow.
        """
        if not self._lengths[0]:
            return np.zeros((len(shifts), len(self._right)))
        few = self._whole is not None and len(shifts) < MANY_SHIFTS and not self._diagonal
        most = len(self._directions) // (MANY_SHIFTS if few else 1)
        count, done = self._steps(min(shifts), enough, most)
        if done or self._whole is None:
            off_diagonal = np.diag(self._lengths[1:count], -1)
            values, vectors = np.linalg.eigh(np.diag(self._diagonal[:count]) + off_diagonal)
            mixes = _spectral(values, vectors, self._lengths[0] * vectors[0], shifts)
            return None if mixes is None else mixes @ self._directions[:count]
        if not few:
            values, vectors = self._decomposition
            return _spectral(values, vectors, self._right @ vectors, shifts)
        matrix = self._whole()
        if matrix.trace() > WIDEST_RANGE * min(shifts):
            return None
        ones = np.eye(len(matrix))
        return np.array([np.linalg.solve(matrix + shift * ones, self._right) for shift in shifts])

    @cached_property
    def _decomposition(self) -> tuple[Floats, Floats]:
        assert self._whole is not None
        return np.linalg.eigh(self._whole())

    def _steps(self, shift: float, enough: StoppingRule, most: int) -> tuple[int, bool]:
        """Return the steps taken for this shift, and whether they were enough.

        The residual follows from the recurrences of conjugate gradients.
        """
        square, energy, pivot = self._lengths[0] ** 2, 0.0, np.inf
        for k in range(most):
            if k == len(self._diagonal):
                self._extend(k)
            pivot = self._diagonal[k] + shift - self._lengths[k] * (self._lengths[k] / pivot)
            if not pivot > 0:
                return k + 1, False
            energy, square = energy + square / pivot, square * (self._lengths[k + 1] / pivot) ** 2
            if not square or enough(square, energy):
                return k + 1, True
        return most, False

    def _extend(self, k: int) -> None:
        directions = self._directions
        new = self._product(np.divide(self._next, self._lengths[k], out=directions[k]))
        if k:
            new -= self._lengths[k] * directions[k - 1]
        self._diagonal.append(float(directions[k] @ new))
        new -= self._diagonal[k] * directions[k]
        if self._whole:  # Reorthogonalising is cheap next to a dense product, and saves steps.
            new -= (directions[: k + 1] @ new) @ directions[: k + 1]
        self._next = new
        self._lengths.append(_length(new))


def _length(vector: Floats) -> float:
    """Return the Euclidean length, with no square that could overflow."""
    largest = float(np.abs(vector).max())
    return largest and largest * float(np.linalg.norm(vector / largest))


def _spectral(
    values: Floats, vectors: Floats, parts: Floats, shifts: Sequence[float]
) -> Floats | None:
    if not values[-1] <= WIDEST_RANGE * (values[0] + min(shifts)):
        return None
    return (parts / np.add.outer(shifts, values)) @ vectors.T
