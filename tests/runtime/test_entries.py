"""A kernel's entry gives each list of types its own code, and passes values as Python would."""

import gc
import subprocess
import sys
import weakref
from typing import NamedTuple
from unittest.mock import MagicMock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gradfit.errors import GradfitError
from gradfit.runtime.compiled.jit import kernel


class Pair(NamedTuple):
    first: object
    second: object


def uncached(compiled):
    """The cache does not know when a test changes."""
    compiled.cache = MagicMock(**{"load.return_value": None})
    return compiled


@uncached
@kernel
def same(value):
    return value


@uncached
@kernel
def corner(values):
    return values[1, 0]


@uncached
@kernel
def rest_and_new(values, size):
    if size == 0:
        raise ValueError("The size is zero.")
    return values[1:], np.zeros(size)


def test_values_come_back_as_they_went():
    numbers = -(2**63), 2.5, True, None, np.float32(0.5), np.int8(-3), np.uint64(2**64 - 1)
    for value in 1, 1.5, (1, 2), (1, 2, 3), (1, 2.5), Pair(1, 2), Pair((1,), numbers):
        assert (same(value), type(same(value))) == (value, type(value))
    known = len(same.signatures)
    assert (same(np.longlong(7)), same(np.float64(0.25))) == (7, 0.25)
    assert len(same.signatures) == known


def test_each_kind_of_array_is_told_apart():
    values = np.arange(24.0).reshape(4, 6)
    (frozen := values.copy()).flags.writeable = False
    forms = values, values.T, values[::-2], frozen, values.astype(int), values.astype(np.float32)
    for form in forms * 2:
        assert corner(form) == form[1, 0]
    assert_array_equal(corner(values.reshape(2, 3, 4)), [12, 13, 14, 15])
    assert len(corner.signatures) == len(forms) + 1
    for other in values.astype(values.dtype.newbyteorder()), values.tolist():
        with pytest.raises(TypeError, match="A kernel takes"):
            corner(other)


def test_a_view_keeps_its_argument_alive_and_no_longer():
    values = np.arange(4.0)
    watched = weakref.ref(values)
    rest, new = rest_and_new(values, 2)
    del values
    gc.collect()
    assert watched() is not None
    assert (rest.tolist(), new.tolist()) == ([1, 2, 3], [0, 0])
    del rest
    assert watched() is None


@pytest.mark.parametrize(
    ("size", "error"), [(0, ValueError), (2**57, MemoryError), (2**63, OverflowError)]
)
def test_errors_reach_python(size, error):
    with pytest.raises(error):
        rest_and_new(np.arange(4.0), size)


def test_numba_must_be_allowed_to_compile(monkeypatch):
    monkeypatch.setattr("numba.core.config.DISABLE_JIT", 1)
    with pytest.raises(GradfitError, match="Unset NUMBA_DISABLE_JIT"):
        uncached(kernel(same.py_func))(1)


def test_numba_can_be_imported_after_a_fit_that_did_without_it():
    script = """
import sys, numpy as np, gradfit
model = gradfit.fit({"x": np.arange(9.0), "y": np.arange(9.0) ** 2}, "y")
print("numba" in sys.modules)
import numba
print(numba.njit(lambda n: np.ones(n))(3).sum(), numba._helperlib.__name__)
"""
    for _ in range(2):  # The first may have to compile.
        output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["False", "3.0", "numba._helperlib"]
