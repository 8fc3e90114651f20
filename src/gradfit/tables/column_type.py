"""Decide what a column holds when it comes in several parts, from what each part shows.

A part alone can mislead. It may have only No, only codes that look like numbers, or only dates that
leave the order of day and month in doubt. The same rules serve files in memory and blocks on disk.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.cells.flags import is_flag
from gradfit.tables.cells.measures import MULTIPLIERS, are_multipliers
from gradfit.tables.cells.parsing import Cells, Context, flag_notes, joint_variable
from gradfit.tables.cells.spellings import Counts, Spelling, counts_of, joint_counts
from gradfit.tables.column import Column, Kind, LocaleFormat, Variable
from gradfit.tables.raw import Coded, Raw
from gradfit.text import shown

_COUNTER = re.compile(
    r"index|row([ _]?(number|no|num))?|obs|no\.?|nr\.?|#|s\.? ?no\.?|serial([ _]?(no\.?|number))?",
    re.I,
)
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)($|[\W_]))|[a-z](Id|ID)$")


class TypeEvidence(NamedTuple):
    """What one part shows of one column."""

    source: str
    kind: Kind | None  # It is None if the part cannot be read alone.
    present: int
    unit: str = ""
    locale_format: LocaleFormat = None  # It is None unless the column proves it.
    is_typed: bool = True  # Otherwise the column came as cells of text.
    is_doubtful: bool = False  # Reading it takes proof from the rest of the table.
    counts: Counts | None = None  # Cells are counted if few of them differ.
    notes: Sequence[str] = ()
    flagged: int = 0  # So many rows have what may be a flag beside a number.

    @property
    def has_multipliers(self) -> bool:
        return any(text[-1:] in MULTIPLIERS for text in self.counts or ())

    @property
    def is_parsed(self) -> bool:
        """Whether its cells are gone, as even words for a missing value are once Arrow has read."""
        return self.kind in ("number", "date") and (self.present > 0 or self.is_typed)


class ColumnType(NamedTuple):
    """How every part is to read one column."""

    variable: Variable | None  # It is None if no part can be read.
    is_certain: bool  # Every cell had a say, so no part needs to look at its own again.
    is_typed: bool
    counts: Counts | None
    formats: dict[str, LocaleFormat]  # A source has an entry if one of its parts proves one.
    notes: list[str]
    spelling: Spelling | None = None


def names_an_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.search(name) or _COUNTER.fullmatch(name))


def examine(
    name: str, raw: Raw, source: str, context: Context, as_levels: bool = False
) -> tuple[TypeEvidence, Raw]:
    """Return the evidence, and the column, which is parsed if that was beyond doubt."""
    if isinstance(raw, Column):
        kind, present = "text" if as_levels else raw.kind, int(np.count_nonzero(~raw.missing))
        return TypeEvidence(source, kind, present, raw.unit, raw.locale_format), raw
    counts = counts_of(coded := Coded.of(raw))
    if as_levels:
        return TypeEvidence(source, "text", len(coded), is_typed=False, counts=counts), coded
    doubts: list[tuple[str, str]] = []

    def settle(cell: str, choices: tuple[str, str], usual: str | None) -> str:
        doubts.append(choices)
        return choices[0]

    def proves(choices: tuple[str, str]) -> set[str]:
        doubts.append(choices)
        return set()

    context = replace(context, place=str, settle=settle, proves=proves, notes=[], is_whole=False)
    cells = Cells(name, coded, context)
    seen = TypeEvidence(source, None, cells.present, is_typed=False, counts=counts)
    try:
        column = cells.understood()
    except DataError:  # The fault is reported, with its place, when the part is read in earnest.
        return seen._replace(flagged=cells.flagged), coded
    seen = seen._replace(flagged=cells.flagged)
    if column is None:
        return seen._replace(kind="text"), coded
    seen = seen._replace(kind=column.kind, unit=column.unit, notes=context.notes)
    if doubts:
        return seen._replace(is_doubtful=True), coded
    seen = seen._replace(locale_format=column.locale_format)
    may_change = column.kind == "flag" or seen.has_multipliers or column.unit in MULTIPLIERS
    return seen, coded if may_change or not seen.present else column


def reconcile(
    name: str, evidence: Sequence[TypeEvidence], context: Context, as_levels: bool = False
) -> ColumnType:
    """Judge by all the different cells together if they are few, and otherwise by a vote."""
    written = [part for part in evidence if not part.is_typed]
    counts, joint, notes = joint_counts(part.counts for part in written), None, list[str]()
    if len(written) == len(evidence) and not as_levels:
        joint = joint_variable(name, counts, replace(context, notes=notes))
    kind = joint.kind if joint else _voted_kind(name, evidence)
    alike = [part for part in evidence if part.kind == kind]
    formats = _formats_by_source(name, alike)
    unit = joint.unit if joint else _shared_unit(name, alike)
    if not joint:  # A part's notes hold only if it was read as the whole column is.
        notes = [note for part in alike if part.unit == unit for note in part.notes]
    if kind == "number" and not unit.isalpha():
        notes += flag_notes(name, sum(part.flagged for part in evidence))
    variable = Variable(kind, unit, next(iter(formats.values()), None)) if kind else None
    return ColumnType(variable, joint is not None, not written, counts, formats, notes)


def _voted_kind(name: str, evidence: Sequence[TypeEvidence]) -> Kind | None:
    votes = Counter[Kind | None]()
    for part in evidence:
        votes[part.kind] += part.present
    if not (votes := +votes):
        return evidence[0].kind
    if None in votes and names_an_identifier(name):  # Identifiers often mix numbers and words.
        return "text"
    del votes[None]
    if votes.keys() == {"flag", "text"}:
        return "text"
    return votes.most_common(1)[0][0] if votes else None


def _formats_by_source(name: str, evidence: Sequence[TypeEvidence]) -> dict[str, LocaleFormat]:
    formats: dict[str, LocaleFormat] = {}
    for part in evidence:
        if (proved := part.locale_format) and formats.setdefault(part.source, proved) != proved:
            what = "decimal mark" if part.kind == "number" else "order of day and month"
            raise DataError(
                f"In column {shown(name)} of {part.source}, the {what} changes. Use one throughout."
            )
    return formats


def _shared_unit(name: str, evidence: Sequence[TypeEvidence]) -> str:
    sources = {part.unit: part.source for part in evidence if part.present}
    if "" in sources:  # A part whose numbers all have one flag takes that for their unit.
        sources = {unit: source for unit, source in sources.items() if not is_flag(unit)}
    if are_multipliers(set(sources)):
        return ""
    if len(sources.keys() - {""}) > 1 or ("%" in sources and len(sources) > 1):
        (first, here), *_, (last, there) = sources.items()
        raise DataError(
            f"Column {shown(name)} is in {shown(first) if first else 'no unit'} in some rows of "
            f"{here}, and in {shown(last) if last else 'no unit'} in some of {there}. Use one "
            "throughout."
        )
    return max(sources, default="")
