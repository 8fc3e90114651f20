"""Count the passes over some rows, and let computations share them.

Where passes are costly, one thread, the leader, makes every pass. A computation that runs alongside
has a thread of its own, and waits at each of its requests until the leader next reads the blocks.
It cannot have others alongside it, or make requests from further threads: either would wait for a
pass that never comes.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from gradfit.rows.queries import BandQuery, BandResult, DualCheck
from gradfit.runtime.threads import serial_blas
lazy from gradfit.runtime.blocks.store import Store

# This many computations share their passes. More would save passes and take more memory.
TOGETHER = 5
# A computation that runs alongside may hold this many times fewer rows.
FOLLOWER_DIVISOR = 3

type NextQuery = Callable[[DualCheck], BandQuery | None]


class Scheduler:
    """All the views of some rows have one scheduler.

    This one is for rows whose passes are cheap, so it runs each computation when it is needed.
    """

    def __init__(self) -> None:
        self._passes = 0
        self.next_query: NextQuery | None = None
        self.prefetched: dict[float, tuple[BandQuery, BandResult]] = {}  # The key is the quantile.

    @property
    def passes(self) -> int:
        """How often all the rows have been read."""
        return self._passes

    def count_pass(self) -> None:
        self._passes += 1

    @property
    def memory_divisor(self) -> int:
        """The calling computation may use the memory budget divided by this."""
        return 1

    def alongside[Result](
        self, compute: Callable[[], Result]
    ) -> AbstractContextManager[Callable[[], Result]]:
        """Give a function for the result of `compute`, whose passes may join any others."""
        return nullcontext(compute)

    def together[Result](self, computations: Sequence[Callable[[], Result]]) -> Iterator[Result]:
        """Yield their results in order, while a few at a time run alongside one another."""
        for first in range(0, len(computations), TOGETHER):
            with ExitStack() as stack:
                some = computations[first : first + TOGETHER]
                for result in [stack.enter_context(self.alongside(one)) for one in some]:
                    yield result()

    @contextmanager
    def prefetching(self, next_query: NextQuery) -> Iterator[None]:
        """Say which band query is likely to follow a dual check, so one pass may answer both.

        This applies to the original rows, and not to views of them.
        """
        self.next_query = next_query
        try:
            yield
        finally:
            self.next_query = None


class Job(NamedTuple):
    """What one computation wants from a pass."""

    work: Callable[..., object]  # It is given a block and that block's entry of `arguments`.
    arguments: Sequence[object]
    absorb: Callable[..., object]  # It is given each block's index and result, in order.


def _run_all(works: list[Callable[..., object]], block: object, *arguments: object) -> list[object]:
    return [work(block, argument) for work, argument in zip(works, arguments, strict=True)]


class SharedPasses(Scheduler):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store, self._changed = store, threading.Condition()
        self._leading = threading.Lock()
        self._followers: list[threading.Thread] = []  # They are kept in a fixed order.
        self._waiting: dict[threading.Thread, Sequence[Job]] = {}
        self._dismissed: set[threading.Thread] = set()

    @property
    def passes(self) -> int:
        return self.store.passes

    @property
    def memory_divisor(self) -> int:
        return FOLLOWER_DIVISOR if threading.current_thread() in self._followers else 1

    def run(self, *jobs: Job) -> None:
        if (thread := threading.current_thread()) not in self._followers:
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
    def alongside[Result](self, compute: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
        outcome, errors = Future[Result](), np.geterr()

        def follow() -> None:
            try:
                with np.errstate(**errors):
                    outcome.set_result(compute())
            except BaseException as error:
                outcome.set_exception(error)
            with self._changed:
                self._followers.remove(thread)
                self._waiting.pop(thread, None)
                self._changed.notify_all()

        def result() -> Result:
            while not outcome.done():
                self._lead((), outcome.done)
            return outcome.result()

        self._followers.append(thread := threading.Thread(target=follow, daemon=True))
        thread.start()
        try:
            yield result
        finally:
            with self._changed:
                self._dismissed.add(thread)
                self._changed.notify_all()
            thread.join()
            self._dismissed.remove(thread)

    def _lead(self, requested: Sequence[Job], needless: Callable[[], bool] = bool) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._waiting) == len(self._followers))
            jobs = [*requested, *(job for one in self._followers for job in self._waiting[one])]
        if needless():
            return
        work = partial(_run_all, [job.work for job in jobs])
        arguments = (job.arguments for job in jobs)
        with serial_blas(), closing(self.store.map(work, *arguments)) as blocks:
            for k, results in enumerate(blocks):
                for job, result in zip(jobs, results, strict=True):
                    if result is not None:
                        job.absorb(k, result)
        with self._changed:
            self._waiting.clear()
            self._changed.notify_all()
