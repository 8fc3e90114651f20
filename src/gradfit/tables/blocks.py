"""The blocks that every step on a table maps over, whether there is one or there are many."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradfit.runtime.arrays import Floats
from gradfit.runtime.blocks.series import Series
from gradfit.runtime.blocks.store import Store
from gradfit.tables.block import Block


@dataclass(frozen=True)
class Held[T]:
    """The only block of a table in memory, with the methods of a `Store` that steps use.

    A store takes its steps afresh in every pass. This takes each at once, and keeps the result.
    """

    block: T

    def through[U](self, work: Callable[..., U], *arguments: Sequence[object]) -> Held[U]:
        return Held(work(self.block, *(values[0] for values in arguments)))

    def map[U](self, work: Callable[..., U], *arguments: Sequence[object]) -> Iterator[U]:
        return iter([self.through(work, *arguments).block])


type Blocks[T] = Held[T] | Store


class TypedBlocks(NamedTuple):
    """The blocks of a table, which agree on what each column holds."""

    blocks: Blocks[Block]
    sizes: list[int]
    notes: list[str]  # These come on top of the header's.
    skipped: Counter[str]  # The records that are not rows are counted by their reason.


def computed_once[T, U](blocks: Blocks[T], work: Callable[[T], U]) -> Blocks[U]:
    """Keep the results of `work`, so that later passes need not read the blocks."""
    if isinstance(blocks, Held):
        return blocks.through(work)
    return blocks.kept(lambda block: (work(block), None))[0]


def as_series(blocks: Blocks[Floats]) -> Series:
    return Series(blocks.block if isinstance(blocks, Held) else blocks)
