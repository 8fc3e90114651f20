"""Dates and times as people write them, as days since 1970."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import NamedTuple

# The names are not taken from `calendar`, which would give them in the language of the machine.
_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip
_MONTH_NUMBERS = {name[:end]: str(k) for k, name in enumerate(_MONTHS, 1) for end in range(3, 10)}
_PART = r"([0-9]{1,4}|[A-Za-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    rf"{_PART}(?:[-/. ,]{{1,2}}{_PART})?[-/. ,]{{1,2}}([0-9]{{1,4}})"
    r"(?:,?[ T]([0-9]{1,2})[:.]([0-9]{2})(?:[:.]([0-9]{2}(?:\.[0-9]+)?))? ?([AaPp][Mm])?)?"
    r"(?: ?(?:Z|UTC))?"
)
_EPOCH = datetime(1970, 1, 1)
# Stata and SAS write a day and a month with nothing between the parts.
_RUN_TOGETHER = re.compile(r"(?:([0-9]{1,2}) ?)?([A-Za-z]{3})([0-9]{4}|(?<=[0-9]...)[0-9]{2})\b:?")
_NUMBERED_MONTH = re.compile(r"([0-9]{4}) ?[Mm]([0-9]{1,2})")
# In POSIX, this is the earliest year that two digits stand for.
POSIX_FIRST_YEAR = 1969
# POSIX puts these years in the 2000s and spreadsheets in the 1900s, so a file cannot tell.
DOUBTFUL_YEARS = range(30, 69)


class Date(NamedTuple):
    """A cell's value with the day first and with the month first, or None where that is no date."""

    day_first: float | None
    month_first: float | None
    offset: float | None = None  # Its clock is so many days ahead of UTC, if it names a zone.
    short_year: int | None = None  # This is its year, if that has two digits.


def days(moment: date) -> float:
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    if moment.tzinfo:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return (moment - _EPOCH).total_seconds() / 86_400


def utc_offset(moment: date) -> float | None:
    """Return the days by which its clock is ahead of UTC, if it has a zone."""
    offset = moment.utcoffset() if isinstance(moment, datetime) else None
    return None if offset is None else offset.total_seconds() / 86_400


def parse_date(text: str, first_year: int = POSIX_FIRST_YEAR) -> Date | None:
    if len(text) >= 10 and text[:4].isdigit() and not text.isdigit():
        try:
            moment = datetime.fromisoformat(text)
            return Date(value := days(moment), value, utc_offset(moment))
        except ValueError, OverflowError:
            pass
    if not (match := _DATE.fullmatch(_separated(text))):
        return None
    first, second, third, hour, minute, seconds, half = match.groups()
    hours = int(hour or 0) if not half else int(hour) % 12 + 12 * (half.lower() == "pm")
    # A finer part than a microsecond is cut off, as it is from an ISO time.
    clock = timedelta(0, hours * 3600 + int(minute or 0) * 60 + float((seconds or "0")[:9]))
    year_first = len(first) == 4 and first.isdigit()
    if second is None:  # It is a month, such as 2024-03, Mar 2024 or a spreadsheet's Mar-24.
        is_short = first.isalpha() and f"{first}-{third}" == text and len(third) == 2
        if (len(third) != (2 if year_first else 4) and not is_short) or "." in text or "," in text:
            return None
        orders = [(first, third, "1") if year_first else (third, first, "1")] * 2
    elif year_first:
        orders = [(first, second, third)] * 2
    else:
        orders = [(third, second, first), (third, first, second)]
    day_first, month_first = (_day(*order, clock, first_year) for order in orders)
    if day_first is None and month_first is None:
        return None
    # A month's name leaves no doubt, and proves no order.
    if not (first + (second or "")).isdigit():
        day_first = month_first = month_first if day_first is None else day_first
    year, is_utc = orders[0][0], text.endswith(("Z", "UTC"))
    return Date(
        day_first, month_first, 0.0 if is_utc else None, int(year) if len(year) == 2 else None
    )


def _separated(text: str) -> str:
    """Rewrite a date such as 01jan2021 as 01-jan-2021, and a month such as 2021m3 as 2021-03."""
    if month := _NUMBERED_MONTH.fullmatch(text):
        return f"{month[1]}-{month[2]:0>2}"
    if parts := _RUN_TOGETHER.match(text):
        return f"{'-'.join(filter(None, parts.groups()))} {text[parts.end() :].lstrip()}".rstrip()
    return text


def plain_date(text: str) -> float | None:
    """Return the days since 1970, if the text is a date that leaves no doubt of its month."""
    moment = parse_date(text)
    return moment.day_first if moment and moment.day_first == moment.month_first else None


def could_be_days(texts: Sequence[str]) -> bool:
    """Return whether cells such as Mar-01 run through the numbers rather than the months."""
    if not all(re.fullmatch(r"[A-Za-z]+-([0-2][1-9]|[123]0|31)", text) for text in texts):
        return False
    parts = [text.split("-") for text in texts]
    alike = [(one[0] == other[0]) - (one[1] == other[1]) for one, other in pairwise(parts)]
    return sum(alike) > 0


def names_its_zone(text: str) -> bool:
    moment = parse_date(text)
    return moment is not None and moment.offset is not None


def _day(year: str, month: str, day: str, clock: timedelta, first_year: int) -> float | None:
    month = _MONTH_NUMBERS.get(month.lower(), month)
    if len(year) not in (2, 4) or not (day + month).isdigit():
        return None
    number = int(year) if len(year) == 4 else first_year + (int(year) - first_year) % 100
    try:
        return days(datetime(number, int(month), int(day)) + clock)
    except ValueError, OverflowError:
        return None
