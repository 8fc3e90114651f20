import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.inputs import synthetic
from gradfit import DataError, QuantileRegression
from gradfit.options import Spec
from gradfit.rows import rows_for
from gradfit.solvers.solve import solve
from tests.oracles import linear_program_loss, quantile_lasso
from tests.partitions import in_blocks
from tests.solvers.quantile.test_barrier import counts
from tests.solvers.quantile.test_exact_quantile import assert_optimal, plane


@pytest.fixture
def only_aggregation(monkeypatch):
    monkeypatch.setattr("gradfit.solvers.quantile.ladder.FIRST_PASSES", 0)
    monkeypatch.setattr("gradfit.solvers.quantile.ladder.PASSES", 0)
    monkeypatch.setattr("gradfit.solvers.quantile.ladder.WARM_PASSES", 0)
    for name in "solve_dense", "solve_penalised", "by_barrier":
        monkeypatch.setattr(f"gradfit.solvers.quantile.ladder.{name}", None)


@pytest.mark.usefixtures("only_aggregation")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("quantile", [0.002, 0.37, 0.5, 0.95])
@pytest.mark.parametrize("ties", [True, False])
def test_aggregation_reaches_the_linear_program(ties, quantile, intercept):
    X, y, weights = counts(0) if ties else (*synthetic(6000, 4), None)
    assert_optimal(X, y, quantile, weights, intercept)


@pytest.mark.usefixtures("only_aggregation")
@pytest.mark.parametrize("quantile", [0.37, 0.95])
def test_rows_in_blocks_take_few_passes(quantile):
    X, y, weights = counts(1)
    (fit,) = solve(in_blocks(X, y, weights), Spec.of(quantile=quantile), shortest=True).fits
    assert fit.converged
    assert fit.n_iter < 16
    best = linear_program_loss(X, y, quantile, weights, True)
    assert fit.loss * weights.sum() == pytest.approx(best, rel=1e-10)


@pytest.mark.usefixtures("only_aggregation")
@pytest.mark.parametrize("blocks", [True, False])
@pytest.mark.parametrize("alpha", [1e-4, 0.003, 0.1])
def test_aggregation_reaches_the_lasso_s_linear_program(alpha, blocks, monkeypatch):
    monkeypatch.setattr("gradfit.solvers.path.solver.ProximalNewton", None)
    X, y, weights = counts(1)
    rows = in_blocks(X, y, weights) if blocks else rows_for(X, y, weights, intercept=True)
    options = Spec.of(quantile=0.6, alpha=alpha, standardize=False)
    (fit,) = solve(rows, options, shortest=True).fits
    best = quantile_lasso(X, y, 0.6, np.full(3, alpha), weights / weights.sum(), True)
    assert fit.converged
    assert fit.loss + fit.penalty == pytest.approx(best, rel=1e-9)


@pytest.mark.usefixtures("only_aggregation")
def test_wild_outliers_do_not_swamp_the_fit():
    X, y = synthetic(20_000, 3)
    mild, wild = y.copy(), y.copy()
    mild[::41], wild[::41] = 1e3, 1e15
    assert_allclose(
        *(plane(QuantileRegression(0.4).fit(X, one)) for one in (mild, wild)), atol=1e-9
    )


@pytest.mark.parametrize("quantile", [0.69, 0.699, 0.7, 0.703])
def test_the_edge_of_a_mass_of_ties_takes_few_passes(quantile):
    X, y = synthetic(200_000, 6)
    y = abs(y) * (np.random.default_rng(1).random(len(y)) > 0.7)
    one, two = (QuantileRegression(quantile, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert one.n_iter_ < 30
    assert plane(one).tolist() == plane(two).tolist()


def test_a_target_that_the_columns_add_up_to_needs_no_descent():
    random = np.random.default_rng(0)
    hours, minutes = random.integers(24, size=30_000), random.integers(60, size=30_000)
    X = np.column_stack([100 * hours + minutes, hours, random.normal(size=30_000)])
    model = QuantileRegression([0.1, 0.75]).fit(X, minutes)
    assert model.converged_
    assert model.n_iter_ <= 6
    assert_allclose(model.coef_, [[1, -100, 0]] * 2, atol=1e-13)


def mostly_zero(n, width):
    X, y = synthetic(n, width)
    return X, abs(y) * (np.random.default_rng(1).random(n) > 0.7)


def test_a_fit_on_a_mass_of_ties_is_proved_by_one_aggregation():
    X, y = mostly_zero(6000, 3)
    model = assert_optimal(X, y, 0.4)
    assert model.n_iter_ == 2  # The other pass is for the Gram matrix.
    assert_allclose(plane(model), 0, atol=1e-14)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_that_a_tied_sample_misses_is_named(bad):
    X, y = mostly_zero(200_000, 10)
    X[123_456, 3] = bad
    with pytest.raises(DataError, match=r"123,?456"):
        QuantileRegression(0.4).fit(X, y)
