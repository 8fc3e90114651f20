"""Rows in blocks: of files that are read in turn, or on the workers of a cluster.

Each block is made into dense or sparse rows where it lies and answers as they do. Only the answers
are joined here. A view is a list of steps, which are taken again on every block in every pass.
"""

import math
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from itertools import accumulate, starmap
from operator import methodcaller
from typing import Any

import numpy as np

from gradfit.losses.criterion import Criterion
from gradfit.rows import partitioned_epoch as epochs
from gradfit.rows.base import (
    EXTRAS,
    Check,
    Claim,
    Columns,
    Cut,
    Evaluation,
    NoRoom,
    Pooling,
    Pools,
    Rows,
    Split,
    Stride,
    Subset,
    Travel,
    Visit,
)
from gradfit.rows.block import Block, Maker, View
from gradfit.rows.checks import weight_scale
from gradfit.rows.dense import SOME_TARGETS, DenseRows, added, spread_evenly
from gradfit.rows.gathering import Gathering, local
from gradfit.rows.overview import Overview, Weighing
from gradfit.rows.shared_passes import Job, SharedPasses
from gradfit.runtime.arrays import Floats, Indices
from gradfit.runtime.blocks.budget import HELD_SHARE, PROCESS
from gradfit.runtime.blocks.local import LocalStore
from gradfit.runtime.blocks.store import Store
from gradfit.runtime.compiled.threads import serial_blas

# Gram matrices and weighings that are remembered, each for one view.
REMEMBERED = 6
# A block has room for this many times its share of a limit. Sorted rows crowd into a few blocks,
# which then go over theirs again: a worker only once the client has seen that all will fit.
BLOCK_SHARE = 2


