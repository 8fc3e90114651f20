"""Which level each cell of a category stands for, and which cells are missing.

Only what people type is cleaned up, so a frame or a Parquet file is taken at its word. The choice
is made once, from the different cells of the whole column, however many files or blocks it has.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.cells.text import all_keys, all_tidied, key, tidied
from gradfit.tables.column import CodedColumn, Column
from gradfit.tables.raw import QUOTED_MARK, Coded, Quoted
from gradfit.text import counted, listed, shown

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "nat", "<na>", "\\n", ".", "..", "-", "--", "?"}
    | {"\u2013", "\u2014", "#n/a", "#na", "#null!", "#div/0!", "#value!", "#ref!", "#num!"}
    | {"#name?", ":", "...", "\u2026"}
)
# These are missing among numbers and dates, but may well be a level among words. C prints the last
# three, and Arrow takes them for NaN.
MISSING_NUMBER = frozenset({"none", "nil", "missing", "unknown", "-nan", "nan(ind)", "-nan(ind)"})
# Spelt like this, they are an element, a name or a code, and not a missing level.
_NAMES = frozenset({"Na", "Nan", "NAN", "Nat", "NAT", "nat"})
# A column with more different cells than this holds identifiers, whose case is never ignored.
MAX_SPELLINGS = 10_000
# Codes that differ only in case are meant to if each has this share of the rows of them all.
COMMON = 0.25

_WORD = re.compile(r"(?<!\d)[^\W\d_]{3}(?![\d])|[^\W\d_]{4,}")
_VOWEL = re.compile(r"[aeiouy]|[^\x00-\x7f]")
# This finds a capital inside a code, as in aB3, but not one that starts a word, as in McDonald.
_HUMP = re.compile(r"[a-z]\d*[A-Z](?![a-z]{2})")
# This matches pairs of one letter, as in the genotypes Aa and AaBb.
_PAIRS = re.compile(r"(?i)(?:([a-z])\1+)+")

type Counts = Mapping[str, int]  # This gives the number of rows that have each cell.


@dataclass(frozen=True)
class Spelling:
    """How to read the cells of one column as levels."""

    is_tidied: bool  # If this is true, stray spaces go and the usual words mark a missing value.
    marked: frozenset[str]  # The user gave these further spellings of a missing value.
    kept: frozenset[str] = frozenset()  # These words for a missing value are levels here.
    respelt: Mapping[str, str] = field(default_factory=dict)
    any_case: bool = False
    notes: tuple[str, ...] = ()

    def levels(self, cells: Sequence[str]) -> list[str | None]:
        """Return the level of each cell, or None for a missing value."""
        found: list[str | None]
        if not self.is_tidied:
            # A level is plain text, even if its cell is `Quoted`.
            texts = [self.respelt.get(cell, cell) for cell in cells] if self.respelt else cells
            found, absent = list(map(str, texts)), self.marked | {"", Quoted("")}
            for k in compress(count(), map(absent.__contains__, cells)):
                found[k] = None
            return found
        texts = all_tidied(cells)
        found, folded = (
            list(map(self.respelt.get, texts, texts, strict=True)),
            list(map(str.casefold, texts)),
        )
        for k in compress(count(), map((MISSING | self.marked).__contains__, folded)):
            if folded[k] in self.marked or cells[k] not in self.kept:
                found[k] = None
        return found

    def column(self, cells: Coded) -> Column:
        found = self.levels(cells.texts)
        places: dict[str | None, int] = dict.fromkeys(found, -1)
        levels = [level for level in places if level is not None]
        if len(levels) == len(found):
            codes, counts = cells.codes, np.concatenate([cells.counts, [0.0]])
        else:
            places.update(zip(levels, count(), strict=False))
            table = np.fromiter(map(places.__getitem__, found), np.int32, len(found))
            size = len(levels) + 1
            codes, counts = table.take(cells.codes), np.bincount(table % size, cells.counts, size)
        column = CodedColumn.of(codes, levels, any_case=self.any_case)
        column.counts, column.known_gaps = counts, int(counts[-1])
        return column

    def applied_to(self, column: Column) -> Column:
        """Levels that came typed are left as they are, unless case is to be ignored."""
        if not self.any_case:
            return column
        first: dict[str, tuple[int, str]] = {}
        places = [first.setdefault(key(text), (len(first), text))[0] for text in column.levels]
        levels = [level for _, level in first.values()]
        return replace(column, values=column.recoded(places), levels=levels, any_case=True)


def counts_of(cells: Coded) -> Counts | None:
    """Count the rows that have each cell, or return None if there are too many different ones."""
    if len(cells.texts) > MAX_SPELLINGS:
        return None
    rows = cells.counts.tolist()
    # The counts of all the blocks are held until the last is read, so they share their text.
    return _totals([sys.intern(text) if type(text) is str else text for text in cells.texts], rows)


def _totals(texts: Iterable[str | None], rows: Iterable[int]) -> Counts:
    """Add up the rows of each text that has any."""
    totals: dict[str, int] = {}
    for text, size in zip(texts, rows, strict=True):
        if size and text is not None:
            totals[text] = totals.get(text, 0) + size
    return totals


def joint_counts(pieces: Iterable[Counts | None]) -> Counts | None:
    joint: dict[str, int] = {}
    for counts in pieces:
        if counts is None:
            return None
        joint |= {text: joint.get(text, 0) + rows for text, rows in counts.items()}
        if len(joint) > MAX_SPELLINGS:
            return None
    return joint


def plain_spelling(is_tidied: bool, na: Iterable[str]) -> Spelling:
    return Spelling(is_tidied, frozenset(map(key, na) if is_tidied else na))


def training_spelling(
    name: str, counts: Counts | None, plain: Spelling, any_case: bool
) -> Spelling:
    """Decide how to read a training column. `any_case` says that the user asked to ignore case."""
    if counts is None:
        return replace(plain, any_case=any_case)
    if plain.is_tidied:
        spelling = _with_missing_settled(name, counts, plain)
    else:
        quoted = (cell for cell in counts if type(cell) is Quoted)
        spelling = _with_quoted_apart(plain, (cell for cell in quoted if str(cell) in counts))
    if not (any_case or plain.is_tidied) and len(set(all_keys(list(counts)))) == len(counts):
        return spelling  # No two cells differ only in case, and so no two levels do.
    levels = _level_counts(counts, spelling)
    clashes = _clashes(levels)
    if any_case:
        return _folded(spelling, clashes)
    if plain.is_tidied and _is_case_stray(name, levels, clashes):
        spelling = _folded(spelling, clashes)
    if not clashes:
        return spelling
    column, example = shown(name), listed(clashes[0])
    note = (
        f"In {column}, spellings that differ only in case, such as {example}, count as one level. "
        f"To keep them apart, use verbatim={column}."
        if spelling.any_case
        else f"In {column}, {example} are different levels. To make them one, use "
        f"any_case={column}."
    )
    return replace(spelling, notes=(*spelling.notes, note))


def new_spelling(
    counts: Counts | None, plain: Spelling, known: frozenset[str], any_case: bool
) -> Spelling:
    """Decide how to read new rows. None of a model's `known` levels is taken for missing."""
    if len(known) > MAX_SPELLINGS:  # So many were read plainly in training too.
        return replace(plain, any_case=any_case)
    cells = counts or known
    quoted = {str(cell) for cell in cells if isinstance(cell, Quoted)}
    any_case |= plain.is_tidied and _are_words(known) and not _clashes(dict.fromkeys(known, 1))
    spell = key if any_case else tidied
    levels = set(map(spell, known)) - {""}
    kept = frozenset(cell for cell in cells if spell(cell) in levels and cell not in quoted)
    spelling = replace(plain, kept=kept)
    if not plain.is_tidied:
        spelling = _with_quoted_apart(spelling, (c for c in cells if c + QUOTED_MARK in known))
    if not any_case:
        return spelling
    return _folded(spelling, _clashes(_level_counts(counts or {}, spelling)))


