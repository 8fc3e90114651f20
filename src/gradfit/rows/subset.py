"""Rows that have been copied into memory, in the layout that the kernels read and write."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from scipy import sparse

from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.frequencies import each_of, size_of

# A subset's table has these columns after those of the design.
Y, WEIGHTS, NOISE, POSITIONS, RESIDUALS, BANDWIDTHS, UNCERTAINTIES = range(-7, 0)
EXTRA_COLUMNS = 7

# A dataclass evaluates its annotations, so only an alias keeps the import of SciPy lazy.
type SparseX = sparse.csr_array


@dataclass(frozen=True)
class Subset:
    """Some rows in one table. A sparse design is kept beside the table rather than in it."""

    table: Floats
    labels: tuple[Indices, ...] = ()  # The rows of a band or of a dual check come without labels.
    sparse_X: SparseX | None = None
    frequencies: Floats | None = None  # The rows of a band get these from `Rows.counted`.

    @classmethod
    def empty(cls, n: int, width: int) -> Self:
        return cls(np.empty((n, width + EXTRA_COLUMNS)))

    def __len__(self) -> int:
        return len(self.table)

    @property
    def X(self) -> Floats | SparseX:
        return self.table[:, :Y] if self.sparse_X is None else self.sparse_X

    @property
    def y(self) -> Floats:
        return self.table[:, Y]

    @property
    def weights(self) -> Floats:
        return self.table[:, WEIGHTS]

    @property
    def observations(self) -> int:
        return size_of(len(self), self.frequencies)

    @property
    def single_weights(self) -> Floats:
        """The weight of one of each row's observations."""
        return each_of(self.weights, self.frequencies)

    @property
    def squared_weights(self) -> Floats:
        """The sum of the squared weights of each row's observations, which a squared score gets."""
        return self.weights * self.single_weights

    @property
    def noise(self) -> Floats:
        """A number in (-1, 1) that stays with the row, for breaking ties."""
        return self.table[:, NOISE]

    @property
    def positions(self) -> Indices:
        return self.table[:, POSITIONS].astype(np.int64)

    @property
    def units(self) -> Indices:
        """The first label of each row, or its position if there are no labels."""
        return self.labels[0] if self.labels else self.positions

    @property
    def residuals(self) -> Floats:
        """The jittered residuals at a band's coefficients, after a band query or a dual check."""
        return self.table[:, RESIDUALS]

    @property
    def bandwidths(self) -> Floats:
        """The band's width at each row, after a band query."""
        return self.table[:, BANDWIDTHS]

    @property
    def uncertainties(self) -> Floats:
        """The value of ‖probes @ x‖ at each row, after a band query."""
        return self.table[:, UNCERTAINTIES]
