"""The within transformation: the columns and y less their least-squares fit on the effects.

Least squares on these rows has the slopes and residuals of the whole model (Frisch, Waugh and
Lovell). Every other loss starts from it, and takes from it which slopes can be fitted at all.
"""

from dataclasses import dataclass

import numpy as np

from gradfit.rows import DenseRows
from gradfit.rows.local import LocalRows
from gradfit.runtime.arrays import Flags, Floats
from gradfit.solvers.effects.projection import Projected, Projection
from gradfit.solvers.linalg.basis import RAW_ROUNDING, find_basis

# The columns are projected a second time if a combination of them shrank by more than this factor.
# That takes the error of the first projection down to rounding.
SHRINKAGE = 1e3
# A combination is redundant if it is within this many roundings of its raw terms.
ROUNDINGS = 30


@dataclass(frozen=True)
class Within:
    rows: DenseRows  # Each redundant column is exactly zero, as is a y that the effects span.
    projected: Projected  # The rows share its residuals, which have y last.
    sizes: Floats  # These are the root mean squares of the raw columns and y.
    spanned: Flags  # The effects alone span these columns.

    def effects_at(self, coef: Floats) -> list[Floats]:
        """Return the effects that go with these slopes in least squares."""
        return [levels[-1] - coef @ levels[:-1] for levels in self.projected.levels]

    def error_at(self, coef: Floats) -> float:
        """Estimate how much mean square those effects still leave to be explained."""
        sizes = np.sqrt(self.projected.errors / self.rows.total_weight)
        return float(sizes[-1] + np.abs(coef) @ sizes[:-1]) ** 2


def within(rows: LocalRows, projection: Projection) -> Within:
    columns, y, weights = rows.arrays()
    sizes = np.sqrt(rows.column_stats().mean_squares)
    if not np.isfinite(sizes.sum()):
        rows.refuse_non_finite()
    projected = projection.of([*columns, y])
    values, shrunk = projected.residuals, _rows_of(rows, projected.residuals, weights)
    spanned = np.zeros(len(values), bool)
    if not _has_kept_its_size(shrunk, sizes):
        again = projection.of(list(values))
        values = again.residuals
        sums = [
            first + second for first, second in zip(projected.levels, again.levels, strict=True)
        ]
        projected, shrunk = Projected(values, sums, again.errors), _rows_of(rows, values, weights)
        left = np.sqrt(shrunk.column_stats().mean_squares)
        values[spanned := left <= ROUNDINGS * RAW_ROUNDING * sizes] = 0
        judged = shrunk.recentred(shrunk.centres, 0.0)
        judged.centres = ROUNDINGS * sizes[:-1]  # The centres set what counts as rounding.
        if rows.width:
            values[:-1][find_basis(judged).redundant] = 0
    return Within(shrunk, projected, sizes, spanned[:-1])


def _rows_of(rows: LocalRows, values: Floats, weights: Floats | None) -> DenseRows:
    X, y = values[:-1].T, values[-1]
    return DenseRows(X, y, weights, labels=rows.labels, names=rows.names, n_jobs=rows.n_jobs)


def _has_kept_its_size(rows: DenseRows, sizes: Floats) -> bool:
    """Tell whether every combination of the columns and y is large beside its raw terms."""
    gram = rows.gram() / rows.total_weight
    if not (sizes > 0).all() or not np.isfinite(gram).all():
        return False
    return bool(np.linalg.eigvalsh(gram / np.outer(sizes, sizes))[0] > SHRINKAGE**-2)
