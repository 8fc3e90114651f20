"""List the symbols that an object file uses and does not define.

The IR does not name them all, since LLVM adds calls of its own, such as `memset` and `__chkstk`.
Its objects are Mach-O on macOS, and ELF elsewhere, even on Windows. Both have 64-bit addresses.
"""

import struct
from collections.abc import Iterator

_ELF_SYMBOL_TABLE = _MACH_SYMBOL_TABLE = 2
_MACH_UNDEFINED = 1  # This is the type of an external symbol that is in no section.
_MADE_BY_LINKER = {"_GLOBAL_OFFSET_TABLE_", ".TOC."}


def undefined_symbols(content: bytes) -> list[str]:
    """Return the names as C spells them."""
    starts = _in_elf(content) if content.startswith(b"\x7fELF") else _in_mach_o(content)
    names = (content[start : content.index(0, start)].decode() for start in starts)
    return [name for name in names if name not in _MADE_BY_LINKER]


def _in_elf(content: bytes) -> Iterator[int]:
    first, size, count = struct.unpack_from("=40xQ10xHH", content)
    sections = [struct.unpack_from("=4xI16xQQI", content, first + k * size) for k in range(count)]
    for kind, start, length, link in sections:
        if kind == _ELF_SYMBOL_TABLE:
            for name, section in struct.iter_unpack("=I2xH16x", content[start : start + length]):
                if name and not section:
                    yield sections[link][1] + name


def _in_mach_o(content: bytes) -> Iterator[int]:
    command = 32  # The commands follow the header.
    while (found := struct.unpack_from("=2I", content, command))[0] != _MACH_SYMBOL_TABLE:
        command += found[1]
    start, count, names = struct.unpack_from("=8x3I", content, command)
    for name, kind, size in struct.iter_unpack("=IB3xQ", content[start : start + 16 * count]):
        if kind == _MACH_UNDEFINED and not size:  # One with a size is common, and gets space.
            yield names + name + 1  # Each name starts with an underscore.
