import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.inputs import synthetic
from benchmarks.nist import SETS, householder, own, usual_digits
from gradfit import LinearRegression
from tests.oracles import precise_least_squares
from tests.problems import random_problem
from tests.shared_data import D_X, D_Y, path


def plane(model):
    assert model.converged_
    return np.append(model.intercept_, model.coef_)


def test_nine_points():
    assert_allclose(plane(LinearRegression().fit(D_X, D_Y)), (-25 / 36, 1.45), rtol=1e-15)
    model = LinearRegression().fit(np.vstack([D_X, 5]), np.append(D_Y, 1e6), [1] * 9 + [0])
    assert_allclose(plane(model), (-25 / 36, 1.45), rtol=1e-15)


@pytest.mark.parametrize("constant", [0.0, 0.1])
def test_constant_target(constant):
    assert_array_equal(plane(LinearRegression().fit(D_X, np.full(9, constant))), (constant, 0))


@pytest.mark.parametrize("name", SETS)
def test_nist_within_half_a_digit_of_householder(name, either_route):
    found, theirs = (usual_digits(solve, path(f"nist/{name}.dat")) for solve in (own, householder))
    assert (found >= theirs - 0.5).all()  # In the coefficients, and in their standard errors.


@pytest.mark.parametrize("degree", [3, 7, 11])
def test_polynomials_match_exact_arithmetic(degree, either_route):
    random = np.random.default_rng(degree)
    design = random.uniform(1, 3, (80, 1)) ** np.arange(degree + 1)
    y = design.sum(axis=1) + random.normal(size=80)
    model = LinearRegression().fit(design[:, 1:], y)
    assert_allclose(plane(model), precise_least_squares(design, y), rtol=1e-10)


def test_timestamps_need_no_centring():
    seconds = np.arange(100_000.0)
    y = 5 + 2e-3 * seconds + np.random.default_rng(0).normal(size=len(seconds))
    model = LinearRegression().fit((1.7e9 + seconds)[:, None], y)
    assert model.coef_[0] == pytest.approx(np.polyfit(seconds, y, 1)[0], rel=1e-12)
    assert model.n_iter_ == 1


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("shape", [(60, 4), (8, 30)])
def test_redundant_columns_share_the_least_norm(shape, standardize):
    X, y = synthetic(*shape)
    X = np.column_stack([X, X[:, 0] - 2 * X[:, 1]]) * np.geomspace(0.1, 10, shape[1] + 1)
    units = X.std(axis=0) if standardize else 1
    expected = np.linalg.pinv((X - X.mean(axis=0)) / units, rcond=1e-10) @ (y - y.mean()) / units
    model = LinearRegression(standardize=standardize).fit(
        np.column_stack([X, np.full(len(y), 0.1)]), y
    )
    assert_allclose(model.coef_, [*expected, 0], atol=1e-9)
    assert list(model.redundant_) == list(range(min(shape[0] - 1, shape[1]), shape[1] + 2))


def test_two_rows_and_three_columns_without_an_intercept():
    model = LinearRegression(fit_intercept=False, standardize=False).fit(
        [[1, 0, 1], [0, 1, 1]], [1, 1]
    )
    assert_allclose(model.coef_, (1 / 3, 1 / 3, 2 / 3))


@pytest.mark.parametrize("seed", range(150))
def test_random_problems_match_pivoted_qr(seed, either_route):
    X, y, weights, _, intercept = random_problem(seed)
    model = LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
    design = (np.column_stack([np.ones(len(y)), X]) if intercept else X) * roots[:, None]
    design = design / np.maximum(np.linalg.norm(design, axis=0), 1e-300)
    best = np.linalg.norm(
        roots * y
        - design @ scipy.linalg.lstsq(design, roots * y, cond=1e-10, lapack_driver="gelsy")[0]
    )
    reached = np.linalg.norm(roots * (y - model.predict(X)))
    assert model.converged_
    assert reached <= best * (1 + 1e-10) + 1e-11 * np.linalg.norm(roots * y)
    assert np.sqrt(model.loss_ * (roots @ roots)) == pytest.approx(
        reached, rel=1e-8, abs=1e-11 * np.linalg.norm(roots * y)
    )
