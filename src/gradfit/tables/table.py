"""A table from any source: typed columns in one or more blocks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from gradfit.errors import DataError
from gradfit.tables.block import Block
from gradfit.tables.block_store import BlockSource, Held, Typed, Wanted
from gradfit.tables.cells.locale_format import MARKS, ORDERS
from gradfit.tables.identifiers import identifiers_in
from gradfit.tables.part import Part, Proofs
from gradfit.tables.reading import Reading
lazy from gradfit.tables.settling import settle


class _ReadAlone(NamedTuple):
    """How one block was read without the others."""

    source: str
    notes: list[str]
    proofs: Proofs
    guesses: set[tuple[tuple[str, str], str | None]]
    passes_end: bool


@dataclass
class Table:
    """The header has the names and the source. With no `source` of blocks it has the rows too."""

    header: Block
    source: BlockSource | None = None
    spools: Sequence[object] = ()  # These temporary folders must last as long as the table does.

    @property
    def in_memory(self) -> bool:
        return self.source is None

    @property
    def has_one_schema(self) -> bool:
        """Whether each column is known to be stored in one type throughout."""
        return self.source.has_one_schema if self.source else len(self.header.paths) == 1

    def date_columns(self) -> list[str]:
        """Return the columns that hold dates, as far as the first block shows."""
        header = self.header
        if self.source is None:
            return _date_columns(header.reading, *header.parts)
        store = self.source.parts(Wanted(header.names))[0]
        (names,) = store.map(partial(_date_columns, header.reading), only=[0])
        return names

    def typed_blocks(self, wanted: Wanted, n_jobs: int | None = 1) -> Typed:
        """Return blocks that agree on what each column holds, as a fit needs."""
        header = self.header
        if self.source:
            typed = settle(self.source, wanted)
        else:
            identifiers = identifiers_in(header, wanted.optional, n_jobs)
            typed = Typed(Held(header), [header.n], identifiers)
        if not any(typed.sizes):
            raise DataError(f"{header.source} has no rows.")
        return typed

    def map[T](self, work: Callable[[Block], T], wanted: Wanted) -> Iterator[T]:
        """Work on each block in a single pass, which a model's knowledge of the types allows.

        The blocks' notes are added to the header's.
        """
        if self.source is None:
            yield work(self.header)
            return
        store, notes = self.source.parts(wanted)[0], self.header.parts[0].notes
        readings: list[_ReadAlone] = []
        ended = None  # The rest of this file is a further table.
        for results, reading in store.map(partial(_read_alone, work, self.header.reading)):
            if reading.source == ended:
                continue
            ended = reading.source if reading.passes_end else None
            notes += [note for note in reading.notes if note not in notes]
            readings.append(reading)
            yield from results
        for choices in MARKS, ORDERS:
            _refuse_wrong_guesses(choices, readings)


def _date_columns(reading: Reading, *parts: Part) -> list[str]:
    """A column that the fit does not use must add no note, and raise no error."""
    block, names = Block([replace(part, notes=[]) for part in parts], reading), []
    for name in block.names:
        with suppress(DataError):
            if block.column(name).kind == "date":
                names.append(name)
    return names


def _read_alone[T](
    work: Callable[[Block], T], reading: Reading, part: Part
) -> tuple[list[T], _ReadAlone]:
    block = Block([part], reading)
    results = [work(block)] if part.n else []
    proofs = {choices: part.proves(choices) for choices in (MARKS, ORDERS)}
    return results, _ReadAlone(part.source, part.notes, proofs, block.guesses, part.passes_end)


def _refuse_wrong_guesses(choices: tuple[str, str], blocks: Sequence[_ReadAlone]) -> None:
    """A block that left a doubt was read as the training rows were. Another may show otherwise."""
    by_file = defaultdict[str, set[str]](set)
    for block in blocks:
        by_file[block.source] |= block.proofs[choices]
    anywhere = set[str]().union(*by_file.values())
    for block in blocks:
        proofs = by_file[block.source] or anywhere
        if len(proofs) == 1 and {guess for of, guess in block.guesses if of == choices} - proofs:
            option = "decimal" if choices == MARKS else "date_order"
            raise DataError(
                f"Some blocks of {block.source} were read as the model's training rows were, and "
                f"other rows show that to be wrong. Use {option}={min(proofs)!r}."
            )
