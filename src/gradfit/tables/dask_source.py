"""A Dask frame or array as a source of blocks, with one block for each partition."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any

from gradfit.runtime.blocks import collections
from gradfit.runtime.blocks.budget import Budget
from gradfit.tables.block import Block
from gradfit.tables.column import Column
from gradfit.tables.frames import memory_part
from gradfit.tables.part import Part, in_row
from gradfit.tables.reading import Reading
from gradfit.tables.source import BlockSource, Parts, Wanted


class DaskSource(BlockSource):
    def __init__(
        self, data: Any, beside: Mapping[str, Any], reading: Reading, n_jobs: int | None
    ) -> None:
        """`beside` has any other collections or arrays that have a value for each row."""
        if not hasattr(data, "numblocks") and data.ndim == 1:
            data = data.to_frame()
        self.header = Block([memory_part(collections.example_of(data))], reading)
        examples = {name: self.header.raw(name)[0] for name in self.header.names}
        self.typed = frozenset(
            name for name, raw in examples.items() if isinstance(raw, Column) and raw.kind != "text"
        )
        self._beside, budget = list(beside), Budget.of(reading.memory)
        self._partitions = cache(partial(collections.partitions, data, beside, budget, n_jobs))

    def parts(self, wanted: Wanted) -> Parts:
        store, sizes = self._partitions()
        store = store.through(partial(_part, wanted.names, self._beside), [0, *accumulate(sizes)])
        return Parts(store, sizes if self.typed.issuperset(wanted.names) else None)


def _part(names: list[str], beside: list[str], partitions: Sequence[object], first: int) -> Part:
    whole, extras = memory_part(partitions[0]), dict(zip(beside, partitions[1:], strict=True))
    places = {name: j for j, name in enumerate(whole.names)}
    place = partial(in_row, None, first)
    return Part(
        whole.source, names, whole.n, lambda j: whole.load(places[names[j]]), place, extras=extras
    )
