"""A kernel means what its Python means, although parts of Numba's front end are replaced."""

import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys
from numpy.testing import assert_array_equal

from gradfit.runtime.compiled.jit import STRICT, helper, kernel
from tests.runtime.test_entries import uncached


@helper(shared=True)
def corner(values):
    return values[-1, -1]


@helper(shared=True, allocates=True)
def corners(values):
    out = np.empty(2, dtype=values.dtype)
    out[0], out[-1] = values[0, 0], corner(values)
    return out


def mixed(values, k):
    out, flags = np.zeros((3, 4)), np.zeros(2, np.bool_)
    kept = corners(values)
    for i in range(k):
        flags[i % 2] = values[np.uint64(i), np.int8(-2)] > 4
        out[-1, i] += flags[i % 2] + kept[i - 2]
        k = min(k, 1)
    out[0, 0], out[0, 1] = max(1.5, np.nan), min(np.nan, 1.5)
    out[1, 0], out[1, 1] = max(k, 0.5), min(k, 7, -3)
    return out


@pytest.fixture(scope="module")
def compiled():
    return uncached(kernel(mixed, math=STRICT))


@pytest.mark.parametrize("order", "CF")
def test_indices_extremes_and_new_arrays(compiled, order):
    values = np.arange(12, dtype=np.int32).reshape(3, 4).copy(order)
    expected = np.zeros((3, 4))
    expected[0, :2], expected[1, :2], expected[2, :3] = (1.5, np.nan), (1, -3), (0, 12, 1)
    assert_array_equal(compiled(values, 3), expected)


def test_no_array_is_leaked(compiled):
    values = np.ones((3, 4), np.int32)
    compiled(values, 3)
    _nrt_python.memsys_enable_stats()
    try:
        compiled(values, 3)
        stats = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    assert 0 < stats.alloc == stats.free
