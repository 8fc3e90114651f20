"""The tables of Stata, SPSS and SAS, whose columns and values may have labels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
lazy import pandas as pd
lazy import pyreadstat

from gradfit.errors import DataError
from gradfit.tables.cells.objects import as_text
from gradfit.tables.column import Column
from gradfit.tables.files.frames import memory_part
from gradfit.tables.part import Part
from gradfit.tables.raw import Raw

# A column is a category if more than this share of its different values have labels. With less,
# the labels mark special codes, such as the top of a scale or a refusal to answer.
NAMED_SHARE = 2 / 3
# Stata counts a time's milliseconds from here.
STATA_EPOCH = np.datetime64("1960-01-01", "ms")


@contextmanager
def reader_errors(source: str, kind: str, of_text: str = "") -> Iterator[None]:
    """The advice `of_text` is for a file whose text cannot be decoded."""
    try:
        yield
    except Exception as error:  # A damaged file raises all kinds.
        is_text = isinstance(error, UnicodeError) or "encoding" in str(error)
        raise DataError(f"{source} cannot be read as {kind}: {error}{of_text * is_text}") from None


def read_stata(path: Path, source: str) -> Part:
    with reader_errors(source, "a Stata file"):
        frame = pd.read_stata(path, convert_categoricals=False)
        # pandas reads the values far faster, but does not say which labels are whose.
        about = pyreadstat.read_dta(path, metadataonly=True)[1]
        # pandas cuts times down to the millisecond, which would split one that has rounding noise.
        formats = about.original_variable_types.items()
        if clocks := [name for name, shape in formats if (shape or "").startswith("%tc")]:
            counts = pd.read_stata(
                path, columns=clocks, convert_dates=False, convert_categoricals=False
            )
            for name in clocks:
                frame[name] = STATA_EPOCH + counts[name].round().to_numpy(float).astype("m8[ms]")
    return labelled_part(frame, about, source)


def labelled_part(frame: pd.DataFrame, about: pyreadstat.metadata_container, source: str) -> Part:
    labels = {}
    for name, texts in about.variable_value_labels.items():
        if about.readstat_variable_types[name] == "string":  # SPSS can label codes of text.
            frame[name] = frame[name].replace(_distinct(texts))
        else:  # Missing values, such as Stata's .a, can have labels too.
            numbers = {float(x): text for x, text in texts.items() if not isinstance(x, str)}
            labels[name] = _distinct(numbers)
    part = memory_part(frame, source, first_row=1)
    part.labels = {name: text for name, text in about.column_names_to_labels.items() if text}

    @cache
    def load(j: int) -> Raw:
        column, name = part.load(j), part.names[j]
        if not (isinstance(column, Column) and column.kind == "number" and name in labels):
            return column
        values, known = np.unique(column.values[~column.missing]).tolist(), labels[name]
        column = replace(column, labels={code: known[code] for code in values if code in known})
        return column.as_text() if len(column.labels) > NAMED_SHARE * len(values) else column

    def rows() -> Iterable[Sequence[object]]:
        cells = frame.astype(object).where(frame.notna(), None)
        for name in labels.keys() & set(frame.select_dtypes("number")):
            cells[name] = [labels[name].get(value, value) for value in cells[name]]
        return cells.itertuples(index=False)

    return replace(part, load=load, index=None, as_given=rows)


def _distinct[Code](labels: dict[Code, str]) -> dict[Code, str]:
    """Codes that share a label stay apart, as `other (2)` and `other (3)`."""
    counts = Counter(labels.values())
    return {
        code: text if counts[text] == 1 else f"{text} ({as_text(code)})"
        for code, text in labels.items()
        if text.strip()
    }
