"""What DuckDB reads: large regular CSV files, and Parquet.

Columns are read by position, and a path or a name enters the SQL only as a quoted literal.
"""

import glob
from pathlib import Path
from typing import Any

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.column import Column, Kind
from gradfit.tables.table import Part, Raw, length

_NUMBERS = ("int", "float", "double", "decimal")


def connect() -> Any:
    import duckdb

    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    )
    connection.execute("SET enable_progress_bar = false")
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _location(path: Path) -> str:
    return literal(glob.escape(str(path.resolve())))


def _fetched(relation: Any, kinds: list[Kind]) -> list[Raw]:
    """The columns, each of which is a double or else text."""
    return [
        np.ma.filled(values, "").tolist()
        if kind == "text"
        else Column(kind, np.ma.filled(values, np.nan))
        for kind, values in zip(kinds, relation.fetchnumpy().values(), strict=True)
    ]


def read_csv(
    path: Path,
    zipped: bool,
    skip: int,
    delimiter: str,
    mark: str,
    numeric: list[bool],
    nulls: list[str],
) -> list[Raw] | None:
    """The columns, or None if any row does not keep to this layout."""
    import duckdb

    compression = "gzip" if zipped else "none"
    types = ", ".join(
        f"c{j}: '{'DOUBLE' if number else 'VARCHAR'}'" for j, number in enumerate(numeric)
    )
    texts = ", ".join(f"'c{j}'" for j, number in enumerate(numeric) if not number)
    query = (
        f"FROM read_csv({_location(path)}, auto_detect = false, header = false, skip = {skip}, "
        f"delim = {literal(delimiter)}, quote = '\"', escape = '\"', decimal_separator = '{mark}', "
        f"compression = '{compression}', columns = {{{types}}}, hive_partitioning = false, "
        f"nullstr = [{', '.join(map(literal, nulls))}]"
        + (f", force_not_null = [{texts}])" if texts else ")")
    )
    try:
        with connect() as connection:
            return _fetched(
                connection.sql(query), ["number" if number else "text" for number in numeric]
            )
    except duckdb.Error:
        return None


def read_parquet(path: Path, source: str) -> Part:
    import duckdb

    connection = connect()
    query = f"FROM read_parquet({_location(path)}, hive_partitioning = false)"
    try:
        relation = connection.sql(query)
        kinds = [_kind(str(column.id)) for column in relation.types]
        forms = {
            "number": "#{}::DOUBLE",
            "flag": "#{}::DOUBLE",
            "date": "epoch(#{}) / 86400",
            "text": "#{}::VARCHAR",
        }
        chosen = ", ".join(forms[kind].format(j) + f" AS c{j}" for j, kind in enumerate(kinds, 1))
        columns = _fetched(connection.execute(f"SELECT {chosen} {query}"), kinds)
    except duckdb.Error as error:
        raise DataError(
            f"{source} cannot be read as Parquet: {str(error).splitlines()[0]}"
        ) from None
    texts = f"SELECT COLUMNS(*)::VARCHAR {query}"
    return Part(
        source,
        list(relation.columns),
        length(columns[0]),
        columns.__getitem__,
        lambda row: f"in row {row + 1} of {source}",
        lambda: connection.execute(texts).fetchall(),
        parquet=True,
    )


def _kind(type_name: str) -> Kind:
    if type_name == "boolean":
        return "flag"
    if type_name.startswith(("date", "timestamp")):
        return "date"
    return (
        "number"
        if any(word in type_name for word in _NUMBERS) and type_name != "interval"
        else "text"
    )


def write_parquet(path: Path, columns: dict[str, Any], before: Path | None) -> None:
    """Write arrays under their names, after the columns of the Parquet file `before` if given."""
    import duckdb

    chosen = ["given.*"] * bool(before)
    for j, (name, values) in enumerate(columns.items()):
        form = {"O": "{}::VARCHAR", "f": "nullif({}, 'NaN')"}.get(values.dtype.kind, "{}")
        chosen.append(form.format(f"added.c{j}") + ' AS "' + name.replace('"', '""') + '"')
    source = (
        f"read_parquet({_location(before)}, hive_partitioning = false) AS given POSITIONAL JOIN "
        "added"
        if before
        else "added"
    )
    with connect() as connection:
        connection.register("added", {f"c{j}": values for j, values in enumerate(columns.values())})
        try:
            connection.execute(
                f"COPY (SELECT {', '.join(chosen)} FROM {source}) TO {literal(str(path))} (FORMAT "
                "parquet, USE_TMP_FILE false)"
            )
        except duckdb.IOException as error:
            raise OSError(str(error)) from None
