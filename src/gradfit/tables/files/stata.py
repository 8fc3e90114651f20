"""Stata's files, whose columns and numbers may have labels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
lazy import pandas as pd
lazy import pyreadstat

from gradfit.errors import DataError
from gradfit.tables.column import Column, label
from gradfit.tables.files.frames import memory_part
from gradfit.tables.part import Part
from gradfit.tables.raw import Raw

# A column is a category if more than this share of its different values have labels. With less,
# the labels mark special codes, such as the top of a scale or a refusal to answer.
NAMED_SHARE = 2 / 3


def read_stata(path: Path, source: str) -> Part:
    try:
        frame = pd.read_stata(path, convert_categoricals=False)
        # pandas reads the values far faster, but does not say which labels are whose.
        about = pyreadstat.read_dta(path, metadataonly=True)[1]
    except Exception as error:  # A damaged file raises all kinds.
        raise DataError(f"{source} cannot be read as a Stata file: {error}") from None
    part = memory_part(frame, source, first_row=1)
    labels = {name: _distinct(texts) for name, texts in about.variable_value_labels.items()}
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


def _distinct(labels: dict[float, str]) -> dict[float, str]:
    """Codes that share a label stay apart, as `other (2)` and `other (3)`."""
    # Stata's missing values, such as .a, can have labels too.
    codes = {float(code): text for code, text in labels.items() if not isinstance(code, str)}
    counts = Counter(codes.values())
    return {
        code: text if counts[text] == 1 else f"{text} ({label('number', code)})"
        for code, text in codes.items()
        if text.strip()
    }
