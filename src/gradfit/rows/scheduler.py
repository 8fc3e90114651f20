"""Count the passes over some rows, and let computations share them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from gradfit.rows.queries import BandQuery, BandResult, DualCheck

# This many computations share their passes. More would save passes and take more memory.
TOGETHER = 5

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
