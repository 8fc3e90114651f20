"""Remarks about many fits, each made once."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain

# One remark lists at most this many names.
MAX_NAMED = 12
# A figure is a date or a number by itself, and not in a name such as x2, 'a 1' or g[T.3].
_FIGURE = re.compile(
    r"(?<![^\s(])(\d{4}-\d\d-\d\d|-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?%?)(?=[.,:;)]?(?:\s|$))"
)


def named(names: Iterable[str], separator: str = "; ", most: int | None = MAX_NAMED) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - len(distinct[:most])
    return separator.join(distinct[:most]) + f" and {rest:,} more" * (rest > 0)


def merged(
    remarks: list[tuple[str, list[str]]],
    each: bool,
    prefix_for: Callable[[Sequence[str]], str] | None = None,
) -> list[str]:
    """Take the remarks about each name, and make each once, with the names that it is about.

    Unless `each`, those that differ only in their figures become one, with the range of each.
    """
    about: dict[str, list[tuple[str, str]]] = {}
    for name, lines in remarks:
        for remark in dict.fromkeys(lines):
            about.setdefault(remark if each else _wording(remark), []).append((name, remark))
    kinds: dict[str, list[list[tuple[str, str]]]] = {}  # Like remarks stand together.
    for pairs in about.values():
        kinds.setdefault(_wording(pairs[0][1]), []).append(pairs)
    lines = []
    for pairs in chain.from_iterable(kinds.values()):
        names, texts = zip(*pairs, strict=True)
        whose = named(names, most=None if each else MAX_NAMED)
        if prefix_for:
            prefix = prefix_for(names)
        elif len(set(names)) == len(remarks):
            prefix = "In each group: " * (len(remarks) > 1 and bool(_FIGURE.search(texts[0])))
        else:
            prefix = f"For {'each of ' * (len(set(names)) > 1)}{whose}: "
        lines.append(prefix + _with_ranges(list(dict.fromkeys(texts))))
    return lines


@lru_cache(1024)  # Thousands of groups may make one remark.
def _wording(remark: str) -> str:
    """Return what remarks that differ only in their figures have in common."""
    return re.sub(r"\0 row\b", "\0 rows", _FIGURE.sub("\0", remark))


def _with_ranges(texts: Sequence[str]) -> str:
    figures = zip(*map(_FIGURE.findall, texts), strict=False)
    ends = (dict.fromkeys([min(same, key=_size), max(same, key=_size)]) for same in figures)
    plural = max(texts, key=lambda text: text.count("rows"))
    return _FIGURE.sub(lambda _: " to ".join(next(ends)), plural)


def _size(figure: str) -> float:
    """A date counts as the number that its digits make, which keeps the order."""
    return float(re.sub(r"[,%]|(?<=\d)-", "", figure))
