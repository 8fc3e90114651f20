"""The task graphs of Dask collections whose rows are to be matched by position.

A shuffle, which lies under a merge or a sort too, gives its rows no fixed order. One on disk
appends them as they arrive. Any other depends on the partitions that it is given, and those depend
on the columns that are read from Parquet. So collections match only if they share their shuffles.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

lazy from dask.base import collections_to_expr
lazy from dask.core import flatten, get_dependencies
lazy from dask.highlevelgraph import HighLevelGraph

from gradfit.errors import DataError

# These match the tasks inside a shuffle: on disk, by tasks, between workers, or in a broadcast
# join. A persisted collection has none of them.
_ON_DISK = "barrier-"
_INSIDE_SHUFFLE = re.compile(
    rf"{_ON_DISK}|split-.*shuffle-|(shuffle|hash-join)-transfer-|inter-broadcastjoin-"
)

# This is a user's Dask array, frame or series, which have no type in common.
type Collection = Any
# Dask's names for these two would import Dask, since a NamedTuple evaluates its annotations.
type Key = Any
type Graph = Mapping[Key, Any]


class Shuffles(NamedTuple):
    """The shuffles in a collection's graph."""

    names: frozenset[tuple[bool, str]] = frozenset()  # Each says whether it is in an array's graph.
    on_disk: bool = False


class GraphPlan(NamedTuple):
    """How to compute a collection. Plans that are made together share the tasks that they can."""

    graph: Graph
    keys: list[Key]  # There is one for each partition.
    shuffles: Shuffles


def is_array(collection: Collection) -> bool:
    return hasattr(collection, "numblocks")


def shuffles_of(collection: Collection) -> Shuffles:
    return _plan(collection, is_array(collection)).shuffles


def joint_plans(collections: Sequence[Collection]) -> list[GraphPlan]:
    """Plan each collection. Frames and series are optimised together, and so are arrays."""
    frames, arrays = (
        {k: given for k, given in enumerate(collections) if is_array(given) == kind}
        for kind in (False, True)
    )
    plans = {k: _plan(array, True) for k, array in arrays.items()}
    if arrays:
        graph = HighLevelGraph.merge(*(plan.graph for plan in plans.values()))
        keys = [key for plan in plans.values() for key in plan.keys]
        graph = next(iter(arrays.values())).__dask_optimize__(graph, keys)
        plans = {k: plan._replace(graph=graph) for k, plan in plans.items()}
    if frames:
        # Fusing would give each frame its other copy of the steps that they share.
        optimised = collections_to_expr(list(frames.values())).optimize(fuse=False)
        found = [_plan(frame, False) for frame in optimised.operands]
        if len({plan.shuffles for plan in found}) > 1:  # The optimiser may have split a shuffle.
            found = [_plan(frame, False) for frame in frames.values()]
        plans |= zip(frames, found, strict=True)
    return [plans[k] for k in range(len(collections))]


def _plan(collection: Collection, in_array: bool) -> GraphPlan:
    graph, keys = collection.__dask_graph__(), list(flatten(collection.__dask_keys__()))
    return GraphPlan(graph, keys, _shuffles_in(graph, in_array))


def _shuffles_in(graph: Graph, in_array: bool) -> Shuffles:
    tasks = {_name(key): key for key in graph}
    inside = set(filter(_INSIDE_SHUFFLE.match, tasks))
    if barriers := {name for name in inside if name.startswith(_ON_DISK)}:
        # A barrier has a new name in each graph, but the tasks that wait for it keep theirs.
        inside -= barriers
        for name, key in tasks.items():
            if barriers.intersection(map(_name, get_dependencies(graph, key))):
                inside.add(name)
    return Shuffles(frozenset((in_array, name) for name in inside), bool(barriers))


def _name(key: Key) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def refuse_unmatched(name: str, data: Shuffles, other: Shuffles, same_lengths: bool) -> None:
    """Raise unless the rows come in one order. `same_lengths` compares their partitions."""
    repeats = data.names and other.names and same_lengths and not (data.on_disk or other.on_disk)
    if data.names != other.names and not repeats:
        raise DataError(
            f"The rows of {name} cannot be matched to those of the data. After a merge, a shuffle "
            "or a sort, Dask may give rows in another order each time that it computes them. Take "
            "both as columns of one Dask frame, without .values or .compute(), or take both from "
            "frame.persist()."
        )
