# ruff: noqa
"""Old names, which go once their callers have switched."""

from typing import Any, NamedTuple

from gradfit.rows.partitioned.first_pass import BlockSummary as Look, FirstPass as Overview
from gradfit.rows.partitioned.first_pass import run_first_pass as overview_of, sampled_share
from gradfit.rows.partitioned.first_pass import summarise_block


class Piece(NamedTuple):
    X: Any
    y: Any
    weights: Any
    clusters: Any = None

    @property
    def labels(self) -> Any:
        return () if self.clusters is None else (self.clusters,)


look_at: Any = summarise_block
