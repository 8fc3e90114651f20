"""The first pass over a table in blocks, which agrees on its types and keeps what was parsed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from gradfit.runtime.blocks.store import Store
from gradfit.tables.block import Block
from gradfit.tables.block_store import BlockSource, Typed, Wanted
from gradfit.tables.cells.locale_format import MARKS, ORDERS
from gradfit.tables.column import Column
from gradfit.tables.column_type import ColumnType, TypeEvidence, examine, reconcile
from gradfit.tables.identifiers import (
    identifiers_among,
    sketches_in,
    suspects_in,
)
from gradfit.tables.part import Hints, Part, Proofs
from gradfit.tables.raw import Raw, as_cells
from gradfit.tables.reading import Reading
from gradfit.tables.sketches import Sketch


class _Report(NamedTuple):
    """What one block shows."""

    source: str
    delimiter: str | None
    n: int
    evidence: dict[str, TypeEvidence]
    proofs: Proofs
    notes: list[str]
    skipped: Counter[str]
    mended: Counter[str]
    hints: Hints
    sketches: dict[str, Sketch]


def settle(source: BlockSource, wanted: Wanted) -> Typed:
    """Return a store of `Block`s. The header gets their notes and skipped records.

    Blocks are read again in every pass if that is cheap, and are otherwise parsed and kept.
    """
    if names := [name for name in wanted.optional if name not in source.typed]:
        first = source.parts(wanted._replace(names=names, width=len(wanted.names)))[0]
        (names,) = first.map(partial(suspects_in, names, source.header.reading), only=[0])
    return _settled(source, wanted._replace(optional=names))


def _settled(source: BlockSource, wanted: Wanted) -> Typed:
    """The optional columns are only sketched. Any that is no identifier is then read after all."""
    header, given = source.header, wanted

    def outcome(
        parts: Store, reports: list[_Report], types: dict[str, ColumnType], sizes: list[int]
    ) -> Typed:
        sketches = [report.sketches for report in reports]
        if len(found := identifiers_among(sketches, sum(sizes))) < len(wanted.optional):
            return _settled(source, given._replace(optional=list(found)))
        return Typed(_typed(header, parts, reports, types), sizes, found)

    store, sizes = source.parts(wanted.without(wanted.optional))
    if sizes is not None and (reports := _unless_parsed(source, wanted, store)) is not None:
        return outcome(store, reports, _types(header, reports, wanted), sizes)
    store, disputed = source.parts(wanted)[0] if wanted.optional else store, frozenset[str]()
    while True:
        kept, reports = store.kept(partial(_examined, wanted, disputed, header.reading))
        if _revises_layout(source, reports):
            return _settled(source, wanted)
        types = _types(header, reports, wanted)
        # Where text has won, blocks that were taken for numbers have lost how they were written.
        lost = {
            name
            for name, agreed in types.items()
            if agreed.variable and agreed.variable.kind == "text" and name not in wanted.levels
            if any(block.is_parsed for block in _evidence(reports, name))
        }
        doubts = {name for name in types if _is_disputed(_evidence(reports, name))}
        doubts = doubts - lost if header.parts[0].delimiter else set()
        if not lost and doubts <= disputed:
            return outcome(kept, reports, types, [report.n for report in reports])
        wanted, disputed = wanted._replace(levels=wanted.levels | lost), disputed | doubts
        again = wanted._replace(as_written=wanted.as_written | disputed)
        store = source.parts(again)[0].follow(kept)
        del kept


def _unless_parsed(source: BlockSource, wanted: Wanted, store: Store) -> list[_Report] | None:
    """Examine the columns of unknown type, unless the first block has numbers or dates to parse."""
    if not (names := [name for name in wanted.names if name not in source.typed]):
        return []
    wanted = wanted._replace(names=names, width=len(wanted.names))
    examined = partial(_examined, wanted, frozenset(), source.header.reading)
    reports = source.parts(wanted)[0].through(examined)
    (first,) = reports.map(itemgetter(1), only=[0])
    if not all(one.is_typed or one.kind in ("text", "flag") for one in first.evidence.values()):
        return None
    store.follow(reports)
    return list(reports.map(itemgetter(1)))


def _examined(
    wanted: Wanted, disputed: frozenset[str], reading: Reading, part: Part
) -> tuple[Part, _Report]:
    """Return the part with only the wanted columns, in a form that can be pickled, and a report."""
    block, columns, evidence = Block([part], reading), list[Raw](), dict[str, TypeEvidence]()
    names = [name for name in wanted.names if name not in wanted.optional]
    for name in names:
        (raw,) = block.raw(name)
        raw = raw if isinstance(raw, Column) and name not in disputed else as_cells(raw)
        context, as_levels = block.context(part, name), name in wanted.levels
        evidence[name], parsed = examine(name, raw, part.source, context, as_levels)
        columns.append(raw if name in wanted.as_written else parsed)
    kept = Part(part.source, names, part.n, columns.__getitem__, part.place)
    kept.delimiter, kept.is_hand_typed = part.delimiter, part.is_hand_typed
    kept.extras = part.extras
    proofs = {choices: set(kept.proves(choices)) for choices in (MARKS, ORDERS)}
    for choices, proved in proofs.items():
        if any(column.is_doubtful for column in evidence.values()) and part.arrow is None:
            proved |= part.proves(choices)  # The columns that are not wanted may settle a doubt.
        proved.update(
            column.locale_format for column in evidence.values() if column.locale_format in choices
        )
    return kept, _Report(
        part.source,
        part.delimiter,
        part.n,
        evidence,
        proofs,
        part.notes,
        part.skipped,
        part.mended,
        part.hints(),
        sketches_in(wanted.optional, reading, part),
    )


def _evidence(reports: Sequence[_Report], name: str) -> list[TypeEvidence]:
    return [report.evidence[name] for report in reports if report.n] or [reports[0].evidence[name]]


def _types(header: Block, reports: Sequence[_Report], wanted: Wanted) -> dict[str, ColumnType]:
    types = {}
    for name in reports[0].evidence if reports else ():
        context = header.context(header.parts[0], name)
        agreed = reconcile(name, _evidence(reports, name), context, name in wanted.levels)
        is_text = agreed.variable is not None and agreed.variable.kind == "text"
        if not agreed.is_typed and (is_text or name in wanted.as_written):
            spelling = header.spelling(name, agreed.counts, None)
            agreed = agreed._replace(spelling=spelling, notes=[*agreed.notes, *spelling.notes])
        # The types travel with every task, so they must be small.
        types[name] = agreed._replace(counts=None, notes=list(dict.fromkeys(agreed.notes)))
    return types


def _is_disputed(evidence: Sequence[TypeEvidence]) -> bool:
    """Tell whether a column is numbers on sight in some blocks, and something else in others.

    Only all its cells together can show what it holds.
    """
    return any(block.is_typed and block.kind == "number" for block in evidence) and any(
        block.present and (block.kind != "number" or block.has_multipliers) for block in evidence
    )


def _revises_layout(source: BlockSource, reports: Sequence[_Report]) -> bool:
    """Follow up each file's hints of totals or of a further table, which outdate the blocks."""
    by_file = defaultdict[str, list[Hints]](list)
    for report in reports:
        if any(report.hints):
            by_file[report.source].append(report.hints)
    changed = [file for file, hints in by_file.items() if source.revise(file, hints)]
    return bool(changed)


