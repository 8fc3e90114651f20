"""Which columns a bare target uses, and why the others are left out."""

import re
from typing import Any

import numpy as np

from gradfit.tables.column import Column
from gradfit.tables.grid import UNNAMED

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


def reason_to_leave_out(name: str, column: Column, complete: bool) -> str | None:
    """`complete` promises that nothing is missing, which saves a pass over a large column."""
    values: Any = column.values
    if not complete and (missing := column.missing).any():
        if missing.mean() > 0.5:
            return "it is empty" if missing.all() else f"{missing.mean():.0%} of it is missing"
        values = values[~missing]
    if (values[:GLANCE] == values[0]).all() and (values == values[0]).all():
        return "it is constant"
    whole = (
        column.kind == "number" and names_an_identifier(name) and (values == np.round(values)).all()
    )
    if whole or column.kind == "text":
        distinct = len(np.unique(values))
        if distinct > 2 and distinct > (0.5 if len(values) > 100 else 0.8) * len(values):
            return (
                f"it is an identifier, with {distinct:,} different values in {len(values):,} rows"
            )
    return None
