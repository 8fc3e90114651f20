"""Run serial kernels over fixed blocks of rows on several threads.

The blocks depend on the size of the job alone and the results come back in block order, so a sum
has the same bits at any thread count. Numba's own threading is not used: depending on the
platform, it aborts after a fork or under concurrent callers.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from queue import Empty, SimpleQueue

import numpy as np
lazy from threadpoolctl import LibController, ThreadpoolController

from gradfit.runtime.arrays import Floats
from gradfit.runtime.limits import core_limits

# A block reads at least this many values. Less work would be lost in the cost of waking a thread.
SMALLEST_BLOCK = 600_000
# A job has this many blocks, unless they would be too large. More balance better and sum slower.
USUAL_BLOCKS = 32
# This keeps a block, and so the wait for Ctrl-C, to a fraction of a second.
LARGEST_BLOCK = 200_000_000
# With very many columns, a block of a Gram matrix has at most this n·p² and at least these rows.
LARGEST_GRAM, SHORTEST_GRAM = 30_000_000_000, 1000
# The results of only this many such blocks are held at once.
WAVE = 4
# Blocks start on a multiple of this, which every tile length divides.
ALIGNMENT = 256
# BLAS starts no threads for fewer values and columns than these.
TINY_VALUES, TINY_WIDTH = 50_000, 32
# From this order, a factorisation gains more from BLAS's threads than the passes lose to them.
THREADED_ORDER = 1500


@cache
def usable_cores() -> int:
    """Count the cores that this process may use, container limits included."""
    return min([os.process_cpu_count() or 1, *core_limits()])


class _Offer:
    """Work that a thread of the pool may join in, until the offer is withdrawn."""

    def __init__(self, work: Callable[[], None]) -> None:
        # A copy of the context carries NumPy's error state to the thread.
        self._work, self._context, self._lock = [work], copy_context(), threading.Lock()
        self.error: BaseException | None = None

    def take_up(self) -> None:
        with self._lock:
            try:
                if self._work:
                    self._context.run(self._work.pop())
            except BaseException as error:
                self.error = error

    def withdraw(self) -> None:
        """Wait for a thread that has begun. One that comes later finds nothing to do."""
        with self._lock:
            self._work.clear()


class _Pool:
    """Threads that wait for offers. An executor's futures would cost as much as a short pass."""

    def __init__(self) -> None:
        self._queue, self._spare, self._size = SimpleQueue[_Offer](), SimpleQueue[None](), 0

    def post(self, offer: _Offer) -> None:
        """Start a thread for the offer, unless one is spare or every core has one."""
        self._queue.put(offer)
        try:
            self._spare.get_nowait()
        except Empty:
            if self._size < (os.cpu_count() or 1):
                self._size += 1
                threading.Thread(target=self._serve, name="gradfit", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._queue.get().take_up()
            if self._spare.qsize() < self._size:
                self._spare.put(None)


_pool = cache(_Pool)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """BLAS's thread count is process-wide: the first fit in lowers it, the last restores it.

    Ctrl-C can come at any line, so each change is recorded before it is made, and a release can be
    repeated.
    """

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), set[object]()
        self._originals: list[tuple[LibController, int]] = []

    def hold(self, holder: object) -> None:
        with self.lock:
            self.holders.add(holder)
            if not self._originals:
                libraries = _blas().lib_controllers
                self._originals = [(library, library.num_threads) for library in libraries]
                for library, _ in self._originals:
                    library.set_num_threads(1)

    def release(self, holder: object) -> None:
        with self.lock:
            self.holders.discard(holder)
            if not self.holders:
                for library, count in self._originals:
                    library.set_num_threads(count)
                self._originals = []


_LIMIT = _BlasLimit()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread. Its idle threads spin, and would slow the kernels' own."""
    holder = object()
    try:
        _LIMIT.hold(holder)
        yield
    finally:
        try:
            _LIMIT.release(holder)
        except KeyboardInterrupt:
            _LIMIT.release(holder)
            raise


