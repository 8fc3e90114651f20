import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gradfit
from benchmarks.inputs import synthetic
from gradfit import LinearRegression, QuantileRegression
from gradfit.solvers import small
from tests.oracles import linear_program_loss, pinball_loss
from tests.problems import random_problem
from tests.shared_data import D_X, D_Y
from tests.solvers.quantile.test_exact_quantile import assert_optimal, plane


def small_fit(X, y, weights, intercept, quantile, tol):
    """Return the coefficients, the loss and the gap of one group, if they are proved."""
    (found,) = small.small_fits(
        small.SmallRows.of(X, y, weights, intercept), [quantile], tol
    ).solutions
    return (found.coefs[0], *found.proved[0]) if found.proved else None


@pytest.mark.parametrize("seed", range(150))
def test_random_problems_reach_the_linear_program(seed):
    X, y, weights, quantile, intercept = random_problem(seed, sizes=(12, 60, 100, 400))
    assert_optimal(X, y, quantile, weights, intercept)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(("p", "ties"), [(1, False), (3, False), (3, True), (25, False)])
def test_ordinary_problems_take_one_kernel(p, ties, weighted, intercept):
    X, y = synthetic(120, p)
    X, y = (np.sign(X), y.round()) if ties else (X + 10, y)
    weights = np.random.default_rng(0).integers(0, 4, 120).astype(float) if weighted else None
    coef, loss, gap = small_fit(X, y, weights, intercept, 0.75, 1e-9)
    total = weights.sum() if weighted else 120
    found = pinball_loss(y - X @ coef[intercept:] - intercept * coef[0], 0.75, weights)
    assert found == pytest.approx(linear_program_loss(X, y, 0.75, weights, intercept), rel=1e-10)
    assert loss * total == pytest.approx(found, rel=1e-12)
    assert gap < 1e-10


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("noise", [1, 1e-9])
def test_least_squares_has_all_its_digits(noise, weighted, intercept):
    random = np.random.default_rng(0)
    X = synthetic(60, 3)[0] * [1, 1e-6, 1e9] + [2000 * intercept, 0, 0]
    y = X @ [1, 1e6, 1e-9] + 3 * intercept + noise * random.normal(size=60)
    weights = random.integers(0, 4, 60).astype(float) if weighted else None
    coef, loss, _ = small_fit(X, y, weights, intercept, None, 1e-9)
    with mpmath.workdps(80):
        design = mpmath.matrix(np.column_stack([np.ones(60), X])[:, not intercept :].tolist())
        W, target = mpmath.diag(weights if weighted else np.ones(60)), mpmath.matrix(y)
        exact = mpmath.lu_solve(design.T * W * design, design.T * W * target)
        residuals = target - design * exact
        least = (residuals.T * W * residuals)[0] / (weights.sum() if weighted else 60)
    assert_allclose(coef, np.array(list(exact), float), rtol=4e-16)
    assert loss == pytest.approx(float(least), rel=1e-9, abs=0)


@pytest.mark.parametrize("quantile", [0.001, 0.25, 0.5, 0.75])
def test_the_doors_agree_even_if_the_optimum_is_not_unique(quantile, monkeypatch):
    found = QuantileRegression(quantile).fit(D_X, D_Y)
    monkeypatch.setattr(small, "MAX_ROWS", 0)
    staged = gradfit.fit(D_X, D_Y, quantile=quantile, se=None)
    assert_allclose(plane(found), plane(staged), rtol=1e-3)


def test_an_answer_is_proved_only_to_its_own_gap():
    X, y = synthetic(120, 25)
    _, loss, gap = small_fit(X, y, None, True, 0.5, 1e-9)
    assert abs(loss * 120 / linear_program_loss(X, y, 0.5, None, True) - 1) < 1e-9
    assert small_fit(X, y, None, True, 0.5, gap / 2) is None


def test_arrays_that_are_not_copied_are_left_unchanged():
    X, y = synthetic(120, 3)
    given = np.ascontiguousarray(X), y, np.linspace(1, 2, 120)
    before = [array.copy() for array in given]
    for quantile in None, 0.3:
        assert small_fit(*given, True, quantile, 1e-9)
    assert all(map(np.array_equal, given, before, strict=True))


def test_units():
    assert_allclose(plane(QuantileRegression(0.75).fit(D_X, D_Y * 1e-9)), (0.375e-9, 1.625e-9))
    assert_allclose(plane(QuantileRegression(0.75).fit(D_X + 1990, D_Y)), (-3233.375, 1.625))


@pytest.mark.parametrize("shape", [(200, 3), (500, 30)])
@pytest.mark.parametrize("size", [1e4, 1e9, 1e15])
def test_outliers_do_not_swamp_the_fit(shape, size):
    X, y = synthetic(*shape)
    mild, wild = y.copy(), y.copy()
    mild[::41], wild[::41] = 1e3, size
    planes = [plane(QuantileRegression(0.4).fit(X, one)) for one in (mild, wild)]
    assert_allclose(*planes, atol=1e-9)


def test_the_absolute_loss_is_twice_the_median_s():
    assert LinearRegression(loss="absolute").fit(D_X, D_Y).loss_ * 9 == pytest.approx(17)


def test_a_stream_goes_on_from_a_small_fit():
    X, y = synthetic(20_000, 2)
    model = QuantileRegression(0.8).fit(X[:2000] + 5, y[:2000]).partial_fit(X[2000:] + 5, y[2000:])
    found = np.append(model.intercept_, model.coef_)  # A stream claims no convergence.
    assert_allclose(found, plane(QuantileRegression(0.8).fit(X + 5, y)), atol=0.1)
