"""An exact quantile from one program that has all the rows.

That is the quickest way for few rows. It also is for a wide sparse design, where an interior-point
step costs about as much as a pass, so that collapsing rows gains nothing.
"""

from collections.abc import Iterator

import numpy as np
lazy from scipy import sparse

from gradfit.penalty import Penalty
from gradfit.rows import Rows, Subset
from gradfit.rows.subset import SparseX
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import Basis
from gradfit.solvers.linalg.cholesky import inverse_root
from gradfit.solvers.quantile.certificate import Candidate
from gradfit.solvers.quantile.finish import by_simplex
from gradfit.solvers.quantile.interior_point import by_interior_point
from gradfit.solvers.quantile.null_space import by_null_space
from gradfit.solvers.quantile.program import (
    PrimalDual,
    Program,
    QuantileProblem,
    rescaled,
    unit_scales,
)
from gradfit.solvers.quantile.uniqueness import flat_directions

# Above this condition number, a sparse design's filled columns are made orthogonal to the others.
# That costs one more factorisation, and keeps the last normal matrices from being singular.
ORTHOGONALISED = 1e3
# A column counts as filled from this share of the rows. A lower one would cost sparsity.
FILLED = 0.25


def solve_dense(problem: QuantileProblem, held: Subset) -> Iterator[Candidate]:
    """Try the quick methods and then the sure one, on rows that are held in the problem's basis."""
    zero, start = np.zeros(len(problem.transform)), problem.cold_start
    program = Program(held, problem.quantile, zero, zero, None, problem.rows.n_jobs)
    for method in by_simplex, by_null_space, by_interior_point:
        if found := method(program, start):
            yield _candidate(program, found, found.coef @ problem.transform, problem.transform)


def _candidate(
    program: Program, found: PrimalDual, coef: Floats, transform: Floats | SparseX
) -> Candidate:
    """The program has the columns `transform @ x`, and `coef` is its solution for x."""

    def flat() -> Floats:
        return flat_directions(program.rows.X, found, program.quantile) @ transform

    return Candidate(coef, program.rows.positions, found.duals, flat=flat)


def solve_penalised(rows: Rows, quantile: float, penalty: Penalty) -> Candidate:
    """Solve on dense or sparse columns, with no p × p transform."""
    held, zero = rows.materialise(), np.zeros(rows.width)
    scales = unit_scales(np.sqrt(held.weights @ (held.X * held.X) / rows.total_weight))
    if isinstance(held.X, np.ndarray):
        held.X[:] *= scales
    else:
        held = Subset(held.table, sparse_X=(held.X * scales).tocsr())
    program = Program(held, quantile, zero, zero, rescaled(penalty, scales), rows.n_jobs)
    found = by_interior_point(program, zero)
    return Candidate(found.coef * scales + 0.0, held.positions, found.duals)


def solve_sparse(rows: Rows, basis: Basis, quantile: float) -> Candidate:
    """Solve for the step from least squares, on columns that are independent and still sparse."""
    held, start = rows.materialise(), basis.projection @ basis.transform
    transform = _sparse_transform(held.X, basis)
    held.y[:] -= held.X @ start
    held = Subset(held.table, sparse_X=(held.X @ transform).sorted_indices())
    zero = np.zeros(transform.shape[1])
    program = Program(held, quantile, zero, zero, None, rows.n_jobs)
    found = by_interior_point(program, zero)
    return _candidate(program, found, start + transform @ found.coef, transform.T)


def _sparse_transform(X: sparse.csr_array, basis: Basis) -> sparse.csr_array:
    """Return a sparse T for which the columns of `X @ T` are independent and have unit size."""
    columns = np.flatnonzero(~basis.redundant)
    scaling = sparse.diags_array(unit_scales(basis.sizes), format="csc")
    if basis.gram is not None and basis.condition > ORTHOGONALISED:
        filled = np.bincount(X.indices, minlength=X.shape[1])[columns] > FILLED * X.shape[0]
        kept, order = columns[~filled], np.append(columns[~filled], columns[filled])
        root = inverse_root(basis.gram[np.ix_(order, order)])
        if len(kept) < len(root) == len(order):
            orthogonal = np.zeros((X.shape[1], filled.sum()))
            orthogonal[order] = root[len(kept) :].T
            return sparse.hstack([scaling[:, kept], sparse.csc_array(orthogonal)], format="csr")
    return scaling[:, columns].tocsr()
