"""The files that a name, a glob or a folder stands for, and what their paths say of their rows."""

import glob
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
lazy from urllib.parse import unquote

from gradfit.errors import DataError
from gradfit.runtime.blocks.budget import TRIFLING, Budget, fits
from gradfit.runtime.files import expanded, read_errors
from gradfit.tables.reading import Reading

# Hive, Spark and Arrow give this name to the folder of the rows that lack a value.
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# They also leave such files beside the data.
_MARKER = re.compile(r"\..*|_[^.]*|.*\.crc|_.*metadata.*")


class Stamp(NamedTuple):
    size: int
    changed: int  # This is in nanoseconds since 1970.


@dataclass(frozen=True)
class File:
    named: Path  # This is as the user gave it, which a worker in another folder could not find.
    path: Path
    source: str
    reading: Reading
    partition: dict[str, str]  # Its folders give it these columns.
    stamp: Stamp

    @classmethod
    def at(cls, path: Path, source: str, reading: Reading, partition: dict[str, str]) -> File:
        return cls(path, path.absolute(), source, reading, partition, _stamp(path, source))

    def refuse_if_changed(self) -> None:
        if _stamp(self.path, self.source) != self.stamp:
            raise DataError(
                f"{self.source} changed while it was being used. Run this again once nothing is "
                "writing to it."
            )

    def refuse_if_over_budget(self, size: float, advice: str) -> None:
        """Refuse to hold so many bytes at once. No budget is too small for a trifle."""
        if size > TRIFLING and not fits(size, self.reading.memory):
            room = Budget.of(self.reading.memory).working
            raise DataError(
                f"{self.source} needs {size / 1e6:,.0f} MB or more at once, and the memory budget "
                f"leaves {room / 1e6:,.0f} MB. {advice} Or raise the budget, as in "
                f"memory='{math.ceil(Budget.holding(size).total / 1e9)}GB'."
            )


def _stamp(path: Path, source: str) -> Stamp:
    with read_errors(source):
        status = path.stat()
    return Stamp(status.st_size, status.st_mtime_ns)


def paths_of(data: str | os.PathLike[str]) -> list[Path]:
    """Return the file of this name, the files in this folder, or those that match this glob."""
    path = expanded(data)
    if path.is_dir():
        return _dataset_in(path)
    if path.exists():
        return [path]
    matches = map(Path, glob.glob(str(path), recursive=True))
    if files := sorted(file for file in matches if file.is_file() and not _is_marker(file, path)):
        return files
    if "://" in str(data):
        raise DataError(f"{data} is not a file on this machine. Download it first.")
    raise DataError(
        f"No file matches {path}."
        if glob.has_magic(str(path))
        else f"The file {path} does not exist."
    )


def _is_marker(file: Path, pattern: Path) -> bool:
    return bool(_MARKER.fullmatch(file.name)) and not pattern.name.startswith(("_", "."))


def _dataset_in(folder: Path) -> list[Path]:
    """A folder is one table if its files are all Parquet, or lie in folders such as `region=a`."""
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if file.is_file()
        and not any(name[0] in "._" and "=" not in name for name in file.relative_to(folder).parts)
    ]
    if files and all(
        file.suffix.lower() in (".parquet", ".pq") or partition_of(file, folder) for file in files
    ):
        return files
    raise DataError(
        f"{folder} is a folder, and not one of Parquet files. Name a file, or several with a glob "
        f"such as '{folder / '*.csv'}'."
    )


def partition_of(file: Path, named: str | os.PathLike[str]) -> dict[str, str]:
    """Return the columns that folders such as `region=a` give a file, below what was `named`."""
    parts = expanded(named).parts
    fixed = next((k for k, name in enumerate(parts) if glob.has_magic(name)), len(parts))
    pairs = (name.split("=", 1) for name in file.parts[fixed:-1] if "=" in name[1:])
    return {unquote(name): "" if value == _NO_VALUE else unquote(value) for name, value in pairs}
