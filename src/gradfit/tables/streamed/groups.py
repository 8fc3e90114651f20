"""A Parquet file in runs of row groups, which are read again in every pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from gradfit.errors import DataError
from gradfit.tables.files.parquet import arrow_part, opened
from gradfit.tables.files.paths import File
from gradfit.tables.sources import with_partition
from gradfit.tables.streamed.stream import Wanted
from gradfit.tables.table import Part


@dataclass(frozen=True)
class Groups:
    """Small row groups that make one block, or a large one that makes several."""

    file: File
    numbers: list[int]
    first: int  # The row of the file that they start on.
    n: int
    metadata: Any = None  # Reading a large footer again for each would take quadratic time.

    def sizes(self, size: int) -> list[int]:
        return [min(size, self.n - start) for start in range(0, self.n, size)]

    def batches(self, names: list[str], size: int) -> Iterator[Any]:
        """Functions that each give a `Part`."""
        file, first, sizes = self.file, self.first, iter(self.sizes(size))
        file.refuse_if_changed()
        try:
            with opened(file.path, file.source, self.metadata) as parquet:
                if file.partition:
                    names = [name for name in names if name in parquet.schema_arrow.names]
                if self.n <= size:
                    batches = [parquet.read_row_groups(self.numbers, names, use_threads=False)]
                else:
                    batches = parquet.iter_batches(size, self.numbers, names)
                for batch in batches:
                    if len(batch) != next(sizes, None):
                        raise DataError(f"{file.source} does not have the rows that it lists.")
                    yield partial(_part, batch, file, first)
                    first += len(batch)
        except DataError:
            file.refuse_if_changed()
            raise
        file.refuse_if_changed()
        if first != self.first + self.n:
            raise DataError(f"{file.source} does not have the rows that it lists.")

    def __call__(self, wanted: Wanted) -> Part:
        (batch,) = self.batches(wanted.names, self.n)
        return batch(wanted)


def _part(batch: Any, file: File, first: int, _: Wanted) -> Part:
    part = arrow_part(batch, file.source, first, file.reading.is_exact)
    return with_partition(part, file.partition)


def groups_of(file: File, metadata: Any, size: int) -> list[Groups]:
    runs: list[tuple[list[int], int, int]] = []
    first = 0
    for number in range(metadata.num_row_groups):
        n = metadata.row_group(number).num_rows
        if runs and runs[-1][2] + n <= size:
            numbers, start, count = runs.pop()
            runs.append(([*numbers, number], start, count + n))
        elif n:
            runs.append(([number], first, n))
        first += n
    return [Groups(file, *run, metadata) for run in runs]
