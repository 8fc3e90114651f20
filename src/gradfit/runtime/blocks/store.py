"""A sequence of blocks, and the one way to use it: run a function on each."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, Self

from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.progress import progress_bar

# A cluster's blocks are this much larger, since each costs a task.
CLUSTER_BLOCKS = 4

Work = Callable[..., Any]
Results = Generator[Any]


def run_steps(block: Any, works: Sequence[Work], arguments: Sequence[Sequence[Any]]) -> Any:
    for work, own in zip(works, arguments, strict=True):
        block = work(block, *own)
    return block


class Store(ABC):
    """`work(block, *own)` gets its own entry of each list of `arguments`.

    It may run on any thread or machine, and more than once, so it must change nothing.
    """

    is_remote = False

    def __init__(self, budget: Budget, after: Store | None = None) -> None:
        self.budget = budget
        self._steps: tuple[tuple[Work, Sequence[Sequence[Any]]], ...] = ()
        self._copies = 1
        self._began: float = after._began if after else time.monotonic()
        self._passes: list[int] = after._passes if after else [0]

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    def passes(self) -> int:
        """Over all the blocks: of this store, its views, and those that it was made from."""
        return self._passes[0]

    @property
    def block_bytes(self) -> float:
        """The size that a block should keep to."""
        return self.budget.block * (CLUSTER_BLOCKS if self.is_remote else 1)

    def follow(self, earlier: Store) -> Self:
        """Count on from the passes over another store."""
        self._began, self._passes = earlier._began, earlier._passes
        return self

    def through(self, work: Work, *arguments: Sequence[Any]) -> Self:
        """The results of `work` as blocks, made afresh in every pass."""
        store = copy.copy(self)
        store._steps += ((work, arguments),)
        return store

    def repeated(self, times: int) -> Self:
        """Each block so many times running, for work that takes one slice of it at a time."""
        store = copy.copy(self)
        store._copies *= times
        store._steps = tuple(
            (work, [[own for own in values for _ in range(times)] for values in arguments])
            for work, arguments in self._steps
        )
        return store

    def map(
        self, work: Work, *arguments: Sequence[Any], only: Sequence[int] | None = None
    ) -> Results:
        """The results, in order: for all the blocks, or for `only` those at ascending places."""
        results = self.through(work, *arguments)._results(only)
        return self._counted(results) if only is None else results

    @abstractmethod
    def kept(self, work: Work, *arguments: Sequence[Any]) -> tuple[Store, list[Any]]:
        """`work` returns a block to keep and a small report. This gives all of each."""

    @abstractmethod
    def _results(self, only: Sequence[int] | None) -> Results:
        """The blocks after all the steps."""

    def _own(self, k: int) -> list[list[Any]]:
        return [[values[k] for values in arguments] for _, arguments in self._steps]

    def _counted(self, results: Results) -> Results:
        self._passes[0] += 1
        with (
            progress_bar(f"Pass {self.passes}", len(self), began=self._began) as advance,
            closing(results),
        ):
            for result in results:
                yield result
                advance(1)
