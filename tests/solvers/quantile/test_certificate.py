"""The certificate refuses wrong answers, and no exact route can do without it."""

from dataclasses import replace
from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import gradfit
from benchmarks.inputs import synthetic
from gradfit import ConvergenceWarning, QuantileRegression
from gradfit.api import identification
from gradfit.rows import DenseRows, uncentre_coef
from gradfit.solvers.linalg.basis import find_basis
from gradfit.solvers.quantile import certificate, direct, exact, tableau
from gradfit.solvers.quantile.certificate import Candidate, balancing_shift, certify
from gradfit.solvers.quantile.kernels import small
from gradfit.solvers.quantile.lockstep import run_alone
from gradfit.solvers.quantile.program import PrimalDual
from tests.oracles import linear_program_loss, pinball_loss, quantile_lasso

QUANTILE = 0.9
EXACT = "gradfit.solvers.quantile."


@pytest.fixture(scope="module")
def least_squares():
    """Rows with their basis, the least-squares fit and its residuals, and the optimal loss."""
    X, y = synthetic(500, 3)
    rows = DenseRows(X, y, intercept=True)
    basis = find_basis(rows)
    coef = basis.projection @ basis.transform
    residuals = y - np.column_stack([np.ones(500), X]) @ uncentre_coef(rows, coef)
    return basis, coef, residuals, linear_program_loss(X, y, QUANTILE)


def proof_of(basis, coef, duals, tamper=lambda result: result):
    candidate = Candidate(coef, np.arange(len(duals)), duals)
    result = tamper(run_alone(basis.rows, candidate.checked(QUANTILE)))
    shift = balancing_shift(basis, result.imbalance, QUANTILE, 1e-9)
    return certify(candidate, result, QUANTILE, basis.rows.total_weight, shift)


@pytest.mark.parametrize("closes_the_gap", [False, True])
def test_residuals_are_balanced_but_prove_nothing_as_duals(least_squares, closes_the_gap):
    basis, coef, residuals, _ = least_squares
    factor = pinball_loss(residuals, QUANTILE) / (residuals @ residuals) if closes_the_gap else 1
    assert proof_of(basis, coef, factor * residuals).excess == np.inf


@pytest.mark.parametrize("kind", ["zero", "unbalanced", "shrunk residuals"])
def test_duals_inside_their_bounds_bound_the_true_excess(least_squares, kind):
    basis, coef, residuals, best = least_squares
    duals = {
        "zero": 0 * residuals,
        "unbalanced": QUANTILE - (residuals <= 0),
        "shrunk residuals": (1 - QUANTILE) * residuals / abs(residuals).max(),
    }[kind]
    proof = proof_of(basis, coef, duals)
    assert 0 < proof.loss - best / len(duals) <= proof.excess < np.inf


def test_duals_that_are_not_numbers_prove_nothing(least_squares):
    basis, coef, residuals, _ = least_squares
    assert proof_of(basis, coef, np.nan * residuals).excess == np.inf


def test_a_negative_gap_proves_nothing(least_squares):
    basis, coef, residuals, _ = least_squares
    proof = proof_of(basis, coef, 0 * residuals, lambda r: replace(r, gap=-1e-10 * r.loss))
    assert proof.excess == np.inf


