"""One quantile of some rows, and the coordinates in which their programs are posed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Rows, Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.linalg.basis import Basis
from gradfit.solvers.quantile.program import Program, rescaled, unit_scales


@dataclass(frozen=True)
class QuantileProblem:
    """A program has the columns `transform @ x`, and the coefficients `coef @ inverse`.

    Without a penalty those columns are orthonormal. A penalty refers to single columns, and can
    prefer a redundant one, so under a penalty the columns are only rescaled.
    """

    rows: Rows
    basis: Basis
    quantile: float
    penalty: Penalty | None = None  # It is added to the summed loss.
    columns: Indices | None = None  # If it is given, only these move, and the basis is theirs.

    @cached_property
    def transform(self) -> Floats:
        return self.basis.transform if self.penalty is None else self._diagonal(self._scales)

    @cached_property
    def inverse(self) -> Floats:
        return self.basis.inverse if self.penalty is None else self._diagonal(1 / self._scales).T

    @cached_property
    def gram(self) -> Floats:
        """The mean products of a program's columns."""
        if self.penalty is None or self.basis.gram is None:
            return np.eye(self.basis.rank)
        return self.basis.gram[:-1, :-1] * np.outer(self._scales, self._scales)

    @property
    def cold_start(self) -> Floats:
        """A program's coefficients to start from: least squares, or zeros under a penalty."""
        return self.basis.projection if self.penalty is None else np.zeros(len(self.basis.sizes))

    @cached_property
    def program_penalty(self) -> Penalty | None:
        return self.penalty and rescaled(self.penalty.on(self._moving), self._scales)

    def program(self, rows: Subset, origin: Floats, linear: Floats, share: float = 1.0) -> Program:
        """Pose the step from `origin` on transformed rows, which have a `share` of the weight."""
        penalty = self.program_penalty and self.program_penalty.times(share)
        linear, origin = self.transform @ linear, origin @ self.inverse
        return Program(rows, self.quantile, linear, origin, penalty, self.rows.n_jobs)

    @property
    def _moving(self) -> Indices:
        return np.arange(self.rows.width) if self.columns is None else self.columns

    @property
    def _scales(self) -> Floats:
        return unit_scales(self.basis.sizes)

    def _diagonal(self, values: Floats) -> Floats:
        matrix = np.zeros((len(values), self.rows.width))
        matrix[np.arange(len(values)), self._moving] = values
        return matrix
