"""An exact quantile of a wide sparse design: the interior-point method on all the rows.

A step costs about as much as a pass, so there is nothing to gain by collapsing rows.
"""

from typing import Any

import numpy as np
from scipy import sparse

from gradfit.penalty import Penalty
from gradfit.rows import Rows
from gradfit.rows.sparse import SparseSubset
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.threads import serial_blas
from gradfit.solvers.linalg.basis import Basis, inverse_root
from gradfit.solvers.quantile.any_matrix import by_any_matrix
from gradfit.solvers.quantile.balance import balanced
from gradfit.solvers.quantile.certificate import Proof, certify
from gradfit.solvers.quantile.collapse import Answer
from gradfit.solvers.quantile.lockstep import run_alone

# Above this condition number, the filled columns are made orthogonal to the others. That costs one
# more factorisation, and keeps the last normal matrices from being singular to rounding.
ILL_CONDITIONED = 1e3
# A column counts as filled from this share of the rows. A lower one would cost sparsity.
FILLED = 0.25


def sparse_quantile(
    rows: Rows, basis: Basis, quantile: float, start: Floats, tol: float
) -> tuple[Floats, Proof]:
    whole = rows.sample(rows.n, 0)
    residuals, (transform, sizes) = whole.y - whole.X @ start, _working_columns(whole.X, basis)
    if transform.shape[1] < rows.width or transform.nnz > rows.width:
        whole = SparseSubset(whole.table, (whole.X @ transform).sorted_indices())
    zero = np.zeros(len(sizes))
    none = Penalty(zero, zero, zero > 0)
    with serial_blas():
        step, duals, _ = by_any_matrix(
            whole, residuals, quantile, sizes, none, zero, zero, rows.n_jobs
        )
        coef = start + transform @ step
        answer = Answer.with_no_band(coef, whole.positions, duals)
        check = run_alone(rows, answer.checked(quantile))
        proof = run_alone(rows, certify(basis, quantile, answer._replace(check=check), tol))
        if proof.excess <= tol / 2 * proof.loss:
            return coef, proof
        residuals, imbalance = residuals - whole.X @ step, check.imbalance @ transform
        duals = balanced(whole.X, residuals, whole.weights, duals, imbalance, quantile, rows.n_jobs)
    better = run_alone(rows, certify(basis, quantile, answer._replace(duals=duals), tol))
    return coef, better if better.excess < proof.excess else proof


def _working_columns(X: Any, basis: Basis) -> tuple[Any, Floats]:
    """A sparse T for which `X @ T` has independent columns, and their root mean squares."""
    columns = np.flatnonzero(~basis.redundant)
    identity = sparse.eye_array(X.shape[1], format="csc")
    if basis.gram is not None and basis.condition > ILL_CONDITIONED:
        filled = np.bincount(X.indices, minlength=X.shape[1])[columns] > FILLED * X.shape[0]
        kept, order = columns[~filled], np.append(columns[~filled], columns[filled])
        root = inverse_root(basis.gram[np.ix_(order, order)])
        if len(kept) < len(root) == len(order):
            lines = identity[:, order] @ sparse.csc_array(root[len(kept) :].T)
            sizes = np.append(basis.sizes[kept], np.ones(filled.sum()))
            return sparse.hstack([identity[:, kept], lines], format="csr"), sizes
    return identity[:, columns].tocsr(), basis.sizes[columns]
