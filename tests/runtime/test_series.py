import numpy as np
import pytest
from numpy.testing import assert_allclose

from gradfit.runtime.blocks import budget
from gradfit.runtime.blocks.local import LocalStore, Run
from gradfit.runtime.blocks.series import Series


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("decimals", [0, 2, 9])
def test_order_statistics(decimals, distinct, monkeypatch):
    monkeypatch.setattr(budget, "MIN_HELD", 0)
    values = np.random.default_rng(0).standard_cauchy(9000).round(decimals)
    values[:5000].sort()
    blocks = [
        Run.of(lambda part=part: part) for part in np.split(values, [0, 10, 3000, 3500, 7000])
    ]
    series, levels = Series(LocalStore(blocks, budget.Budget(1e6), 1)), np.linspace(0, 1, 14)
    expected = np.quantile(np.unique(values) if distinct else values, levels)
    assert_allclose(series.quantiles(levels, distinct), expected, rtol=1e-12)
    assert (series.ranked(np.arange(0, 9000, 7)) == np.sort(values)[::7]).all()
