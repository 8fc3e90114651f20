"""The frame of a model's fixed effects as a CSV, TSV or Parquet file."""

import codecs
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from gradfit.runtime.files import replacing
from gradfit.tables.files.writing import as_spreadsheet_text


def write_effects(frame: pd.DataFrame, path: Path) -> None:
    """A column of a file has one type, so levels are text, with `^` between their parts."""
    ending = path.suffix.lower()
    is_text = ending != ".parquet"
    table = pa.table(
        [_column(values, is_text) for _, values in frame.items()],
        list(map(as_spreadsheet_text if is_text else str, frame)),
    )
    with replacing(path) as draft, draft.open("wb") as file:
        if not is_text:
            parquet.write_table(table, file)
            return
        if not _is_ascii(table):  # Without the mark, Excel takes it to be in the local encoding.
            file.write(codecs.BOM_UTF8)
        csv.write_csv(table, file, csv.WriteOptions(delimiter="\t" if ending == ".tsv" else ","))


def _column(values: pd.Series, for_spreadsheet: bool) -> pa.Array:
    if values.name != "level" and pd.api.types.is_numeric_dtype(values):
        return pa.array(values)
    codes, distinct = pd.factorize(values)
    texts = map(_as_text, distinct.tolist())
    cells = list(map(as_spreadsheet_text, texts) if for_spreadsheet else texts)
    return pa.array(cells, pa.large_string()).take(codes)


def _as_text(level: object) -> str:
    if isinstance(level, tuple):
        return "^".join(map(_as_text, level))
    return str(level).removesuffix(" 00:00:00") if isinstance(level, pd.Timestamp) else str(level)


def _is_ascii(table: pa.Table) -> bool:
    texts = (column for column in table.columns if column.type == pa.large_string())
    return "".join(table.column_names).isascii() and all(
        pc.all(pc.string_is_ascii(column), min_count=0).as_py() for column in texts
    )
