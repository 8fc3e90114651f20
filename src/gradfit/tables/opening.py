"""Open whatever the user gave as data."""

import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import on_host
from gradfit.runtime.blocks.budget import fits
from gradfit.runtime.blocks.collections import in_memory, is_dask
from gradfit.runtime.files import read_errors
from gradfit.tables.block import Block
from gradfit.tables.files.frames import memory_part
from gradfit.tables.files.paths import File, partition_of, paths_of
from gradfit.tables.reading import Reading
from gradfit.tables.table import Table
lazy from gradfit.tables.files.streams import Spools, copy_of, open_file_copy
lazy from gradfit.tables.formats import fit_in_memory, read_file, table_cost
lazy from gradfit.tables.sources import DaskSource, DatasetSource, FileSource

# This stands for a target, weights or clusters whose values come with each block of the rows.
ATTACHED = ...


def open_table(
    data: Any,
    reading: Reading,
    beside: Mapping[str, Any],
    scheduler: Any = None,
    n_jobs: int | None = None,
) -> tuple[Table, dict[str, Any]]:
    """Open the data as one block if they fit the memory, and otherwise as several.

    `beside` has columns' names, or values for each row. It is returned with the values in memory,
    except that those which go with a Dask collection are `ATTACHED` to its blocks.
    """
    if scheduler is not None and not (is_path(data) and str(data) != "-"):
        raise OptionError(
            "scheduler is for files that its workers can read. A Dask collection uses the current "
            "client."
        )
    arrays = {name: on_host(given) for name, given in beside.items() if is_array(given)}
    if is_dask(data):
        source = DaskSource(data, arrays, reading, n_jobs)
        return Table(source.header, source), {**beside, **dict.fromkeys(arrays, ATTACHED)}
    computed = {**beside, **dict(zip(arrays, in_memory(data, arrays)[1:], strict=True))}
    if is_file(data):
        return _open_files(data, reading, scheduler, n_jobs), computed
    if (datasets := sys.modules.get("pyarrow.dataset")) and isinstance(data, datasets.Dataset):
        return _open_dataset(data, reading, n_jobs), computed
    return Table(Block([memory_part(on_host(data))], reading)), computed


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def is_file(data: object) -> bool:
    """Tell whether the data are a path or an open file. A frame is slow to deny an attribute."""
    return is_path(data) or (
        not hasattr(type(data), "columns") and callable(getattr(data, "readline", None))
    )


def is_array(given: object) -> bool:
    """Tell whether an option holds a value for each row, and not the name of a column."""
    return not (given is None or given is ATTACHED or isinstance(given, (str, int)))


def _open_files(data: Any, reading: Reading, scheduler: Any, n_jobs: int | None) -> Table:
    spools: Spools = []
    files = list(_files(data, reading, spools))
    if scheduler is not None or not fit_in_memory(files, reading):
        source = FileSource(files, reading, scheduler, n_jobs)
        return Table(source.header, source, spools)
    block = Block(list(map(read_file, files)), reading)
    if not block.n and block.parts[0].as_given and block.parts[0].arrow is None:
        raise DataError(f"{block.source} has a header but no rows.")
    return Table(block, spools=spools)


def _files(data: Any, reading: Reading, spools: Spools) -> Iterator[File]:
    if not is_path(data):
        yield open_file_copy(data, reading, spools)
    elif str(data) == "-":
        yield copy_of(sys.stdin.buffer, "standard input", reading, spools)
    else:
        for path in paths_of(data):
            if path.is_file():
                yield File.at(path, str(path), reading, partition_of(path, data))
            else:
                with read_errors(str(path)), path.open("rb") as pipe:
                    yield copy_of(pipe, str(path), reading, spools)


def _open_dataset(data: Any, reading: Reading, n_jobs: int | None) -> Table:
    source = DatasetSource(data, reading, n_jobs)
    if source.n and not fits(table_cost(source.n * len(data.schema)), reading.memory):
        return Table(source.header, source)
    return Table(Block([source.whole()], reading))
