"""How much memory a job may use, and how that is shared out."""

import re
from dataclasses import dataclass
from numbers import Real

lazy import psutil

from gradfit.errors import OptionError
from gradfit.runtime.limits import memory_limits

# The default budget is this share of the memory that is free.
FREE_SHARE = 0.6
# Python, the libraries and the compiled kernels take this many bytes.
PROCESS = 400e6
# A budget under this is taken for a number that lacks its unit.
LEAST = 10_000
# Under this many bytes a job is not worth asking the system what is free.
TRIFLING = 50e6
# This many blocks fit the budget, since each needs a few working copies. None has more bytes.
BLOCKS, LARGEST_BLOCK = 32, 32e6
# A solver, which copies the rows that it holds, may hold this share or this many bytes of them.
HELD_SHARE, MIN_HELD = 0.2, 32e6

_SIZE = re.compile(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?)b?|b)?", re.I)


def checked_memory(given: object) -> float | None:
    """Read a number of bytes, which may be text such as 1GB or 512MiB."""
    if given is None:
        return None
    size = float(given) if isinstance(given, Real) else 0.0
    if isinstance(given, str) and (match := _SIZE.fullmatch(given.strip())):
        power = " kmgt".index((match[2] or " ").lower())
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    if not size >= LEAST:
        raise OptionError(
            f"memory must be a size with its unit, such as '4GB', and at least {LEAST // 1000}kB, "
            f"not {given!r}."
        )
    return size


def free_memory() -> float:
    """Return the bytes that are free, within the limits of a container or a batch job."""
    used = psutil.Process().memory_info().rss
    limits = (max(limit - used, limit / 4) for limit in memory_limits())
    return float(min([psutil.virtual_memory().available, *limits]))


@dataclass(frozen=True)
class Budget:
    """The bytes that the whole process may use."""

    total: float

    @classmethod
    def of(cls, memory: float | str | None) -> Budget:
        return cls(checked_memory(memory) or FREE_SHARE * free_memory())

    @classmethod
    def holding(cls, size: float) -> Budget:
        """Return the least budget that leaves so many bytes for data."""
        return cls(min(size + PROCESS, 2 * size))

    @property
    def working(self) -> float:
        """This many bytes are left for data."""
        return max(self.total - PROCESS, self.total / 2)

    @property
    def block(self) -> float:
        """A block should keep to this many bytes."""
        return min(self.working / BLOCKS, LARGEST_BLOCK)

    @property
    def held(self) -> float:
        """A solver may hold this many bytes of rows."""
        return max(HELD_SHARE * self.working, MIN_HELD)


def fits(size: float, memory: float | str | None) -> bool:
    """Return whether data of so many bytes can be held whole."""
    return (memory is None and size < TRIFLING) or size <= Budget.of(memory).working
