"""Each entry of the table of losses must tell the truth about its formulas."""

import pickle

import numpy as np
import pytest

from gradfit.losses.families import LOSSES, SMOOTHINGS
from gradfit.losses.function import LossFunction, choose_loss

RESIDUALS = np.linspace(-5, 5, 1001)


@pytest.fixture(params=(LOSSES | SMOOTHINGS).values(), ids=lambda family: family.name)
def loss(request):
    return LossFunction(request.param, 0.3, 0.7 if request.param.automatic_width else 0.0)


def is_convex(loss):
    return np.diff(loss.derivatives(RESIDUALS)).min() > -1e-12


def test_the_table_agrees_with_the_formulas(loss):
    family, values = loss.family, loss.values(RESIDUALS)
    assert loss.checked(5.0).has_kink == family.has_kink  # This also checks the derivative.
    assert is_convex(loss) == family.is_convex
    assert (values.min() >= 0) == family.is_nonnegative
    assert (RESIDUALS[values.argmin()] == 0) == family.least_at_zero


def test_a_smoothed_loss_is_convex_and_keeps_its_tails(loss):
    smoothed, far = loss.smoothed(2.0), np.array([-100.0, 100.0])
    assert is_convex(smoothed)
    assert not smoothed.has_kink
    assert smoothed.derivatives(far) == pytest.approx(loss.derivatives(far))


def test_a_family_keeps_its_identity_on_a_worker(loss):
    assert pickle.loads(pickle.dumps(loss)).family is loss.family


@pytest.mark.parametrize("name", LOSSES | SMOOTHINGS)
def test_a_saved_name_gives_the_same_loss(name):
    quantile, smoothing = (0.3, name) if name in SMOOTHINGS else (None, None)
    loss = choose_loss(name, quantile, smoothing, 0.7, 0.7)
    assert loss.name == name
    assert LossFunction.named(name, quantile, loss.width) == loss
