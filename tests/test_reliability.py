import pytest

from tests.reliability import outcome


@pytest.mark.parametrize("seed", range(120))
def test_a_random_fit_is_certified_and_right(seed):
    found = outcome(seed)
    assert found.converged
    assert not found.is_wrong