def _with_quoted_apart(spelling: Spelling, cells: Iterable[str]) -> Spelling:
    """Give each quoted cell its own level, since R writes "NA" for a name and NA for no value."""
    respelt: dict[str, str] = {
        cell: cell + QUOTED_MARK for cell in cells if isinstance(cell, Quoted)
    }
    return replace(spelling, respelt=respelt) if respelt else spelling


def _with_missing_settled(name: str, counts: Counts, plain: Spelling) -> Spelling:
    """A word for a missing value is a level if it was quoted, or is of a kind with the others."""
    found = dict(zip(counts, plain.levels(list(counts)), strict=True))
    words = {cell: text for cell in counts if found[cell] is None and (text := tidied(cell))}
    words = {cell: text for cell, text in words.items() if text.casefold() not in plain.marked}
    others = list(filter(None, found.values()))
    quoted = {text for cell, text in words.items() if isinstance(cell, Quoted)}

    def is_level(cell: str, text: str) -> bool:
        if text in quoted:
            return isinstance(cell, Quoted)
        if not any(map(str.isalnum, text)):
            return any(not any(map(str.isalnum, other)) for other in others)
        pair = {"NA": "[A-Z]{2}", "na": "[a-z]{2}"}.get(text)
        is_code = pair and others and all(re.fullmatch(pair, other) for other in others)
        return text in _NAMES or bool(is_code)

    kept = {cell for cell, text in words.items() if is_level(cell, text)}
    notes = []
    if levels := sorted({words[cell] for cell in kept}):
        notes.append(
            f"In {shown(name)}, {listed(levels)} is taken for a level like the others. If it marks "
            f"a missing value, use na={shown(levels[0])}."
        )
    doubted = [cell for cell in words.keys() - kept if words[cell][0] not in "#<\\"]
    if absent := sorted({words[cell] for cell in doubted}):  # Only programs write the others.
        rows = sum(counts[cell] for cell in doubted)
        notes.append(
            f"In {shown(name)}, {listed(absent)} is taken for a missing value in "
            f"{counted(rows, 'row')}. If it is a level, use verbatim={shown(name)}."
        )
    return replace(plain, kept=frozenset(kept), notes=tuple(notes))


