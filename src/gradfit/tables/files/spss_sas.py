"""The files of SPSS and SAS, whose user-defined and special missing values are all missing."""

import codecs
import mmap
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyreadstat

from gradfit.errors import DataError
from gradfit.tables.files.encoding import encoding_errors
from gradfit.tables.files.labelled import labelled_part, reader_errors
from gradfit.tables.files.paths import File
from gradfit.tables.part import Part

# While a file is read, a number takes this many bytes beyond its own, and a text the second.
NUMBER_COST, TEXT_COST = 20, 72
# Where a file does not count its rows, a cell is taken to have this many bytes.
CELL_BYTES = 6
# A transport file is made of cards of this many bytes.
CARD = 80

type _Read = tuple[pd.DataFrame, pyreadstat.metadata_container]


class _Time(NamedTuple):
    """Numbers that are shown in one of these formats are times."""

    formats: str
    seconds: int  # Each unit has so many.
    epoch: str | None  # Durations and times of day have none.


# pyreadstat's own conversion knows few of these, and wraps a duration at 24 hours.
_SPSS_TIMES = (
    _Time("[AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR", 1, "1582-10-14"),
    _Time("[DM]?TIME", 1, None),
)
_SAS_TIMES = (
    _Time(
        "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|JULIAN"
        "|YEAR|([BE]|IS)8601DA|NLDATE[A-Z]*|EURDF(DD|DE|MY|WDX|WKX)",
        86_400,
        "1960-01-01",
    ),
    _Time(
        "DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|([BE]|IS)8601(D[NTXZ]|LX)"
        "|NLDATM[A-Z]*|EURDFDT",
        1,
        "1960-01-01",
    ),
    _Time("TIME(AMPM)?|TOD|HHMM|MMSS|([BE]|IS)8601T[MZ]|NLTIME", 1, None),
)
_READERS: dict[str, tuple[Callable[..., _Read], str, tuple[_Time, ...]]] = {
    "sav": (pyreadstat.read_sav, "an SPSS file", _SPSS_TIMES),
    "por": (pyreadstat.read_por, "an SPSS portable file", _SPSS_TIMES),
    "sas7bdat": (pyreadstat.read_sas7bdat, "a SAS file", _SAS_TIMES),
    "xpt": (pyreadstat.read_xport, "a SAS transport file", _SAS_TIMES),
}


def memory_needed(file: File, form: str) -> float:
    about, size = _read(file, form, metadataonly=True)[1], file.stamp.size
    kinds = about.readstat_variable_types.values()
    rows = max(about.number_rows or 0, 0) or size / CELL_BYTES / max(len(kinds), 1)
    return rows * sum(TEXT_COST if kind == "string" else NUMBER_COST for kind in kinds) + size


def read_spss_or_sas(file: File, form: str) -> Part:
    file.refuse_if_over_budget(
        memory_needed(file, form),
        "Keep only the columns that you need, or save it as CSV or Parquet, which are read in "
        "blocks.",
    )
    _, kind, times = _READERS[form]
    if form == "xpt":
        _check_transport(file)
    frame, about = _read(file, form, disable_datetime_conversion=True)
    for name, shown_as in about.original_variable_types.items():
        for time in times:
            is_number = about.readstat_variable_types[name] != "string"
            if is_number and re.fullmatch(rf"({time.formats})[\d.]*", shown_as or "", re.I):
                with reader_errors(file.source, kind):
                    frame[name] = _times(frame[name], time)
    return labelled_part(frame, about, file.source)


def _read(file: File, form: str, **options: bool) -> _Read:
    """Text is read as the file declares, unless the user or a model's training file shows more."""
    (read, kind, _), reading = _READERS[form], file.reading

    def read_as(encoding: str | None) -> _Read:
        with encoding_errors(file.source, encoding):
            name = encoding and form != "por" and codecs.lookup(encoding).name
        with reader_errors(file.source, kind, ". Name its encoding, as in encoding='cp1252'."):
            return read(file.path, **options, **({"encoding": name} if name else {}))

    try:
        return read_as(reading.encoding)
    except DataError:
        if reading.encoding or not reading.usual_encoding:
            raise
        return read_as(reading.usual_encoding)


def _times(numbers: pd.Series, time: _Time) -> np.ndarray:
    ticks = np.round(numbers.to_numpy(float, na_value=np.nan) * time.seconds * 1000)
    with np.errstate(invalid="ignore"):
        spans = ticks.astype("timedelta64[ms]")
    return spans + np.datetime64(time.epoch) if time.epoch else spans


def _check_transport(file: File) -> None:
    """The reader stops where the file does, and would take a second table for more rows."""
    row_bytes = sum(_read(file, "xpt", metadataonly=True)[1].variable_storage_width.values())
    with (
        file.path.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        start = content.find(b"HEADER RECORD*******OBS") + CARD
        if content.find(b"HEADER RECORD*******MEMB", start) >= 0:
            raise DataError(f"{file.source} holds several tables. Export one to a file of its own.")
        rest = (len(content) - start) % max(row_bytes, 1)
        if len(content) % CARD or content[len(content) - rest :].strip(b" \0"):
            raise DataError(f"{file.source} is incomplete: it breaks off among its rows.")
