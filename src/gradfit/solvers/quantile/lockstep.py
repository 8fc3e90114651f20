"""Run several fits side by side, so that they share their passes over the rows.

A fit is a generator. It yields a request for each pass that it needs, and is sent the result.
"""

from collections.abc import Generator, Sequence
from typing import cast

import numpy as np

from gradfit.rows import BandQuery, BandResult, DualCheck, DualResult, Rows
from gradfit.runtime.threads import map_tasks

type Request = BandQuery | DualCheck
type Reply = BandResult | DualResult | None
type Task[Result] = Generator[Request, Reply, Result]

# With fewer columns, fits spend the time between passes in Python, where threads would only queue.
THREADED_WIDTH = 24


def query_band(query: BandQuery) -> Task[BandResult]:
    return cast(BandResult, (yield query))


def check_duals(check: DualCheck) -> Task[DualResult]:
    return cast(DualResult, (yield check))


def threads_for(rows: Rows) -> int | None:
    """Return the `n_jobs` for solving several small problems that come from these rows."""
    return rows.n_jobs if rows.width >= THREADED_WIDTH and not rows.traits.pass_is_costly else 1


def run_alone[Result](rows: Rows, task: Task[Result]) -> Result:
    try:
        request = next(task)
        while True:
            if isinstance(request, BandQuery):
                request = task.send(rows.query_bands([request])[0])
            else:
                request = task.send(rows.check_duals([request])[0])
    except StopIteration as end:
        return cast(Result, end.value)


class Lockstep[Key, Result]:
    """Tasks on the same rows, each under a key."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._tasks: dict[Key, Task[Result]] = {}
        self._results: dict[Key, Result] = {}
        self.queries: dict[Key, BandQuery] = {}
        self._checks: dict[Key, DualCheck] = {}

    @property
    def running(self) -> int:
        return len(self.queries) + len(self._checks)

    def start(self, tasks: dict[Key, Task[Result]]) -> None:
        self._tasks |= tasks
        self._resume(list(tasks), [None] * len(tasks))

    def step(self) -> None:
        """Make one pass. Checks wait for the last query, since most fits end with a check."""
        if self.queries:
            queries, self.queries = self.queries, {}
            self._resume(list(queries), self._rows.query_bands(list(queries.values())))
        else:
            checks, self._checks = self._checks, {}
            self._resume(list(checks), self._rows.check_duals(list(checks.values())))

    def finish(self) -> dict[Key, Result]:
        while self.running:
            self.step()
        return self._results

    def _resume(self, keys: list[Key], replies: Sequence[Reply]) -> None:
        def resume(k: int) -> Request | None:
            try:
                # Each thread has its own error state. An overflow shows in the certificate.
                with np.errstate(all="ignore"):
                    return self._tasks[keys[k]].send(replies[k])
            except StopIteration as end:
                self._results[keys[k]] = end.value
                return None

        requests = map_tasks(resume, len(keys), threads_for(self._rows))
        for key, request in zip(keys, requests, strict=True):
            if isinstance(request, BandQuery):
                self.queries[key] = request
            elif request is not None:
                self._checks[key] = request
