"""Which level each cell of a category stands for, and which cells are missing.

Only what people type is cleaned up, so a frame or a Parquet file is taken at its word. The choice
is made once, from the different cells of the whole column, however many files or blocks it has.
"""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gradfit.errors import DataError
from gradfit.tables.column import Coded, Column, Quoted, key, tidied
from gradfit.text import counted, listed, shown

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "nat", "<na>", "\\n", ".", "..", "-", "--", "?"}
    | {"\u2013", "\u2014", "#n/a", "#na", "#null!", "#div/0!", "#value!", "#ref!", "#num!"}
    | {"#name?"}
)
# These are missing among numbers and dates, but may well be a level among words.
MISSING_NUMBER = frozenset({"none", "nil", "missing", "unknown"})
# Spelt like this, they are an element, a name or a code, and not a missing level.
_NAMES = frozenset({"Na", "Nan", "NAN", "Nat", "NAT", "nat"})
# A column with more different cells than this holds identifiers, whose case is never ignored.
MOST_SPELLINGS = 10_000
# Codes that differ only in case are meant to if each has this share of the rows of them all.
COMMON = 0.25

_WORD = re.compile(r"(?<!\d)[^\W\d_]{3}(?![\d])|[^\W\d_]{4,}")
_VOWEL = re.compile(r"[aeiouy]|[^\x00-\x7f]")
# A capital in the middle of a code, as in aB3, but not at the start of a word, as in McDonald.
_HUMP = re.compile(r"[a-z]\d*[A-Z](?![a-z]{2})")
# Pairs of one letter, as in the genotypes Aa and AaBb.
_PAIRS = re.compile(r"(?i)(?:([a-z])\1+)+")

Counts = Mapping[str, int]  # The rows that have each cell.


@dataclass(frozen=True)
class Spelling:
    """How to read the cells of one column as levels."""

    is_tidied: bool  # Whether stray spaces go, and the usual words for it mark a missing value.
    marked: frozenset[str]  # The further spellings of a missing value that the user gave.
    kept: frozenset[str] = frozenset()  # Words for a missing value that are levels here.
    respelt: Mapping[str, str] = field(default_factory=dict)
    any_case: bool = False
    notes: tuple[str, ...] = ()

    def level(self, cell: str) -> str | None:
        if not self.is_tidied:
            text = str(cell)  # A level is plain text, even if its cell is `Quoted`.
            return self.respelt.get(text, text) if cell and cell not in self.marked else None
        folded = (text := tidied(cell)).casefold()
        is_missing = folded in MISSING and cell not in self.kept
        return None if is_missing or folded in self.marked else self.respelt.get(text, text)

    def column(self, cells: Coded) -> Column:
        places: dict[str, int] = {}
        levels = map(self.level, cells.texts)
        codes = [np.nan if own is None else places.setdefault(own, len(places)) for own in levels]
        values = np.array(codes, np.float64)[cells.codes]
        return Column("text", values, list(places), any_case=self.any_case)

    def applied_to(self, column: Column) -> Column:
        """Levels that came typed are left as they are, unless case is to be ignored."""
        if not self.any_case:
            return column
        first: dict[str, tuple[int, str]] = {}
        places = [first.setdefault(key(own), (len(first), own))[0] for own in column.levels]
        levels = [level for _, level in first.values()]
        return replace(column, values=column.recoded(places), levels=levels, any_case=True)


def counts_of(cells: Coded) -> Counts | None:
    """None if there are too many different cells."""
    if len(cells.texts) > MOST_SPELLINGS:
        return None
    rows = np.bincount(cells.codes, minlength=len(cells.texts)).tolist()
    counts = Counter[str]()
    for text, count in zip(cells.texts, rows, strict=True):
        # The counts of all the blocks are held until the last is read, so they share their text.
        counts[sys.intern(text) if type(text) is str else text] += count
    return +counts


def joint_counts(pieces: Iterable[Counts | None]) -> Counts | None:
    joint = Counter[str]()
    for counts in pieces:
        joint.update(counts)
        if counts is None or len(joint) > MOST_SPELLINGS:
            return None
    return joint


def plain_spelling(is_tidied: bool, na: Iterable[str]) -> Spelling:
    return Spelling(is_tidied, frozenset(map(key, na) if is_tidied else na))


