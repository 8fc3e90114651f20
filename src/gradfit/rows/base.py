# ruff: noqa
"""Old names, which go once their callers have switched."""

from gradfit.rows.derived import TooManyRows as NoRoom
from gradfit.rows.epochs.settings import EpochResult as Travel
from gradfit.rows.interface import ColumnStats as Columns, Evaluation
from gradfit.rows.old_names import Stride
from gradfit.rows.queries import AggregateQuery as Pooling, BandQuery as Cut, BandResult as Split
from gradfit.rows.queries import Bandwidth as Reach, DualCheck as Claim, DualResult as Check
from gradfit.rows.subset import EXTRA_COLUMNS as EXTRAS
