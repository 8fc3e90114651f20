"""The methods for an exact quantile, tried in turn from the quickest to the surest.

A method only proposes a candidate, and the first one that is certified ends the climb:

1. The simplex tableau, which a lasso on few rows keeps from one penalty to the next.
2. A band around a warm start, which comes from neighbouring quantiles or from the last penalty.
3. A band around the fit to a sample, unless a mass of ties lies on that fit.
4. Aggregation, which copes with masses of ties.
5. Ever wider bands.
6. One program with all the rows, if they can be held. Few rows and sparse ones start here.
7. The barrier method.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.penalty import Penalty
from gradfit.rows import Band, DualResult, Rows, Subset
from gradfit.runtime.arrays import Floats, Indices
from gradfit.solvers.linalg.basis import Basis, basis_for, find_basis
from gradfit.solvers.penalised_problem import FEW_COLUMNS
from gradfit.solvers.quantile.aggregation import by_aggregation
from gradfit.solvers.quantile.barrier import by_barrier
from gradfit.solvers.quantile.certificate import Candidate, Certificate
from gradfit.solvers.quantile.collapse import band_plans, by_band, first_band, usual_band
from gradfit.solvers.quantile.direct import solve_dense, solve_penalised, solve_sparse
from gradfit.solvers.quantile.lockstep import Task, run_alone
from gradfit.solvers.quantile.pilot import Pilot
from gradfit.solvers.quantile.program import QuantileProblem, transformed
from gradfit.solvers.quantile.smoothing import BandPlan, Guess
from gradfit.solvers.quantile.tableau import Tableau

# Under this many rows for each column, and a few more, a band costs more than it saves.
DIRECT_ROWS_EACH, DIRECT_ROWS = 60, 2500
# With a start, a band needs no fit to a sample, and pays from this many rows for each column.
STARTED_ROWS_EACH = 25
# If fewer rows than this can be held for each column, no band could contain the optimum.
HELD_EACH = 60
# A descent gets this many passes: from a warm start, before aggregation has been tried, and after.
WARM_PASSES, FIRST_PASSES, PASSES = 5, 5, 20
# A gap under the first is a matter of digits, which the barrier method would not improve. So is any
# gap, if the objective is under the second share of the loss of predicting zero.
ROUNDED_GAP, ROUNDED_LOSS = 1e-7, 1e-13

type Attempt = Candidate | Task[Candidate | None] | None


class Landmark(NamedTuple):
    """A guess that is close to the optimum at a level."""

    level: float
    guess: Guess


class Ladder:
    """Fits to the same rows and columns. Each leaves a warm start for those that follow.

    Fits with no penalty have the `basis` of all the columns. Penalised ones have a working set of
    `columns`, and may have a `start` and a `tableau` from earlier sets.
    """

    def __init__(
        self,
        rows: Rows,
        tol: float,
        seed: int,
        basis: Basis | None = None,
        columns: Indices | None = None,
        start: Floats | None = None,
        tableau: Tableau | None = None,
    ) -> None:
        self._rows, self._tol, self._seed, self._basis = rows, tol, seed, basis
        self._start, self._tableau, self._needs_aggregation = start, tableau, False
        self.columns = columns = np.arange(rows.width) if columns is None else columns
        self._rank = rank = basis.rank if basis else len(columns)
        # With few columns, a sample's fit is cheap, and is better than the last working set's.
        self._is_started = start is not None and rank > FEW_COLUMNS
        each = STARTED_ROWS_EACH if self._is_started else DIRECT_ROWS_EACH
        if (held := rows.traits.max_rows_held) < math.inf:  # Fewer columns let more rows be held.
            held = self._selected.traits.max_rows_held
        self._can_be_held = rows.n <= held
        is_many = rows.n > each * rank + DIRECT_ROWS or not self._can_be_held
        self.uses_bands = (
            is_many and 0 < HELD_EACH * rank <= held and not rows.traits.dense_is_costly
        )
        self.bands_at_once, self.has_neighbours = 1, False
        self.landmarks: dict[float, Landmark] = {}
        self._coefs: dict[float, Floats] = {}

    def climb(
        self,
        quantile: float,
        certify: Callable[[Candidate, DualResult], Certificate],
        penalty: Penalty | None = None,
        warm: tuple[Guess, BandPlan] | None = None,
    ) -> Task[Certificate]:
        """Return the first certificate that no further method could improve, or else the best."""
        rejected: list[Certificate] = []
        for attempt in self._attempts(quantile, penalty, warm, rejected):
            candidate = attempt if isinstance(attempt, Candidate | None) else (yield from attempt)
            if candidate is None:
                continue
            found = certify(candidate, (yield from candidate.checked(quantile)))
            self._coefs[quantile] = found.coef
            is_rounding = found.objective < ROUNDED_LOSS * found.zero_loss
            if found.gap <= self._tol or found.lacks_columns or is_rounding:
                return found
            rejected.append(found)
        return min(reversed(rejected), key=lambda found: found.excess)

    def _attempts(
        self,
        quantile: float,
        penalty: Penalty | None,
        warm: tuple[Guess, BandPlan] | None,
        rejected: list[Certificate],
    ) -> Iterator[Attempt]:
        """Yield candidates, or tasks that lead to them. This is resumed only after a failure."""
        rows, gram = self._rows, self._basis.gram if self._basis else None
        if (gram is not None and not gram[-1, -1]) or not (self._rank or self._can_be_held):
            yield Candidate(np.zeros(rows.width))  # Every centred y is zero, or nothing can move.
        if self._tableau and penalty and self._can_be_held:
            yield self._tableau.solve(self.columns, penalty)
            self._tableau.has_failed = True
        if self.uses_bands:
            selected = penalty and penalty.on(self.columns)
            problem = QuantileProblem(self._selected, self._rough_basis, quantile, selected)
            yield (
                self._by_band(problem, *warm, WARM_PASSES)
                if warm
                else self._from_last_fit(problem, penalty)
            )
            yield from self._from_samples(problem, penalty)
        if self._can_be_held:
            yield from self._on_all_rows(quantile, penalty)
            is_close = min(found.gap for found in rejected) <= ROUNDED_GAP
            if is_close or rows.traits.dense_is_costly or self._rank > rows.n:
                return
        if self._rank:
            problem = self._on_all_columns(quantile, penalty)
            start = problem.cold_start @ problem.transform if self._start is None else self._start
            yield from by_barrier(problem, self._coefs.get(quantile, start), self._tol, self._seed)

    def _from_last_fit(self, problem: QuantileProblem, penalty: Penalty | None) -> Attempt:
        quantile, count = problem.quantile, usual_band(self._selected, self._rank)
        if (last := self._coefs.get(quantile)) is None:
            return None
        if self._needs_aggregation or quantile not in self.landmarks:
            return by_aggregation(self._on_all_columns(quantile, penalty), last, self._seed)
        guess = self.landmarks[quantile].guess._replace(coef=last[self.columns])
        return self._by_band(problem, guess, next(band_plans(problem, count, 1)), WARM_PASSES)

    def _from_samples(self, problem: QuantileProblem, penalty: Penalty | None) -> Iterator[Attempt]:
        quantile, seed, start = problem.quantile, self._seed, None
        rows, rank, at_once = self._selected, self._rank, self.bands_at_once
        plans = band_plans(problem, first_band(rows, rank, at_once), at_once)
        if (plan := next(plans, None)) is None:
            return
        if self._is_started and self._start is not None:
            start = self._coefs.get(quantile, self._start)[self.columns]
        pilot = Pilot(problem, plan, seed, start)
        # A band breaks ties at random. Aggregation gives tied rows equal duals, so that the
        # gradient, which chooses the columns and the first alpha, does not depend on the seed.
        # It is also quicker, unless other quantiles would start from the band or share its passes.
        if pilot.is_tied and (penalty or not (self.has_neighbours or plan.open_side)):
            coef, basis = pilot.on_ties(), problem.basis
        else:
            guess = pilot.guess(may_be_alike=True)
            if not (len(guess.probes) or plan.open_side):  # The rows are alike.
                plan = plan._replace(size=min(plan.size, usual_band(rows, rank)))
            yield self._by_band(problem, guess, plan, FIRST_PASSES)
            close = self.landmarks[quantile].guess if quantile in self.landmarks else guess
            coef, basis = close.coef, self.whole_basis
        self._needs_aggregation = True
        whole = QuantileProblem(self._rows, basis, quantile, penalty, self.columns)
        yield by_aggregation(whole, self._widened(coef), seed)
        self._needs_aggregation, problem = False, replace(problem, basis=self.whole_basis)
        for k, plan in enumerate(plans, 1):
            yield self._by_band(problem, Pilot(problem, plan, seed + k).guess(), plan, PASSES)

    def _by_band(
        self, problem: QuantileProblem, guess: Guess, plan: BandPlan, passes: int
    ) -> Attempt:
        def report(close: Guess) -> None:
            self.landmarks[problem.quantile] = Landmark(plan.quantile, close)

        task = by_band(problem, guess, plan, passes, report)
        if self._selected is self._rows:
            return task
        # These passes read only the working set, so the duals have yet to meet the other columns.
        if (found := run_alone(self._selected, task)) is None or found.band is None:
            return None
        band = replace(Band.empty(self._widened(found.band.coef)), jitter=found.band.jitter)
        return Candidate(self._widened(found.coef), found.positions, found.duals, band)

    def _on_all_rows(self, quantile: float, penalty: Penalty | None) -> Iterator[Candidate]:
        if penalty:
            found = solve_penalised(self._selected, quantile, penalty.on(self.columns))
            yield found._replace(coef=self._widened(found.coef))
        elif self._rows.traits.dense_is_costly:
            yield solve_sparse(self._rows, self.whole_basis, quantile)
        else:
            yield from solve_dense(self._on_all_columns(quantile, None), self._held)

    def _on_all_columns(self, quantile: float, penalty: Penalty | None) -> QuantileProblem:
        """Pose the problem for a method whose duals exist only while it sums them over the rows."""
        return QuantileProblem(self._rows, self.whole_basis, quantile, penalty, self.columns)

    def _widened(self, coef: Floats) -> Floats:
        whole = np.zeros(self._rows.width)
        whole[self.columns] = coef
        return whole

    @cached_property
    def _selected(self) -> Rows:
        rows = self._rows
        return rows if len(self.columns) == rows.width else rows.select_columns(self.columns)

    @cached_property
    def _rough_basis(self) -> Basis:
        return self._basis or basis_for(self._selected, self._seed)

    @cached_property
    def whole_basis(self) -> Basis:
        """The basis of all the rows, since a sample may miss what matters, or a bad value."""
        basis = self._rough_basis
        return basis if basis.rows is self._selected else find_basis(self._selected)

    @cached_property
    def _held(self) -> Subset:
        return transformed(self._rows.materialise(), self.whole_basis.transform, self._rows.n_jobs)
