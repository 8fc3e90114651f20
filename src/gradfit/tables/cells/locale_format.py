"""What a file shows of its decimal mark and its order of day and month.

A column such as 1.234 or 03/04/2024 can be read in two ways. It is settled by the rest of its file,
then by the files that came with it, then by the model's training file, and last by the separator.
"""

import re
from collections.abc import Iterable

from gradfit.tables.cells.dates import parse_date
from gradfit.tables.cells.numbers import parse_number
from gradfit.tables.cells.text import tidied
from gradfit.tables.column import Column
from gradfit.tables.raw import Raw

MARKS, ORDERS = (".", ","), ("dmy", "mdy")
# So many cells of each column are searched for proof.
EVIDENCE_ROWS = 2000


def proved_by(cells: Iterable[str], choices: tuple[str, str]) -> set[str]:
    """Return those of the two choices that are the only way to read some cell."""
    proved, parse = set[str](), parse_number if choices == MARKS else parse_date
    for cell in cells:
        # A number with one point and no comma can prove nothing but the point.
        adds_nothing = "." in proved and "," not in cell and cell.count(".") < 2
        if not (adds_nothing or cell.isalnum()):
            pair = parse(tidied(cell))
            if pair and None in pair[:2]:
                proved.add(choices[pair[0] is None])
    return proved


def proved_in(columns: Iterable[Raw], choices: tuple[str, str]) -> set[str]:
    cells, formats = set[str](), set()
    for column in columns:
        if isinstance(column, Column):
            formats.add(column.locale_format)
        else:
            cells.update(column[:EVIDENCE_ROWS])
    return proved_by(cells, choices) | {choice for choice in choices if choice in formats}


def likeliest(
    cell: str, choices: tuple[str, str], delimiter: str | None, mixed: bool
) -> str | None:
    """Return any reading to assume when there is no proof, or `mixed` proof of both."""
    if choices == ORDERS:
        return "dmy" if re.match(r"\d+\.\d+\.", cell) else None
    # Commas between fields go with decimal points. Semicolons suggest the opposite, but not surely.
    return "." if delimiter == "," or ("." in cell and delimiter != ";" and not mixed) else None
