"""Exact quantile regression: sample, descend, collapse, finish, and prove.

Every stage before the proof only chooses which rows to look at. If the proof fails, the fit goes
on with pools of rows, then wider bands, and in the end all the rows: at once, or by a barrier.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gradfit.losses.criterion import PINBALL, Criterion
from gradfit.rows import Rows, Subset
from gradfit.rows.base import EXTRAS
from gradfit.runtime.arrays import Floats
from gradfit.runtime.compiled.products import times_lines
from gradfit.runtime.compiled.threads import serial_blas, serial_blas_for
from gradfit.solvers.linalg.basis import Basis, find_basis, rounding, sampled_basis, term_size
from gradfit.solvers.quantile.aggregation import by_aggregation, fit_in_basis
from gradfit.solvers.quantile.barrier import by_barrier
from gradfit.solvers.quantile.certificate import (
    RESIDUAL_ROUNDING,
    Measured,
    Proof,
    certify,
    gap_with_rounding,
)
from gradfit.solvers.quantile.collapse import Answer, solve_directly, solve_near
from gradfit.solvers.quantile.descent import Goal, Guess
from gradfit.solvers.quantile.grid import Landmark, Neighbours, fits_at_once, rounds
from gradfit.solvers.quantile.lockstep import Lockstep, Task, run_alone
from gradfit.solvers.quantile.outliers import Clipping
from gradfit.solvers.quantile.perfect import perfect_fits
from gradfit.solvers.quantile.pilot import first_guess
from gradfit.solvers.quantile.rounding import best_rounding, moved
from gradfit.solvers.result import LOSS_FLOOR, Solution, relative_gap
lazy from gradfit.solvers.quantile.sparse import sparse_quantile

# Under this many rows for each column, and a few more, a descent costs more than it saves.
DIRECT_ROWS_EACH, DIRECT_ROWS = 60, 2500
# Rows in the band, over √(np). More take fewer passes and a longer finish.
BAND = 2.0
# A tail with fewer rows than this share of a band is too thin to steer a descent.
THIN_TAIL = 0.7
# For a thin tail: rows kept for each row in the tail, and at least for each column and of a band.
KEPT_FOR_TAIL, KEPT_EACH, KEPT_SHARE = 2.0, 20, 0.5
# For a thin tail: the share of the kept rows that lie beyond the plane of the descent.
BEYOND = 0.7
# Values from which the basis is sought in a sample, and the sample's rows over √(np).
SAMPLED_VALUES, BASIS_SAMPLE = 2_000_000, 2.0
# With room for fewer rows than this for each column, no band could hold the optimum.
ROOM_EACH = 60
# The passes of a descent, and of the first, which pools of rows can take over from.
PASSES, FIRST_PASSES = 20, 6
WIDEN = 3
# From a neighbour's start: the passes allowed, and the band's least rows for each column.
NEIGHBOUR_PASSES, LEAST_EACH = 5, 10
# Above this condition number, every pass orthonormalises the rows before it uses them.
ILL_CONDITIONED = 3e3
# From this many columns, BLAS orthonormalises a copy of the rows sooner than a pass does.
PANELLED_COLUMNS = 400
# A gap that no further attempt could improve on, whatever the tolerance.
ROUNDING_GAP = 1e-12
# A gap above this is no matter of digits, which a fit to the residuals would win back.
ROUNDED_GAP = 1e-7
# Sparse rows are fitted as dense ones after a failed proof, or at once above this condition number,
# which their Gram matrix cannot resolve. That is slower, so it is done only up to so many values.
MOST_SPARSE_CONDITION, MOST_DENSE_VALUES = 1e7, 30_000_000


def basis_for(rows: Rows, seed: int) -> Basis:
    """The descent needs only a rough basis, so with many rows a sample saves the dearest pass."""
    count = int(BASIS_SAMPLE * math.sqrt(rows.n * rows.width))
    small = rows.n * rows.width < SAMPLED_VALUES or 8 * count > rows.n
    if rows.is_sparse or rows.is_dear or small:  # Dear rows know their Gram matrix already.
        return find_basis(rows)
    return sampled_basis(rows, rows.sample(count, seed))


def usual_band(rows: Rows, rank: int) -> float:
    rows.require_room(min(rows.n, ROOM_EACH * rank))
    return min(BAND * math.sqrt(rows.n * max(rank, 1)), rows.room / 3)


def widest_band(rows: Rows) -> float:
    return min(rows.n / 2, rows.room)


def most_held(rows: Rows, count: float, fits: int = 1) -> int:
    """The rows that each of some descents may hold at once, for a band of `count`."""
    return int(min(max(rows.n / 16, 4 * count), max(rows.room / fits, 2 * count)))


def exact_quantiles(
    rows: Rows,
    basis: Basis,
    quantiles: Sequence[float],
    tol: float,
    seed: int,
    shorten: Callable[[Floats], Floats] | None = None,
) -> list[Solution]:
    """The certified fits. `shorten` shares the slopes among redundant columns, if it is given."""
    tol = max(tol, ROUNDING_GAP)

    def solve(rows: Rows, basis: Basis, quantiles: Sequence[float]) -> list[Solution]:
        return perfect_fits(rows, basis, quantiles, tol, shorten) or _Certified(
            rows, basis, tol, seed, shorten
        ).solve(quantiles)

    def solve_clipped(quantile: float, view: Rows) -> Solution:
        own = replace(basis, rows=view) if basis.gram is None else basis_for(view, seed)
        return solve(view, own, [quantile])[0]

    with np.errstate(all="ignore"):  # A stage that overflows has failed, and the proof will say so.
        solutions, clipping = solve(rows, basis, quantiles), Clipping(rows)
        for k, (quantile, first) in enumerate(zip(quantiles, solutions, strict=True)):
            if clipping.is_swamped(first.loss, first.coef, basis.sizes):
                loss_at = partial(rows.loss_at, Criterion(PINBALL, quantile))
                fits = map(partial(solve_clipped, quantile), clipping.views)
                coef, gap, _ = clipping.refit(first, fits, rows.centred, loss_at, basis.sizes, tol)
                solutions[k] = Solution(coef, loss_at(coef), gap)
    return solutions


class _Found(NamedTuple):
    """Coefficients of the centred columns, with their proof."""

    coef: Floats
    proof: Proof
    terms: float  # The size of the terms in the residuals that the proof was made with.


class _Certified:
    """Fits whose certificates are for the coefficients that the user gets."""

    def __init__(
        self,
        rows: Rows,
        basis: Basis,
        tol: float,
        seed: int,
        shorten: Callable[[Floats], Floats] | None,
    ) -> None:
        self._rows, self._basis, self._tol, self._shorten = rows, basis, tol, shorten
        self._seed = seed

    @cached_property
    def _problem(self) -> _Problem:
        return _Problem(self._rows, self._basis, self._tol, self._seed)

    def solve(self, quantiles: Sequence[float]) -> list[Solution]:
        return list(
            map(self._as_returned, quantiles, self._found(self._rows, quantiles), strict=True)
        )

    def _found(
        self, rows: Rows, quantiles: Sequence[float], zero_loss: float | None = None
    ) -> list[_Found]:
        """The fits to the rows themselves, or to the same rows with residuals for a target."""
        basis, is_first = self._basis, rows is self._rows
        stays_sparse = is_first and basis.condition <= MOST_SPARSE_CONDITION
        stays_sparse |= rows.n * rows.width > MOST_DENSE_VALUES
        if rows.is_sparse and basis.gram is not None and stays_sparse:
            start = basis.projection @ basis.lines * is_first
            fits = [sparse_quantile(rows, basis, level, start, self._tol) for level in quantiles]
        elif is_first and basis.gram is not None and basis.condition <= ILL_CONDITIONED:
            fits = self._problem.solve(quantiles)
        else:
            problem = self._problem
            lines, sizes = problem.whole_basis.lines, problem.whole_basis.sizes
            return [
                _Found(coef @ lines, proof, float(abs(coef) @ abs(lines) @ sizes))
                for coef, proof in problem.orthonormal(rows, zero_loss).solve(quantiles)
            ]
        return [_Found(coef, proof, float(abs(coef) @ basis.sizes)) for coef, proof in fits]

    def _as_returned(self, quantile: float, found: _Found) -> Solution:
        """Charge for rounding, or else measure it, or else win its digits back by a second fit."""
        rows, sizes, tol, proof = self._rows, self._basis.sizes, self._tol, found.proof
        weight, coef = rows.total_weight, rows.uncentred(found.coef)
        loss, excess, zero_loss = (
            proof.loss / weight,
            proof.excess / weight,
            proof.zero_loss / weight,
        )
        if self._shorten:  # A redundant column is a combination of the others only to rounding.
            coef, before = self._shorten(coef), coef
            excess += float(rounding(coef - before, sizes, rows.centres))
        gap = gap_with_rounding(loss, excess, zero_loss, found.terms + term_size(rows, sizes, coef))
        if gap <= tol:
            return Solution(coef, loss, gap)

        def judged(coef: Floats, measured: Measured, bound: float) -> Solution:
            loss = measured.loss(quantile)
            return Solution(coef, loss, measured.gap(loss, bound, zero_loss, tol))

        measured = self._measured(coef)
        if (solution := judged(coef, measured, self._bound(found))).gap <= tol:
            return solution
        (step,) = self._found(rows.with_residuals(coef), [quantile], proof.zero_loss)
        bound, better = max(self._bound(found), self._bound(step)), moved(rows, coef, step.coef)
        better = self._shorten(better) if self._shorten else better
        solutions = [judged(better, self._measured(better), bound), judged(coef, measured, bound)]
        is_proved = relative_gap(step.proof.excess, step.proof.loss, proof.zero_loss) <= tol
        if is_proved and solutions[0].gap > tol and better.any():
            enough = bound + tol / 2 * max(bound, LOSS_FLOOR * zero_loss)
            left = rows.with_residuals(better)
            rest = step.coef - left.centred(better - coef)
            better = best_rounding(left, better, rest, sizes, Criterion(PINBALL, quantile), enough)
            solutions.append(judged(better, self._measured(better), bound))
        return min(solutions, key=lambda solution: solution.gap)

    def _measured(self, coef: Floats) -> Measured:
        return Measured.of(self._rows, coef, term_size(self._rows, self._basis.sizes, coef))

    def _bound(self, found: _Found) -> float:
        """No coefficients have a mean loss under this."""
        bound = (found.proof.loss - found.proof.excess) / self._rows.total_weight
        return bound - RESIDUAL_ROUNDING * found.terms if math.isfinite(bound) else 0.0


class _Problem:
    """What the fits of several quantiles to the same rows have in common."""

    def __init__(
        self, rows: Rows, basis: Basis, tol: float, seed: int, zero_loss: float | None = None
    ) -> None:
        self._rows, self._basis, self._tol, self._seed = rows, basis, tol, seed
        self._zero_loss, self._rank = zero_loss, len(basis.lines)
        self._few = not self._rank or rows.n <= DIRECT_ROWS_EACH * self._rank + DIRECT_ROWS
        self._count = usual_band(rows, self._rank)
        self._is_too_large = not self._few and rows.n > rows.room
        self._is_combined = False
        self._together = 1  # Fits that hold their bands at the same time.
        self._landmarks: dict[float, Landmark] = {}
        self._planes: dict[float, Floats] = {}

    @cached_property
    def whole_basis(self) -> Basis:
        """A sample may have missed what matters, or a bad value."""
        return self._basis if self._basis.rows is self._rows else find_basis(self._rows)

    @cached_property
    def _whole(self) -> Subset:
        rows, lines = self._rows, self.whole_basis.lines
        # Joined to the lines that made these rows, they would round otherwise than in the proof.
        if not self._is_combined and (rows.width < PANELLED_COLUMNS or rows.n < rows.width):
            return rows.combined(lines).sample(rows.n, 0)
        plain = rows.sample(rows.n, 0)
        whole = Subset(np.empty((len(plain), len(lines) + EXTRAS)))
        times_lines(plain.X, lines, rows.n_jobs, out=whole.X)
        whole.table[:, len(lines) :] = plain.table[:, rows.width :]
        return whole

    def orthonormal(self, rows: Rows, zero_loss: float | None = None) -> _Problem:
        """The problem on orthonormal columns, for these rows or the same with another target."""
        working = rows.combined(self.whole_basis.lines)
        problem = _Problem(working, find_basis(working), self._tol, self._seed, zero_loss)
        problem._is_combined = True
        return problem

    def solve(self, quantiles: Sequence[float]) -> list[tuple[Floats, Proof]]:
        if len(quantiles) == 1:
            with serial_blas_for(self._rows.n, self._rows.width):
                return [run_alone(self._rows, self._best(quantiles[0], None, None))]
        most = fits_at_once(self._rows, self._count)
        self._together = min(most, len(quantiles))
        team = Lockstep(self._rows)
        started: list[float] = []
        with serial_blas():
            for group in rounds(quantiles, most):
                while len(team.waiting) + len(group) > most or any(
                    level not in self._landmarks for level in team.descending
                ):
                    team.step()
                landmarks = [
                    self._landmarks[level] for level in started if level in self._landmarks
                ]
                neighbours = Neighbours(self._rows.n, self._rank, landmarks)
                team.start(
                    {level: self._best(level, neighbours, self._nearest(level)) for level in group}
                )
                started += group
            while team.waiting:
                team.step()
        return [team.results[level] for level in quantiles]

    def _nearest(self, quantile: float) -> Floats | None:
        """The plane of the closest level that has one."""
        levels = sorted(self._planes, key=lambda level: (abs(level - quantile), level))
        return self._planes[levels[0]] if levels else None

    def _best(
        self, quantile: float, neighbours: Neighbours | None, start: Floats | None
    ) -> Task[tuple[Floats, Proof]]:
        """The first answer that is proved, or that only rounding keeps from it, or the last."""
        for attempt in self._attempts(quantile, neighbours, start):
            found = attempt if isinstance(attempt, Answer | None) else (yield from attempt)
            if found is None or not found.bounded:
                continue
            coef = self._planes[quantile] = found.coef
            proof = yield from certify(self._basis, quantile, found, self._tol)
            gap = relative_gap(proof.excess, proof.loss, self._zero_loss or proof.zero_loss)
            if gap <= self._tol or proof.loss < 1e-13 * proof.zero_loss:
                break
        else:
            if self._is_too_large or gap > max(self._tol, ROUNDED_GAP):
                basis = self.whole_basis
                start = self._planes.get(quantile, basis.projection @ basis.lines)
                last = by_barrier(self._rows, basis, quantile, start, self._tol, self._seed)
                coef, proof = (
                    last if self._is_too_large or last[1].excess < proof.excess else (coef, proof)
                )
        return np.nan_to_num(coef) if math.isinf(proof.loss) else coef, proof

    def _attempts(
        self, quantile: float, neighbours: Neighbours | None, start: Floats | None
    ) -> Iterator[Answer | Task[Answer | None] | None]:
        """Answers, or descents that lead to them, each from more rows than the one before."""
        rows, basis, seed = self._rows, self._basis, self._seed
        if basis.gram is not None and not basis.gram[-1, -1]:  # Every centred y is zero.
            zero = np.zeros(rows.width)
            yield Answer.with_no_band(zero, np.empty(0, np.int64), np.empty(0))
        if not self._few:
            if neighbours and (wanted := neighbours.band_rows(quantile)):
                wanted = min(wanted + LEAST_EACH * self._rank, self._count)
                goal = next(self._goals(quantile, wanted), None)
                if goal and (between := neighbours.start(goal.quantile)):
                    goal = goal._replace(passes=NEIGHBOUR_PASSES)
                    yield self._descent(quantile, basis, goal, between.guess, between.jitter)
            goals = self._goals(quantile, self._count)
            if goal := next(goals, None):
                guess, jitter = first_guess(rows, basis, goal.quantile, goal.rows, seed, True)
                yield self._descent(
                    quantile, basis, goal._replace(passes=FIRST_PASSES), guess, jitter
                )
                guess = self._landmarks[quantile].guess if quantile in self._landmarks else guess
                fit = partial(fit_in_basis, self.whole_basis, quantile, rows.n_jobs)
                yield by_aggregation(rows, self.whole_basis.lines, quantile, guess.coef, fit, seed)
            for k, goal in enumerate(goals, 1):
                pilot = first_guess(rows, self.whole_basis, goal.quantile, goal.rows, seed + k)
                yield self._descent(quantile, self.whole_basis, goal, *pilot)
        if self._is_too_large:
            return
        basis = self.whole_basis
        start = basis.projection if start is None else start @ basis.inverse
        yield from solve_directly(self._whole, basis, quantile, start, rows.n_jobs)

    def _descent(
        self, quantile: float, basis: Basis, goal: Goal, guess: Guess, jitter: float
    ) -> Task[Answer | None]:
        def report(close: Guess) -> None:
            self._landmarks[quantile] = Landmark(goal.quantile, close, jitter)

        goal = goal._replace(jitter=jitter, report=report)
        return solve_near(self._rows, basis, guess, goal, quantile)

    def _goals(self, quantile: float, count: float) -> Iterator[Goal]:
        """For a band of `count` rows, and then for ever wider ones."""
        n = self._rows.n
        tail = n * min(quantile, 1 - quantile)
        side = math.copysign(1.0, quantile - 0.5) if tail < THIN_TAIL * count else 0.0
        if side:
            count = max(KEPT_FOR_TAIL * tail, KEPT_EACH * self._rank, KEPT_SHARE * count)
        while count < widest_band(self._rows):
            level, in_band = quantile, count
            if side:  # Descend to a milder quantile, and keep every row beyond it as well.
                level = 0.5 + side * (0.5 - BEYOND * count / n)
                in_band = 2 * (1 - BEYOND) * count
            limit = most_held(self._rows, count, self._together)
            yield Goal(level, in_band, limit, PASSES, 0.0, side)
            count *= WIDEN
