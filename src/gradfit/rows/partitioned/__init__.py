"""Rows in blocks, which are read from files in turn or lie on the workers of a cluster."""

from gradfit.rows.partitioned.first_pass import (
    BlockSummary,
    FirstPass,
    run_first_pass,
    sampled_share,
    summarise_block,
)
from gradfit.rows.partitioned.rows import PartitionedRows

__all__ = [
    "BlockSummary",
    "FirstPass",
    "PartitionedRows",
    "run_first_pass",
    "sampled_share",
    "summarise_block",
]