def _proofs(reports: Sequence[_Report]) -> dict[str, Proofs]:
    """Return what each file proves, or else what those with the same delimiter do."""
    proved = defaultdict[tuple[str, tuple[str, str]], set[str]](set)
    alike = defaultdict[tuple[str | None, tuple[str, str]], set[str]](set)
    for report in reports:
        for choices, formats in report.proofs.items():
            proved[report.source, choices] |= formats
            alike[report.delimiter, choices] |= formats
    return {
        report.source: {
            choices: proved[report.source, choices] or alike[report.delimiter, choices]
            for choices in report.proofs
        }
        for report in reports
    }


def _typed(
    header: Block, parts: Store, reports: Sequence[_Report], types: Mapping[str, ColumnType]
) -> Store:
    header.parts[0].notes += [note for report in reports for note in report.notes]
    header.parts[0].notes += [note for agreed in types.values() for note in agreed.notes]
    header.skipped = sum((report.skipped for report in reports), header.skipped)
    header.mended = sum((report.mended for report in reports), header.mended)
    has_doubts = any(one.is_doubtful for report in reports for one in report.evidence.values())
    proofs = _proofs(reports) if has_doubts else {}
    return parts.through(partial(_block, header.reading, types, proofs))


def _block(
    reading: Reading, types: Mapping[str, ColumnType], proofs: Mapping[str, Proofs], part: Part
) -> Block:
    part = replace(part, proofs=dict(proofs.get(part.source, {})), notes=[])
    return Block([part], reading, types)
