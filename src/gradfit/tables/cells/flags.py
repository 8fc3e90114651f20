"""The flags that statistical offices put beside numbers, such as the p of a provisional 23.4 p."""

import re

# These are Eurostat's letters, which it writes in alphabetical order. Billions, basis points and
# nanoseconds would match too.
_LETTERS = r"(?!bn|bps?\b|ns)(?=[b-z])b?c?d?e?f?n?p?r?s?u?z?"
_FLAG = re.compile(
    rf"(?m)(?:(?<=[\d%:])(?: (?:{_LETTERS}|[EPR])| ?(?:\([A-Za-z]\)|\[[A-Za-z]\]|[*†‡]{{1,3}}))"
    # With no space, a letter after a whole number is more likely part of a code, such as 12e.
    r"|(?:(?<=\.\d)|(?<=\.\d\d)|(?<=\.\d\d\d))[eprs]|(?<=^:) ?@?[A-Za-z]{1,3})$"
)
# A look at the last characters of the lines rules out most columns far sooner.
_LIKELY = re.compile(r"[\d%:] ?[(\[@]?[A-Za-z*†‡]{1,4}[)\]]?\n")
# This is quicker still, since it stops only at the ends of the lines.
_POSSIBLE = re.compile(r"\n(?<=[A-Za-z*†‡)\]]\n)")


def without_flags(lines: str) -> str:
    """Take any flag off the end of each line, which is one tidied cell."""
    is_likely = _POSSIBLE.search(ended := lines + "\n") and _LIKELY.search(ended)
    return _FLAG.sub("", lines) if is_likely else lines


def is_flag(suffix: str) -> bool:
    return without_flags(f"0 {suffix}") == "0"
