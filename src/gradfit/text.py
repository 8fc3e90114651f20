"""Wording that messages and summaries share."""

import re
from collections.abc import Collection, Iterable
from typing import Any
lazy import difflib


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote and join the names, and cut the list short if there are many."""
    quoted = [shown(name) for name in names]
    return ", ".join(quoted[:most]) + (
        f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    )


def nearest_or_all(name: object, known: Collection[str], spellings: Iterable[str] = ()) -> str:
    """Suggest the known name, or the other spelling, that is nearest. Failing that, list them."""
    if nearest := difflib.get_close_matches(str(name)[:200], [*known, *spellings], n=1):
        return f"Did you mean {shown(nearest[0])}?"
    return f"It has {listed(known, 30) or 'none'}."


def group_named(by: Iterable[str], label: Iterable[str]) -> str:
    """Name a group, as in "region 'South', year '1980'"."""
    return ", ".join(f"{name} {shown(level)}" for name, level in zip(by, label, strict=True))


def distinct_from(by: list[str], taken: list[str]) -> list[str]:
    """Rename any group column whose name is taken, so that `term` becomes `term_group`."""
    names: list[str] = []
    for name in by:
        while name in taken or name in names:
            name += "_group"
        names.append(name)
    return names


def shown(value: object) -> str:
    """Quote a value for a message, with control characters escaped and a long text cut short."""
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def respelt(given: Any, terms: list[str]) -> Any:
    """Space each call such as `I(age**2)`, in a text or a list of texts, as it is in the terms."""
    if isinstance(given, list | tuple):
        return [respelt(one, terms) for one in given]
    if not isinstance(given, str) or "(" not in given:
        return given
    squeezed = "".join(given.split()).replace("^", "**")
    factors = {re.sub(r"(?s)(?<=\))\[.*", "", part) for term in terms for part in term.split(":")}
    for factor in sorted(factors, key=lambda factor: (len(factor), factor)):
        letters = "".join(factor.split())
        if factor.endswith(")") and letters in squeezed and factor not in given:
            pattern = r"\s*".join(map(re.escape, letters)).replace(r"\*\s*\*", r"(?:\*\s*\*|\^)")
            given = re.sub(pattern, factor.replace("\\", r"\\"), given)
    return given


def without_numbers(text: str) -> str:
    """Return what remarks that differ only in their figures have in common."""
    return re.sub(r"\d[\d,.]*(e[-+]\d+)?", "", text).replace("rows", "row")


def printable(text: str) -> str:
    """Spell out any character that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
