"""Sort a table's rows into those to fit, to score and to calibrate on, and account for the rest."""

import os
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from gradfit.design.clusters import cluster_values
from gradfit.design.conditions import Named, idle_notes
from gradfit.design.matrix import Selection, as_numbers, checked_weights
from gradfit.design.planning import Choices, names_of, used_columns
from gradfit.design.prepared import ARRAY_WEIGHTS, CALIBRATION, TEST, TRAIN, Account
from gradfit.design.terms.formula import Plan
from gradfit.errors import DataError
from gradfit.runtime.arrays import Flags, Indices
from gradfit.tables.table import Table
from gradfit.text import listed

OUTSIDE = "outside"  # The rows that `where` leaves out.
_WORDS = {TEST: "held-out", CALIBRATION: "calibration"}


@dataclass
class Counts:
    """Of rows. Those of several blocks add up."""

    used: Counter[str] = field(default_factory=Counter)  # By role.
    unseen: Counter[str] = field(default_factory=Counter)  # With a level that training lacks.
    missing: Counter[str] = field(default_factory=Counter)  # By column.
    incomplete: int = 0
    weightless: int = 0
    outside: int = 0
    found: set[Named] = field(default_factory=set)  # What `where` names, and some row has.

    def add(self, other: Counts) -> None:
        for name in "used", "unseen", "missing":
            getattr(self, name).update(getattr(other, name))
        self.incomplete += other.incomplete
        self.weightless += other.weightless
        self.outside += other.outside
        self.found |= other.found

    def refuse_no_training(self) -> None:
        if not self.used[TRAIN]:
            worst = [name for name, _ in self.missing.most_common()]
            raise DataError(
                f"No row is left to fit: values are missing in {listed(worst)}."
                if worst
                else "No row is left to fit: none meets the condition of where."
                if self.outside and not self.weightless
                else "No row is left to fit: every weight is zero."
            )


def selected(table: Table, plan: Plan, choices: Choices) -> Selection:
    categorical = set(names_of(choices.categorical, table))
    selection = Selection(table, used_columns(table, plan, categorical))
    if plan.target is None:
        selection.extras["y"] = as_numbers(choices.target, table, "target")
    if choices.weights is not None:
        selection.extras["weights"] = checked_weights(choices.weights, table)
    if choices.cluster is not None:
        column = cluster_values(choices.cluster, table)
        selection.extras["cluster"], selection.cluster_levels = column.values, column.levels
    return selection


def set_aside(
    inside: Flags | None, held_out: Flags | None, calibrating: Flags | None
) -> dict[str, Flags]:
    """`inside` has the rows that meet the condition of `where`, if there is one."""
    outside = None if inside is None else ~inside
    pairs = (TEST, held_out), (CALIBRATION, calibrating), (OUTSIDE, outside)
    return {role: rows for role, rows in pairs if rows is not None}


def not_aside(aside: dict[str, Flags]) -> Flags | None:
    """None stands for all the rows."""
    return ~np.logical_or.reduce(list(aside.values())) if aside else None


def roles_of(
    selection: Selection, aside: dict[str, Flags], complete: bool
) -> tuple[dict[str, Indices | None], Counts]:
    """The usable rows in each role, where None is all. If `complete`, none lacks a value."""
    inside = ~aside[OUTSIDE] if OUTSIDE in aside else None
    incomplete, missing = (np.zeros(0, bool), {}) if complete else selection.missing(inside)
    counts = Counts(missing=Counter(missing), incomplete=int(incomplete.sum()))
    counts.outside = 0 if inside is None else int(np.count_nonzero(aside[OUTSIDE]))
    usable, weights = (
        _among(inside, ~incomplete if missing else None),
        selection.extras.get("weights"),
    )
    if weights is not None and not weights.all():
        counts.weightless = int(np.sum(weights == 0, where=True if usable is None else usable))
        usable = _among(weights > 0, usable)
    wanted = {TRAIN: not_aside(aside), **aside}
    flags = {role: _among(own, usable) for role, own in wanted.items() if role != OUTSIDE}
    roles = {role: None if own is None else np.flatnonzero(own) for role, own in flags.items()}
    for role, rows in roles.items():
        counts.used[role] = selection.table.n if rows is None else len(rows)
    return roles, counts


def _among(rows: Flags | None, usable: Flags | None) -> Flags | None:
    return rows if usable is None else usable if rows is None else rows & usable


def short_source(table: Table) -> str:
    """Without the folder, which a saved model should not give away."""
    path = table.parts[0].path
    return table.source.removeprefix(f"{path.parent}{os.sep}" if path else "")


def without_folders(text: str, table: Table) -> str:
    """A saved model names its training files, and not where they are."""
    for path in table.paths:
        text = text.replace(str(path), path.name)
    return text


def outside_reason(where: str | None) -> str:
    return f"rows outside the condition {where}"


def account_of(
    table: Table,
    n: int,
    choices: Choices,
    counts: Counts,
    left_out: dict[str, str],
    notes: list[str],
    not_rows: Counter[str],
) -> Account:
    """The account of `n` rows, and of the records that the reader found were `not_rows`.

    `counts.used` has each role that was asked for, with its unseen rows.
    """
    skipped = {
        **dict(sorted(not_rows.items())),
        outside_reason(choices.where): counts.outside,
        "rows with a weight of zero": counts.weightless,
    }
    for role, kind in _WORDS.items():
        skipped[f"{kind} rows with a level that no training row has"] = counts.unseen[role]
        if role in counts.used and counts.used[role] == counts.unseen[role]:
            raise DataError(
                f"No {kind} row can be scored: each lacks a value, or has a level that no "
                "training row has."
            )
    if not choices.by:  # One group may well lack a level, so the whole table is asked instead.
        notes += idle_notes(choices.where, counts.found)
    missing, weights = dict(counts.missing), choices.weights
    for extra, name in ("(weights)", weights), ("(cluster)", choices.cluster):
        if isinstance(name, str) and extra in missing:
            missing[name] = missing.pop(extra)
    account = Account(
        short_source(table),
        counts.used[TRAIN],
        counts.used[TEST] - counts.unseen[TEST],
        counts.incomplete,
        missing,
        left_out,
        weights if weights is None or isinstance(weights, str) else ARRAY_WEIGHTS,
        [without_folders(note, table) for note in notes],
        counts.used[CALIBRATION] - counts.unseen[CALIBRATION],
        {reason: rows for reason, rows in skipped.items() if rows},
    )
    assert account.rows_read == n + not_rows.total(), f"{account} miscounts its {n} rows."
    return account
