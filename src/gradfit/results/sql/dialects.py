"""How each database spells the operations of a graph, whose arguments are a and b.

Every value is a double, or an integer if it is a code, and no integer is ever divided. What NumPy
would make NaN or infinite is NULL, since most databases would stop the whole query for it.
"""

from dataclasses import dataclass, field

from gradfit.tables.cells.parsing import FLAGS

_YES = ", ".join(f"'{text}'" for text in ["1", "1.0", *(word for word in FLAGS if FLAGS[word])])
_NO = ", ".join(f"'{text}'" for text in ["0", "0.0", *(word for word in FLAGS if not FLAGS[word])])
_FLAG = (
    f"CAST(CASE WHEN LOWER(CAST(a AS TEXT)) IN ({_YES}) THEN 1 "
    f"WHEN LOWER(CAST(a AS TEXT)) IN ({_NO}) THEN 0 END AS DOUBLE)"
)
_CONDITIONS = {
    "less": "a < b",
    "less_equal": "a <= b",
    "greater": "a > b",
    "greater_equal": "a >= b",
    "equal": "a = b",
    "not_equal": "a <> b",
    "logical_not": "a = 0",
    "logical_and": "SIGN(a) * SIGN(b) <> 0",
    "logical_or": "ABS(a) + ABS(b) <> 0",
    "is_null": "a IS NULL",
}
# PostgreSQL raises an error for an exponential that is too small, as for one that is too large.
_EXP = "CASE WHEN a < -700 THEN 0 WHEN a < 709 THEN EXP(a) END"
_DAY = "DATE '1970-01-01' + CAST(FLOOR(a / 86400000) AS INT)"


def _logarithm(base: int) -> str:
    """The logarithm of a whole power of the base must be whole, in case it is then rounded."""
    ratio = f"LN(a) / LN(CAST({base} AS DOUBLE))"
    return (
        f"CASE WHEN a > 0 THEN CASE WHEN POWER({base}, ROUND({ratio})) = a THEN ROUND({ratio}) "
        f"ELSE {ratio} END END"
    )


COMMON = {
    **{op: f"CAST(CAST({test} AS INT) AS DOUBLE)" for op, test in _CONDITIONS.items()},
    "reaches": "CAST(a >= b AS INT)",
    "add": "a + b",
    "subtract": "a - b",
    "multiply": "a * b",
    "divide": "a / NULLIF(b, 0)",
    "negative": "-a",
    "positive": "a",
    "power": (
        "CASE WHEN a > 0 OR (a = 0 AND b >= 0) OR (a < 0 AND b = FLOOR(b)) THEN POWER(a, b) END"
    ),
    "sqrt": "CASE WHEN a >= 0 THEN SQRT(a) END",
    "exp": _EXP,
    "expm1": f"CASE WHEN ABS(a) < 1e-5 THEN a + a * a / 2 ELSE {_EXP} - 1 END",
    "log": "CASE WHEN a > 0 THEN LN(a) END",
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": "CASE WHEN ABS(a) < 1e-5 THEN a - a * a / 2 WHEN a > -1 THEN LN(1 + a) END",
    "absolute": "ABS(a)",
    "sin": "SIN(a)",
    "cos": "COS(a)",
    "tanh": "TANH(a)",
    "sinh": "CASE WHEN ABS(a) < 709 THEN SINH(a) END",
    "arcsinh": "ASINH(a)",
    "floor": "FLOOR(a)",
    "ceil": "CEIL(a)",
    "rint": "ROUND(a)",
    "minimum": "CASE WHEN a <= b THEN a WHEN a > b THEN b END",
    "maximum": "CASE WHEN a >= b THEN a WHEN a < b THEN b END",
    # Some databases pass over a NULL in these two, so they serve only where that does not matter.
    "fmin": "LEAST(a, b)",
    "fmax": "GREATEST(a, b)",
    "coalesce": "COALESCE(a, b)",
    "nullif": "NULLIF(a, b)",
    "if_null": "CASE WHEN a IS NULL THEN b END",
    "unless_null": "CASE WHEN a IS NULL THEN NULL ELSE b END",
    "if_positive": "CASE WHEN a > 0 THEN a END",
    "fold": "LOWER(TRIM(a))",
    # These take the milliseconds since 1970.
    "hour": "FLOOR(a / 3600000) - 24 * FLOOR(a / 86400000)",
    "weekday": "FLOOR(a / 86400000) + 3 - 7 * FLOOR((FLOOR(a / 86400000) + 3) / 7)",
    "month": f"CAST(EXTRACT(MONTH FROM {_DAY}) AS DOUBLE)",
    "dayofyear": f"CAST(EXTRACT(DOY FROM {_DAY}) AS DOUBLE)",
    # These read a column.
    "number": "NULLIF(CAST(a AS DOUBLE), CAST('NaN' AS DOUBLE))",
    "flag": _FLAG,
    "flag_level": _FLAG,
    "text": "NULLIF(CAST(a AS TEXT), '')",
    "level": "NULLIF(NULLIF(NULLIF(CAST(a AS TEXT), ''), 'nan'), 'NaN')",
    "time": "CAST(EXTRACT(EPOCH FROM a) AS DOUBLE) / 86400",
    "clock": "CAST(EXTRACT(EPOCH FROM CAST(a AS TIMESTAMP)) AS DOUBLE) / 86400",
}


