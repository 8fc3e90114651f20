"""One graph for the models of all the groups, so that a row does the work of only its own.

The graphs are laid over one another. Where only their constants differ, those are looked up by the
group. Where their operations differ, the group chooses among them.
"""

import sys
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import reduce
from itertools import accumulate, chain, zip_longest

from gradfit.design.scalar.graph import Key, Node, coalesce, find, take, unless_null


class Merger:
    def __init__(self) -> None:
        self._merged: dict[tuple[Node, tuple[Node, ...]], Node] = {}
        self._subsets: dict[tuple[Node, tuple[int, ...]], Node] = {}

    def merged(self, group: Node, nodes: Sequence[Node]) -> Node:
        """Return a node that is `nodes[k]` in the rows whose `group` is k."""
        if (key := (group, tuple(nodes))) not in self._merged:
            alike = defaultdict[Hashable, list[int]](list)
            for k, node in enumerate(nodes):
                is_fixed = node.op == "read" or isinstance(node.data, str)
                alike[node.op, len(node.args), node.data if is_fixed else None].append(k)
            if len(alike) == 1:
                self._merged[key] = self._alike(group, nodes)
            else:
                cases = [self._case(group, nodes, tuple(places)) for places in alike.values()]
                self._merged[key] = _first_of(cases)
        return self._merged[key]

    def _case(self, group: Node, nodes: Sequence[Node], places: tuple[int, ...]) -> Node:
        if (group, places) not in self._subsets:
            self._subsets[group, places] = find({k: j for j, k in enumerate(places)}, group)
        within = self._subsets[group, places]
        return unless_null(within, self.merged(within, [nodes[k] for k in places]))

    def _alike(self, group: Node, nodes: Sequence[Node]) -> Node:
        first, data = nodes[0], [node.data for node in nodes]
        args = [
            self.merged(group, each) for each in zip(*(node.args for node in nodes), strict=True)
        ]
        if data.count(first.data) == len(data):
            return Node(first.op, *args, data=first.data)
        match first.op:  # The nodes differ in their constants or tables.
            case "constant":
                return take(data, group)
            case "take":
                starts = [0, *accumulate(map(len, data[:-1]))]
                return take(list(chain(*data)), take(starts, group) + args[0])
            case "interval":
                edges = zip_longest(*data, fillvalue=sys.float_info.max)
                reached = (Node("reaches", args[0], take(edge, group)) for edge in edges)
                return Node("sum", *reached)
        assert first.op == "find"
        return _find_in_group(data, group, args[0])


def _find_in_group(tables: Sequence[Sequence[tuple[Key, int]]], group: Node, value: Node) -> Node:
    """Number each pair of a group and a key, so that one lookup serves all the groups' tables."""
    keys = {key: k for k, key in enumerate(dict(chain(*tables)))}
    pairs: dict[Key, int] = {
        float(k * len(keys) + keys[key]): code for k, own in enumerate(tables) for key, code in own
    }
    return find(pairs, Node("multiply", group, float(len(keys))) + find(keys, value))


def _first_of(cases: Sequence[Node]) -> Node:
    """Return the one that is not null, by a tree that is as shallow as it can be."""
    if len(cases) < 4:
        return reduce(coalesce, cases)
    return coalesce(_first_of(cases[: len(cases) // 2]), _first_of(cases[len(cases) // 2 :]))
