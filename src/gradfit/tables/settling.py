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
    Samples,
    identifiers_among,
    identifiers_by_stages,
    samples_in,
    suspects_in,
)
from gradfit.tables.part import Hints, Part, Proofs
from gradfit.tables.raw import Raw, as_cells
from gradfit.tables.reading import Reading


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
    samples: Samples


def settle(source: BlockSource, wanted: Wanted) -> Typed:
    """Return a store of `Block`s. The header gets their notes and skipped records.

    Blocks are read again in every pass if that is cheap, and are otherwise parsed and kept.
    """
    found, reading = list[str](), source.header.reading
    if suspects := [name for name in wanted.optional if name not in source.typed]:
        glance = partial(suspects_in, suspects, reading)
        (suspects,) = _parts_of(source, wanted, suspects).map(glance, only=[0])
    store, sizes = source.parts(wanted.without(suspects))
    # Where only a pass can count the rows, that pass reads the suspects along with the rest.
    if suspects and sizes is not None:
        parts = _parts_of(source, wanted, suspects)
        sample = partial(samples_in, suspects, reading, sum(sizes))
        found = identifiers_by_stages(lambda only: parts.map(sample, only=only), sizes)
        wanted, suspects = wanted.without(found), []
        store, sizes = source.parts(wanted)
    wanted = wanted._replace(optional=suspects)
    if sizes is None or (reports := _unless_parsed(source, wanted, store)) is None:
        typed = _settled(source, wanted)
        return typed._replace(identifiers=found + typed.identifiers)
    types = _types(source.header, reports, wanted)
    return Typed(_typed(source.header, store, reports, types), sizes, found)


def _parts_of(source: BlockSource, wanted: Wanted, names: list[str]) -> Store:
    """Read only some of the wanted columns, in blocks of the same rows."""
    return source.parts(wanted._replace(names=names, width=wanted.width or len(wanted.names)))[0]


def _settled(source: BlockSource, wanted: Wanted) -> Typed:
    """Parse the blocks and keep them.

    The optional columns are only hashed. Any that is no identifier is then read after all.
    """
    header, given, disputed = source.header, wanted, frozenset[str]()
    store = source.parts(wanted)[0]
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
            break
        wanted, disputed = wanted._replace(levels=wanted.levels | lost), disputed | doubts
        again = wanted._replace(as_written=wanted.as_written | disputed)
        store = source.parts(again)[0].follow(kept)
        del kept
    sizes = [report.n for report in reports]
    found = identifiers_among([report.samples for report in reports], sum(sizes))
    if len(found) < len(wanted.optional):
        del kept
        return _settled(source, given._replace(optional=found))
    return Typed(_typed(header, kept, reports, types), sizes, found)


def _unless_parsed(source: BlockSource, wanted: Wanted, store: Store) -> list[_Report] | None:
    """Examine the columns of unknown type, unless the first block has numbers or dates to parse."""
    if not (names := [name for name in wanted.names if name not in source.typed]):
        return []
    examined = partial(_examined, wanted._replace(names=names), frozenset(), source.header.reading)
    reports = _parts_of(source, wanted, names).through(examined)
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
        samples_in(wanted.optional, reading, None, part),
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
