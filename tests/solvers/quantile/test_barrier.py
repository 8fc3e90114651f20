"""Quantiles of rows that are too many to hold, where no band of them settles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gradfit import QuantileRegression
from gradfit.options import Spec
from gradfit.solvers.solve import solve
from tests.oracles import pinball_loss, quantile_lasso
from tests.partitions import in_blocks


@pytest.fixture
def no_bands(monkeypatch):
    monkeypatch.setattr("gradfit.runtime.blocks.budget.MIN_HELD", 0)
    monkeypatch.setattr("gradfit.solvers.quantile.ladder.PASSES", 0)
    monkeypatch.setattr("gradfit.solvers.quantile.ladder.FIRST_PASSES", 0)
    monkeypatch.setattr("gradfit.solvers.quantile.aggregation.MAX_PASSES", 0)
    monkeypatch.setattr("gradfit.solvers.quantile.ladder.WARM_PASSES", 0)


def counts(seed):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.normal(size=9000), random.random((9000, 2)) < [0.3, 0.001]])
    return (
        X,
        random.poisson(np.exp(X @ random.normal(size=3) / 3)) * 1.0,
        random.integers(1, 4, 9000) * 1.0,
    )


def counts_with_levels():
    """Every level has a column, so together they repeat the intercept."""
    X, y, weights = counts(0)
    return np.column_stack([X, np.eye(4)[np.arange(len(y)) % 4]]), y, weights


@pytest.mark.usefixtures("no_bands")
@pytest.mark.parametrize("quantile", [0.002, 0.37, 0.5, 0.95])
@pytest.mark.parametrize("seed", range(3))
def test_the_barrier_is_exact(seed, quantile):
    rows = in_blocks(*counts(seed), memory=2e6)
    assert rows.traits.max_rows_held < rows.n
    (fit,) = solve(rows, Spec.of(quantile=quantile), shortest=True).fits
    assert fit.converged
    assert_allclose(fit.loss, QuantileRegression(quantile).fit(*counts(seed)).loss_, rtol=1e-10)


@pytest.mark.usefixtures("no_bands")
@pytest.mark.parametrize(
    "options",
    [
        {"quantile": 0.6, "alpha": 0.003},
        {"quantile": 0.95, "alpha": 0.001},
        {"quantile": 0.1, "alpha": 0.001, "positive": True},
        {"quantile": 0.8, "alpha": 0.0, "positive": True},
    ],
    ids=str,
)
def test_the_barrier_is_exact_under_a_lasso(options):
    X, y, weights = counts_with_levels()
    rows = in_blocks(X, y, weights, memory=2e6)
    (fit,) = solve(rows, Spec.of(standardize=False, **options), shortest=True).fits
    penalties, positive = np.full(7, options["alpha"]), "positive" in options
    best = quantile_lasso(X, y, options["quantile"], penalties, weights, positive=positive)
    loss = pinball_loss(y - X @ fit.coef - fit.intercept, options["quantile"], weights)
    assert fit.converged
    assert_allclose(loss / weights.sum() + penalties @ abs(fit.coef), best, rtol=1e-10)
    assert ((fit.coef == 0) | (abs(fit.coef) > 1e-6)).all()
    assert not positive or (fit.coef >= 0).all()


@pytest.mark.usefixtures("no_bands")
def test_the_barrier_is_exact_under_an_elastic_net():
    options = {"quantile": 0.9, "alpha": 0.001, "l1_ratio": 0.5}
    rows = in_blocks(*counts_with_levels(), memory=2e6)
    (fit,) = solve(rows, Spec.of(**options), shortest=True).fits
    in_memory = QuantileRegression(**options).fit(*counts_with_levels())
    assert fit.converged
    assert_allclose(fit.loss + fit.penalty, in_memory.objective_, rtol=1e-10)
    assert_array_equal(fit.coef == 0, in_memory.coef_ == 0)


def test_a_barrier_that_rounds_to_less_than_zero_is_no_error():
    assert QuantileRegression(0.9, alpha=0.001, l1_ratio=0.5).fit(*counts_with_levels()).converged_


@pytest.mark.filterwarnings("ignore::gradfit.ConvergenceWarning")
def test_steps_that_run_away_leave_the_best_fit():
    """A few heavy rows are fitted exactly, so the loss that is left is near their rounding."""
    random = np.random.default_rng(582)
    X, y = random.normal(size=(20, 3)), random.normal(size=20)
    weights = np.where(np.arange(20) < 2, 1e12, 1.0)
    model = QuantileRegression(0.9).fit(X, y, weights)
    assert_allclose(model.predict(X[:2]), y[:2], atol=1e-9)
    assert model.loss_ < 1e-10
