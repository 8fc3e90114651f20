"""The names of columns whose whole numbers label or count the rows, and measure nothing.

Values alone cannot tell: a year, a day of a series or a rank also runs 1, 2, 3, and a price differs
in every row as a code does. So a column must have both such a name and mostly distinct values.
"""

import re
from functools import lru_cache
from typing import Literal

from gradfit.tables.column_type import names_an_identifier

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
