"""The within transformation: the columns and y less their least-squares fit on the effects.

Least squares on these rows has the slopes and residuals of the whole model (Frisch, Waugh and
Lovell). Every other loss starts from it, and takes from it which slopes can be fitted at all.
"""

from dataclasses import dataclass, replace

import numpy as np

from gradfit.rows import DenseRows
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Floats
from gradfit.solvers.effects.projection import Projected, Projection
from gradfit.solvers.linalg.basis import RAW_ROUNDING, Basis, basis_from, find_basis
from gradfit.solvers.solve import checked_stats

# The columns are projected a second time if a combination of them shrank by more than this factor.
# That takes the error of the first projection down to rounding.
SHRINKAGE = 1e3
# A combination is redundant if it is within this many roundings of its raw terms.
ROUNDINGS = 30


@dataclass(frozen=True)
class Within:
    rows: DenseRows  # A column that the effects span is exactly zero, and so is such a y.
    projected: Projected  # The rows share its residuals, which have y last.
    sizes: Floats  # These are the root mean squares of the raw columns and y.
    basis: Basis

    def error_at(self, coef: Floats) -> float:
        """Estimate how much mean square the effects have still to explain, at these slopes."""
        sizes = np.sqrt(self.projected.errors / self.rows.total_weight)
        return float(sizes[-1] + np.abs(coef) @ sizes[:-1]) ** 2


def within(rows: LocalRows, projection: Projection) -> Within:
    (columns, y, _), sizes = rows.arrays(), np.sqrt(checked_stats(rows).mean_squares)
    projected = projection.of([*columns, y])
    shrunk = _rows_of(rows, projected.residuals)
    gram = shrunk.gram() / shrunk.total_weight
    if sizes.all() and np.linalg.eigvalsh(gram / np.outer(sizes, sizes))[0] > SHRINKAGE**-2:
        return Within(shrunk, projected, sizes, basis_from(shrunk, gram))

    values, corrections, errors = projection.of(list(projected.residuals))
    levels = [first + second for first, second in zip(projected.levels, corrections, strict=True)]
    shrunk, judged = _rows_of(rows, values), _rows_of(rows, values)
    values[np.sqrt(shrunk.column_stats().mean_squares) <= ROUNDINGS * RAW_ROUNDING * sizes] = 0
    judged.centres = ROUNDINGS * sizes[:-1]  # The centres set what counts as rounding.
    basis = replace(find_basis(judged), rows=shrunk)
    return Within(shrunk, Projected(values, levels, errors), sizes, basis)


def _rows_of(rows: LocalRows, values: Floats) -> DenseRows:
    X, y = values[:-1].T, values[-1]
    return DenseRows(X, y, rows.weights, **rows.beside | {"names": rows.names})
