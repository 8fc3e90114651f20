"""Rows of data behind one interface, so that no solver depends on how they are stored."""

# ruff: noqa: F401
from gradfit.rows.dense import DenseRows
from gradfit.rows.effects import Effects
from gradfit.rows.epochs import EpochResult, EpochSettings
from gradfit.rows.interface import (
    BandVisitor,
    ColumnStats,
    Evaluation,
    Rows,
    Traits,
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
from gradfit.rows.storage import (
    RawRows,
    drop_zero_weights,
    on_device,
    refuse_non_finite_with_weight,
    rows_for,
)
from gradfit.rows.subset import EXTRA_COLUMNS, Subset
