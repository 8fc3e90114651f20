"""The kernels that fits call, each with the types of its arguments, so that they can be compiled
before they are needed.

`make kernels` writes the list, by watching a fit of each kind. A line is JSON: whether a plain
quantile fit calls the kernel, its name, and its arguments.
"""

import json
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from gradfit.runtime.compiled.jit import Kernel
from gradfit.runtime.compiled.signatures import Description

FILE = Path(__file__).with_suffix(".jsonl")


class Entry(NamedTuple):
    is_usual: bool
    name: str
    signature: list[Description]

    @property
    def kernel(self) -> Kernel:
        return resolve_name(self.name)


def read() -> list[Entry]:
    return [Entry(*json.loads(line)) for line in FILE.read_text("utf-8").splitlines()]
