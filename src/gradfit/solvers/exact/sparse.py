"""An exact quantile of a wide sparse design: the interior-point method on all the rows.

A step costs about as much as a pass, so there is nothing to gain by collapsing rows.
"""

import numpy as np

from gradfit.arrays import Floats
from gradfit.compiled.threads import serial_blas
from gradfit.penalty import Penalty
from gradfit.rows import Rows
from gradfit.rows.sparse import SparseSubset
from gradfit.solvers.basis import Basis
from gradfit.solvers.exact.any_matrix import by_any_matrix
from gradfit.solvers.exact.balance import balanced
from gradfit.solvers.exact.certificate import Proof, certify
from gradfit.solvers.exact.collapse import Answer
from gradfit.solvers.exact.lockstep import run_alone


def sparse_quantile(
    rows: Rows, basis: Basis, quantile: float, start: Floats, tol: float
) -> tuple[Floats, Proof]:
    columns, coef = np.flatnonzero(~basis.redundant), start.copy()
    whole, zero = rows.sample(rows.n, 0), np.zeros(len(columns))
    residuals = whole.y - whole.X @ coef
    if len(columns) < rows.width:
        whole = SparseSubset(whole.table, whole.X[:, columns])
    none = Penalty(zero, zero, zero > 0)
    with serial_blas():
        step, duals, _ = by_any_matrix(
            whole, residuals, quantile, basis.sizes[columns], none, zero, zero, rows.n_jobs
        )
        coef[columns] += step
        answer = Answer.with_no_band(coef, whole.positions, duals)
        check = run_alone(rows, answer.checked(quantile))
        proof = run_alone(rows, certify(basis, quantile, answer._replace(check=check), tol))
        if proof.excess <= tol / 2 * proof.loss:
            return coef, proof
        residuals, imbalance = residuals - whole.X @ step, check.imbalance[columns]
        duals = balanced(whole.X, residuals, whole.weights, duals, imbalance, quantile, rows.n_jobs)
    better = run_alone(rows, certify(basis, quantile, answer._replace(duals=duals), tol))
    return coef, better if better.excess < proof.excess else proof
