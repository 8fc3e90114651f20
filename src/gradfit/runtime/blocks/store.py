"""A sequence of blocks, and the one way to use it: run a function on each."""

import copy
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.progress import progress_bar

# A cluster's blocks are this much larger, since each costs a task.
CLUSTER_BLOCKS = 4

type Work = Callable[..., object]


class Step(NamedTuple):
    """Work to do on every block, and lists that each hold one further argument for every block."""

    work: Work
    arguments: Sequence[Sequence[object]]


@dataclass
class _Tally:
    """The passes over a store, which its views and the stores that are made from it share."""

    passes: int = 0
    began: float = field(default_factory=time.monotonic)


def run_steps(block: object, works: Sequence[Work], arguments: Sequence[Sequence[object]]) -> Any:
    for work, block_arguments in zip(works, arguments, strict=True):
        block = work(block, *block_arguments)
    return block


class Store(ABC):
    """Blocks of any kind. `work` is given a block, and that block's entry of each of `arguments`.

    It may run on any thread or machine, and more than once, so it must change nothing.
    """

    is_remote = False

    def __init__(self, budget: Budget, after: Store | None = None) -> None:
        self.budget = budget
        self._steps: tuple[Step, ...] = ()
        self._copies = 1
        self._tally: _Tally = after._tally if after else _Tally()

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    def passes(self) -> int:
        return self._tally.passes

    @property
    def block_bytes(self) -> float:
        """A block should keep to this size."""
        return self.budget.block * (CLUSTER_BLOCKS if self.is_remote else 1)

    def follow(self, earlier: Store) -> Self:
        """Count on from the passes over another store."""
        self._tally = earlier._tally
        return self

    def through(self, work: Work, *arguments: Sequence[object]) -> Self:
        """Return a view whose blocks are the results of `work`, made afresh in every pass."""
        store = copy.copy(self)
        store._steps += (Step(work, arguments),)
        return store

    def repeated(self, times: int) -> Self:
        """Return a view that repeats each block, for work that takes one slice of it at a time."""
        store = copy.copy(self)
        store._copies *= times
        store._steps = tuple(
            Step(work, [[value for value in values for _ in range(times)] for values in arguments])
            for work, arguments in self._steps
        )
        return store

    def map(
        self, work: Work, *arguments: Sequence[object], only: Sequence[int] | None = None
    ) -> Generator[Any]:
        """Yield the results in order, for all the blocks or `only` those at ascending places."""
        results = self.through(work, *arguments)._results(only)
        return self._counted(results) if only is None else results

    @abstractmethod
    def kept[Report](
        self, work: Callable[..., tuple[object, Report]], *arguments: Sequence[object]
    ) -> tuple[Store, list[Report]]:
        """Run `work`, which returns a new block and a small report, and keep all of both."""

    @abstractmethod
    def _results(self, only: Sequence[int] | None) -> Generator[Any]:
        """Yield the blocks after all the steps. Only the last step knows their type."""

    def _arguments_of(self, place: int) -> list[list[object]]:
        return [[values[place] for values in step.arguments] for step in self._steps]

    def _counted[Result](self, results: Generator[Result]) -> Generator[Result]:
        self._tally.passes += 1
        with (
            progress_bar(f"Pass {self.passes}", len(self), began=self._tally.began) as advance,
            closing(results),
        ):
            for result in results:
                yield result
                advance(1)
