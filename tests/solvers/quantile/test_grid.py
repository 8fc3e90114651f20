import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.inputs import synthetic
from gradfit import QuantileRegression
from gradfit.solvers.quantile.grid import rounds
from tests.oracles import linear_program_loss, pinball_loss
from tests.problems import random_problem

LEVELS = list(np.arange(1, 20) / 20)


@pytest.mark.parametrize("count", [2, 3, 4, 9, 19, 99, 500])
def test_every_level_is_fitted_once(count):
    levels = list(np.random.default_rng(count).random(count))
    groups = list(rounds(levels, 5))
    assert sorted(level for group in groups for level in group) == sorted(levels)
    assert max(map(len, groups)) <= 5


def test_each_level_is_the_linear_programs():
    X, y = synthetic(4_000, 3)
    levels = [0.9, 0.02, 0.5, 0.3, 0.31, 0.6, 0.97]
    model = QuantileRegression(levels).fit(X, y)
    for level, intercept, coef in zip(levels, model.intercept_, model.coef_, strict=True):
        loss = pinball_loss(y - intercept - X @ coef, level)
        assert loss == pytest.approx(linear_program_loss(X, y, level), rel=1e-10)


@pytest.mark.parametrize("seed", range(25))
def test_a_grid_equals_separate_fits_on_awkward_tables(seed):
    X, y, weights, _, intercept = random_problem(seed, (300, 8_000))
    grid = QuantileRegression(LEVELS[::2], fit_intercept=intercept).fit(X, y, weights)
    alone = [
        QuantileRegression(level, fit_intercept=intercept).fit(X, y, weights).loss_
        for level in LEVELS[::2]
    ]
    assert grid.converged_
    assert_allclose(grid.loss_, alone, rtol=2e-9, atol=1e-14 * np.abs(y).mean())


def test_levels_share_their_passes_and_threads_change_nothing():
    X, y = synthetic(60_000, 30)
    one, many = (QuantileRegression(LEVELS, n_jobs=jobs).fit(X, y) for jobs in (1, 4))
    assert one.n_iter_ < len(LEVELS)
    assert_array_equal(one.coef_, many.coef_)
