"""A Parquet file in runs of row groups, which are read again in every pass."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from gradfit.errors import DataError
from gradfit.runtime.blocks.budget import Budget
from gradfit.runtime.blocks.local import Run
from gradfit.runtime.blocks.store import CLUSTER_BLOCKS
from gradfit.tables.files.parquet import arrow_part, opened
from gradfit.tables.files.paths import File
from gradfit.tables.formats import with_partition
from gradfit.tables.part import Part
from gradfit.tables.source import Wanted


class _RowGroups(NamedTuple):
    """Small row groups that make one block, or a large one that makes several."""

    file: File
    numbers: list[int]
    first: int  # They start on this row of the file.
    n: int

    def sizes(self, size: int) -> list[int]:
        return [min(size, self.n - start) for start in range(0, self.n, size)]

    def batches(
        self, names: list[str], size: int, metadata: pq.FileMetaData | None
    ) -> Iterator[Callable[[], Part]]:
        file, first, sizes = self.file, self.first, iter(self.sizes(size))
        file.refuse_if_changed()
        try:
            with opened(file.path, file.source, metadata) as parquet:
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

    def whole(self, names: list[str]) -> Part:
        (batch,) = self.batches(names, self.n, None)
        return batch()


class ParquetFile:
    def __init__(self, file: File) -> None:
        self._file = file
        with opened(file.path, file.source) as parquet:
            # Reading a large footer again for each run would take quadratic time.
            self._metadata, self.schema = parquet.metadata, parquet.schema_arrow

    def sizes(self, wanted: Wanted, budget: Budget) -> list[int]:
        size = wanted.rows(budget)
        return [n for groups in self._row_groups(size) for n in groups.sizes(size)]

    def runs(self, wanted: Wanted, budget: Budget) -> list[Run]:
        size = wanted.rows(budget)
        return [
            Run(partial(groups.batches, wanted.names, size, self._metadata), -(-groups.n // size))
            for groups in self._row_groups(size)
        ]

    def tasks(self, wanted: Wanted, budget: Budget) -> list[Callable[[], Part]]:
        size = CLUSTER_BLOCKS * wanted.rows(budget)
        return [partial(groups.whole, wanted.names) for groups in self._row_groups(size)]

    def _row_groups(self, size: int) -> list[_RowGroups]:
        runs, first = list[_RowGroups](), 0
        for number in range(self._metadata.num_row_groups):
            n = self._metadata.row_group(number).num_rows
            if runs and (last := runs[-1]).n + n <= size:
                runs[-1] = last._replace(numbers=[*last.numbers, number], n=last.n + n)
            elif n:
                runs.append(_RowGroups(self._file, [number], first, n))
            first += n
        return runs


def _part(batch: pa.Table, file: File, first: int) -> Part:
    part = arrow_part(batch, file.source, first, file.reading.is_exact)
    return with_partition(part, file.partition)
