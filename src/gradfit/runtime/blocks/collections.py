"""Dask arrays and frames as stores. Dask is imported only for one of its values."""

import math
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd
lazy from dask.highlevelgraph import HighLevelGraph
lazy from dask.threaded import get
lazy from distributed import Client
lazy from scipy.sparse import vstack

from gradfit.errors import DataError
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.graphs import (
    Collection,
    GraphPlan,
    Shuffles,
    is_array,
    joint_plans,
    refuse_unmatched,
    shuffles_of,
)
from gradfit.runtime.blocks.store import Store
lazy from gradfit.runtime.blocks.cluster import DaskStore
lazy from gradfit.runtime.blocks.local import KEPT_SHARE, LocalStore, Run
lazy from gradfit.runtime.blocks.spill import Spill
lazy from gradfit.runtime.threads import thread_count

# A partition of a user's collection is a frame, a series, or a dense, masked or sparse array.
type Partition = Any
# A handle is a future for a partition, or a function that loads it.
type Handle = Any
type _Work = Callable[[Partition], Partition]


class _Parts(NamedTuple):
    """A collection that has been computed."""

    handles: list[Handle]
    lengths: list[int]


def is_dask(data: object) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(data, "to_delayed")


def by_rows(data: Collection) -> Collection:
    """Make every partition as wide as the whole."""
    if getattr(data, "numblocks", (1,))[1:] in ((), (1,)):
        return data
    return data.rechunk(dict.fromkeys(range(1, data.ndim), -1))


def example_of(data: Collection) -> Partition:
    """Return a partition with no rows."""
    if is_array(data):
        return np.empty((0, *data.shape[1:]), data.dtype)
    return data._meta


def partitions(
    data: Collection, beside: Mapping[str, Any], budget: Budget, n_jobs: int | None
) -> tuple[Store, list[int]]:
    """Compute the collections in one go, and return them as blocks, with the blocks' lengths.

    A block lists a partition of `data`, and then the same rows of each value of `beside`. The
    blocks are on the current client, or else in a spill.
    """
    client, names = _current_client(), [name for name in beside if is_dask(beside[name])]
    plans = joint_plans([by_rows(data), *(by_rows(beside[name]) for name in names)])
    main, *others = _on_cluster(client, plans, budget) if client else _spilt(plans, budget, n_jobs)
    computed = dict(zip(names, others, strict=True))
    shuffles = {name: plan.shuffles for name, plan in zip(names, plans[1:], strict=True)}
    defer = partial(client.submit, pure=False) if client else _deferred
    columns, lengths = [main.handles], main.lengths
    for name, values in beside.items():
        parts = computed.get(name)
        sizes = parts.lengths if parts else [len(values := np.atleast_1d(values))]
        if sum(sizes) != sum(lengths):
            raise DataError(f"The data have {sum(lengths):,} rows, but {name} has {sum(sizes):,}.")
        refuse_unmatched(name, plans[0].shuffles, shuffles.get(name, Shuffles()), sizes == lengths)
        if parts:
            columns.append(_recut(parts, lengths, defer))
        else:
            edges = pairwise([0, *accumulate(lengths)])
            columns.append([defer(partial(np.asanyarray, values[a:b])) for a, b in edges])
    blocks = list(map(list, zip(*columns, strict=True)))
    if client:
        return DaskStore(client, blocks, budget), lengths
    runs = [Run.of(_deferred(lambda *parts: list(parts), *loads)) for loads in blocks]
    return LocalStore(runs, budget, n_jobs), lengths


def in_memory(data: Any, beside: Mapping[str, Any]) -> list[Any]:
    """Return `data` and each value of `beside`, with any Dask collections computed together."""
    if not is_dask(data):
        for name, values in beside.items():
            if is_dask(values):
                refuse_unmatched(name, Shuffles(), shuffles_of(values), same_lengths=False)
        return [data, *(x.compute() if is_dask(x) else x for x in beside.values())]
    # None and a single number are the same in any order.
    by_row = {name: x for name, x in beside.items() if not (x is None or np.isscalar(x))}
    store, _ = partitions(data, by_row, Budget.of(None), None)
    blocks: list[list[Partition]] = list(store.map(list))
    data, *others = map(concatenated, zip(*blocks, strict=True))
    return [data, *{**beside, **dict(zip(by_row, others, strict=True))}.values()]


