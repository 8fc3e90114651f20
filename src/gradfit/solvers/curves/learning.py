"""Learn each fit's stiffness and width, by turns with rough descents.

The working problem has the loss's expected Hessian, which is the Gram matrix times one number. So
every quantile and every round share one pass for it, and a few rows near a fit cannot upset it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from gradfit.losses.families import CUSTOM, HUBER, PINBALL, SQUARED
from gradfit.losses.function import LossFunction
from gradfit.rows import Rows
from gradfit.rows.coded_block import CodedBlock
from gradfit.runtime.arrays import Floats
from gradfit.runtime.threads import map_tasks
from gradfit.solvers.curves.certificate import WILD
from gradfit.solvers.curves.coordinates import CurveCoordinates
from gradfit.solvers.curves.descent import Estimate, descend
from gradfit.solvers.curves.equations import Factor, Gram
from gradfit.solvers.curves.noise import Residuals, working_loss
from gradfit.solvers.curves.objective import Limits, Objective, Spread
from gradfit.solvers.curves.stiffness import Penalties, Stiffness

# The stiffness is settled once an update gains less than this much log likelihood.
GAIN = 0.3
# That threshold rises by this much for each degree of freedom.
GAIN_EACH = 0.06
# A pilot fit, which only leads to others, stops at this many times the threshold.
PILOT_GAIN = 8.0
# A width is settled once it changes by under this factor.
WIDTH_CHANGE = 1.25
# The stiffness is updated at most this many times.
MAX_ROUNDS = 40
# The descent before each update takes at most this many steps.
ROUND_STEPS = 8
# This many deviations are added to a residual's size, so that its logarithm is never far below 0.
SMALLEST = 0.1
# A residual counts as at most this many deviations, so that an outlier does not set a row's scale.
LARGEST = 30.0
# This share of the rows at each end gets no scale more extreme than the rest have.
EXTREME = 0.01
# For the noisiest rows the share is larger. Their residuals may be the pilot's misfit, and too
# wide a bandwidth would push their quantiles outwards.
NOISIEST = 0.05
# A quantile starts no further out than this tail. The rows beyond may be the pilot's misfit, and a
# fit that starts clear of all the others gets a bandwidth so wide that it stays there.
START_TAIL = 0.05


@dataclass(frozen=True, eq=False)
class Working:
    """An objective, with a sample of its rows and the Gram matrix of its expected Hessian."""

    objective: Objective
    sample: CodedBlock
    gram: Gram
    penalties: Penalties
    n: float  # The objective's rows are worth this many that have equal weights.
    unspent: float  # Any fixed effects leave this share of their degrees of freedom.
    usual: float  # This is the spread of y.
    deviation: float  # This is that of the residuals of a robust fit, or of y until there is one.
    misfit: float = 0.0  # The slackest penalties would move that fit by this much.

    @classmethod
    def of(
        cls,
        sample: CodedBlock,
        coordinates: CurveCoordinates,
        gram: Gram,
        usual: float,
        unspent: float,
    ) -> Working:
        n = sample.total_weight**2 / float(sample.weights @ sample.weights)
        penalties = Penalties(coordinates, gram.diagonal(), n)
        return cls(
            Objective(sample, coordinates), sample, gram, penalties, n, unspent, usual, usual
        )

    def factor(self, stiffness: Stiffness, gram: Gram | None = None) -> Factor:
        """A shape holds only as exactly as the equations are solved."""
        may_round = not self.objective.coordinates.constraints.size
        return Factor(gram or self.gram, self.penalties.precision(stiffness.values), may_round)

    def residuals(self, estimates: Sequence[Estimate]) -> list[Residuals]:
        standardised = self.objective.standardiser(np.array([one.coef for one in estimates]))
        values, scales = standardised(self.sample)
        n, weights, dfs = self.n, self.sample.weights, [one.factor.df.sum() for one in estimates]
        return [
            Residuals(own, weights, scales, n, df, self.usual, n / max(n * self.unspent - df, 1.0))
            for df, own in zip(dfs, values, strict=True)
        ]

    def on(self, objective: Objective, n: float, unscaled: Gram) -> Working:
        """Go on with other rows or scales. `unscaled` is the rows' ordinary Gram matrix."""
        gram = unscaled
        if objective.spread:
            nothing = np.empty((0, objective.coordinates.size))
            (gram,) = objective.grams(nothing, lambda weights, _, scales: [weights / scales])
        penalties = Penalties(objective.coordinates, gram.diagonal(), n)
        return replace(self, objective=objective, gram=gram, penalties=penalties, n=n)


def first_estimates(
    working: Working, criteria: Sequence[LossFunction]
) -> tuple[Working, list[Estimate]]:
    """Learn on the sample. Any loss but least squares starts from a robust fit of the middle."""
    is_squared, constant = criteria[0].family is SQUARED, working.objective.coordinates.constant
    first, stiffness = LossFunction(SQUARED if is_squared else HUBER), working.penalties.start
    middle = float(np.median(working.sample.y))
    if criteria[0].family not in (SQUARED, CUSTOM):
        working = _without_wild_rows(working, middle, [one.quantile for one in criteria])
    pilot = Estimate(first, first, middle * constant, stiffness, working.factor(stiffness))
    learn(working, [pilot], 1.0 if is_squared else PILOT_GAIN)
    if is_squared:
        return working, [pilot]
    (residuals,) = working.residuals([pilot])
    if criteria[0].family is CUSTOM:
        reach = min(float(np.quantile(np.abs(residuals.values), 1 - EXTREME)), WILD * working.usual)
        criteria = [criteria[0].checked(reach or working.usual)]
    if criteria[0].family is PINBALL and not criteria[0].width:
        objective = working.objective._replace(spread=_spread(working, pilot, residuals))
        working = working.on(objective, working.n, working.gram)
    pilot.factor = working.factor(pilot.stiffness)
    deviation = working.residuals([pilot])[0].deviation
    working = replace(working, deviation=deviation, misfit=_least_misfit(working, pilot))
    levels = np.clip([criterion.quantile for criterion in criteria], START_TAIL, 1 - START_TAIL)
    shifts = np.quantile(residuals.values, levels)
    stiffness = Stiffness.at(pilot.stiffness.values)
    estimates = [
        Estimate(criterion, criterion, pilot.coef + shift * constant, stiffness, pilot.factor)
        for criterion, shift in zip(criteria, shifts, strict=True)
    ]
    learn(working, estimates)
    return working, estimates


