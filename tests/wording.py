"""Look for a sentence in text that was wrapped to fit a terminal."""


def unwrapped(text: object) -> str:
    return " ".join(str(text).split())
