"""Operations that follow from the members of `Rows`, and so are the same for every kind."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Protocol

import numpy as np

from gradfit.errors import DataError
from gradfit.losses.function import LossFunction
from gradfit.rows.checks import name_in_X
from gradfit.rows.gathering import added, answer_up_to, share_of
from gradfit.rows.interface import Rows
from gradfit.rows.queries import BandQuery
from gradfit.rows.scheduler import Scheduler
from gradfit.rows.subset import EXTRA_COLUMNS, Subset
from gradfit.runtime.arrays import Floats
lazy from gradfit.runtime.blocks.budget import HELD_SHARE, PROCESS


class TooManyRows(DataError):
    """More rows were asked for than may be held at once."""


def require_memory(rows: Rows, count: int) -> None:
    """Raise `TooManyRows` unless `count` rows may be held."""
    if count > rows.traits.max_rows_held:
        size = 8 * count * (rows.width + EXTRA_COLUMNS) / HELD_SHARE + PROCESS
        raise TooManyRows(
            f"This fit must hold {count:,} rows of {rows.width:,} columns at once, which needs "
            f"more memory than it may use. Raise memory to {math.ceil(size / 1e9)}GB or more."
        )


def uncentre_coef(rows: Rows, coef: Floats) -> Floats:
    """Convert one vector of coefficients, or several, to X and y as the user gave them."""
    raw = coef.copy()
    if rows.has_intercept:
        raw[..., 0] += rows.y_centre - (coef * rows.centres).sum(axis=-1)
    return raw


def centre_coef(rows: Rows, raw: Floats) -> Floats:
    """The inverse of `uncentre_coef`."""
    coef = np.array(raw, np.float64)
    if rows.has_intercept:
        coef[..., 0] -= rows.y_centre - (coef * rows.centres).sum(axis=-1)
    return coef


def mean_loss(rows: Rows, loss: LossFunction, raw: Floats) -> float:
    """The mean loss of coefficients for X and y as the user gave them."""
    return rows.evaluate(loss, centre_coef(rows, raw), loss).loss


def column_name(rows: Rows, column: int) -> str:
    """What the user calls a column. The one after the last is y."""
    return "y" if column == rows.width else name_in_X(column - rows.has_intercept, rows.names)


def cluster_count(rows: Rows) -> int | None:
    """The number of levels in the first label column, if there is one."""
    return rows.label_counts[0] if rows.label_counts else None


def target_only(rows: Rows) -> Rows:
    """The same rows without the columns of X."""
    bare = rows.select_columns(np.arange(int(rows.has_intercept)))
    if not rows.traits.pass_is_costly:
        bare.scheduler = Scheduler()  # Reading y from memory does not count as a pass.
    return bare


def sum_over_blocks[Sum](rows: Rows, work: Callable[[Subset], Sum]) -> Sum:
    """The sum of `work` over dense blocks of the rows, for a sum that has no kernel."""
    return rows.sum_partitions(lambda partition: reduce(added, partition.map_blocks(work)))


class BandVisitor(Protocol):
    def __call__[Sum](self, works: Mapping[int, Callable[[Subset], Sum]]) -> dict[int, Sum | None]:
        """Run each work on the rows in the band with that index, or give None if they overflowed.

        A work may be given one partition's rows at a time, so its results must add up.
        """


def band_visitor(rows: Rows, queries: Sequence[BandQuery]) -> BandVisitor:
    """A way to work on the rows in some bands more than once, which holds them only if it may."""
    n, traits = rows.n, rows.traits

    def visit_held[Sum](works: Mapping[int, Callable[[Subset], Sum]]) -> dict[int, Sum | None]:
        return {
            k: work(held[k].near) if len(held[k].near) == held[k].count else None
            for k, work in works.items()
        }

    def visit_by_pass[Sum](works: Mapping[int, Callable[[Subset], Sum]]) -> dict[int, Sum | None]:
        def visit(part: Rows) -> tuple[Sum, ...]:
            some = [queries[k]._replace(limit=share_of(queries[k].limit, part.n, n)) for k in works]
            bands = answer_up_to(part.query_bands, some, [part.n] * len(some))
            return tuple(work(band.near) for work, band in zip(works.values(), bands, strict=True))

        return dict(zip(works, rows.sum_partitions(visit), strict=True))

    if traits.is_remote or sum(query.limit / 2 for query in queries) > traits.max_rows_held:
        rows.scheduler.prefetched.clear()
        return visit_by_pass
    held = rows.query_bands(queries)
    return visit_held
