"""Blocks that this process reads in turn, while its threads work on the last few."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.spill import Spill
from gradfit.runtime.blocks.store import Store, run_steps
from gradfit.runtime.threads import thread_count

# Kept blocks stay in memory up to this share of the budget, and the rest go to a disk.
KEPT_SHARE = 0.1
# Work on a block may take this many times its size, and all such work this share of the budget.
WORKING_COPIES, WORKING_SHARE = 4, 0.5


class Run(NamedTuple):
    """Blocks that can only be read one after another."""

    read: Callable[[], Iterable[object]]
    blocks: int = 1  # An estimate will do for a store that is only ever read from start to end.

    @classmethod
    def of(cls, load: Callable[[], object]) -> Run:
        return cls(lambda: [load()])


class LocalStore(Store):
    def __init__(
        self, runs: Sequence[Run], budget: Budget, n_jobs: int | None, after: Store | None = None
    ) -> None:
        super().__init__(budget, after)
        self._runs, self._n_jobs = runs, n_jobs

    def __len__(self) -> int:
        return self._copies * sum(run.blocks for run in self._runs)

    def kept[Report](
        self, work: Callable[..., tuple[object, Report]], *arguments: Sequence[object]
    ) -> tuple[Store, list[Report]]:
        spill = Spill(KEPT_SHARE * self.budget.working)
        pairs = self.through(work, *arguments).map(lambda pair: (spill.put(pair[0]), pair[1]))
        loads, reports = zip(*pairs, strict=True)
        return LocalStore(list(map(Run.of, loads)), self.budget, self._n_jobs, self), list(reports)

    def shuffled(self, random: np.random.Generator) -> Generator[Any]:
        """Yield each block with its place, in as random an order as the runs allow."""
        firsts = [0, *accumulate(self._copies * run.blocks for run in self._runs)]
        blocks = (
            pair
            for place in random.permutation(len(self._runs)).tolist()
            for pair in enumerate(self._read([self._runs[place]]), firsts[place])
        )
        return self._counted(self._worked(blocks))

    def _results(self, only: Sequence[int] | None) -> Generator[Any]:
        blocks: Iterator[tuple[int, object]] = enumerate(self._read(self._runs))
        if only is not None:
            wanted, reached = set(only), zip(range(only[-1] + 1), blocks, strict=False)
            blocks = (pair for k, pair in reached if k in wanted)
        return (result for _, result in self._worked(blocks))

    def _read(self, runs: Iterable[Run]) -> Iterator[object]:
        return (block for run in runs for block in run.read() for _ in range(self._copies))

    def _worked(self, blocks: Iterator[tuple[int, object]]) -> Generator[tuple[int, object]]:
        """Run the steps on a pool, and read ahead by no more blocks than the budget allows."""
        works, budget = [step.work for step in self._steps], self.budget

        def run(k: int, block: object) -> tuple[int, object]:
            return k, run_steps(block, works, self._arguments_of(k))

        most = int(WORKING_SHARE * budget.working / (WORKING_COPIES * budget.block))
        threads = min(thread_count(self._n_jobs), most)
        pool, waiting = ThreadPoolExecutor(threads, "gradfit"), deque[Future[tuple[int, object]]]()
        try:
            for k, block in blocks:
                context = copy_context()  # This carries NumPy's error state.
                waiting.append(pool.submit(context.run, partial(run, k, block)))
                if len(waiting) > threads:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
