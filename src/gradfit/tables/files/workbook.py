"""A sheet of a workbook, as someone who opens it sees it."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import dropwhile, islice
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
lazy from python_calamine import MergedCellsNotSupported

from gradfit.errors import DataError, OptionError
from gradfit.tables.cells.objects import Row, filled
from gradfit.tables.files.grid import grid_part
from gradfit.tables.layout.finding import FIRST_ROWS, find_table
from gradfit.tables.part import Part
from gradfit.tables.reading import Reading
from gradfit.text import listed, shown

# A sheet is read as a full rectangle from A1. One is refused if that has more cells than the first
# number, and more than the second for each cell with a value.
FREE_CELLS, CELLS_PER_VALUE = 4_000_000, 50
# No cell with a value takes fewer bytes of XML.
CELL_BYTES = 20

_DIMENSION = re.compile(rb'dimension ref="(?:\w+:)?([A-Z]{1,3})(\d{1,7})"')
_FILLED_CELL = re.compile(rb'c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>(?!</)')


def read_workbook(path: Path, reading: Reading, source: str) -> Part:
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)

        @cache
        def rows_of(name: str) -> Sequence[Row]:
            _refuse_stray_cells(path, name, source)
            return _cells(workbook, name)

        names, sheet = workbook.sheet_names, reading.sheet
        visible = [
            tab.name for tab in workbook.sheets_metadata if tab.visible == SheetVisibleEnum.Visible
        ]
        if sheet is None and reading.usual_sheet in visible:
            sheet = reading.usual_sheet
        elif sheet is None:
            sheet = next(filter(rows_of, visible), (visible or names)[0])
        elif str(sheet) not in names:
            if not (str(sheet).isdecimal() and 1 <= int(sheet) <= len(visible)):
                raise OptionError(
                    f"{source} has no sheet {shown(sheet)}. It has {listed(names, 30)}."
                )
            sheet = visible[int(sheet) - 1]
        rows = rows_of(str(sheet))
    except CalamineError as error:
        raise DataError(f"{source} cannot be read as a workbook: {error}.") from None

    def split(_: str | None, first: int) -> dict[int, Row]:
        below = dropwhile(lambda pair: not filled(pair[1]), enumerate(rows[first - 1 :], first))
        return dict(islice(below, FIRST_ROWS))

    def place(k: int) -> str:
        return f"in row {k} of sheet {shown(sheet)} of {source}"

    header = find_table(split, [None], reading, source).header
    part = grid_part(dict(enumerate(rows, 1)), header, source, reading, place)
    part.sheet = str(sheet)
    if reading.sheet is None and len(names) > 1:
        others = listed(name for name in names if name != sheet)
        part.notes.append(
            f"Read the sheet {shown(sheet)}, and left out {others}. Give sheet=... for another."
        )
    return part


def _cells(workbook: CalamineWorkbook, name: str) -> Sequence[Row]:
    """Return the rows from A1. A cell that is merged over several rows belongs to each of them."""
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        sheet, merges = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in merges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _refuse_stray_cells(path: Path, name: str, source: str) -> None:
    """One cell far from the table would make the rectangle take gigabytes."""
    # Whatever is not a sound xlsx file is left to the reader, which says what is wrong with it.
    with (
        suppress(zipfile.BadZipFile, LookupError, ElementTree.ParseError),
        zipfile.ZipFile(path) as archive,
    ):
        member = archive.getinfo(_member(archive, name))
        with archive.open(member) as file:
            declared = _DIMENSION.search(file.read(4096))
        allowed = max(FREE_CELLS, member.file_size // CELL_BYTES)
        if declared and _column_number(declared[1]) * int(declared[2]) <= allowed:
            return
        count, widest, lowest = 0, (b"A", b"1"), (b"A", b"1")
        for cells in _filled_cells(archive, member):
            count += len(cells)
            widest = max([widest, *cells], key=lambda cell: (len(cell[0]), cell[0]))
            lowest = max([lowest, *cells], key=lambda cell: int(cell[1]))
        area = _column_number(widest[0]) * int(lowest[1])
        if area > max(FREE_CELLS, CELLS_PER_VALUE * count):
            corners = b" and ".join(dict.fromkeys(map(b"".join, (widest, lowest)))).decode()
            raise DataError(
                f"Sheet {shown(name)} of {source} has {count:,} values spread over {area:,} cells, "
                f"as far as {corners}. Delete the cells that lie far outside the table."
            )


def _member(archive: zipfile.ZipFile, name: str) -> str:
    """Return the path of a sheet's XML."""
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    about = {sheet.get("name"): sheet.attrib for sheet in sheets}[name]
    link = {title.rpartition("}")[2]: value for title, value in about.items()}["id"]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = {entry.get("Id"): entry.attrib["Target"] for entry in links}[link]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _filled_cells(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo
) -> Iterator[list[tuple[bytes, bytes]]]:
    """Yield the letters and the row of each cell with a value, some at a time."""
    with archive.open(member) as file:
        rest = b""
        while data := file.read(1 << 22):
            rows, _, rest = (rest + data).rpartition(b"row>")
            yield _FILLED_CELL.findall(rows)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**k for k, letter in enumerate(reversed(letters)))