def training_spelling(
    name: str, counts: Counts | None, plain: Spelling, any_case: bool
) -> Spelling:
    """`any_case` says that the user has asked for case to be ignored."""
    if counts is None:
        return replace(plain, any_case=any_case)
    spelling = _with_missing_settled(name, counts, plain) if plain.is_tidied else plain
    levels = _level_counts(counts, spelling)
    clashes = _clashes(levels)
    if not any_case and not (plain.is_tidied and _is_case_stray(name, levels, clashes)):
        notes = [
            f"In {shown(name)}, {listed(own)} are different levels. To make them one, use "
            f"--any-case {shown(name)}."
            for own in clashes[:1]
        ]
        return replace(spelling, notes=(*spelling.notes, *notes))
    notes = [
        f"In {shown(name)}, spellings that differ only in case, such as {listed(own)}, count as "
        f"one level. To keep them apart, use --verbatim {shown(name)}."
        for own in clashes[:1]
        if not any_case
    ]
    return replace(_folded(spelling, clashes), notes=(*spelling.notes, *notes))


def new_spelling(
    counts: Counts | None, plain: Spelling, known: frozenset[str], any_case: bool
) -> Spelling:
    """For new rows of a model with the `known` levels, none of which is taken for missing."""
    cells = counts or known
    quoted = {str(cell) for cell in cells if isinstance(cell, Quoted)}
    any_case |= plain.is_tidied and _are_words(known) and not _clashes(dict.fromkeys(known, 1))
    spell = key if any_case else tidied
    levels = set(map(spell, known)) - {""}
    spelling = replace(
        plain, kept=frozenset(own for own in cells if spell(own) in levels and own not in quoted)
    )
    if not any_case:
        return spelling
    return _folded(spelling, _clashes(_level_counts(counts or {}, spelling)))


def _with_missing_settled(name: str, counts: Counts, plain: Spelling) -> Spelling:
    """A word for a missing value is a level if it was quoted, or is of a kind with the others."""
    words = {cell: text for cell in counts if plain.level(cell) is None and (text := tidied(cell))}
    words = {cell: text for cell, text in words.items() if text.casefold() not in plain.marked}
    others = [level for cell in counts if (level := plain.level(cell))] if words else []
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
            f"a missing value, use --na {levels[0]}."
        )
    doubted = [cell for cell in words.keys() - kept if words[cell][0] not in "#<\\"]
    if absent := sorted({words[cell] for cell in doubted}):  # Only programs write the others.
        rows = sum(counts[cell] for cell in doubted)
        notes.append(
            f"In {shown(name)}, {listed(absent)} is taken for a missing value in "
            f"{counted(rows, 'row')}. If it is a level, use --verbatim {shown(name)}."
        )
    return replace(plain, kept=frozenset(kept), notes=tuple(notes))


def _level_counts(counts: Counts, spelling: Spelling) -> Counts:
    levels = Counter[str]()
    for cell, count in counts.items():
        if (level := spelling.level(cell)) is not None:
            levels[level] += count
    return levels


def _clashes(levels: Counts) -> list[list[str]]:
    """The sets of levels that differ only in case, each with the commonest first."""
    alike = defaultdict(list)
    for level in sorted(levels, key=lambda own: (-levels[own], not own.istitle(), own)):
        alike[key(level)].append(level)
    return [own for _, own in sorted(alike.items()) if len(own) > 1]


def _folded(spelling: Spelling, clashes: list[list[str]]) -> Spelling:
    respelt = {level: first for first, *others in clashes for level in others}
    return replace(spelling, respelt=respelt, any_case=True)


def _is_case_stray(name: str, levels: Counts, clashes: list[list[str]]) -> bool:
    """People type words in any case. In codes it may carry meaning, and the file has to show it."""
    if _are_words(levels) and not any(len(own[0]) == 1 for own in clashes):
        return not any(_is_genotype(level) for own in clashes for level in own)
    is_meant = (
        any(_HUMP.search(level) or _is_genotype(level) for level in levels)
        or 2 * len(levels) > sum(levels.values()) > 20
    )
    for own in [] if is_meant else clashes:
        if levels[own[-1]] < COMMON * sum(levels[level] for level in own):
            raise DataError(
                f"Column {shown(name)} has {shown(own[0])} in {counted(levels[own[0]], 'row')} and "
                f"{shown(own[-1])} in {levels[own[-1]]:,}, which may be one level or two. Say "
                f"which with --any-case {shown(name)} or --verbatim {shown(name)}."
            )
    return False


def _are_words(levels: Iterable[str]) -> bool:
    """Whether at least half of them have a word, and few have the capitals of a code."""
    levels = list(levels)
    keys = set(map(key, levels))
    words = sum(
        any(len(set(word)) > 2 and _VOWEL.search(word) for word in _WORD.findall(own))
        for own in keys
    )
    humps = sum(bool(_HUMP.search(own)) and not own.swapcase().istitle() for own in levels)
    return 2 * words >= len(keys) > 0 and 3 * humps < len(levels)


def _is_genotype(level: str) -> bool:
    tokens = (own for own in re.findall("[A-Za-z]+", level) if _PAIRS.fullmatch(own))
    return any(not own.isupper() and not own.islower() for own in tokens)