def lazily(data: Collection, work: _Work, example: Partition, indexed: bool = False) -> Collection:
    """Plan `work` on each partition, as a collection whose partitions are like `example`.

    A frame gives a series or a frame in place of an array if that is to be `indexed`, or if it is
    shuffled. Dask computes the frame anew for an array, whose rows may then be in another order.
    """
    work = partial(_in_partition, work)
    if not is_array(data):
        if isinstance(example, np.ndarray) and (indexed or shuffles_of(data).names):
            work = partial(_as_pandas, work)
            example = work(example_of(data))
        # Dask takes a step to need only the columns that it returns. Without this one, which
        # returns them all, a later choice of columns would run a second merge beside this one.
        data = data.map_partitions(_unchanged, meta=example_of(data), enforce_metadata=False)
        return data.map_partitions(work, meta=example, enforce_metadata=False)
    data, example = by_rows(data), np.asarray(example)
    # Dropping the columns' axis here would have Dask join its blocks, which fails on sparse ones.
    count = math.prod(example.shape[1:])
    results = data.map_blocks(
        partial(_as_columns, work, count),
        chunks=(data.chunks[0], count),
        new_axis=1 if data.ndim == 1 else None,
        meta=example.reshape(len(example), count),
    )
    return results[:, 0] if example.ndim == 1 else results


def _in_partition(work: _Work, partition: Partition) -> Partition:
    try:
        return work(partition)
    except DataError as error:
        raise DataError(f"In a Dask partition, whose rows are counted from 0: {error}") from None


def _unchanged(partition: Partition) -> Partition:
    return partition


def _as_columns(work: _Work, count: int, partition: Partition) -> Partition:
    return np.asarray(work(partition)).reshape(-1, count)


def _current_client() -> Client | None:
    try:
        from distributed import get_client

        return get_client()
    except ImportError, ValueError:
        return None


def _as_pandas(work: _Work, partition: Partition) -> Partition:
    values = work(partition)
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, partition.index)


def _on_cluster(client: Client, plans: Sequence[GraphPlan], budget: Budget) -> list[_Parts]:
    futures = client.get(_merged(plans), [plan.keys for plan in plans], sync=False)
    return [_Parts(row, list(DaskStore(client, row, budget).map(_length))) for row in futures]


def _spilt(plans: Sequence[GraphPlan], budget: Budget, n_jobs: int | None) -> list[_Parts]:
    spill, name = Spill(KEPT_SHARE * budget.working), f"spill-{uuid.uuid4().hex}"

    def put(partition: Partition) -> tuple[Handle, int]:
        return spill.put(partition), _length(partition)

    keys: Any = [[(name, j, k) for k in range(len(plan.keys))] for j, plan in enumerate(plans)]
    puts = {key: (put, plans[key[1]].keys[key[2]]) for row in keys for key in row}
    # Dask's default pool has no threads in a forked child.
    with ThreadPoolExecutor(thread_count(n_jobs), "gradfit") as pool:
        found = get({**_merged(plans), **puts}, keys, pool=pool)
    return [_Parts([load for load, _ in row], [n for _, n in row]) for row in found]


def _merged(plans: Sequence[GraphPlan]) -> HighLevelGraph:
    return HighLevelGraph.merge(*{id(plan.graph): plan.graph for plan in plans}.values())


def _length(partition: Partition) -> int:
    return int(partition.shape[0])


def _recut(parts: _Parts, lengths: list[int], defer: Callable[..., Handle]) -> list[Handle]:
    """Cut the rows into partitions of other lengths. `defer` plans a function of partitions."""
    if parts.lengths == lengths:
        return parts.handles
    edges, handles = [0, *accumulate(parts.lengths)], []
    for start, stop in pairwise([0, *accumulate(lengths)]):
        # Even for no rows there is one partition, which gives the type.
        first = min(bisect_right(edges, start), len(parts.handles)) - 1
        last = max(bisect_left(edges, stop), first + 1)
        cuts = [slice(max(start - edge, 0), stop - edge) for edge in edges[first:last]]
        handles.append(defer(partial(_joined, cuts), *parts.handles[first:last]))
    return handles


def _joined(cuts: Sequence[slice], *partitions: Partition) -> Partition:
    pairs = zip(partitions, cuts, strict=True)
    return concatenated([np.asanyarray(partition)[cut] for partition, cut in pairs])


def concatenated(partitions: Sequence[Partition]) -> Partition:
    """Join partitions of any one kind, and keep their names, types and masks."""
    filled = [partition for partition in partitions if partition.shape[0]] or partitions[:1]
    if len(filled) == 1:
        return filled[0]
    if hasattr(filled[0], "iloc"):
        return pd.concat(filled)
    if hasattr(filled[0], "tocsr"):
        return vstack(filled)
    return (np.ma.concatenate if any(map(np.ma.isMA, filled)) else np.concatenate)(filled)


def _deferred(work: Callable[..., object], *loads: Handle) -> Handle:
    return lambda: work(*(load() for load in loads))
