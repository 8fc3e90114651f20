"""A fill value in y counts only by its side of a quantile's plane, however large it is."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from gradfit import QuantileRegression
from tests.oracles import pinball_loss, quantile_lasso

FILL = 9.97e36


def problem(n):
    """X, y, and which 1% of the rows get a fill value."""
    random = np.random.default_rng(n)
    X = random.normal(size=(n, 4))
    return X, X @ [1, -2, 0.5, 0] + random.normal(size=n), np.arange(n) % 100 == 7


@pytest.mark.parametrize("n", [300, 6000])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array, da.from_array])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_lasso_has_the_slopes_that_a_mild_outlier_gives(sign, storage, n):
    X, y, filled = problem(n)
    model = QuantileRegression(0.7, alpha=0.01, standardize=False)
    mild = model.fit(X, np.where(filled, sign * 1e6, y)).coef_
    model.fit(storage(X), wild := np.where(filled, sign * FILL, y))
    assert model.converged_
    assert_allclose(model.coef_, mild, atol=1e-9)
    assert model.loss_ == pytest.approx(pinball_loss(wild - model.predict(X), 0.7) / n)
    # The same plane is optimal with outliers that are small enough for a linear program.
    small = np.where(filled, sign * 50, y)
    found = pinball_loss(small - model.predict(X), 0.7) / n + 0.01 * abs(model.coef_).sum()
    assert found == pytest.approx(quantile_lasso(X, small, 0.7, np.full(4, 0.01)), rel=1e-9)


@pytest.mark.parametrize(
    "options", [{}, {"alpha": 0.01, "l1_ratio": 0.5}, {"alpha": "cv", "alphas": 5}], ids=str
)
def test_other_fits_have_the_slopes_that_a_small_outlier_gives(options):
    X, y, filled = problem(500)
    small, wild = (
        QuantileRegression(0.7, **options).fit(X, np.where(filled, value, y))
        for value in (50, FILL)
    )
    assert wild.converged_
    assert_allclose(wild.coef_, small.coef_, atol=1e-7)


@pytest.mark.parametrize("alpha", [0, 0.001])
def test_a_level_of_fill_values_leaves_the_other_slopes_alone(alpha):
    X, y, filled = problem(500)
    X[:, 3] = np.arange(500) == 7
    small, wild = (
        QuantileRegression(0.7, alpha=alpha).fit(X, np.where(filled, value, y))
        for value in (50, FILL)
    )
    assert wild.converged_
    assert_allclose(wild.coef_, [*small.coef_[:3], FILL], rtol=1e-7)
