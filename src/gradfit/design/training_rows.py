"""The rows that a fit used: in the process that made it, or found again in their table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gradfit.design.account import TRAIN
from gradfit.design.choices import Choices
from gradfit.design.clusterings import Clustering
from gradfit.design.cutoffs import written
from gradfit.design.grouping import Label, split_groups
from gradfit.design.matrix import Selection
from gradfit.design.planning import needs_of, plan_for
from gradfit.design.terms.recipe import Recipe
from gradfit.design.terms.sources import ColumnSource
from gradfit.tables.block_store import Blocks
from gradfit.tables.table import Table
lazy from gradfit.design.roles import Usable, assign_roles, keep_usable


@dataclass(frozen=True)
class RowChoices:
    """The options that chose the training rows from a table."""

    where: str | None = None
    holdout: float | str | None = None  # A cut-off is text.
    holdout_by: str | None = None
    calibrate: float | None = None
    seed: int = 0
    clusters: tuple[str, ...] = ()  # A row was dropped if it lacked one of these columns.

    @classmethod
    def of(cls, choices: Choices) -> RowChoices:
        holdout: Any = choices.holdout
        if holdout is not None:
            holdout = float(holdout) if choices.cutoff is None else written(holdout)
        by = choices.holdout_by
        return cls(
            choices.where,
            holdout,
            None if by is None else str(by),
            None if choices.calibrate is None else float(choices.calibrate),
            int(choices.seed),
            tuple(choices.cluster_columns),
        )

    def repeated(self, recipe: Recipe, **others: Any) -> Choices:
        """Return choices that leave the same rows, for a recipe that has a target."""
        assert recipe.target is not None
        options = vars(self) | others
        options["clusterings"] = tuple(Clustering(one, (one,)) for one in options.pop("clusters"))
        target = recipe.target.source
        return Choices(
            target=target.text,
            terms=tuple(ColumnSource(name) for name in recipe.variables),
            categorical=sorted(recipe.categories(str)),
            missing="drop" if recipe.fills is None else "fill",
            **options,
        )


def training_rows(blocks: Blocks[Usable]) -> Blocks[Selection]:
    """Keep only what a recipe reads of these rows, and no hold on the rest of their table."""
    return blocks.through(_training_part)


def _training_part(usable: Usable) -> Selection:
    rows = usable.in_role(TRAIN)
    return Selection(rows.n, _among_fitted, rows.columns, rows.extras)


def _among_fitted(row: int) -> str:
    return "in one of the fitted rows"


def rows_chosen(table: Table, choices: Choices) -> Iterator[tuple[Label, Blocks[Selection]]]:
    """Yield the label and the training rows of each group, as a fit would choose them."""
    if not choices.by:
        yield (), _chosen(table, choices)
        return
    split = split_groups(table, choices)
    for k, own in split.groups:
        yield split.labels[k], _chosen(own, split.choices)


def _chosen(table: Table, choices: Choices) -> Blocks[Selection]:
    header, planned = table.header, plan_for(table.header, choices)
    blocks, sizes, _ = table.typed_blocks(needs_of(header, planned, choices).wanted)
    assigned, _ = assign_roles(header, blocks, sizes, choices)
    return training_rows(keep_usable(assigned, planned, choices))
