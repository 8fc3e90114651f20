"""Decide what each column holds from what every block shows of it, and keep what was parsed.

A block alone can mislead. It may have only No, only codes that look like numbers, or only dates
that leave the order of day and month in doubt.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gradfit.design.needs import Needs
from gradfit.design.selection import names_an_identifier
from gradfit.errors import DataError
from gradfit.runtime.blocks.store import Store
from gradfit.tables.cells.locale_format import MARKS, ORDERS
from gradfit.tables.cells.measures import MULTIPLIERS, are_multipliers
from gradfit.tables.cells.parsing import Cells, Context, joint_variable
from gradfit.tables.cells.spellings import Counts, Spelling, counts_of, joint_counts
from gradfit.tables.column import Coded, Column, Kind, Raw, Reading, Variable, as_cells
from gradfit.tables.layout.total_hints import Peaks, peaks_hint_at_totals
from gradfit.tables.streamed.stream import Stream, Wanted
from gradfit.tables.table import Part, Table, refuse_mixed_units
from gradfit.text import shown

Proofs = dict[tuple[str, str], set[str]]


class Verdict(NamedTuple):
    """On one column of one block."""

    kind: Kind | None  # None if it cannot be read.
    present: int
    unit: str = ""
    habit: Any = None  # Only if the column proves it.
    typed: bool = True
    doubtful: bool = False
    counts: Counts | None = None  # Of its cells, if it is text and has few different ones.

    @property
    def has_multipliers(self) -> bool:
        return any(text[-1:] in MULTIPLIERS for text in self.counts or ())

    @property
    def is_parsed(self) -> bool:
        """Whether its cells are gone, as even words for a missing value are once Arrow has read."""
        return self.kind in ("number", "date") and (self.present > 0 or self.typed)


class Report(NamedTuple):
    source: str
    n: int
    verdicts: dict[str, Verdict]
    proofs: Proofs
    notes: list[str]
    skipped: Counter[str]
    peaks: Peaks | None


@dataclass(frozen=True)
class Settled:
    reading: Reading
    variables: dict[str, Variable] = field(default_factory=dict)
    untyped: frozenset[str] = frozenset()
    spellings: dict[str, Spelling] = field(default_factory=dict)
    proofs: dict[str, Proofs] = field(default_factory=dict)  # By source, where there is doubt.
    judged_whole: frozenset[str] = frozenset()  # Columns whose every cell has been understood.
    # By source and column: the decimal mark or order of day and month that some block proves.
    habits: dict[tuple[str, str], str] = field(default_factory=dict)


class SettledTable(Table):
    """One block, read as all the blocks are."""

    def __init__(self, part: Part, settled: Settled) -> None:
        proofs = dict(settled.proofs.get(part.source, {}))
        super().__init__([replace(part, proofs=proofs, notes=[])], settled.reading)
        self._settled, self._read = settled, dict[str, Column]()

    def column(self, name: str) -> Column:
        variable = self._settled.variables.get(name := self.resolve(name))
        if variable and variable.kind == "text":
            return self.category(name)
        if variable and name in self._settled.judged_whole:
            return self._columns.get(name) or self.read_as(name, variable)
        column = super().column(name)
        if variable and column.kind == variable.kind and column.unit in MULTIPLIERS:
            return self.read_as(name, variable)
        if variable and column.kind != variable.kind:
            is_count = (column.kind, variable.kind) == ("flag", "number")
            column = replace(column, kind="number") if is_count else self.read_as(name, variable)
        return column

    def category(self, name: str, known: frozenset[str] | None = None) -> Column:
        if (name := self.resolve(name)) not in self._read:
            self._read[name] = self._levels(name, None)
        return self._read[name]

    def spelling(self, name: str, counts: Counts | None, known: frozenset[str] | None) -> Spelling:
        return self._settled.spellings.get(name) or super().spelling(name, None, None)

    def context(self, part: Part, name: str) -> Context:
        context, habit = super().context(part, name), self._settled.habits.get((part.source, name))

        def settle(cell: str, choices: tuple[str, str], usual: str | None) -> str | None:
            return habit if habit in choices else context.settle(cell, choices, usual)

        return replace(context, settle=settle)

    def is_typed(self, name: str) -> bool:
        return name not in self._settled.untyped


class _Doubt(Exception):
    pass


def _doubt(choices: tuple[str, str]) -> NoReturn:
    raise _Doubt("number" if choices == MARKS else "date")


def _verdict(table: Table, name: str, raw: Raw, as_levels: bool) -> tuple[Verdict, Column | None]:
    """With the column, if it was parsed beyond doubt."""
    if isinstance(raw, Column):
        return Verdict(
            "text" if as_levels else raw.kind, int(np.count_nonzero(~raw.missing)), habit=raw.habit
        ), None
    counts = counts_of(raw := Coded.of(raw))
    if as_levels:
        return Verdict("text", len(raw), typed=False, counts=counts), None
    # Any message or note comes from the whole column, or when the block is read in earnest.
    context = replace(
        table.context(table.parts[0], name),
        place=str,
        settle=lambda _, choices, __: _doubt(choices),
        proves=_doubt,
    )
    cells = Cells(name, raw, context if counts is None else replace(context, notes=[]))
    seen = Verdict(None, cells.present, typed=False, counts=counts)
    try:
        column = cells.understood()
    except _Doubt as doubt:
        return seen._replace(kind=doubt.args[0], doubtful=True), None
    except DataError:
        return seen, None
    if column is None:
        return seen._replace(kind="text"), None
    seen = seen._replace(kind=column.kind, unit=column.unit, habit=column.habit)
    parsed = column.kind != "flag" and seen.present and not seen.has_multipliers
    parsed = parsed and column.unit not in MULTIPLIERS
    return seen, column if parsed else None


def _judged(
    needs: Needs, disputed: frozenset[str], reading: Reading, part: Part
) -> tuple[Part, Report]:
    """The part with only what is needed, in a form that can be pickled."""
    table, columns, verdicts = Table([part], reading), list[Raw](), {}
    for name in needs.names:
        raw = part.load(part.names.index(name))
        raw = raw if isinstance(raw, Column) and name not in disputed else as_cells(raw)
        verdicts[name], parsed = _verdict(table, name, raw, name in needs.levels)
        columns.append(raw if parsed is None or name in needs.as_written else parsed)
    own = Part(part.source, needs.names, part.n, columns.__getitem__, part.place)
    own = replace(
        own, delimiter=part.delimiter, extras=part.extras, is_hand_typed=part.is_hand_typed
    )
    proofs = {choices: set(own.proves(choices)) for choices in (MARKS, ORDERS)}
    for choices, proved in proofs.items():
        if any(verdict.doubtful for verdict in verdicts.values()) and part.arrow is None:
            proved |= part.proves(choices)  # The columns that are not needed may show it.
        proved |= {verdict.habit for verdict in verdicts.values()} & set(choices)
    peaks = part.peaks() if part.peaks else None
    return own, Report(part.source, part.n, verdicts, proofs, part.notes, part.skipped, peaks)


def _report(needs: Needs, reading: Reading, part: Part) -> Report:
    return _judged(needs, frozenset(), reading, part)[1]


class Blocks(NamedTuple):
    store: Store  # Of `Part`s, for `SettledTable`.
    sizes: list[int]
    settled: Settled
    notes: list[str]
    skipped: Counter[str]  # The records that are no rows, by why.


def settled_blocks(stream: Stream, needs: Needs) -> Blocks:
    reading = stream.header.reading
    open_names = [name for name in needs.names if name not in stream.kinds]
    wanted = Wanted(needs.names, len(needs.names), needs.levels | needs.as_written)
    store, sizes = stream.parts(wanted)
    if sizes is not None:  # They are cheap to read again, unless numbers or dates need parsing.
        reports: list[Report] = []
        texts = stream.parts(wanted._replace(names=open_names))[0]
        judge = partial(_report, needs._replace(names=open_names), reading)
        (first,) = texts.map(judge, only=[0]) if open_names else [None]
        verdicts = first.verdicts.values() if first else ()
        in_memory = stream.header.n > 0
        if in_memory or all(one.typed or one.kind in ("text", "flag") for one in verdicts):
            reports = list(texts.map(judge)) if open_names else []
            store.follow(texts)
            return _blocks(stream, store, sizes, reports, *_settled(reports, stream.header, needs))
    disputed = frozenset[str]()
    while True:
        kept, reports = store.kept(partial(_judged, needs, disputed, reading))
        if _finds_totals(stream, reports):
            return settled_blocks(stream, needs)
        settled, notes = _settled(reports, stream.header, needs)
        # Where text has won, blocks that were taken for numbers have lost how they were written.
        lost = {
            name
            for name, variable in settled.variables.items()
            if variable.kind == "text" and name not in needs.levels
            if any(one.verdicts[name].is_parsed for one in reports if one.n)
        }
        doubts = _disputed(reports) - lost if stream.header.parts[0].delimiter else set()
        if not lost and doubts <= disputed:
            return _blocks(stream, kept, [one.n for one in reports], reports, settled, notes)
        needs, disputed = needs._replace(levels=needs.levels | lost), disputed | doubts
        as_text = wanted.as_text | needs.levels | disputed
        store = stream.parts(wanted._replace(as_text=as_text))[0].follow(kept)
        del kept


def _finds_totals(stream: Stream, reports: Sequence[Report]) -> bool:
    """Search each file whose blocks hint at a total. If any has one, the blocks are out of date."""
    by_source = defaultdict[str, list[Peaks]](list)
    for report in reports:
        if report.peaks:
            by_source[report.source].append(report.peaks)
    suspects = [source for source, peaks in by_source.items() if peaks_hint_at_totals(peaks)]
    return stream.seek_totals is not None and any(list(map(stream.seek_totals, suspects)))


def _disputed(reports: Sequence[Report]) -> set[str]:
    """The columns that are numbers on sight in some blocks, and something else in others.

    Only all their cells together can show what they hold.
    """
    each = {name: [one.verdicts[name] for one in reports if one.n] for name in reports[0].verdicts}
    return {
        name
        for name, verdicts in each.items()
        if any(one.typed and one.kind == "number" for one in verdicts)
        and any(one.present and (one.kind != "number" or one.has_multipliers) for one in verdicts)
    }


def _blocks(
    stream: Stream,
    store: Store,
    sizes: list[int],
    reports: Sequence[Report],
    settled: Settled,
    notes: list[str],
) -> Blocks:
    notes = [*stream.header.notes, *(note for one in reports for note in one.notes), *notes]
    skipped = sum((one.skipped for one in reports), stream.header.skipped)
    return Blocks(store, sizes, settled, list(dict.fromkeys(notes)), skipped)


def _settled(reports: Sequence[Report], header: Table, needs: Needs) -> tuple[Settled, list[str]]:
    """With the notes on the whole columns."""
    variables, spellings, doubted, notes = {}, dict[str, Spelling](), False, list[str]()
    whole: list[str] = []
    for name in reports[0].verdicts if reports else ():
        verdicts = [report.verdicts[name] for report in reports if report.n]
        written = [one for one in verdicts if not one.typed]
        counts, joint = joint_counts(one.counts for one in written), None
        if len(written) == len(verdicts) and name not in needs.levels:
            context = replace(header.context(header.parts[0], name), notes=notes)
            joint = joint_variable(name, counts, context)
        whole += [name] * (joint is not None)
        if kind := joint.kind if joint else _kind(name, verdicts):
            own = [(one.source, one.verdicts[name]) for one in reports]
            variables[name] = _variable(
                name, kind, [one for one in own if one[1].kind == kind], joint
            )
        if written and (kind == "text" or name in needs.as_written):
            spellings[name] = header.spelling(name, counts, None)
            notes += spellings[name].notes
        doubted |= any(one.doubtful for one in verdicts)
    proofs = _proofs(reports) if doubted else {}
    untyped = {
        name for one in reports for name, own in one.verdicts.items() if one.n and not own.typed
    }
    habits = {
        (one.source, k): own.habit
        for one in reports
        for k, own in one.verdicts.items()
        if own.habit
    }
    found = variables, frozenset(untyped), spellings, proofs, frozenset(whole), habits
    return Settled(header.reading, *found), notes


def _kind(name: str, verdicts: Sequence[Verdict]) -> Kind | None:
    """By a vote of the blocks, for a column whose cells were too many to count."""
    counts = Counter[Any]()
    for one in verdicts:
        counts[one.kind] += one.present
    counts = +counts
    if None in counts and names_an_identifier(name):  # Identifiers often mix numbers and words.
        return "text"
    del counts[None]
    if counts.keys() == {"flag", "text"}:
        return "text"
    return counts.most_common(1)[0][0] if counts else None


def _variable(
    name: str, kind: Kind, verdicts: Sequence[tuple[str, Verdict]], joint: Variable | None
) -> Variable:
    units, habits = dict[str, str](), dict[str, Any]()
    for source, one in verdicts:
        if one.present and not one.doubtful:
            units.setdefault(one.unit, source)
        if one.habit and habits.setdefault(source, one.habit) != one.habit:
            what = "decimal mark" if kind == "number" else "order of day and month"
            raise DataError(
                f"In column {shown(name)} of {source}, the {what} changes. Use one throughout."
            )
    if joint or are_multipliers(set(units)):
        units = {joint.unit if joint else "": ""}
    refuse_mixed_units(name, units)
    return Variable(kind, max(units, default=""), next(iter(habits.values()), None))


def _proofs(reports: Sequence[Report]) -> dict[str, Proofs]:
    """What each file shows, or else what the others do."""
    found: dict[str, Proofs] = {report.source: {MARKS: set(), ORDERS: set()} for report in reports}
    for report in reports:
        for choices, proved in report.proofs.items():
            found[report.source][choices] |= proved
    anywhere = {
        each: set().union(*(own[each] for own in found.values())) for each in (MARKS, ORDERS)
    }
    return {
        source: {choices: proved or anywhere[choices] for choices, proved in own.items()}
        for source, own in found.items()
    }
