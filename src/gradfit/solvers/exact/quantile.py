"""Exact quantile regression: sample, descend, collapse, finish, and prove.

Every stage before the proof only chooses which rows to look at. If the proof fails, the fit starts
again with a wider band, and in the end with all the rows.
"""

import math
from collections.abc import Iterator

import numpy as np

from gradfit.arrays import Floats
from gradfit.compiled.threads import serial_blas
from gradfit.rows import Band, Rows
from gradfit.solvers.basis import EPSILON, Basis, find_basis, sampled_basis
from gradfit.solvers.exact.certificate import Proof, certify
from gradfit.solvers.exact.collapse import Answer, solve_directly, solve_near
from gradfit.solvers.exact.descent import Goal
from gradfit.solvers.exact.pilot import first_guess
from gradfit.solvers.result import Solution, relative_gap

# Under this many rows for each column, and a few more, a descent costs more than it saves.
DIRECT_ROWS_EACH, DIRECT_ROWS = 60, 2500
# Rows in the band, over √(np). More take fewer passes and a longer finish.
BAND = 2.0
# A tail with fewer rows than this share of a band is too thin to steer a descent.
THIN_TAIL = 0.7
# For a thin tail: rows kept for each row in the tail, and at least for each column.
KEPT_FOR_TAIL, KEPT_EACH = 2.0, 20
# For a thin tail: the share of the kept rows that lie beyond the plane of the descent.
BEYOND = 0.7
# Values from which the basis is sought in a sample, and the sample's rows over √(np).
SAMPLED_VALUES, BASIS_SAMPLE = 2_000_000, 2.0
PASSES = 20
WIDEN = 3
# Above this condition number, every pass orthonormalises the rows before it uses them.
ILL_CONDITIONED = 3e3
# A gap that no further attempt could improve on, whatever the tolerance.
ROUNDING_GAP = 1e-12


def basis_for(rows: Rows, seed: int) -> Basis:
    """The descent needs only a rough basis, so with many rows a sample saves the dearest pass."""
    count = int(BASIS_SAMPLE * math.sqrt(rows.n * rows.width))
    if rows.n * rows.width < SAMPLED_VALUES or 8 * count > rows.n:
        return find_basis(rows)
    return sampled_basis(rows, rows.sample(count, seed))


def exact_quantile(rows: Rows, basis: Basis, quantile: float, tol: float, seed: int) -> Solution:
    tol, weight = max(tol, ROUNDING_GAP), rows.total_weight
    coef, offset = np.zeros(rows.width), None
    with np.errstate(all="ignore"):  # A stage that overflows has failed, and the proof will say so.
        if basis.gram is not None and basis.condition <= ILL_CONDITIONED:
            coef, proof = _best(rows, basis, quantile, tol, seed, None)
            zero_loss, offset = proof.zero_loss, coef
            if (gap := relative_gap(proof.excess, proof.loss, zero_loss)) <= tol:
                return Solution(rows.uncentred(coef), proof.loss / weight, gap)
        if basis.rows is not rows:
            basis = find_basis(rows)
        # Orthonormal columns lose digits in proportion to their coefficients. When those digits
        # matter, as in an all but perfect fit, a second fit to the residuals wins them back.
        for _ in range(2):
            working = rows.combined(basis.lines, offset)
            known = None if offset is None else zero_loss
            step, proof = _best(working, find_basis(working), quantile, tol, seed, known)
            zero_loss = proof.zero_loss if known is None else known
            coef = offset = coef + step @ basis.lines
            lost = EPSILON * weight * float(abs(step) @ abs(basis.lines) @ basis.sizes)
            gap = relative_gap(proof.excess + lost, proof.loss, zero_loss)
            if gap <= tol or known is not None:
                break
    return Solution(
        rows.uncentred(coef), proof.loss / weight, relative_gap(proof.excess, proof.loss, zero_loss)
    )


def _best(
    rows: Rows, basis: Basis, quantile: float, tol: float, seed: int, zero_loss: float | None
) -> tuple[Floats, Proof]:
    """The first answer that is proved, or that only rounding keeps from it; otherwise the last."""
    for answer in _attempts(rows, basis, quantile, seed):
        proof = certify(rows, basis, quantile, answer, tol)
        gap = relative_gap(proof.excess, proof.loss, zero_loss or proof.zero_loss)
        if gap <= tol or proof.loss < 1e-13 * proof.zero_loss:
            break
    return np.nan_to_num(answer.coef) if math.isinf(proof.loss) else answer.coef, proof


def _attempts(rows: Rows, basis: Basis, quantile: float, seed: int) -> Iterator[Answer]:
    """Answers, each from more rows than the one before."""
    rank = len(basis.lines)
    if basis.gram is not None and not basis.gram[-1, -1]:  # Every centred y is zero.
        zero = np.zeros(rows.width)
        yield Answer(zero, Band.empty(zero), np.empty(0, np.int64), np.empty(0), True)
    count = BAND * math.sqrt(rows.n * rank)
    tail = rows.n * min(quantile, 1 - quantile)
    side = math.copysign(1.0, quantile - 0.5) if tail < THIN_TAIL * count else 0.0
    if side:
        count = max(KEPT_FOR_TAIL * tail, KEPT_EACH * rank, count / 2)
    while rank and rows.n > DIRECT_ROWS_EACH * rank + DIRECT_ROWS and count < rows.n / 2:
        level, in_band = quantile, count
        if side:  # Descend to a milder quantile, and keep every row beyond it as well.
            level = 0.5 + side * (0.5 - BEYOND * count / rows.n)
            in_band = 2 * (1 - BEYOND) * count
        with serial_blas():
            guess, jitter = first_guess(rows, basis, level, in_band, seed)
            limit = int(max(rows.n / 16, 4 * count))
            goal = Goal(level, np.zeros(rows.width), in_band, limit, PASSES, jitter, side)
            answer = solve_near(rows, basis, guess, goal, quantile)
        if answer is not None and answer.bounded:
            yield answer
        if basis.rows is not rows:  # The sample may have missed what matters, or a bad value.
            basis = find_basis(rows)
        count, seed = WIDEN * count, seed + 1
    yield from solve_directly(rows, basis, quantile)
