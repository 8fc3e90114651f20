"""Exact quantile regression: sample, descend, collapse, finish, and prove.

Every stage before the proof only chooses which rows to look at. If the proof fails, the fit starts
again with a wider band, and in the end with all the rows.
"""

import math
from collections.abc import Iterator

import numpy as np

from gradfit.compiled.threads import serial_blas
from gradfit.rows import Rows
from gradfit.solvers.basis import Basis
from gradfit.solvers.certificate import certify
from gradfit.solvers.collapse import Answer, solve_directly, solve_near
from gradfit.solvers.descent import Goal
from gradfit.solvers.pilot import first_guess
from gradfit.solvers.result import Solution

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
PASSES = 12
WIDEN = 3
# Above this condition number, every pass orthonormalises the rows before it uses them.
ILL_CONDITIONED = 3e3
# A gap that no further attempt could improve on, whatever the tolerance.
ROUNDING_GAP = 1e-12


def exact_quantile(rows: Rows, basis: Basis, quantile: float, tol: float, seed: int) -> Solution:
    working, lines = rows, None
    if basis.gram is None or basis.condition > ILL_CONDITIONED:
        lines = basis.lines
        working, basis = rows.combined(lines), Basis.identity(len(lines))
    best = (math.inf, math.inf, np.zeros(working.width))
    for answer in _attempts(working, basis, quantile, seed):
        loss, gap = certify(working, basis, quantile, answer, tol)
        if gap < best[0] or (gap == best[0] and loss < best[1]):
            best = (gap, loss, answer.coef)
        if gap <= max(tol, ROUNDING_GAP):
            break
    gap, loss, coef = best
    coef = coef if lines is None else coef @ lines
    return Solution(rows.uncentred(coef), loss / rows.total_weight, gap)


def _attempts(rows: Rows, basis: Basis, quantile: float, seed: int) -> Iterator[Answer]:
    """Answers, each from more rows than the one before."""
    rank = len(basis.lines)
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
        count, seed = WIDEN * count, seed + 1
    yield solve_directly(rows, basis, quantile)
