"""The limits that a container or a batch job sets, which Linux keeps in control groups.

psutil knows of none. joblib and Dask read only the root group, and so miss a batch job's.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GROUPS, _MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limits() -> list[int]:
    """Return each limit in bytes."""
    return [size for (size,) in _limits("memory", ["memory.limit_in_bytes"], ["memory.max"])]


def core_limits() -> list[int]:
    """Return each limit on processor time, in whole cores."""
    shares = _limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return [math.ceil(quota / period) for quota, period in shares if quota > 0]


def _limits(controller: str, version_1: list[str], version_2: list[str]) -> Iterator[list[int]]:
    """Yield the numbers in these files, for each group of this process and for its parents."""
    lines = []
    with suppress(OSError):
        lines = _MEMBERSHIPS.read_text().splitlines()
    for _, controllers, name in (line.split(":", 2) for line in lines):
        if controllers and controller not in controllers.split(","):
            continue
        root, files = (_GROUPS / controller, version_1) if controllers else (_GROUPS, version_2)
        group = Path(name.lstrip("/"))
        for folder in group, *group.parents:
            with suppress(OSError, ValueError):  # A file says "max" if there is no limit.
                text = " ".join((root / folder / file).read_text() for file in files)
                yield list(map(int, text.split()))
