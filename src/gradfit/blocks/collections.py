"""Dask arrays and frames as stores. Dask is imported only for one of its own."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from gradfit.blocks.budget import Budget
from gradfit.blocks.store import Store
from gradfit.errors import DataError


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(data, "to_delayed")


def by_rows(data: Any) -> Any:
    """The collection with every partition as wide as the whole."""
    if getattr(data, "numblocks", (1,))[1:] in ((), (1,)):
        return data
    return data.rechunk(dict.fromkeys(range(1, data.ndim), -1))


def example_of(data: Any) -> Any:
    """A partition with no rows."""
    if hasattr(data, "numblocks"):
        return np.empty((0, *data.shape[1:]), data.dtype)
    return data._meta


def partitions(
    data: Any, beside: Mapping[str, Any], budget: Budget, n_jobs: int | None
) -> tuple[Store, list[int]]:
    """Blocks that list a partition of `data` and the same rows of each other, and their lengths.

    They are on the current client. Without one, each pass computes them here.
    """
    from gradfit.blocks.cluster import DaskStore
    from gradfit.blocks.local import LocalStore, Run

    client = _current_client()
    persisted = (lambda own: own) if client is None else client.persist
    data = persisted(by_rows(data))
    lengths = _lengths(data)
    others = [_aligned(own, name, lengths, persisted) for name, own in beside.items()]
    if client is not None:
        blocks = zip(*map(_futures, [data, *others]), strict=True)
        return DaskStore(client, list(map(list, blocks)), budget), lengths
    import dask

    delayed = zip(*(np.ravel(own.to_delayed()) for own in [data, *others]), strict=True)
    runs = [Run.of(partial(dask.compute, *block)) for block in delayed]
    return LocalStore(runs, budget, n_jobs), lengths


def lazily(data: Any, work: Callable[[Any], Any], example: Any) -> Any:
    """`work` on each partition, as a collection whose partitions are like `example`."""
    if not hasattr(data, "numblocks"):
        return data.map_partitions(work, meta=example, enforce_metadata=False)
    data, example = by_rows(data), np.asarray(example)
    return data.map_blocks(
        partial(_as_array, work),
        chunks=(data.chunks[0], *example.shape[1:]),
        drop_axis=1 if example.ndim < data.ndim else None,
        new_axis=1 if example.ndim > data.ndim else None,
        meta=example,
    )


def _as_array(work: Callable[[Any], Any], partition: Any) -> Any:
    return np.asarray(work(partition))


def _current_client() -> Any:
    try:
        from distributed import get_client

        return get_client()
    except (ImportError, ValueError):
        return None


def _lengths(data: Any) -> list[int]:
    if not hasattr(data, "numblocks"):
        return list(data.map_partitions(len).compute())
    if np.isnan(data.chunks[0]).any():
        data = data.copy().compute_chunk_sizes()
    return list(data.chunks[0])


def _aligned(values: Any, name: str, lengths: list[int], persisted: Callable[[Any], Any]) -> Any:
    import dask.array as da

    values = persisted(by_rows(values)) if is_dask(values) else np.asarray(values)
    own = _lengths(values) if is_dask(values) else [len(values) if values.ndim else 1]
    if sum(own) != sum(lengths):
        raise DataError(f"The data have {sum(lengths):,} rows, but {name} has {sum(own):,}.")
    if not is_dask(values):
        return persisted(da.from_array(values, (tuple(lengths), *values.shape[1:])))
    if own == lengths:
        return values
    array = values if hasattr(values, "numblocks") else values.to_dask_array(own)
    return persisted(array.compute_chunk_sizes().rechunk({0: tuple(lengths)}))


def _futures(persisted: Any) -> list[Any]:
    from dask.core import flatten
    from distributed import futures_of

    by_place = {future.key[1]: future for future in futures_of(persisted)}
    return [by_place[key[1]] for key in flatten(persisted.__dask_keys__())]
