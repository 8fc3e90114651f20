"""Rows of data behind one interface, so that no solver depends on how they are stored."""

# The imports are lazy, so that a prediction can use `coded_matrix` without loading Numba.
# ruff: noqa: F401
from gradfit.rows.subset import EXTRA_COLUMNS, Subset
lazy from gradfit.rows.dense import DenseRows
lazy from gradfit.rows.effects import Effects
lazy from gradfit.rows.epochs import EpochResult, EpochSettings, Trail
lazy from gradfit.rows.interface import (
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
lazy from gradfit.rows.matrices import as_dense, is_sparse, row_products, squared_lengths
lazy from gradfit.rows.queries import (
    AggregateQuery,
    Aggregates,
    Band,
    BandQuery,
    BandResult,
    Bandwidth,
    DualCheck,
    DualResult,
)
lazy from gradfit.rows.storage import (
    RawRows,
    drop_zero_weights,
    on_device,
    refuse_non_finite_with_weight,
    rows_for,
)
lazy from gradfit.rows.stretch import Stretch
