"""Which columns a bare target uses, and why the others are left out."""

import re
from typing import Any, NamedTuple

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.column import Column
from gradfit.tables.files.grid import UNNAMED
from gradfit.tables.table import Table

_ROW_LABEL = re.compile(
    r"|row ?_?names?|unnamed: ?0(\.\d+)?|__index_level_\d+__|\.\.\.1|"
    + re.escape(UNNAMED.format(1)),
    re.I,
)
_COUNTER = re.compile(
    r"index|row([ _]?(number|no|num))?|obs|no\.?|nr\.?|#|s\.? ?no\.?|serial([ _]?(no\.?|number))?",
    re.I,
)
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)($|[\W_]))|[a-z](Id|ID)$")
# Rows that are enough to see that most columns are neither constant nor mostly missing.
GLANCE = 64


def is_row_label(name: str) -> bool:
    return bool(_ROW_LABEL.fullmatch(name))


def names_an_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name) or _COUNTER.fullmatch(name))


class Profile(NamedTuple):
    """What decides whether a column is left out."""

    rows: int
    missing: int
    first: Any  # Of the values that are there, or None.
    varies: bool
    distinct: Any  # The different values, if they could be identifiers. Otherwise None.

    def reason(self, distinct: int) -> str | None:
        """Given the number of different values, or zero."""
        present = self.rows - self.missing
        if self.missing > present:
            return f"{self.missing / self.rows:.0%} of it is missing" if present else "it is empty"
        if not self.varies:
            return "it is constant"
        if distinct > 2 and distinct > (0.5 if present > 100 else 0.8) * present:
            return f"it is an identifier, with {distinct:,} different values in {present:,} rows"
        return None


def profile_of(name: str, column: Column, complete: bool) -> Profile:
    """`complete` promises that nothing is missing, which saves a pass over a large column."""
    values: Any = column.values
    if not complete and (missing := column.missing).any():
        values = values[~missing]
    first = values[0] if len(values) else None
    varies = bool((values[:GLANCE] != first).any() or (values != first).any())
    whole = (
        column.kind == "number" and names_an_identifier(name) and (values == np.round(values)).all()
    )
    distinct = np.unique(values) if whole or column.kind == "text" else None
    return Profile(len(column.values), len(column.values) - len(values), first, varies, distinct)


def reason_in(table: Table, rows: Any, complete: bool, name: str) -> str | None:
    """Why to leave a column out, going by these rows."""

    def reason(column: Column) -> str | None:
        profile = profile_of(name, column[rows], complete and column.kind == "number")
        return profile.reason(0 if profile.distinct is None else len(profile.distinct))

    try:
        column = table.column(name)
    except DataError:  # Identifiers often mix numbers and words.
        if names_an_identifier(name) and (why := reason(table.category(name))):
            return why
        raise
    return reason(column)
