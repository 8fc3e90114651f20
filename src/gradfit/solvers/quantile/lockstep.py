"""Run several fits side by side, so that they share their passes over the rows.

A fit is a generator, which yields a `Cut` or a `Claim` for each pass and is sent the reply.
"""

from collections.abc import Generator
from typing import Any

import numpy as np

from gradfit.rows import Claim, Cut, Rows
from gradfit.runtime.compiled.threads import map_tasks

type Task[Result] = Generator[Cut | Claim, Any, Result]

# With fewer columns, fits spend the time between passes in Python, where threads would only queue.
THREADED_WIDTH = 24


def threads_for(rows: Rows) -> int | None:
    """The `n_jobs` for solving several small problems that come from these rows."""
    return rows.n_jobs if rows.width >= THREADED_WIDTH and not rows.is_dear else 1


def run_alone[Result](rows: Rows, task: Task[Result]) -> Result:
    try:
        request = next(task)
        while True:
            replies = rows.split([request]) if isinstance(request, Cut) else rows.check([request])
            request = task.send(replies[0])
    except StopIteration as end:
        return end.value


class Lockstep:
    """Tasks on the same rows, each under a key."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._tasks: dict[Any, Task[Any]] = {}
        self.waiting: dict[Any, Cut | Claim] = {}
        self.results: dict[Any, Any] = {}

    def start(self, tasks: dict[Any, Task[Any]]) -> None:
        self._tasks |= tasks
        self._resume(list(tasks), [None] * len(tasks))

    @property
    def descending(self) -> list[Any]:
        return [key for key, request in self.waiting.items() if isinstance(request, Cut)]

    def step(self) -> None:
        """One pass. Claims wait for the last descent, since most fits end with one."""
        descending = self.descending
        keys = descending or list(self.waiting)
        requests: list[Any] = [self.waiting.pop(key) for key in keys]
        self._resume(keys, (self._rows.split if descending else self._rows.check)(requests))

    def _resume(self, keys: list[Any], replies: list[Any]) -> None:
        errors = np.geterr()  # Each thread has its own.

        def resume(k: int) -> Any:
            try:
                with np.errstate(**errors):
                    return self._tasks[keys[k]].send(replies[k])
            except StopIteration as end:
                self.results[keys[k]] = end.value

        requests = map_tasks(resume, len(keys), threads_for(self._rows))
        self.waiting |= {
            key: request for key, request in zip(keys, requests, strict=True) if request
        }
