"""Tasks on the pool of threads."""

import threading

import numpy as np
import pytest

from gradfit.runtime.threads import map_tasks


def test_nested_tasks_come_back_in_order():
    found = map_tasks(lambda i: map_tasks(lambda j: 10 * i + j, 10, 4), 10, 4)
    assert found == np.arange(100).reshape(10, 10).tolist()


def test_another_thread_has_the_error_state_and_its_error_is_raised():
    caller, both = threading.current_thread(), threading.Barrier(2, timeout=30)

    def work(_):
        both.wait()
        return np.float64(1) / (threading.current_thread() is caller)

    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        map_tasks(work, 2, 2)