def _level_counts(counts: Counts, spelling: Spelling) -> Counts:
    return _totals(spelling.levels(list(counts)), counts.values())


def _clashes(levels: Counts) -> list[list[str]]:
    """Return the sets of levels that differ only in case, each with the commonest first."""
    if len(set(all_keys(list(levels)))) == len(levels):
        return []
    alike = defaultdict(list)
    for level in sorted(levels, key=lambda text: (-levels[text], not text.istitle(), text)):
        alike[key(level)].append(level)
    return [clash for _, clash in sorted(alike.items()) if len(clash) > 1]


def _folded(spelling: Spelling, clashes: list[list[str]]) -> Spelling:
    respelt = {level: first for first, *others in clashes for level in others}
    return replace(spelling, respelt=respelt, any_case=True)


def _is_case_stray(name: str, levels: Counts, clashes: list[list[str]]) -> bool:
    """People type words in any case. In codes it may carry meaning, and the file has to show it."""
    if _are_words(levels) and not any(len(clash[0]) == 1 for clash in clashes):
        return not any(_is_genotype(level) for clash in clashes for level in clash)
    is_meant = (
        any(_HUMP.search(level) or _is_genotype(level) for level in levels)
        or 2 * len(levels) > sum(levels.values()) > 20
    )
    for clash in [] if is_meant else clashes:
        usual, rare = clash[0], clash[-1]
        if levels[rare] < COMMON * sum(levels[level] for level in clash):
            raise DataError(
                f"Column {shown(name)} has {shown(usual)} in {counted(levels[usual], 'row')} and "
                f"{shown(rare)} in {levels[rare]:,}, which may be one level or two. Say "
                f"which with any_case={shown(name)} or verbatim={shown(name)}."
            )
    return False


def _are_words(levels: Iterable[str]) -> bool:
    """Return whether at least half of them have a word, and few have the capitals of a code."""
    levels = list(levels)
    keys = set(map(key, levels))
    words = sum(
        any(len(set(word)) > 2 and _VOWEL.search(word) for word in _WORD.findall(text))
        for text in keys
    )
    humps = sum(bool(_HUMP.search(text)) and not text.swapcase().istitle() for text in levels)
    return 2 * words >= len(keys) > 0 and 3 * humps < len(levels)


def _is_genotype(level: str) -> bool:
    tokens = filter(_PAIRS.fullmatch, re.findall("[A-Za-z]+", level))
    return any(not token.isupper() and not token.islower() for token in tokens)
