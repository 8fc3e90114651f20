"""Open whatever the user gave as data."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from gradfit.errors import DataError, OptionError
from gradfit.runtime.arrays import on_host
from gradfit.runtime.blocks.collections import in_memory, is_dask
from gradfit.tables.block import Block
from gradfit.tables.files.frames import memory_part
from gradfit.tables.files.paths import File, partition_of, paths_of
from gradfit.tables.reading import Reading
from gradfit.tables.table import Table
lazy from gradfit.tables.formats import fit_in_memory, read_file
lazy from gradfit.tables.sources import DaskSource, FileSource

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
    is_file = is_path(data)
    if scheduler is not None and not (is_file and str(data) != "-"):
        raise OptionError(
            "scheduler is for files that its workers can read. A Dask collection uses the current "
            "client."
        )
    arrays = {name: on_host(given) for name, given in beside.items() if is_array(given)}
    if is_dask(data):
        source = DaskSource(data, arrays, reading, n_jobs)
        return Table(source.header, source), {**beside, **dict.fromkeys(arrays, ATTACHED)}
    computed = {**beside, **dict(zip(arrays, in_memory(data, arrays)[1:], strict=True))}
    if is_file:
        return _open_files(data, reading, scheduler, n_jobs), computed
    return Table(Block([memory_part(on_host(data))], reading)), computed


def is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def is_array(given: object) -> bool:
    """Tell whether an option holds a value for each row, and not the name of a column."""
    return not (given is None or given is ATTACHED or isinstance(given, (str, int)))


def _open_files(data: Any, reading: Reading, scheduler: Any, n_jobs: int | None) -> Table:
    spools: list[tempfile.TemporaryDirectory[str]] = []
    files = [
        File.at(*_rereadable(path, spools), reading, partition_of(path, data) if path else {})
        for path in ([None] if str(data) == "-" else paths_of(data))
    ]
    if scheduler is not None or not fit_in_memory(files, reading):
        source = FileSource(files, reading, scheduler, n_jobs)
        return Table(source.header, source, spools)
    block = Block(list(map(read_file, files)), reading)
    if not block.n and block.parts[0].as_given and block.parts[0].arrow is None:
        raise DataError(f"{block.source} has a header but no rows.")
    return Table(block, spools=spools)


def _rereadable(
    path: Path | None, spools: list[tempfile.TemporaryDirectory[str]]
) -> tuple[Path, str]:
    """Return a file and its name. What can be read only once is first copied to a private file."""
    source = str(path or "standard input")
    if path and path.is_file():
        return path, source
    spools.append(tempfile.TemporaryDirectory(prefix="gradfit-"))
    try:
        with (
            path.open("rb") if path else nullcontext(sys.stdin.buffer) as stream,
            (copy := Path(spools[-1].name, "input")).open("wb") as file,
        ):
            shutil.copyfileobj(stream, file)
    except OSError as error:
        raise DataError(
            f"{source} cannot be copied to {tempfile.gettempdir()}: {error.strerror or error}."
        ) from None
    return copy, source