class PartitionedRows(Rows):
    """The store's blocks are `Piece`s or None, and the overview has looked at them all."""

    is_dear = True

    def __init__(
        self,
        store: Store,
        overview: Overview,
        *,
        clusters: int | None = None,
        names: Sequence[str] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._sizes, weighings = overview.sizes, overview.weighings
        self._firsts = [0, *accumulate(self._sizes)]
        self.n, self.clusters, self.n_jobs, self.names = self._firsts[-1], clusters, n_jobs, names
        whole = all(own.usable == n for own, n in zip(weighings, self._sizes, strict=True))
        least, most = min(own.least for own in weighings), max(own.most for own in weighings)
        scale = weight_scale(least if whole else 0.0, most, "weights")
        centres, self.has_intercept = overview.centres(), overview.intercept
        self.centres, self.y_centre, self.width = centres[:-1], float(centres[-1]), len(centres) - 1
        self._weighted, self._held_bytes = scale is not None, store.budget.held
        maker = Maker(self.has_intercept, centres, scale, clusters, names)
        self._shared = SharedPasses(store.through(maker, self._firsts[:-1], self._sizes))
        self._steps: tuple[tuple[str, Any], ...] = ()
        self._same_weights = True
        factor = scale or 1 / most
        self._first_weighings = [
            Weighing(own.usable, own.total * scale, own.least * scale, own.most * scale)
            if scale
            else Weighing.of(None, n)
            for own, n in zip(weighings, self._sizes, strict=True)
        ]
        self._gram: Floats | None = overview.gram_about(centres) * factor
        self._held = overview.take_sample(scale)
        if self._held is not None:
            self._held = self._held.recentred(self.centres, self.y_centre)
            self._held.n_jobs = n_jobs
        self._memory: dict[bytes, Any] = {}
        self._foresight: Callable[[Claim], Cut | None] | None = None
        self._foreseen: dict[float, tuple[Cut, Split]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Work that goes to a worker may refer to these rows, but only for what describes them."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return public | {"_weighted": self._weighted}

    @property
    def passes(self) -> int:
        return self._shared.store.passes

    @property
    def room(self) -> float:
        return self._held_bytes // (8 * (self.width + EXTRAS) * self._shared.crowd)

    def require_room(self, count: int) -> None:
        if count > self.room:
            size = 8 * count * (self.width + EXTRAS) / HELD_SHARE + PROCESS
            raise NoRoom(
                f"This fit must hold {count:,} rows of {self.width:,} columns at once, which needs "
                f"more memory than it may use. Raise memory to {math.ceil(size / 1e9)}GB or more."
            )

    @property
    def is_weighted(self) -> bool:
        return self._weighted

    @property
    def total_weight(self) -> float:
        return math.fsum(own.total for own in self._weighings())

    @property
    def least_weight(self) -> float:
        return float(min(own.least for own in self._weighings()))

    def combined(self, lines: Floats, offset: Floats | None = None) -> Rows:
        rows = self._view("combined", lines, offset)
        rows.width, rows.has_intercept, rows.centres = len(lines), False, np.zeros(len(lines))
        return rows

    def recentred(self, centres: Floats, y_centre: float) -> Rows:
        rows = self._view("recentred", centres, y_centre)
        rows.centres, rows.y_centre = centres, float(y_centre)
        return rows

    def clipped(self, limit: float) -> Rows:
        return self._view("clipped", limit)

    def with_residuals(self, coef: Floats) -> Rows:
        rows = self._view("with_residuals", coef)
        rows.y_centre = 0.0
        return rows

    def some_targets(self) -> Floats:
        if self._held is None:
            return self.target_only().sample(SOME_TARGETS, 0).y
        return self._held.recentred(self._held.centres, self.y_centre).some_targets()

    def reweighted(self, rule: Callable[[Floats, Indices], Floats]) -> Rows:
        return self._view("reweighted", rule, same_weights=False)

    def among(self, positions: Indices) -> Rows:
        return self._view("among", positions, same_weights=False)

    def chosen(self, columns: Indices) -> Rows:
        return self._narrowed(self._view("chosen", columns), columns)

    def target_only(self) -> Rows:
        return self._narrowed(self._view("target_only"), np.arange(int(self.has_intercept)))

    def alongside(self, compute: Callable[[], Any]) -> AbstractContextManager[Callable[[], Any]]:
        return self._shared.alongside(compute)

    def anticipate(self, foresight: Callable[[Claim], Cut | None] | None) -> None:
        self._foresight = None if self._shared.store.is_remote else foresight

    def gram(self, coef: Floats | None = None) -> Floats:
        if coef is not None:
            return np.asarray(self._sum(methodcaller("gram", coef)))
        known = self._gram
        return np.array(self._remembered("gram", self._gram_by_pass) if known is None else known)

    def refuse_non_finite(self) -> None:
        self._shared.run(Job(Block.refuse_non_finite, [None] * len(self._sizes), lambda *_: None))

    def scan[Result](self, work: Callable[[Subset, Indices], Result]) -> Iterator[Result]:
        view = View(lambda rows: list(rows.scan(work)), self._steps, weighted_only=False)
        store, nothing = self._shared.store, [()] * len(self._sizes)
        with serial_blas(), closing(store.map(view, nothing)) as blocks:
            for results in blocks:
                yield from results or ()

    def total(self, work: Callable[[Subset, Indices], Any]) -> Any:
        return self._sum(methodcaller("total", work))

    def columns(self) -> Columns:
        def join(first: Any, second: Any) -> Any:
            return *added(first[:2], second[:2]), np.maximum(first[2], second[2])

        def work(rows: DenseRows) -> Any:
            means, squares, largest = rows.columns()
            return rows.total_weight * means, rows.total_weight * squares, largest

        sums, squares, largest = self._sum(work, join)
        return Columns(sums / self.total_weight, squares / self.total_weight, largest)

    def glimpse(self, count: int, seed: int) -> Subset:
        if count >= self.n:
            return self.sample(count, seed)
        count = int(min(count, self.room / 4))
        if self._held is None or not self._same_weights or self._held.n < count / 2:
            return self.sample(count, seed)
        rows = View(None, self._steps).of(self._held)
        return rows.sample(rows.n, seed)

    def sample(self, count: int, seed: int) -> Subset:
        firsts = [0, *accumulate(own.usable for own in self._weighings())]
        self.require_room(count := min(count, firsts[-1]))
        ranks = spread_evenly(firsts[-1], count, np.random.default_rng(seed))
        ends, table = ranks.searchsorted(firsts), np.empty((count, self.width + EXTRAS))

        def absorb(k: int, rows: Subset) -> None:
            table[ends[k] : ends[k + 1]] = rows.table

        picks = [(ranks[ends[k] : ends[k + 1]] - firsts[k],) for k in range(len(self._sizes))]
        self._shared.run(Job(View(_taken, self._steps), picks, absorb))
        return Subset(table)

    def precise_pull(self, coef: Floats) -> tuple[Floats, float]:
        pairs, squares = self._sum(
            methodcaller("precise_parts", coef), lambda a, b: (_pairs(a[0], b[0]), a[1] + b[1])
        )
        return np.array(list(map(math.fsum, pairs.tolist()))), float(squares)

    def split(self, cuts: Sequence[Cut]) -> list[Split]:
        found = [self._as_foreseen(cut) for cut in cuts]
        rest = [cut for cut, split in zip(cuts, found, strict=True) if split is None]
        fresh = iter(self._sift(rest)[0] if rest else ())
        return [split or next(fresh) for split in found]

    def check(self, claims: Sequence[Claim]) -> list[Check]:
        for claim in claims:
            self._foreseen.pop(claim.quantile, None)
        cuts, room = [], self.room - sum(len(split.near) for _, split in self._foreseen.values())
        for cut in filter(None, map(self._foresight, claims)) if self._foresight else ():
            if (room := room - cut.limit / 2) >= 0:
                cuts.append(cut)
        largest, jobs = np.zeros(self.width + 1), []
        if self.largest is None and self._gram is not None and not self._shared.store.is_remote:
            # They cost little now, and can spare the proof a pass.
            view, nothing = View(DenseRows.columns, self._steps), [()] * len(self._sizes)
            jobs.append(Job(view, nothing, lambda _, own: np.maximum(largest, own[2], out=largest)))
        checks, splits = self._sift(claims, cuts, also=jobs)
        self.largest = largest if jobs else self.largest
        for cut, split in zip(cuts, splits, strict=True):
            self._foreseen[cut.quantile] = cut, split
        return checks

    def _as_foreseen(self, cut: Cut) -> Split | None:
        if cut.quantile not in self._foreseen:
            return None
        expected, split = self._foreseen.pop(cut.quantile)
        pairs = zip(vars(cut.band).values(), vars(expected.band).values(), strict=True)
        return (
            split if cut.limit == expected.limit and all(starmap(np.array_equal, pairs)) else None
        )

    def within(self, cuts: Sequence[Cut]) -> Visit:
        rows = sum(cut.limit / 2 for cut in cuts)
        if not self._shared.store.is_remote and rows <= self.room:
            return super().within(cuts)

        def visit(works: Mapping[int, Callable[[Subset], Any]]) -> dict[int, Any]:
            def work(rows: DenseRows) -> Any:
                some = [cuts[k]._replace(limit=self._share(cuts[k].limit, rows.n)) for k in works]
                splits = _sifted(rows, some, [rows.n] * len(some))
                return tuple(own(one.near) for own, one in zip(works.values(), splits, strict=True))

            return dict(zip(works, self._sum(work), strict=True))

        self._foreseen.clear()
        return visit

    def pool(self, pooling: Pooling) -> Pools:
        return Pools(*self._sum(methodcaller("pool", pooling), Pools.joined))

    def evaluate(self, criterion: Criterion, coef: Floats, other: Criterion) -> Evaluation:
        return Evaluation(*self._mean(methodcaller("evaluate", criterion, coef, other)))

    def survey(self, criterion: Criterion, planes: Floats, pulls: bool) -> tuple[Floats, Floats]:
        losses, sums = self._mean(methodcaller("survey", criterion, planes, pulls))
        return losses, sums

    def curvature(self, criterion: Criterion, coef: Floats, span: float) -> Floats:
        (curvature,) = self._mean(lambda rows: [rows.curvature(criterion, coef, span)])
        return np.asarray(curvature)

    def epoch(self, criterion: Criterion, coef: Floats, stride: Stride) -> Travel:
        by_blocks = partial(self._epoch_by_blocks, criterion, coef)
        return epochs.ending_on_a_sample(self, by_blocks, criterion, coef, stride)

    def _epoch_by_blocks(self, criterion: Criterion, coef: Floats, stride: Stride) -> Travel:
        store, count = self._shared.store, len(self._sizes)
        if isinstance(store, LocalStore) and not stride.averaged:
            store = store.through(View(lambda rows: rows, self._steps), [()] * count)
            with closing(store.shuffled(stride.random)) as blocks:
                return epochs.in_turn((rows for _, rows in blocks if rows), criterion, coef, stride)
        own = epochs.for_each_of(sum(bool(one.usable) for one in self._weighings()), stride)
        travels: list[Travel] = []
        view = View(
            lambda rows, random: rows.epoch(criterion, coef, replace(own, random=random)),
            self._steps,
        )
        randoms = [
            (np.random.default_rng(key),) for key in stride.random.integers(2**62, size=count)
        ]
        self._shared.run(Job(view, randoms, lambda _, travel: travels.append(travel)))
        return epochs.averaged(travels)

    def _view(self, step: str, *arguments: Any, same_weights: bool = True) -> PartitionedRows:
        rows = object.__new__(PartitionedRows)
        vars(rows).update(vars(self), largest=None, _gram=None, _foresight=None, _foreseen={})
        rows._steps += ((step, arguments),)
        rows._same_weights &= same_weights
        rows._weighted |= not same_weights
        return rows

    def _narrowed(self, rows: PartitionedRows, columns: Indices) -> Rows:
        rows.width, rows.centres = len(columns), self.centres[columns]
        if self._gram is not None:
            rows._gram = self._gram[np.ix_(*[np.append(columns, -1)] * 2)]
        return rows

    def _sum(self, work: Callable[[DenseRows], Any], join: Callable[..., Any] = added) -> Any:
        total: list[Any] = []

        def absorb(_: int, result: Any) -> None:
            total[:] = [join(total[0], result) if total else result]

        self._shared.run(Job(View(work, self._steps), [()] * len(self._sizes), absorb))
        return total[0]

    def _mean(self, work: Callable[[DenseRows], Any]) -> list[Any]:
        """Of the several weighted means that `work` gives."""
        weight, *sums = self._sum(
            lambda rows: (rows.total_weight, *(rows.total_weight * own for own in work(rows)))
        )
        return [own / weight for own in sums]

    def _remembered(self, what: str, compute: Callable[[], Any]) -> Any:
        if (key := self._memory_key(what)) is None:
            return compute()
        value = self._memory.pop(key, None)
        self._memory[key] = value = compute() if value is None else value
        for stale in list(self._memory)[:-REMEMBERED]:
            self._memory.pop(stale, None)
        return value

    def _memory_key(self, what: str) -> bytes | None:
        with suppress(pickle.PicklingError, AttributeError):  # A rule that is a closure.
            return sha256(pickle.dumps((what, self._steps))).digest()
        return None

    def _weighings(self) -> list[Weighing]:
        if self._same_weights:
            return self._first_weighings
        if vars(self).get("_own_weighings", (None,))[0] is not self._steps:
            found = self._remembered("weights", lambda: self._weighed(False)[0])
            self._own_weighings = self._steps, found
        return list(self._own_weighings[1])

    def _gram_by_pass(self) -> Floats:
        weighings, gram = self._weighed(True)
        self._own_weighings = self._steps, self._remembered("weights", lambda: weighings)
        return gram

    def _weighed(self, with_gram: bool) -> tuple[list[Weighing], Floats]:
        weighings = [Weighing.of(None, 0)] * len(self._sizes)
        gram = np.zeros((self.width + 1,) * 2 if with_gram else ())

        def work(rows: DenseRows) -> tuple[Weighing, Any]:
            return Weighing.of(rows.weights, rows.n), rows.gram() if with_gram else 0.0

        def absorb(k: int, result: Any) -> None:
            weighings[k] = result[0]
            gram[...] += result[1]

        self._shared.run(Job(View(work, self._steps), [()] * len(self._sizes), absorb))
        return weighings, gram

    def _share(self, limit: int, n: int) -> int:
        return math.ceil(min(BLOCK_SHARE * n / self.n, 1) * limit)

    def _sift(self, *lists: Sequence[Any], also: Sequence[Job] = ()) -> list[list[Any]]:
        """The answers to lists of cuts or of claims, in one pass."""
        store = self._shared.store
        groups = [[Gathering(request, self.width) for request in own] for own in lists]

        def asked(requests: Sequence[Any], k: int, whole: bool) -> tuple[list[Any], list[int]]:
            """Each with the block's share of its limit, and the most that the block may return."""
            first, n = self._firsts[k], self._sizes[k]
            own = [local(one, first, n, self._share(one.limit, n)) for one in requests]
            return own, [one.limit for one in (requests if whole else own)]

        def absorb(group: list[Gathering], k: int, answers: list[Any]) -> None:
            for gathering, answer in zip(group, answers, strict=True):
                gathering.add(k, answer)

        view = View(_sifted, self._steps)
        self._shared.run(
            *(
                Job(
                    view,
                    [asked(own, k, not store.is_remote) for k in range(len(self._sizes))],
                    partial(absorb, group),
                )
                for own, group in zip(lists, groups, strict=True)
                if own
            ),
            *also,
        )
        for own, group in zip(lists, groups, strict=True):
            for request, one in zip(own, group, strict=True):
                if one.short and one.count <= one.limit:
                    again = [asked([request], k, True) for k in range(len(self._sizes))]
                    for (answer,) in store.map(view, again, only=sorted(one.short)):
                        one.complete(answer)
        return [[gathering.answer() for gathering in group] for group in groups]


def _taken(rows: DenseRows, ranks: Indices) -> Subset | None:
    return rows.take(rows.usable(ranks)) if len(ranks) else None


def _sifted(rows: DenseRows, requests: list[Any], limits: list[int]) -> list[Any]:
    answer: Any = rows.split if isinstance(requests[0], Cut) else rows.check
    answers = answer(requests)
    for k, (request, limit) in enumerate(zip(requests, limits, strict=True)):
        if request.limit < (wanted := min(answers[k].count, limit)):
            (answers[k],) = answer([request._replace(limit=wanted)])
    return answers


def _pairs(first: Floats, second: Floats) -> Floats:
    """Rows of terms with the same exact sums, to twice the precision, in two columns."""
    terms = np.hstack([first, second]).tolist()
    sums = list(map(math.fsum, terms))
    return np.array([[own, math.fsum([*row, -own])] for own, row in zip(sums, terms, strict=True)])
