"""Old names, which go once their callers have switched."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from gradfit.rows.epochs.settings import EpochSettings


@dataclass(frozen=True)
class Stride:
    batch_size: int
    rate: float
    scales: Any
    random: Any
    momentum: float = 0.0
    velocity: Any = None
    anchor: Any = None
    even: bool = False
    averaged: float = 0.0
    chains: int = 1
    record: int = 0
    penalty: Any = None
    metric: Any = None
    mean_weight: Any = None
    lead: Any = None


def _member(path: str) -> Any:
    return property(attrgetter(path))


def _method(function: Any) -> Any:
    return function


def _derived(name: str) -> Any:
    return lambda *given: getattr(sys.modules["gradfit.rows.derived"], name)(*given)


class OldNames:
    is_dear = _member("traits.pass_is_costly")
    is_at_hand = _member("traits.in_memory")
    is_sparse = _member("traits.dense_is_costly")
    room = _member("traits.max_rows_held")
    lends_entries = _method(property(lambda rows: rows.entries is not None))
    has_sparse_gram = _method(property(lambda rows: rows.lends_entries and rows.gram_is_sparse))
    curvature_root = _member("entries.hessian_root")
    clusters = _method(property(_derived("cluster_count")))
    largest = _member("known_largest")
    passes = _member("scheduler.passes")
    alongside = _member("scheduler.alongside")
    together = _member("scheduler.together")
    anticipate = _method(lambda rows, f: setattr(rows.scheduler, "next_query", f))
    glimpse = _method(lambda rows, count, seed: rows.sample(count, seed, reuse=True))
    some_targets = _member("sample_targets")
    combined = _member("transformed")
    among = _member("select_rows")
    chosen = _member("select_columns")
    scan = _method(lambda rows, work: rows.map_blocks(lambda block: work(block, block.units)))
    total = _method(
        lambda rows, work: _derived("sum_over_blocks")(rows, lambda b: work(b, b.units))
    )
    columns = _member("column_stats")
    survey: Callable[..., tuple[Any, Any]] = _member("evaluate_many")
    curvature = _member("hessian")
    precise_pull = _member("precise_score")
    split = _member("query_bands")
    check = _member("check_duals")
    pool = _member("aggregate")
    epoch = _method(
        lambda rows, f, coef, s: rows.run_epoch(f, coef, EpochSettings(*vars(s).values()))
    )
    centred = _derived("centre_coef")
    uncentred = _derived("uncentre_coef")
    loss_at = _derived("mean_loss")
    name = _derived("column_name")
    target_only = _derived("target_only")
    within = _derived("band_visitor")
    require_room = _derived("require_memory")