def serial_blas_for(n: int, width: int, factorised: int = 0) -> AbstractContextManager[None]:
    """Keep BLAS on one thread if that helps a solver whose passes read `n` × `width` values.

    `factorised` is the order of the dense matrices that it factorises between its passes.
    """
    is_tiny = n * width < TINY_VALUES and width <= TINY_WIDTH
    return nullcontext() if is_tiny or factorised >= THREADED_ORDER else serial_blas()


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, nor their fits."""
    _pool.cache_clear()
    _LIMIT.lock, _LIMIT.holders = threading.Lock(), set()
    _LIMIT.release(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


def thread_count(n_jobs: int | None) -> int:
    """None and -1 mean all usable cores, -2 all but one, and so on."""
    if n_jobs is None:
        return usable_cores()
    return n_jobs if n_jobs > 0 else max(1, usable_cores() + 1 + n_jobs)


def map_blocks[Result](
    work: Callable[[int, int], Result],
    n: int,
    row_cost: float,
    n_jobs: int | None,
    least_rows: int = 1,
) -> list[Result]:
    """Run `work(start, stop)` on each block of `n` rows, each of which costs `row_cost` reads."""
    total = n * row_cost
    count = int(max(min(total // SMALLEST_BLOCK, USUAL_BLOCKS), total // LARGEST_BLOCK))
    count = min(count, n // least_rows)
    if count < 2:
        return [work(0, n)]
    count += count % 2
    size = -(-n // (count * ALIGNMENT)) * ALIGNMENT
    return map_tasks(
        lambda block: work(block * size, min(block * size + size, n)), -(-n // size), n_jobs
    )


def map_tasks[Result](
    work: Callable[[int], Result],
    count: int,
    n_jobs: int | None,
    abandoned: threading.Event | None = None,
) -> list[Result]:
    """Run `work(k)` for each k under `count`, on the calling thread and on the pool.

    Long tasks can watch `abandoned`, which is set if the caller fails or is interrupted.
    """
    if count < 2:  # Counting the cores costs an import that a small run can do without.
        return list(map(work, range(count)))
    results: dict[int, Result] = {}
    waiting = list(reversed(range(count)))

    def drain() -> None:
        while True:
            try:
                k = waiting.pop()
            except IndexError:
                return
            results[k] = work(k)

    offers = [_Offer(drain) for _ in range(min(thread_count(n_jobs), count) - 1)]
    try:
        for offer in offers:
            _pool().post(offer)
        drain()
        for offer in offers:
            offer.withdraw()
    except BaseException:
        waiting.clear()
        if abandoned:
            abandoned.set()
        # Kernels hold raw addresses: none may outlive this call, even if its wait was interrupted.
        for offer in offers:
            offer.withdraw()
        raise
    for offer in offers:
        if offer.error:
            raise offer.error
    return [results[k] for k in range(count)]


def sum_blocks(work: Callable[[int, int], Floats], n: int, size: int, n_jobs: int | None) -> Floats:
    """Add up `work(start, stop)`, a `size` × `size` Gram matrix, over the blocks of `n` rows."""
    # Blocks of many times `size` rows keep the partial sums small beside the rows themselves. Where
    # those would keep Ctrl-C waiting, shorter ones are added up a few at a time.
    usual = 8 * size
    rows = min(usual, max(LARGEST_GRAM // max(size, 1) ** 2, SHORTEST_GRAM))
    wave, total = max(n, 1) if rows == usual else WAVE * rows, None
    for first in range(0, max(n, 1), wave):
        count = min(wave, n - first)
        for part in map_blocks(
            lambda start, stop, first=first: work(first + start, first + stop),  # type: ignore[misc]
            count,
            size * (1 + size / 32),
            n_jobs,
            max(min(rows, count // 2), min(rows, size // 2), 1),
        ):
            total = part if total is None else np.add(total, part, out=total)
    assert total is not None
    return total
