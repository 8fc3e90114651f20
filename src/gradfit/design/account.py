"""What became of each of a table's rows and columns."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from gradfit.design.choices import Choices
from gradfit.design.conditions import Named, notes_on_unmatched
from gradfit.design.extras import EXTRAS, MAX_OBSERVATIONS
from gradfit.design.planning import Planned
from gradfit.errors import DataError
from gradfit.tables.block import Block
from gradfit.text import listed

# These are the roles that a usable row can have.
TRAIN, TEST, CALIBRATION = "train", "test", "calibration"
SET_ASIDE = frozendict({TEST: "held-out", CALIBRATION: "calibration"})
# An account has this in place of a column's name, for weights or frequencies that were values.
ARRAY_WEIGHTS = "an array"
ABSENT = "rows with a frequency of zero"


class NoObservations(DataError):
    """Every row has a frequency of zero, so the table stands for an empty one."""


@dataclass(frozen=True)
class Account:
    source: str
    rows: int  # These were fitted.
    rows_held_out: int
    rows_dropped: int  # These lack a value.
    missing: dict[str, int]  # The rows that lack a value are counted by column.
    left_out: dict[str, str]  # Each column that was left out has its reason.
    weights: str | None
    notes: list[str]
    rows_calibration: int = 0
    # Every other row is counted under one reason, such as "rows with a weight of zero".
    skipped: dict[str, int] = field(default_factory=dict)
    # The values that were filled, or taken for a level, in the rows that were kept, by column.
    filled: dict[str, int] = field(default_factory=dict)
    frequencies: str | None = None
    repeats: int = 0  # The fitted rows stand for this many observations more than their number.

    @property
    def observations(self) -> int:
        """The size of the sample that was fitted."""
        return self.rows + self.repeats

    @property
    def rows_skipped(self) -> int:
        return sum(self.skipped.values())

    @property
    def rows_read(self) -> int:
        """All the records of the source."""
        used = self.rows + self.rows_held_out + self.rows_calibration
        return used + self.rows_dropped + self.rows_skipped


@dataclass
class Counts:
    """Counts of rows, which add up over the blocks."""

    used: Counter[str] = field(default_factory=Counter)  # These are counted by role.
    missing: Counter[str] = field(default_factory=Counter)  # These are counted by column.
    filled: Counter[str] = field(default_factory=Counter)  # So are these, in the usable rows.
    incomplete: int = 0
    weightless: int = 0
    absent: int = 0  # These have a frequency of zero.
    repeats: int = 0  # This is the sum of the training rows' frequencies, less their number.
    outside: int = 0  # These do not meet the condition of `where`.
    found: set[Named] = field(default_factory=set)  # `where` names these, and some row has them.

    def add(self, other: Counts) -> None:
        self.used.update(other.used)
        self.missing.update(other.missing)
        self.filled.update(other.filled)
        self.incomplete += other.incomplete
        self.weightless += other.weightless
        self.absent += other.absent
        self.repeats += other.repeats
        self.outside += other.outside
        self.found |= other.found

    def refuse_no_training(self) -> None:
        if self.used[TRAIN]:
            return
        if self.absent and not (self.missing or self.weightless or self.used.total()):
            raise NoObservations("No row is left to fit: every frequency is zero.")
        if self.missing:
            why = f"values are missing in {listed(name for name, _ in self.missing.most_common())}"
        elif self.outside and not self.weightless:
            why = "none meets the condition of where"
        else:
            why = "every weight is zero"
        raise DataError(f"No row is left to fit: {why}.")


def account_of(
    header: Block,
    n: int,
    choices: Choices,
    planned: Planned,
    counts: Counts,
    unseen: Mapping[str, int],
    notes: list[str],
) -> Account:
    """`unseen` counts, by role, the usable rows that are skipped for an unknown level."""
    skipped = {
        **dict(sorted(header.skipped.items())),
        outside_reason(choices.where): counts.outside,
        ABSENT: counts.absent,
        "rows with a weight of zero": counts.weightless,
    }
    kept = dict.fromkeys(SET_ASIDE, 0)
    for role, kind in SET_ASIDE.items():
        if role not in counts.used:
            continue
        skipped[f"{kind} rows with a level that no training row has"] = unseen.get(role, 0)
        kept[role] = counts.used[role] - unseen.get(role, 0)
        if not kept[role]:
            raise DataError(
                f"No {kind} row can be scored: each lacks a value, or has a level that no "
                "training row has. A category, or a fixed effect, of the column that chooses the "
                "held-out rows would do that. With unseen='average' such rows are scored."
            )
    notes = header.notes + notes
    # One group may well lack a level, so the whole table is asked instead.
    if choices.where is not None and not choices.by:
        notes += notes_on_unmatched(choices.where, counts.found)
    missing, columns = dict(counts.missing), choices.weighing_columns
    for option, name in columns.items():
        if EXTRAS[option] in missing:
            missing[name] = missing.pop(EXTRAS[option])
    given = (option for option, value in choices.weighing.items() if value is not None)
    names = {option: columns.get(option, ARRAY_WEIGHTS) for option in given}
    account = Account(
        source=short_source(header),
        rows=counts.used[TRAIN],
        rows_held_out=kept[TEST],
        rows_dropped=counts.incomplete,
        missing=missing,
        left_out=planned.left_out,
        weights=names.get("weights"),
        notes=[without_folders(note, header) for note in notes],
        rows_calibration=kept[CALIBRATION],
        skipped={reason: rows for reason, rows in skipped.items() if rows},
        filled={name: counts.filled[name] for name in planned.filled if name in counts.filled},
        frequencies=names.get("frequencies"),
        repeats=counts.repeats,
    )
    if account.observations > MAX_OBSERVATIONS:
        raise DataError(f"The frequencies add up to over {MAX_OBSERVATIONS:.0e}, the limit.")
    assert account.rows_read == n + header.skipped.total(), f"{account} miscounts."
    return account


def short_source(header: Block) -> str:
    """Name the source without its folder, which a saved model should not give away."""
    path = header.parts[0].path
    return header.source.removeprefix(f"{path.parent}{os.sep}" if path else "")


def without_folders(text: str, header: Block) -> str:
    """A saved model names its training files, and not where they are."""
    for path in header.paths:
        text = text.replace(str(path), path.name)
    return text


def outside_reason(where: str | None) -> str:
    return f"rows outside the condition {where}"
