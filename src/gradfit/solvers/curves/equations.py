"""The penalised normal equations, in which the levels of one large category are a diagonal block.

Those levels are eliminated first, so only the other coordinates need a dense factorisation.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.cholesky import inverse_root

# This share is added to the diagonal, so that a column with no rows in a sample stays put.
RIDGE = 1e-12


class Gram(NamedTuple):
    """A symmetric matrix, whose last coordinates are the levels."""

    dense: Floats
    cross: Floats  # This has a column for each level.
    levels: Floats  # This is the diagonal of the levels' own block.

    def diagonal(self) -> Floats:
        return np.append(self.dense.diagonal(), self.levels)

    def times(self, values: Floats) -> Floats:
        """Multiply by a matrix."""
        upper, lower = np.split(values, [len(self.dense)])
        first = self.dense @ upper + self.cross @ lower
        return np.vstack([first, self.cross.T @ upper + self.levels[:, None] * lower])

    def square(self, values: Floats, places: slice) -> float:
        """Return the quadratic form of one term's coordinates."""
        if places.start >= len(self.dense):
            return float(self.levels @ values**2)
        return float(values @ self.dense[places, places] @ values)

    def plus(self, share: float, other: Gram) -> Gram:
        return Gram(*(own + share * more for own, more in zip(self, other, strict=True)))


class Factor:
    """The inverse of a Gram matrix plus a diagonal `precision`."""

    def __init__(self, gram: Gram, precision: Floats) -> None:
        size, diagonal = len(gram.dense), gram.diagonal() + precision
        self.precision, self._pivots = precision, diagonal[size:]
        self._eliminated = gram.cross / self._pivots
        matrix = gram.dense - self._eliminated @ gram.cross.T
        ridge = RIDGE * np.maximum(diagonal, gram.dense.diagonal()[:1].sum() * (precision == 0))
        matrix[np.diag_indices(size)] += (precision + ridge)[:size]
        self.root = inverse_root(matrix)  # The dense block of the inverse is root.T @ root.

    def solve(self, values: Floats) -> Floats:
        """Multiply a vector or a matrix by the inverse."""
        size = self.root.shape[1]
        upper, lower = values[:size], values[size:]
        upper = self.root.T @ (self.root @ (upper - self._eliminated @ lower))
        return np.concatenate([upper, (lower.T / self._pivots).T - self._eliminated.T @ upper])

    @cached_property
    def variances(self) -> Floats:
        """This is the diagonal of the inverse."""
        through = self.root @ self._eliminated
        dense = np.einsum("ij,ij->j", self.root, self.root)
        return np.append(dense, 1 / self._pivots + np.einsum("ij,ij->j", through, through))

    @cached_property
    def df(self) -> Floats:
        """Each coordinate has this share of a degree of freedom."""
        return (1 - self.precision * self.variances).clip(0, 1)
