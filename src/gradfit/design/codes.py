"""The names of columns whose whole numbers label or count the rows, and measure nothing.

Values alone cannot tell: a year, a day of a series or a rank also runs 1, 2, 3, and a price differs
in every row as a code does. So a column must have both such a name and mostly distinct values.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import numpy as np

from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import Columns, unfilled
from gradfit.design.terms.term import Number
from gradfit.runtime.arrays import Floats
from gradfit.tables.column import Column, joined
from gradfit.tables.column_type import names_an_identifier
from gradfit.tables.numbering import distinct_in
from gradfit.text import shown

# A "code" may take any values. A "counter" has a name that a count of things could also have, as in
# "patient" or "student_num", so its values must run through a range as well.
type Role = Literal["code", "counter"]

_NUMBER = "(no|nr|nbr|num|number)"
_CODE = re.compile(
    rf"order|zip|seqn|id({_NUMBER}|case)|.*(?<!of)code|.*(fips|isbn|sku|ssn)"
    rf"|.*(account|doc|document|invoice|order|parcel|phone|policy|ref|seq|serial|ticket){_NUMBER}"
    # An ending of "id" is an identifier's, as in PID or caseid, unless it is a word's.
    r"|(?!.*(a|ac|aph|b|flu|gr|hybr|lip|liqu|m|madr|o|orch|rap|rig|sol|squ|v|val)id$).+id"
    # After these nouns it is an identifier's, though teamid ends like "humid" and jobid like "bid".
    r"|.*(album|area|claim|club|exam|farm|film|firm|form|item|job|lab|photo|program|promo|room"
    r"|system|team|video)id"
)
_COUNTER = re.compile(
    r"case|counter|entry|individual|item|observation|participant|patient|person|record|respondent"
    rf"|sample|seq|sequence|specimen|student|subj|subject|unit|.*{_NUMBER}"
)
# The number of a week or of a trial is a time, and a trend in it is real.
_TIME = re.compile(
    r"hour|day|week|wk|month|quarter|year|yr|season|period|time|step|wave|round|trial|visit|cycle"
)
# Names in which numbers stand for categories. They are stricter than an identifier's, since the
# values cannot confirm them: a count, a year and a rating are whole numbers that repeat too.
_LAST_WORDS = re.compile(
    r"id|code|type|(zip|post|postal|area|country)code|zip5?|plz|fips|sic[234]?|naics|isco|isic|nace"
    r"|(sub)?category|subclass"
)
_WHOLE_NAMES = re.compile(
    r"(state|county|country|region|province|district|city|town|village|municipality|neighbou?rhood"
    r"|industry|sector|occupation|race|ethnicity|religion|marital(status)?|origin|brand|store"
    rf"|department|site|firm)(id|code|fips|{_NUMBER})?"
)


@lru_cache(4096)
def role_of(name: str) -> Role | None:
    if names_an_identifier(name):
        return "code"
    letters = re.sub(r"[\W_]", "", name.lower())
    if _TIME.search(letters):
        return None
    return (
        "code" if _CODE.fullmatch(letters) else "counter" if _COUNTER.fullmatch(letters) else None
    )


@lru_cache(4096)
def names_a_category(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower().split()
    if not words or {"per", "of", "by", "n", "num", "count"} & set(words[:-1]):
        return False
    endings = words[-1], "".join(words[-2:])
    return any(map(_LAST_WORDS.fullmatch, endings)) or bool(_WHOLE_NAMES.fullmatch("".join(words)))


def are_whole(values: Floats) -> bool:
    return bool((values == np.rint(values)).all())


def looks_like_codes(column: Column) -> bool:
    """Codes are whole numbers with no unit, which repeat. Two codes are as good as two levels."""
    values = unfilled(column.values, [column])
    if column.kind != "number" or column.unit or not are_whole(values):
        return False
    return 2 < len(distinct_in(values)) <= len(values) / 2


def numbers_named_as_categories(recipe: Recipe) -> list[str]:
    numbers = (one for one in recipe.terms if type(one) is Number and one.source.is_column)
    return [one.source.text for one in numbers if names_a_category(one.source.text)]


def notes_on_numbered_categories(recipe: Recipe, samples: Iterable[Columns]) -> list[str]:
    """Point out each term that gives one slope to a column of codes, such as zip codes.

    The samples are a few training rows from each block.
    """
    pieces = list(samples) if (names := numbers_named_as_categories(recipe)) else []
    names = [name for name in names if looks_like_codes(joined([rows[name] for rows in pieces]))]
    return [
        f"{shown(name)} looks like codes, but is fitted as a quantity, with one slope. To give "
        f"each code its own effect, use categorical={shown(name)}."
        for name in names
    ]
