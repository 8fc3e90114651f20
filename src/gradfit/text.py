"""Wording that messages and summaries share."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quoted and joined, and cut short if there are many."""
    quoted = [shown(name) for name in names]
    return ", ".join(quoted[:most]) + (
        f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    )


def shown(value: object) -> str:
    """Quoted, with control characters escaped, and no longer than a message can carry."""
    text = str(value)
    return repr(text if len(text) <= 80 else text[:77] + "...")


def printable(text: str) -> str:
    """The text with anything that a terminal would act on spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
