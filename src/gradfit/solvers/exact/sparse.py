"""An exact quantile of a wide sparse design: the interior-point method on all the rows.

A step costs about as much as a pass, so there is nothing to gain by collapsing rows.
"""

import numpy as np

from gradfit.compiled.threads import serial_blas
from gradfit.penalty import Penalty
from gradfit.rows import Rows
from gradfit.rows.sparse import SparseSubset
from gradfit.solvers.basis import Basis
from gradfit.solvers.exact.any_matrix import by_any_matrix
from gradfit.solvers.exact.certificate import certify
from gradfit.solvers.exact.collapse import Answer
from gradfit.solvers.exact.lockstep import run_alone
from gradfit.solvers.result import Solution, relative_gap


def sparse_quantile(rows: Rows, basis: Basis, quantile: float, tol: float) -> Solution:
    columns, coef = np.flatnonzero(~basis.redundant), basis.projection @ basis.lines
    whole, zero = rows.sample(rows.n, 0), np.zeros(len(columns))
    residuals = whole.y - whole.X @ coef
    if len(columns) < rows.width:
        whole = SparseSubset(whole.table, whole.X[:, columns])
    none = Penalty(zero, zero, zero > 0)
    with np.errstate(all="ignore"), serial_blas():
        step, duals, _ = by_any_matrix(
            whole, residuals, quantile, basis.sizes[columns], none, zero, zero, rows.n_jobs
        )
    coef[columns] += step
    answer = Answer.with_no_band(coef, whole.positions, duals)
    proof = run_alone(rows, certify(basis, quantile, answer, tol))
    gap = relative_gap(proof.excess, proof.loss, proof.zero_loss)
    return Solution(rows.uncentred(coef), proof.loss / rows.total_weight, gap)
