"""Blocks on the workers of a Dask cluster.

Every task is a pure function of its block, so the scheduler redoes whatever a lost worker held.
"""

import pickle
import uuid
import warnings
from collections.abc import Callable, Generator, Sequence
from operator import attrgetter
from typing import Any

lazy import cloudpickle
lazy from distributed import Client, Future, KilledWorker

from gradfit.errors import GradfitError, OptionError
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.spill import parts_of
from gradfit.runtime.blocks.store import Store, run_steps

# Work of more bytes than this travels once, and not with each task.
SHARED_BYTES = 50_000
# This many results are fetched at a time.
FETCHED = 32
CONNECT_SECONDS = 10


def connect(scheduler: object) -> Client:
    """Connect to a scheduler's address. A client is returned as it is."""
    try:
        import distributed
    except ImportError:
        raise OptionError(
            "scheduler needs Dask. In a clone of gradfit, run: pip install '.[dask]'"
        ) from None
    if isinstance(scheduler, distributed.Client):
        return scheduler
    try:
        client = Client(str(scheduler), timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(f"There is no Dask scheduler at {scheduler}: {error}.") from None
    if not client.nthreads():
        warnings.warn(
            f"The scheduler at {scheduler} has no workers. Waiting for one.", stacklevel=1
        )
    return client


class _Kept:
    """A block and its report, with the size that tells a worker when to spill."""

    def __init__(self, pair: tuple[object, object]) -> None:
        self.block, self.report = pair
        self._size = sum(map(len, parts_of(self.block)))

    def __sizeof__(self) -> int:
        return self._size


def _task(block: object, arguments: bytes, works: bytes) -> object:
    return run_steps(block, pickle.loads(works), pickle.loads(arguments))


class DaskStore(Store):
    """A block is a future, a list of futures, or a small object that travels with its task."""

    is_remote = True

    def __init__(
        self, client: Client, blocks: Sequence[object], budget: Budget, after: Store | None = None
    ) -> None:
        super().__init__(budget, after)
        self._client, self._blocks = client, blocks

    def __len__(self) -> int:
        return self._copies * len(self._blocks)

    def kept[Report](
        self, work: Callable[..., tuple[object, Report]], *arguments: Sequence[object]
    ) -> tuple[Store, list[Report]]:
        futures = self.through(work, *arguments).through(_Kept)._submitted(range(len(self)))
        store = DaskStore(self._client, futures, self.budget, self)
        return store.through(attrgetter("block")), list(store.map(attrgetter("report")))

    def _results(self, only: Sequence[int] | None) -> Generator[Any]:
        if self._client.status != "running":
            raise GradfitError("The Dask scheduler was lost.")
        futures = self._submitted(range(len(self)) if only is None else only)
        try:
            while futures:
                results = self._client.gather(futures[:FETCHED])
                del futures[:FETCHED]
                yield from results
        except ModuleNotFoundError as error:
            raise GradfitError(f"A worker lacks {error.name}. Install it on them all.") from None
        except KilledWorker:
            raise GradfitError(
                "Each worker that took one of the partitions died. Give them more memory, or use "
                "smaller partitions."
            ) from None
        except Exception as error:
            if any(future.status == "error" for future in futures):  # A task raised it.
                raise
            raise GradfitError(
                f"The Dask scheduler, or data that it held, was lost: {error}"
            ) from None
        finally:
            futures.clear()  # Dask drops the tasks that nothing refers to.

    def _submitted(self, places: Sequence[int]) -> list[Future]:
        name, works = uuid.uuid4().hex, cloudpickle.dumps([step.work for step in self._steps])
        if len(works) > SHARED_BYTES:
            works = self._client.submit(bytes, works, key=f"gradfit-work-{name}")
        futures: list[Future] = self._client.map(
            _task,
            [self._blocks[k // self._copies] for k in places],
            [cloudpickle.dumps(self._arguments_of(k)) for k in places],
            [works] * len(places),
            key=[("gradfit-" + name, k) for k in places],
        )
        return futures
