"""Rows of data behind one interface, so that no solver depends on how they are stored."""

from gradfit.rows.dense import DenseRows
from gradfit.rows.derived import (
    BandVisitor,
    TooManyRows,
    band_visitor,
    centre_coef,
    cluster_count,
    column_name,
    mean_loss,
    require_memory,
    sum_over_blocks,
    target_only,
    uncentre_coef,
)
from gradfit.rows.epochs.settings import EpochResult, EpochSettings
from gradfit.rows.interface import ColumnStats, Evaluation, Rows, Traits
from gradfit.rows.matrices import as_dense, is_sparse, row_products, squared_lengths
from gradfit.rows.queries import (
    AggregateQuery,
    Aggregates,
    Band,
    BandQuery,
    BandResult,
    Bandwidth,
    DualCheck,
    DualResult,
)
from gradfit.rows.raw import RawRows, drop_zero_weights, refuse_non_finite_with_weight
from gradfit.rows.storage import on_device, rows_for
from gradfit.rows.subset import EXTRA_COLUMNS, Subset

__all__ = [
    "EXTRA_COLUMNS",
    "AggregateQuery",
    "Aggregates",
    "Band",
    "BandQuery",
    "BandResult",
    "BandVisitor",
    "Bandwidth",
    "ColumnStats",
    "DenseRows",
    "DualCheck",
    "DualResult",
    "EpochResult",
    "EpochSettings",
    "Evaluation",
    "RawRows",
    "Rows",
    "Subset",
    "TooManyRows",
    "Traits",
    "as_dense",
    "band_visitor",
    "centre_coef",
    "cluster_count",
    "column_name",
    "drop_zero_weights",
    "is_sparse",
    "mean_loss",
    "on_device",
    "refuse_non_finite_with_weight",
    "require_memory",
    "row_products",
    "rows_for",
    "squared_lengths",
    "sum_over_blocks",
    "target_only",
    "uncentre_coef",
]
