import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gradfit.inference.confidence import ConfidenceCurve

LEVELS = np.array([0.0, 0.5, 0.9, 0.99])


@pytest.mark.parametrize("level", [0.1, 0.9, 0.95, 0.99999])
def test_a_straight_curve_gives_the_usual_interval_and_test(level):
    (curve,) = ConfidenceCurve.of_intervals(LEVELS, *stats.t.interval(LEVELS, 12, 3.0, 0.5), 12)
    assert_allclose(curve.interval(level), stats.t.interval(level, 12, 3.0, 0.5))
    assert_allclose(curve.test(), [6.0, 2 * stats.t.sf(6.0, 12)])
    assert_allclose(curve.test(3.5), [-1.0, 2 * stats.t.sf(1.0, 12)])


def test_a_value_is_rejected_just_when_the_interval_leaves_it_out():
    low, high = np.array([1.0, 1, 0, -math.inf]), np.array([1.0, 1, 1, 4])
    (curve,) = ConfidenceCurve.of_intervals(LEVELS, low, high, 30)
    for level in (0.2, 0.6, 0.89, 0.91, 0.995, 0.9999):
        least, most = curve.interval(level)
        for value in (-100, -0.1, 0, 0.5, 1, 1.01, 4, 5, 100):
            assert (least <= value <= most) == (curve.test(value)[1] >= 1 - level)
    assert curve.interval(0.9) == (0, 1)
    assert curve.interval(0.91)[0] == -math.inf


def test_an_interval_of_one_point():
    (curve,) = ConfidenceCurve.of_intervals(LEVELS, np.zeros(4), np.zeros(4), 30)
    assert curve.interval(0.9999) == (0, 0)
    assert curve.test() == (0, 1)
    assert curve.test(1.0) == (-math.inf, 0)


@pytest.mark.parametrize("df", [7, 29, 30, 64, 100])
def test_a_limit_that_is_just_at_zero_earns_no_star_by_rounding(df):
    levels = np.array([0.0, 0.9, 0.95, 0.99])
    (curve,) = ConfidenceCurve.of_intervals(levels, np.array([1.0, 1, 0, -1]), np.ones(4), df)
    assert curve.interval(0.95)[0] == 0
    assert curve.test()[1] == 0.05
