"""Let several computations share their passes over a store.

One thread, the leader, makes every pass. A computation that runs alongside has a thread of its own,
and waits at each of its requests until the leader next reads the blocks. It cannot have others
alongside it, or make requests from further threads: either would wait for a pass that never comes.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradfit.runtime.blocks.store import Store
from gradfit.runtime.compiled.threads import serial_blas

# A computation that runs alongside may hold this many times fewer rows.
CROWD = 3


class Job(NamedTuple):
    work: Callable[[Any, Any], Any]  # From a block and its own argument to a result.
    arguments: Sequence[Any]
    absorb: Callable[[int, Any], Any]  # Is given each block's place and result, in order.


def _all_of(works: list[Callable[[Any, Any], Any]], block: Any, *arguments: Any) -> list[Any]:
    return [work(block, own) for work, own in zip(works, arguments, strict=True)]


class SharedPasses:
    def __init__(self, store: Store) -> None:
        self.store, self._changed = store, threading.Condition()
        self._leading = threading.Lock()
        self._riders: list[threading.Thread] = []  # Those that have not ended, in a fixed order.
        self._waiting: dict[threading.Thread, Sequence[Job]] = {}
        self._dismissed: set[threading.Thread] = set()

    @property
    def crowd(self) -> int:
        """Among how many the calling thread's computation must share the memory."""
        return CROWD if threading.current_thread() in self._riders else 1

    def run(self, *jobs: Job) -> None:
        if (thread := threading.current_thread()) not in self._riders:
            with self._leading:
                self._lead(jobs)
            return
        with self._changed:
            self._waiting[thread] = jobs
            self._changed.notify_all()
            self._changed.wait_for(lambda: thread not in self._waiting or thread in self._dismissed)
            if thread in self._dismissed:
                raise CancelledError

    @contextmanager
    def alongside(self, compute: Callable[[], Any]) -> Iterator[Callable[[], Any]]:
        outcome, errors = Future[Any](), np.geterr()

        def ride() -> None:
            try:
                with np.errstate(**errors):
                    outcome.set_result(compute())
            except BaseException as error:
                outcome.set_exception(error)
            with self._changed:
                self._riders.remove(thread)
                self._waiting.pop(thread, None)
                self._changed.notify_all()

        def result() -> Any:
            while not outcome.done():
                self._lead((), outcome.done)
            return outcome.result()

        self._riders.append(thread := threading.Thread(target=ride, daemon=True))
        thread.start()
        try:
            yield result
        finally:
            with self._changed:
                self._dismissed.add(thread)
                self._changed.notify_all()
            thread.join()
            self._dismissed.remove(thread)

    def _lead(self, own: Sequence[Job], needless: Callable[[], bool] = bool) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) == len(self._riders))
            jobs = [*own, *(job for rider in self._riders for job in self._waiting[rider])]
        if needless():
            return
        work, arguments = partial(_all_of, [job.work for job in jobs]), (j.arguments for j in jobs)
        with serial_blas(), closing(self.store.map(work, *arguments)) as blocks:
            for k, results in enumerate(blocks):
                for job, result in zip(jobs, results, strict=True):
                    if result is not None:
                        job.absorb(k, result)
        with self._changed:
            self._waiting.clear()
            self._changed.notify_all()
