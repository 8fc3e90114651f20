"""The loss of a fit with no slopes, beside NumPy's weighted quantile."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradfit.inference.r_squared import least_pinball_losses
from gradfit.rows import DenseRows

TARGETS = {
    "normal": lambda random, n: random.normal(size=n) + 1e6,
    "Cauchy": lambda random, n: random.standard_cauchy(n),
    "counts": lambda random, n: random.poisson(2, n) * 0.1,
    "mostly zero": lambda random, n: random.exponential(size=n) * (random.random(n) < 0.39),
    "constant": lambda random, n: np.full(n, 3.0),
    "one wild value": lambda random, n: np.append(np.zeros(n - 1), 1e9),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n", [1, 40, 90_000])
@pytest.mark.parametrize("target", TARGETS)
def test_least_pinball_losses(target, n, weighted):
    random, levels = (
        np.random.default_rng(n),
        np.array([1e-6, 1e-4, 0.3, 0.5, 0.61, 0.999, 1 - 1e-6]),
    )
    y = TARGETS[target](random, n)
    weights = random.integers(0, 4, n) + np.eye(1, n)[0] if weighted else np.ones(n)
    residuals = y - np.quantile(y, levels, method="inverted_cdf", weights=weights)[:, None]
    expected = (residuals * (levels[:, None] - (residuals < 0))) @ weights / weights.sum()
    rows = DenseRows(np.empty((n, 0)), y, weights if weighted else None, intercept=True)
    assert_allclose(least_pinball_losses(rows, levels, 0), expected, rtol=2e-8)
    assert rows.scheduler.passes <= 5