def _least_misfit(working: Working, pilot: Estimate) -> float:
    """Return how far the slackest penalties would move a least-squares fit, in nearly all rows."""
    shrinkage = pilot.factor.solve(working.penalties.slackest * pilot.coef)
    coef = working.objective.coordinates.expand(shrinkage[:, None])
    return float(np.quantile(np.abs(working.sample.products(coef.T)), 1 - EXTREME))


def _without_wild_rows(working: Working, middle: float, levels: list[float]) -> Working:
    """A fill value that has a knot to itself would loosen the penalty without end."""
    sample, coordinates = working.sample, working.objective.coordinates
    size = np.abs(np.quantile(sample.y, [0.25, 0.75, *levels]) - middle).max()
    limits = Limits(middle, WILD * max(float(size), working.usual), leaves_out=True)
    working = replace(working, objective=working.objective._replace(limits=limits))
    if (tame := limits.applied(sample)) is sample:
        return working
    gram = coordinates.gram(tame.gram(tame.weights, coordinates.levels))
    return replace(working, sample=tame, gram=gram)


def on_all_rows(working: Working, estimates: Sequence[Estimate], rows: Rows, gram: Gram) -> Working:
    """Go on from a sample's estimates. `gram` is the ordinary Gram matrix of all the rows."""
    n = working.n * rows.n / len(working.sample)
    working = working.on(working.objective._replace(rows=rows), n, gram)
    for one in estimates:
        one.stiffness = Stiffness.at(one.stiffness.values)
        one.factor = working.factor(one.stiffness)
    learn(working, estimates)
    return working


def learn(working: Working, estimates: Sequence[Estimate], slack: float = 1.0) -> None:
    """Leave each estimate with its stiffness and its loss. Its factor is one update behind."""
    for one, residuals in zip(estimates, working.residuals(estimates), strict=True):
        _retune(one, residuals, working)

    def enough(one: Estimate) -> float:
        return GAIN + GAIN_EACH * float(one.factor.df.sum())

    def is_close(one: Estimate, _: Floats, gain: float) -> bool:
        return gain < slack * enough(one) * one.curvature * one.variance

    def update(pairs: list[tuple[Estimate, Residuals]], k: int) -> bool:
        one, residuals = pairs[k]
        if one.loss.family is not SQUARED:
            residuals = residuals.left_out(one.loss, one.curvature)
        _measure(one, residuals)
        coef, width = one.working_coef(one.factor), one.loss.width
        one.stiffness, gain = working.penalties.updated(
            one.stiffness, one.factor, coef, one.variance
        )
        _retune(one, residuals, working)
        has_moved = bool(width) and abs(math.log(one.loss.width / width)) > math.log(WIDTH_CHANGE)
        if is_unsettled := abs(gain) > slack * enough(one) or has_moved:
            one.factor = working.factor(one.stiffness)
        return is_unsettled

    for _ in range(MAX_ROUNDS):
        descend(working.objective, estimates, is_close, ROUND_STEPS)
        pairs = list(zip(estimates, working.residuals(estimates), strict=True))
        unsettled = map_tasks(partial(update, pairs), len(pairs), working.sample.n_jobs)
        if not (estimates := list(compress(estimates, unsettled))):
            return


def _retune(estimate: Estimate, residuals: Residuals, working: Working) -> None:
    estimate.loss = working_loss(estimate.criterion, residuals, working.deviation, working.misfit)
    estimate.bend = estimate.loss.width or working.deviation
    _measure(estimate, residuals)


def _measure(estimate: Estimate, residuals: Residuals) -> None:
    estimate.curvature = residuals.curvature(estimate.loss, estimate.bend)
    estimate.variance = residuals.variance(estimate.loss, estimate.curvature)


def _spread(working: Working, pilot: Estimate, residuals: Residuals) -> Spread:
    """Fit the logarithms of the residuals' sizes by penalised least squares."""
    sample, coordinates = working.sample, working.objective.coordinates
    logs = np.log(np.minimum(np.abs(residuals.values) / residuals.deviation, LARGEST) + SMALLEST)
    logs -= np.average(logs, weights=sample.weights)
    scores = coordinates.reduce(sample.sums((sample.weights * logs)[None]).T)[:, 0]
    variance = float(np.sum((sample.weights * logs) ** 2) / sample.total_weight) + SMALLEST**4
    stiffness, factor = Stiffness.at(pilot.stiffness.values), pilot.factor
    stiffness, _ = working.penalties.updated(stiffness, factor, factor.solve(scores), variance)
    coef = coordinates.expand(working.factor(stiffness).solve(scores)[:, None])[:, 0]
    fitted = sample.products(coef[None])[0]
    low, high = np.quantile(fitted, [EXTREME, 1 - NOISIEST]).tolist()
    # The reciprocals have a mean of 1, so that the Gram matrix keeps its size.
    shift = math.log(np.average(np.exp(-fitted.clip(low, high)), weights=sample.weights))
    return Spread(coef, low, high, shift)
