"""The exact optimum from groups of rows, where ties leave a band no curvature to follow.

This is the aggregation and disaggregation of Park and Klabjan (2016). Each group is replaced by its
mean row, which can only lower the loss, and changes nothing if its rows are all on one side of the
fit. So fit the means, split the groups by that fit, and repeat until the two losses meet. A group
is known by its sides of the fits so far, so no row has any state.
"""

import math
from functools import partial

import numpy as np

from gradfit.rows import AggregateQuery, DualResult, Subset
from gradfit.runtime.arrays import Floats
from gradfit.solvers.linalg.basis import EPSILON
from gradfit.solvers.quantile.certificate import Candidate
from gradfit.solvers.quantile.finish import solve_whole
from gradfit.solvers.quantile.program import PrimalDual, QuantileProblem, typical_size
from gradfit.solvers.quantile.uniqueness import flat_directions

# The first groups lie between these shares of the rows on each side of the quantile.
SHARES = np.array([0.01, 0.04, 0.16])
# Random hyperplanes split them into about this many for each column. More save few passes.
FIRST_EACH = 3
# Those shares are measured on this many rows.
SAMPLE = 600
# A large residual is one at this quantile of their sizes, and this share of it counts as zero.
LARGE, TIED = 0.95, 1e-12
# The passes go on to this gap, whatever the tolerance, since the last one or two find the vertex.
FINAL = 1e-13
# This limit is far above the 1 to 12 passes that are usual.
MAX_PASSES = 30
# A group's key is a sum of whole numbers under this, so that it is exact in a double.
KEY_RANGE = 2**45


def by_aggregation(problem: QuantileProblem, coef: Floats, seed: int) -> Candidate | None:
    """Start from any coefficients. Return None if the groups grow too many."""
    rows, random = problem.rows, np.random.default_rng(seed)
    sample = rows.sample(min(SAMPLE, rows.n // 2 + 1), seed, reuse=True)
    residuals, most_held = sample.y - sample.X @ coef, rows.traits.max_rows_held
    large = float(_quantiles(np.abs(residuals), LARGE))
    near = TIED * large + 8 * EPSILON * (typical_size(sample.y) or large)
    splits, thresholds = _first_splits(problem, sample, residuals, random)
    keys = random.integers(KEY_RANGE, size=len(thresholds) + MAX_PASSES)
    count, most = 0, 9 * 2 ** len(splits)
    bound, imbalance, duals, flat = -math.inf, np.zeros(rows.width), np.empty(0), None
    for _ in range(MAX_PASSES):
        splits = np.vstack([splits, np.append(-coef, 1)])
        thresholds.append((len(splits) - 1, -near, near))
        keyed, limit = (
            np.column_stack([thresholds, keys[: len(thresholds)]]),
            min(most, most_held / 2),
        )
        groups = rows.aggregate(AggregateQuery(splits, keyed, problem.quantile, int(limit)))
        # The last term keeps outliers from making any fit look close enough.
        enough = FINAL * min(groups.loss, large * rows.total_weight) - EPSILON * groups.loss
        if not math.isfinite(groups.loss + groups.sums.sum()):
            return None
        if abs(groups.loss - bound) <= enough or len(groups.weights) == count:
            break
        if (count := len(groups.weights)) >= most_held // 2:
            return None
        found = _fit_means(problem, groups.sums, coef, near)
        step, duals, sums = found.coef, found.duals, groups.sums[:, :-1]
        flat = partial(flat_directions, sums, found, problem.quantile, problem.transform)
        imbalance = duals @ sums
        bound = float(duals @ groups.sums[:, -1] - imbalance @ step)
        # A start that the means show to be the only optimum needs no second pass.
        if found.flat is not None and not len(found.flat) and abs(groups.loss - bound) <= enough:
            break
        coef, most = coef + step, 3 * count
    else:
        return None
    result = DualResult(0, sample, imbalance, groups.loss, groups.loss - bound, groups.zero_loss)
    return Candidate(coef, duals=duals, result=result, flat=flat)


def _first_splits(
    problem: QuantileProblem, sample: Subset, residuals: Floats, random: np.random.Generator
) -> tuple[Floats, list[tuple[int, float, float]]]:
    """Return random combinations of the columns, and thresholds on them and on the residuals."""
    (rank, width), quantile = problem.transform.shape, problem.quantile
    splits = np.zeros((math.ceil(math.log2(FIRST_EACH * rank)), width + 1))
    splits[:, :-1] = random.standard_normal((len(splits), rank)) @ problem.transform
    middles = _quantiles(splits[:, :-1] @ sample.X.T, 0.5)
    lows, highs = _quantiles(residuals, np.array([quantile - SHARES, quantile + SHARES]))
    thresholds = [(k, middle, math.inf) for k, middle in enumerate(middles)]
    return splits, thresholds + [(len(splits), *pair) for pair in zip(lows, highs, strict=True)]


def _quantiles(values: Floats, levels: Floats | float) -> Floats:
    """Return order statistics along the last axis, in a tenth of the time of `np.quantile`."""
    ranks = np.asarray(levels * values.shape[-1], np.int64)
    return np.sort(values).take(ranks, axis=-1, mode="clip")


def _fit_means(problem: QuantileProblem, sums: Floats, coef: Floats, tied: float) -> PrimalDual:
    """Solve for the step from `coef`, given the groups' sums of the columns and the residuals.

    The rows are scaled, not weighted, since light groups would jam a barrier that followed weights.
    """
    share, start = len(sums) / problem.rows.total_weight, np.zeros(len(problem.transform))
    means = Subset.empty(len(sums), len(start))
    means.X[:], means.y[:] = share * sums[:, :-1] @ problem.transform.T, share * sums[:, -1]
    means.weights[:] = 1.0
    program = problem.program(means, coef, np.zeros(len(coef)), share)
    found = solve_whole(program, start, 1000 * tied)
    return found._replace(coef=found.coef @ problem.transform)
