"""Numbers as people write them: grouped digits, either decimal mark, currency and percent signs."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł|Kč)"
_SHAPE = re.compile(
    rf"(?P<open>\()? ?(?P<sign>[-+])? ?(?P<before>{_CURRENCY})? ?(?P<inner>[-+(])? ?"
    r"(?P<digits>[.,]?[0-9](?:[0-9., ']*[0-9.])?)(?P<power>[eE][-+]?[0-9]+)?"
    rf" ?(?P<after>%|{_CURRENCY})? ?(?P<close>[-)])?(?: ?(?P<last>{_CURRENCY}))?"
)
_ZERO = re.compile(rf"({_CURRENCY}) ?-|- ?({_CURRENCY})")
_PLAIN_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'"})


def _digits(mark: str, other: str) -> re.Pattern[str]:
    # Digits come in groups of three, or in India in groups of two before a last one of three.
    grouped = rf"[1-9][0-9]{{0,2}}([{other} '])(?:[0-9]{{2,3}}\1)*[0-9]{{3}}"
    return re.compile(rf"(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+")


_DIGITS = {".": _digits(".", ","), ",": _digits(",", ".")}
_UNGROUP = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


class Number(NamedTuple):
    """A cell's value under each decimal mark, or None where it cannot be read so."""

    with_point: float | None
    with_comma: float | None
    unit: str


def parse_number(text: str) -> Number | None:
    """Parse a cell whose spaces have been tidied already."""
    if text.lstrip("+-").lower() in ("inf", "infinity"):
        return Number(float(text), float(text), "")
    if zero := _ZERO.fullmatch(text):  # Accounts write zero as a dash beside the currency.
        return Number(0.0, 0.0, zero[1] or zero[2])
    shape = _SHAPE.fullmatch(text.translate(_PLAIN_SIGNS).removeprefix("'"))
    if not shape or bool(shape["open"] or shape["inner"] == "(") != (shape["close"] == ")"):
        return None
    sign = -1 if shape["close"] or "-" in (shape["sign"], shape["inner"]) else 1
    power = int((shape["power"] or "e0")[1:7]) - 2 * (shape["after"] == "%")
    point, comma = (
        sign * float(f"{shape['digits'].translate(_UNGROUP[mark])}e{power}")
        if _DIGITS[mark].fullmatch(shape["digits"])
        else None
        for mark in ".,"
    )
    if point is None and comma is None:
        return None
    return Number(point, comma, shape["before"] or shape["after"] or shape["last"] or "")


def is_plain(text: str, mark: str) -> bool:
    """Return whether the lines of `text` hold only digits, signs, exponents and this mark."""
    return not re.search(rf"[^-+0-9eE\n{mark}]", text)


def could_be_grouped(text: str, mark: str) -> bool:
    """Return whether the mark occurs, but only as in 1.234, where it might separate thousands."""
    grouped = rf"[-+]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$"
    return mark in text and not re.search(rf"(?m)^(?!{grouped}).*[{mark}]", text)


def plain_mark(text: str, marks: Iterable[str]) -> str | None:
    """Return a decimal mark under which the lines of `text` are plain and leave no doubt."""
    plain = (mark for mark in marks if is_plain(text, mark) and not could_be_grouped(text, mark))
    return next(plain, None)