@dataclass(frozen=True)
class Dialect:
    name: str  # This is what sqlglot calls it.
    title: str
    spellings: dict[str, str] = field(default_factory=dict)  # These replace the common ones.
    # With this, a query can select all the columns but some. Without it, it needs a lateral join.
    has_except: bool = False
    max_columns: int | None = None
    max_joins: int | None = None
    max_length: int | None = None


def _sqlite_days(text: str) -> str:
    return f"ROUND((JULIANDAY({text}) - 2440587.5) * 86400000) / 86400000"


_SQLITE_NUMBER = "CASE WHEN CAST(a AS REAL) = a OR TYPEOF(a) = 'integer' THEN CAST(a AS REAL) END"
_POSTGRES_NUMBER = (
    "CASE WHEN CAST(a AS TEXT) ~ '^-?[0-9]{1,99}([.][0-9]+)?(e[-+]?[0-9]{1,2})?$' "
    "THEN CAST(CAST(a AS TEXT) AS DOUBLE) END"
)
_BIGQUERY_DAY = "DATE_FROM_UNIX_DATE(CAST(FLOOR(a / 86400000) AS INT64))"
_BIGQUERY_DAYS = "UNIX_MICROS(CAST(a AS TIMESTAMP)) / 86400000000"

DIALECTS = {
    "duckdb": Dialect(
        "duckdb",
        "DuckDB",
        {"number_level": "TRY_CAST(CAST(a AS TEXT) AS DOUBLE)"},
        has_except=True,
    ),
    "sqlite": Dialect(
        "sqlite",
        "SQLite",
        {
            "number": _SQLITE_NUMBER,
            "number_level": _SQLITE_NUMBER,
            "fmin": "MIN(a, b)",
            "fmax": "MAX(a, b)",
            "time": _sqlite_days("a"),
            "clock": _sqlite_days(
                "CASE WHEN a GLOB '*:*[+-]??:??' THEN SUBSTR(a, 1, LENGTH(a) - 6) ELSE a END"
            ),
            "month": "CAST(STRFTIME('%m', FLOOR(a / 86400000) + 2440588) AS REAL)",
            "dayofyear": "CAST(STRFTIME('%j', FLOOR(a / 86400000) + 2440588) AS REAL)",
        },
        max_columns=2000,
        max_joins=62,
    ),
    "postgres": Dialect(
        "postgres",
        "PostgreSQL",
        {"number_level": _POSTGRES_NUMBER},
        max_columns=1600,
    ),
    "bigquery": Dialect(
        "bigquery",
        "BigQuery",
        {
            "number": "IF(IS_NAN(CAST(a AS FLOAT64)), NULL, CAST(a AS FLOAT64))",
            "number_level": "SAFE_CAST(CAST(a AS STRING) AS FLOAT64)",
            "time": _BIGQUERY_DAYS,
            "clock": _BIGQUERY_DAYS,
            "month": f"CAST(EXTRACT(MONTH FROM {_BIGQUERY_DAY}) AS FLOAT64)",
            "dayofyear": f"CAST(EXTRACT(DAYOFYEAR FROM {_BIGQUERY_DAY}) AS FLOAT64)",
        },
        has_except=True,
        max_columns=10_000,
        max_length=1_024_000,
    ),
}
