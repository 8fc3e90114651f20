"""A penalty on the ladder: what must not depend on which method gave the answer."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import QuantileRegressor
from sklearn.model_selection import KFold

import gradfit
from benchmarks.inputs import few_signals
from gradfit import QuantileRegression
from gradfit.solvers.quantile import ladder, tableau
from tests.oracles import pinball_loss, quantile_lasso


def test_the_first_alpha_does_not_depend_on_the_seed_among_ties():
    X, y = few_signals(6000, 5)
    y = abs(y) * (np.random.default_rng(0).random(6000) < 0.3)
    paths = [gradfit.path(X, y, quantile=0.4, alphas=1, random_state=seed) for seed in range(4)]
    # Rows above zero have the dual 0.4, and the tied ones share what balances that.
    duals = np.where(y > 0, 0.4, -0.4 * (y > 0).sum() / (y == 0).sum())
    expected = abs(duals @ X / X.std(axis=0)).max() / 6000
    assert_allclose([path.alphas[0] for path in paths], expected, rtol=1e-9)


def test_a_fit_goes_on_when_the_tableau_fails(monkeypatch):
    monkeypatch.setattr(tableau, "PIVOTS_EACH", 0)
    X, y = few_signals(200, 8)
    model = QuantileRegression(0.7, alpha=0.05, standardize=False).fit(X, y)
    assert model.converged_
    assert model.objective_ == pytest.approx(quantile_lasso(X, y, 0.7, np.full(8, 0.05)), rel=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(150, 140), (40, 600)], ids=str)
def test_a_path_over_rare_and_common_levels_needs_only_the_simplex(shape, intercept, monkeypatch):
    monkeypatch.setattr(ladder, "solve_penalised", None)
    (X, y), random = few_signals(*shape), np.random.default_rng(0)
    X[:, 5:] = random.random(X[:, 5:].shape) < random.choice([0.05, 0.5, 0.95], shape[1] - 5)
    y, weights = y.round(1), random.integers(1, 4, len(y)).astype(float)
    options = {"quantile": 0.3, "standardize": False, "fit_intercept": intercept}
    path = gradfit.path(X, y, sample_weight=weights, alphas=[0.1, 0.03, 0.01, 0.002], **options)
    for alpha, coef, loss in zip(path.alphas, path.coefs, path.losses, strict=True):
        least = quantile_lasso(X, y, 0.3, np.full(shape[1], alpha), weights, intercept)
        assert loss + alpha * abs(coef).sum() == pytest.approx(least, rel=1e-9)


def test_folds_in_threads_give_the_same_result():
    X, y = few_signals(200, 30)
    one, two = (QuantileRegression(alpha="cv", alphas=8, n_jobs=k).fit(X, y) for k in (1, 2))
    assert_array_equal(one.path_.validation_losses, two.path_.validation_losses)
    assert_array_equal(one.path_.coefs, two.path_.coefs)
    assert one.n_iter_ == two.n_iter_


def test_an_interrupt_in_one_fold_reaches_the_caller(monkeypatch):
    solve, calls = tableau.Tableau.solve, itertools.count()

    def interrupted(*arguments):
        if next(calls) == 20:
            raise KeyboardInterrupt
        return solve(*arguments)

    monkeypatch.setattr(tableau.Tableau, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        QuantileRegression(alpha="cv", n_jobs=2).fit(*few_signals(200, 30))
    assert next(calls) < 100


def test_a_loose_tolerance_zeroes_no_small_slope():
    X, y = few_signals(200, 8)
    tight, loose = (
        QuantileRegression(alpha=0.01, l1_ratio=0.5, tol=tol).fit(X, y + 1e4 * X[:, 0])
        for tol in (None, 1e-2)
    )
    assert_allclose(loose.coef_, tight.coef_, atol=1e-6)


@pytest.mark.parametrize("shape", [(40, 100), (40, 1600)], ids=str)
@pytest.mark.parametrize("alpha", [1e-4, 1e-7])
def test_a_weak_ridge_on_few_rows_is_the_shortest_perfect_fit(alpha, shape):
    X, y = few_signals(*shape)
    model = QuantileRegression(0.9, alpha=alpha, l1_ratio=0, standardize=False).fit(X, y)
    assert model.converged_
    shortest = np.linalg.pinv(X - X.mean(axis=0), rcond=1e-10) @ (y - y.mean())
    assert_allclose(model.coef_, shortest, atol=1e-8)


def held_out_losses(X, y, quantile, alphas, folds):
    """Validate by HiGHS, through scikit-learn, whose alpha means the same."""

    def loss(alpha, train, test):
        peer = QuantileRegressor(quantile=quantile, alpha=alpha).fit(X[train], y[train])
        return pinball_loss(y[test] - peer.predict(X[test]), quantile) / len(test)

    return [np.mean([loss(alpha, *fold) for fold in folds.split(X)]) for alpha in alphas]


@pytest.mark.parametrize("fault", [None, "pivots", "drift"])
def test_folds_have_the_losses_of_a_linear_program(fault, monkeypatch):
    """Only a fold's last fit is proved, which must show that the simplex method has gone wrong."""
    X, y = few_signals(120, 6)
    start, alphas = tableau.Tableau.__init__, [0.2, 0.05, 0.011, 0.002]

    def drifted(self, *arguments):
        start(self, *arguments)
        self._state[[tableau.VALUE, tableau.SIGN], :20] *= -1

    if fault == "pivots":
        monkeypatch.setattr(tableau, "PIVOTS_EACH", 0)
    elif fault == "drift":
        monkeypatch.setattr(tableau.Tableau, "__init__", drifted)
    model = QuantileRegression(0.73, alpha="cv", alphas=alphas, cv=KFold(3), standardize=False)
    expected = held_out_losses(X, y, 0.73, alphas, KFold(3))
    assert_allclose(model.fit(X, y).path_.validation_losses, expected, rtol=1e-7)


@pytest.mark.parametrize("step", [1.0, 1e-6], ids=["tied", "untied"])
def test_a_long_path_is_the_same_as_its_single_fits(step):
    """The path takes the simplex method, and a single fit to so many rows takes a band."""
    X, y = few_signals(12_000, 6)
    X, y = (X / step).round() * step, (y / step).round() * step
    path = gradfit.path(X, y, quantile=0.8, alphas=21, standardize=False)
    assert path.gaps.max() <= 1e-9
    for alpha, coef, loss in list(zip(path.alphas, path.coefs, path.losses, strict=True))[::4]:
        single = QuantileRegression(0.8, alpha=alpha, standardize=False).fit(X, y)
        assert loss + alpha * abs(coef).sum() == pytest.approx(single.objective_, rel=1e-9)