ROUTES = {
    "small kernel": (200, {}),
    "dense": (5000, {}),
    "aggregation": (5000, {}),
    "barrier": (200, {}),
    "sparse": (400, {}),
    "Dask": (400, {}),
    "GPU": (60, {}),
    "lasso": (200, {"alpha": 0.01}),
    "lasso on many rows": (5000, {"alpha": 0.01}),
    "elastic net": (200, {"alpha": 0.01, "l1_ratio": 0.5}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_no_route_converges_without_the_certificate(route, request, monkeypatch):
    n, options = ROUTES[route]
    X, y = synthetic(n, 2)
    match route:
        case "aggregation":
            monkeypatch.setattr(EXACT + "ladder.FIRST_PASSES", 0)
        case "barrier":
            monkeypatch.setattr("gradfit.solvers.small.MAX_ROWS", 0)
            monkeypatch.setattr(EXACT + "finish.SIMPLEX_COLUMNS", 0)
            monkeypatch.setattr(EXACT + "interior_point.MAX_STEPS", 1)
        case "sparse":
            X = sparse.csr_array(np.eye(100)[np.arange(n) % 100][:, 1:])
        case "Dask":
            X, y = da.from_array(X, 250), da.from_array(y, 250)
        case "GPU":
            X = request.getfixturevalue("cupy").asarray(X)
    model = QuantileRegression(QUANTILE, **options)
    assert model.fit(X, y).converged_
    if route != "barrier":
        monkeypatch.setattr(EXACT + "barrier.MAX_STEPS", 1)
    monkeypatch.setattr(certificate, "DUAL_ROUNDING", -1.0)  # No duals are inside their bounds now.
    with pytest.warns(ConvergenceWarning, match="could not be certified"):
        assert not model.fit(X, y).converged_


def assert_optimal(model, X, y):
    loss = pinball_loss(y - model.predict(X), QUANTILE)
    assert model.converged_
    assert loss == pytest.approx(linear_program_loss(X, y, QUANTILE), rel=1e-9, abs=1e-12)


def residuals_as_duals(program, start):
    """Least squares, with duals that are balanced and leave no gap."""
    X, y = program.rows.X, program.rows.y
    coef = np.linalg.lstsq(X, y)[0]
    residuals = y - X @ coef
    return PrimalDual(coef, residuals * pinball_loss(residuals, QUANTILE) / (residuals @ residuals))


def test_a_fit_goes_on_after_a_wrong_answer(monkeypatch):
    monkeypatch.setattr("gradfit.solvers.small.MAX_ROWS", 0)
    monkeypatch.setattr(direct, "by_simplex", residuals_as_duals)
    X, y = synthetic(300, 3)
    assert_optimal(QuantileRegression(QUANTILE).fit(X, y), X, y)


def test_the_small_kernel_s_duals_are_checked(monkeypatch):
    kernel = small.quantile_fits

    def wrong(*arguments):
        kernel(*arguments)
        *_, coefs, measures, _ = arguments
        coefs += 1
        measures[:, [2, 3, 5]] = 0.0, 0.0, 1.0  # There is no gap or shift, but a dual is too high.

    monkeypatch.setattr(small, "quantile_fits", wrong)
    X, y = synthetic(300, 3)
    assert_optimal(QuantileRegression(QUANTILE).fit(X, y), X, y)


def test_a_perfect_fit_is_measured(monkeypatch):
    solve = exact.least_squares

    def wrong(*arguments):
        return replace(found := solve(*arguments), coef=found.coef + 1e-6)

    monkeypatch.setattr("gradfit.solvers.small.MAX_ROWS", 0)
    monkeypatch.setattr(exact, "least_squares", wrong)
    X, _ = synthetic(300, 3)
    assert_optimal(QuantileRegression(QUANTILE).fit(X, y := X @ [1, 2, 3]), X, y)


def test_a_wrong_penalised_answer_is_not_certified(monkeypatch):
    monkeypatch.setattr(tableau, "MAX_ROWS", 0)
    monkeypatch.setattr(direct, "by_interior_point", residuals_as_duals)
    monkeypatch.setattr(EXACT + "barrier.MAX_STEPS", 1)
    X, y = synthetic(300, 3)
    with pytest.warns(ConvergenceWarning):
        model = QuantileRegression(QUANTILE, alpha=1e-12, standardize=False).fit(X, y)
    assert model.gap_ >= model.objective_ / quantile_lasso(X, y, QUANTILE, np.full(3, 1e-12)) - 1


@pytest.mark.filterwarnings("ignore::gradfit.ConvergenceWarning")
@pytest.mark.parametrize("alpha", [0, 1e-30])
@pytest.mark.parametrize("n", [50, 5000])
@pytest.mark.parametrize("offset", [1e6, 1.7e9, 1.7e12])
def test_the_gap_is_that_of_the_coefficients_as_returned(offset, n, alpha):
    """Far from zero, rounding the intercept costs more than the solver's own error."""
    random = np.random.default_rng(n)
    x = random.integers(1000, size=n) * 1.0
    y = 0.7 * x + random.normal(size=n)
    model = QuantileRegression(QUANTILE, alpha=alpha).fit(offset + x[:, None], y)
    intercept, slope = Fraction(model.intercept_), Fraction(model.coef_[0])
    residuals = [
        Fraction(target) - intercept - slope * Fraction(offset + value)
        for value, target in zip(x, y, strict=True)
    ]
    loss = pinball_loss(np.array(residuals, float), QUANTILE)
    assert loss / linear_program_loss(x[:, None], y, QUANTILE) - 1 <= model.gap_ + 1e-13
    assert model.converged_ or offset > 1e6


@pytest.mark.parametrize("seed", range(5))
def test_a_steep_trend_in_timestamps_is_certified(seed):
    """Rounding each optimal coefficient to its nearest double would cost more than `tol`."""
    random = np.random.default_rng(seed)
    seconds = np.round(1000 * random.random((50, 1)))
    y = 0.7 * seconds[:, 0] + random.normal(size=50)
    model = QuantileRegression(QUANTILE).fit(1.7e9 + seconds, y)
    assert model.converged_
    assert 50 * model.loss_ == pytest.approx(linear_program_loss(seconds, y, QUANTILE), rel=1e-9)


@pytest.mark.parametrize("distance", [1e-5, 1e-7, 1e-9])
def test_sparse_columns_that_are_all_but_equal_are_certified(distance):
    random = np.random.default_rng(0)
    level, (x, other, noise) = np.arange(1000) % 120, random.normal(size=(3, 1000))
    y, levels = x + random.normal(size=120)[level] + noise, np.eye(120)[level][:, 1:]
    near = x + distance * other
    model = QuantileRegression(QUANTILE).fit(sparse.csr_array(np.c_[x, near, levels]), y)
    best = linear_program_loss(np.c_[x, near - x, levels], y, QUANTILE)
    assert model.converged_
    assert 1000 * model.loss_ == pytest.approx(best, rel=1e-9)


def test_leaving_out_another_redundant_term_keeps_the_gap_true(monkeypatch):
    """The solver leaves out the last level, and the table's fit then leaves out `size` instead."""
    move = identification.with_others_redundant

    def roughly(*arguments):
        basis, planes, drift = move(*arguments)
        planes[:, 0] += 1e-6
        return basis, planes, drift + 1e-6

    monkeypatch.setattr(identification, "with_others_redundant", roughly)
    firm, (X, y) = np.arange(201) % 5, synthetic(201, 1)
    table = {"x": X[:, 0], "size": firm**2, "firm": firm, "y": y}
    model = gradfit.fit(table, "y ~ x + size + C(firm)", quantile=QUANTILE)
    loss = pinball_loss(y - model.predict(table), QUANTILE)
    assert model.converged_
    assert model.coef_[model.terms.index("size")] == 0
    assert loss / linear_program_loss(np.c_[X, np.eye(5)[firm]], y, QUANTILE) - 1 <= model.gap_
