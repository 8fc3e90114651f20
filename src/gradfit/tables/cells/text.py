"""What two ways of typing one name or level have in common."""

import unicodedata
from collections.abc import Sequence

# Zero-width and direction marks go, and full-width letters and digits become plain ones.
_LOOKALIKES = dict.fromkeys((0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF)) | {
    code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)
}


def tidied(text: str) -> str:
    """Return the text as it looks: with accents composed, and no stray spaces or hidden marks."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_LOOKALIKES))
    return " ".join(text.split())


def key(text: str) -> str:
    """Return what two spellings of one name or level have in common."""
    return tidied(text).casefold()


def all_tidied(texts: Sequence[str]) -> list[str]:
    """Apply `tidied` to each text. One look at them all together usually shows nothing to do."""
    together = " ".join(["|", *filter(None, texts), "|"])
    is_tidy = together.isascii() and together.isprintable() and "  " not in together
    return list(map(str if is_tidy else tidied, texts))


def all_keys(texts: Sequence[str]) -> list[str]:
    """Apply `key` to each text."""
    return list(map(str.casefold, all_tidied(texts)))


def loose(name: str) -> str:
    """Return the key of a column's name, in which an underscore counts as a space."""
    return key(name.replace("_", " "))


def all_loose(names: Sequence[str]) -> list[str]:
    """Apply `loose` to each name."""
    return all_keys([name.replace("_", " ") for name in names])


def alphabetical_order(levels: Sequence[str]) -> list[int]:
    """Return the places that sort the levels. Case counts only where two would tie without it."""
    keys, places = all_keys(levels), list(range(len(levels)))
    if len(set(keys)) < len(keys):
        places.sort(key=levels.__getitem__)
    return sorted(places, key=keys.__getitem__)
