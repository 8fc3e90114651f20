"""What a recipe must know of a block's usable rows: their counts, their levels and their dates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gradfit.design.account import TRAIN, Counts
from gradfit.design.conditions import found_in
from gradfit.design.matrix import joined_rows
from gradfit.design.profiles import Profiles, merged_profiles
from gradfit.design.roles import Usable
from gradfit.design.selection import Selection, detached
from gradfit.design.terms.factors import example_rows
from gradfit.design.terms.sources import Columns, Source
from gradfit.errors import DataError
from gradfit.tables.column import label
from gradfit.text import shown


@dataclass
class Census:
    counts: Counts
    # A recipe is learnt from these training rows. They are None if there is no training row.
    examples: Columns | None
    profiles: Profiles = field(default_factory=dict)

    @classmethod
    def of(cls, usable: Usable, target: Source | None, where: str | None) -> Census:
        counts = replace(usable.counts, found=found_in(usable.assigned.block, where))
        if not (training := usable.in_role(TRAIN)).n:
            return cls(counts, None)
        _refuse_text_target(target, training)
        return cls(counts, training.columns)

    def summarised(self, sources: Sequence[Source]) -> Census:
        """Keep only the few examples from which these sources learn what they would from all."""
        if self.examples is None:
            return self
        rows = example_rows(sources, self.examples)
        examples = {name: column[rows] for name, column in self.examples.items()}
        return replace(self, examples=detached(examples))

    def merged(self, later: Census, sources: Sequence[Source]) -> Census:
        self.counts.add(later.counts)
        examples = [rows for rows in (self.examples, later.examples) if rows is not None]
        profiles = merged_profiles(self.profiles, later.profiles)
        both = Census(self.counts, joined_rows(examples) if examples else None, profiles)
        return both.summarised(sources)


def _refuse_text_target(target: Source | None, rows: Selection) -> None:
    if target and target.is_column and (y := rows.columns[target.text]).kind in ("text", "date"):
        first, is_text = y.values[0], y.kind == "text"
        example = y.levels[int(first)] if is_text else label("date", first)
        raise DataError(
            f"The target {shown(target.text)} must hold numbers, but it holds "
            f"{'text' if is_text else 'dates'} such as {shown(example)} {rows.place(0)}."
        )
