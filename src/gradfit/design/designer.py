"""Make the design of each block's rows, and take the first look at it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradfit.design.account import CALIBRATION, TRAIN
from gradfit.design.clusters import Keys, Numbering, keys_of
from gradfit.design.matrix import PLOTTED_ROWS, Design
from gradfit.design.roles import Usable
from gradfit.design.selection import detached
from gradfit.design.terms.recipe import Recipe
lazy from gradfit.rows import RawRows
lazy from gradfit.rows.partitioned import BlockSummary, FirstPass, summarise_block


class Findings(NamedTuple):
    """What the designs of one block show."""

    unseen: Counter[str]  # The rows with a level that training lacks are counted by role.
    samples: list[tuple[str, Design]]  # Each of these rows for plots comes with its role.
    summaries: list[BlockSummary]  # Each slice of the training rows has one, unless it is held.
    clusters: list[Keys]


@dataclass(frozen=True)
class Designer:
    recipe: Recipe
    n: int  # The whole table has this many rows.
    seed: int
    # Designs are made afresh in each pass, in so many slices that none is larger than a block.
    slices: int = 1
    sampled_share: float = 0.0  # The solver keeps this share of the rows from the first pass.
    # If the table is one block and its designs fit the memory, they are made once and held here.
    held: Mapping[str, Design] | None = None

    def design(self, usable: Usable, role: str, k: int) -> Design | None:
        """Return the `k`th slice of the rows in a role, or None if it has no rows."""
        if self.held is not None:
            return self.held.get(role)
        selection = usable.slice(k, self.slices).in_role(role)
        return selection.design(self.recipe, False, passing=True) if selection.n else None

    def each[T](
        self, works: Mapping[str, Callable[[Design], T]], usable: Usable
    ) -> dict[str, list[T]]:
        return {role: list(map(work, self._designs(usable, role))) for role, work in works.items()}

    def raw_rows(
        self, role: str, numbering: Numbering | None, usable: Usable, k: int
    ) -> RawRows | None:
        if not (design := self.design(usable, role, k)):
            return None
        labels = (numbering.numbered(design.clusters),) if numbering and design.clusters else ()
        return RawRows(design.X, design.y, design.weights, labels)

    def inspect(self, usable: Usable) -> Findings:
        found = Findings(Counter(), [], [], [])
        share = usable.share * usable.selection.n / (self.n * self.slices)
        for role in usable.rows:
            for k in range(self.slices):
                design = self.design(usable, role, k)
                if role == TRAIN and self.held is None:
                    self._summarise(design, [self.seed, usable.assigned.start, k], found)
                if design is None:
                    continue
                if role != TRAIN:  # The fit itself comes across any infinity in the training rows.
                    design.refuse_infinite(self.recipe)
                    found.unseen[role] += design.unseen
                if role != CALIBRATION:
                    sample = design.sample(math.ceil(share * PLOTTED_ROWS))
                    if self.held is None:
                        sample = replace(sample, columns=detached(sample.columns))
                    found.samples.append((role, sample))
        return found

    def _designs(self, usable: Usable, role: str) -> Iterator[Design]:
        designs = (self.design(usable, role, k) for k in range(self.slices))
        return (design for design in designs if design and len(design.y))

    def _summarise(self, design: Design | None, seed: list[int], found: Findings) -> None:
        rows = RawRows(design.X, design.y, design.weights) if design else None
        found.summaries.append(
            summarise_block(rows, self.recipe.intercept, self.sampled_share, seed)
        )
        if design and design.clusters:
            found.clusters.append(keys_of(design.clusters)[0])


class Inspection:
    """The findings of all the blocks, added in their order."""

    def __init__(self, designer: Designer) -> None:
        self.designer, self.unseen = designer, Counter[str]()
        self.samples = defaultdict[str, list[Design]](list)
        self._clusters: list[Keys] = []

    @cached_property
    def first_pass(self) -> FirstPass:
        return FirstPass(self.designer.recipe.intercept)

    @property
    def clusters(self) -> Keys | None:
        return np.unique(np.concatenate(self._clusters)) if self._clusters else None

    def add(self, found: Findings) -> None:
        self.unseen.update(found.unseen)
        for role, sample in found.samples:
            self.samples[role].append(sample)
        for summary in found.summaries:
            self.first_pass.add(summary)
        self._clusters += found.clusters
        # Merging only once the keys have trebled keeps both the time and the memory linear.
        if found.clusters and sum(map(len, self._clusters)) > 3 * len(self._clusters[0]):
            self._clusters = [np.unique(np.concatenate(self._clusters))]
