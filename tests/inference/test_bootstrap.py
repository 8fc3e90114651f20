import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import gradfit
from benchmarks.inputs import synthetic
from gradfit.inference.covariance import bootstrap
from gradfit.inference.covariance.bootstrap import EXPONENTIAL, MAMMEN
from gradfit.inference.kernels.sums import multipliers


def drawn(labels, values, draws):
    return multipliers(labels, np.random.default_rng(0).integers(2**63, size=draws), values)


def test_the_multipliers():
    values = drawn(np.arange(4000), EXPONENTIAL, 300)
    assert values.min() > 0
    assert_allclose([values.mean(), values.var()], 1, atol=0.01)
    assert_allclose(values.sum(axis=1).var() / 4000, 1, atol=0.25)
    assert_allclose(np.corrcoef(values), np.eye(300), atol=0.08)
    assert_allclose([MAMMEN.mean(), MAMMEN.var(), (MAMMEN**3).mean()], [0, 1, 1], atol=0.01)


@pytest.mark.parametrize("reach", [4.5, 1.5])
@pytest.mark.parametrize("spread", [1, 1e-4])
def test_draws_from_the_near_rows_are_whole_fits(reach, spread, monkeypatch):
    monkeypatch.setattr(bootstrap, "REACH", reach)
    X, y = synthetic(20_000, 4)
    X[:, 1] = X[:, 0] + spread * X[:, 1]
    weights = np.arange(len(y)) % 3 + 1.0
    model = gradfit.fit(X, y, quantile=[0.3, 0.9], weights=weights, se="bootstrap", draws=12)
    fits = (
        gradfit.QuantileRegression([0.3, 0.9]).fit(X, y, weights * own)
        for own in drawn(np.arange(len(y)), EXPONENTIAL, 12)
    )
    planes = [np.column_stack([fit.intercept_, fit.coef_]).ravel() for fit in fits]
    assert_allclose(model.cov(), np.cov(planes, rowvar=False), rtol=1e-5)


def test_the_wild_gradient_bootstrap_solves_hagemanns_linear_programs():
    X, y = synthetic(1500, 2)
    groups, design = np.arange(1500) // 10, np.column_stack([np.ones(1500), X])
    model = gradfit.fit(X, y, quantile=0.7, cluster=groups, se="bootstrap", draws=10)
    residuals = y - model.predict(X).to_numpy()
    scores = design.T * np.where(abs(residuals) < 1e-9, 0, 0.7 - (residuals < 0))
    planes = [
        -linprog(-y, A_eq=design.T, b_eq=-scores @ own, bounds=(-0.3, 0.7)).eqlin.marginals
        for own in drawn(groups, MAMMEN, 10)
    ]
    assert "wild gradient" in model.summary()
    assert_allclose(model.cov(), np.cov(planes, rowvar=False) * 150 / 149, rtol=1e-6)


def test_a_level_that_cannot_hold_the_gradient_gets_cluster_weights():
    X, y = synthetic(1000, 2)
    X[:, 1] = np.arange(1000) % 125 == 0
    model = gradfit.fit(X, y, quantile=0.8, cluster=np.arange(1000) // 10, se="bootstrap")
    assert "Standard errors: bootstrap with 200 draws, in 100 clusters" in model.summary()
    assert model.tidy()["std_error"].max() < 5


@pytest.mark.parametrize("quantile", [None, 0.5])
def test_the_seed_matters_and_the_threads_do_not(quantile):
    X, y = synthetic(40_000, 30)
    one, many, other = (
        gradfit.fit(X, y, quantile=quantile, se="bootstrap", draws=20, **options).cov()
        for options in ({"n_jobs": 1}, {"n_jobs": 3}, {"random_state": 1})
    )
    assert_array_equal(one, many)
    assert not np.allclose(one, other, rtol=0.01, atol=0)


def test_progress_is_shown_only_to_those_who_ask(homes, capsys):
    gradfit.fit(homes, "price", se="bootstrap", draws=10)
    assert not capsys.readouterr().err
    gradfit.fit(homes, "price", se="bootstrap", draws=10, verbose=True)
    assert "100%" in capsys.readouterr().err
