"""Unicode is recognised, other text is read in an encoding that is named, and nothing else is."""

import pytest

import gradfit
from gradfit import DataError, OptionError

pytestmark = pytest.mark.usefixtures("either_reader")

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


def table(level, rows=1200):
    """The level comes only in the last row, far past the start of a large file."""
    return "y,g\n" + "1,a\n3,a\n" * (rows // 2) + f"5,a{level}\n"


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("level", ["ÅÄÖ", "±½°", "東京", "😀"])
def test_unicode_needs_no_note(level, encoding, write):
    model = gradfit.fit(write(table(level), encoding=encoding), "y ~ g")
    assert (model.terms, model.data.notes) == ([f"g[T.a{level}]"], [])


@pytest.mark.parametrize("level", ["é", "ÅÄÖ", "€"])
def test_one_late_letter_shows_windows_1252(level, write):
    model = gradfit.fit(write(table(level), encoding="cp1252"), "y ~ g")
    assert model.terms == [f"g[T.a{level}]"]
    assert "Windows-1252" in model.summary()


def test_a_name_that_is_lost_to_another_encoding_says_so(write):
    file = write("город,цена\n" + "Омск,1\nКазань,2\n" * 600, encoding="cp1251")  # noqa: RUF001
    with pytest.raises(DataError, match=r"has no column 'цена'.*encoding="):
        gradfit.fit(file, "цена")


def test_the_very_last_byte_shows_windows_1252(write):
    file = write(table("é").rstrip(), encoding="cp1252")
    assert gradfit.fit(file, "y ~ g").terms == ["g[T.aé]"]


@pytest.mark.parametrize("level", [b"\x81", b"\0b"])
def test_other_bytes_are_refused(level, write):
    with pytest.raises(DataError, match="name its encoding, as in encoding="):
        gradfit.fit(write(table("?").encode().replace(b"?", level)), "y ~ g")


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "base64", "no such thing"])
def test_a_given_encoding_is_never_replaced(encoding, write):
    with pytest.raises(OptionError, match="cannot be read with encoding"):
        gradfit.fit(write(table("é"), encoding="cp1252"), "y ~ g", encoding=encoding)
