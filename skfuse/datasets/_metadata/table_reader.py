"""Read a table from a delimited text file or an Excel workbook.

The delimiter, the sheet and the header line are detected. Each file is first parsed into sparse
rows, and then converted to a DataFrame of strings that is indexed by line number.
"""

import csv
import io
import re
import warnings
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from xml.etree.ElementTree import ParseError, iterparse
from zipfile import BadZipFile, ZipFile

import pandas as pd

from .._discovery.files import is_image_name
from .._text.normalization import clean_cell, normalize_column_name

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

# Non-empty cells by 0-based column index, so that a distant cell costs only one entry.
type Row = dict[int, str]
# Non-empty rows by 1-based line number.
type Rows = dict[int, Row]
# Counts the recognized column names in a row, and returns 0 if the row is not a header.
type HeaderScorer = Callable[[list[str]], int]

MAX_TABLE_BYTES = 200_000_000
_DELIMITERS = "\t;|,"  # in order of preference: a comma is the most likely to be inside a cell
_HEADER_SEARCH_ROWS = 50
_ZERO_PADDING_FORMAT = re.compile(r"0+(\.(?P<decimals>0+))?")
_SHEET_OPTION = "sheet (--sheet on the command line)"


class _Header(NamedTuple):
    """The best header among a table's first rows. Both fields are 0 if there is none."""

    score: int
    line_number: int


def read_table(
    path: Path, *layouts: Collection[str], encoding: str = "utf-8", text: str | None = None
) -> pd.DataFrame:
    """Read a table whose header has all the columns of one of `layouts`.

    If `text` is given, it is parsed instead of the content of the file.
    """
    score_header = partial(_score_layouts, layouts)
    if text:
        table = _parse_text_table(path, text, score_header)
    else:
        table = find_table(path, score_header, encoding=encoding)
    if not score_header(table.columns):
        expected_columns = " or ".join(str(list(layout)) for layout in layouts)
        raise ValueError(f"'{path}' has no header line with the columns {expected_columns}.")
    return table


def find_table(
    path: Path, score_header: HeaderScorer, *, encoding: str, sheets: Sequence[str] = ()
) -> pd.DataFrame:
    """Read the rows below the highest-scoring header, as strings indexed by line number.

    Column names are in lower case with underscores. Without a header they are column_1 and so on.
    """
    check_table_size(path, path.stat().st_size)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _read_workbook_table(path, score_header, sheets)
    return _parse_text_table(path, _read_text(path, encoding), score_header)


def check_table_size(path: Path, byte_count: int) -> None:
    """Raise ValueError if `byte_count` exceeds `MAX_TABLE_BYTES`."""
    if byte_count > MAX_TABLE_BYTES:
        raise ValueError(
            f"'{path}' has {byte_count:,} bytes, more than the limit of {MAX_TABLE_BYTES:,}."
        )


def _score_layouts(layouts: Iterable[Collection[str]], columns: Collection[str]) -> int:
    """Return the size of the largest layout that `columns` contains, or 0."""
    column_set = set(columns)
    return max((len(layout) for layout in layouts if column_set.issuperset(layout)), default=0)


# Delimited text


def _read_text(path: Path, encoding: str) -> str:
    try:
        return path.read_text(encoding=encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise ValueError(
            f"Cannot read '{path}' as {encoding} ({error}). Save it as xlsx or as CSV in UTF-8, or "
            "set encoding (--encoding on the command line): Excel writes cp1252 in western Europe "
            "and America, and utf-16 for 'Unicode Text'."
        ) from error


def _parse_text_table(path: Path, text: str, score_header: HeaderScorer) -> pd.DataFrame:
    delimiter = max(_DELIMITERS, key=partial(_rank_delimiter, path, text, score_header))
    rows = dict(_iter_text_rows(path, text, delimiter))
    return _build_frame(path, rows, score_header, is_text=True)


def _rank_delimiter(
    path: Path, text: str, score_header: HeaderScorer, delimiter: str
) -> tuple[int, bool, bool]:
    """Return a sort key: the header score, whether the first row splits, and any occurrence."""
    first_rows: Rows = {}
    with suppress(ValueError):  # raised again if this delimiter is chosen
        first_rows.update(islice(_iter_text_rows(path, text, delimiter), _HEADER_SEARCH_ROWS))
    first_row = next(iter(first_rows.values()), {})
    header = _find_header(first_rows, score_header)
    return header.score, len(first_row) > 1, delimiter in text


def _iter_text_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, Row]]:
    """Yield the line number and cells of each non-empty row. An unclosed quote is an error."""
    # The appended empty line is a separate, empty record unless a quote is still open.
    lines = chain(io.StringIO(text), ["\n"])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    delimiter_pattern = re.compile(rf"{re.escape(delimiter)}(?! )")  # prose has ", "
    line_number = 1
    next_line_number = 1
    last_record: list[str] = []
    try:
        for last_record in reader:
            line_number = next_line_number
            next_line_number = reader.line_num + 1
            if _has_embedded_row(last_record, delimiter_pattern):
                break
            row = _make_row(last_record)
            if row:
                yield line_number, row
    except csv.Error as error:  # a cell exceeds the reader's size limit
        raise _make_quote_error(path, next_line_number) from error
    if last_record:
        raise _make_quote_error(path, line_number)


def _has_embedded_row(cells: list[str], delimiter_pattern: re.Pattern[str]) -> bool:
    """Return whether a line inside a multiline cell has as many delimiters as a whole row."""
    continuation_lines = [line for cell in cells for line in cell.split("\n")[1:]]
    delimiter_count = max(1, len(cells) - 1)
    return any(
        len(delimiter_pattern.findall(line)) >= delimiter_count for line in continuation_lines
    )


def _make_quote_error(path: Path, line_number: int) -> ValueError:
    return ValueError(
        f"'{path}', line {line_number}: a quote is not closed, so its cell includes the following "
        "rows. Close or remove the quote."
    )


# Workbooks


def _read_workbook_table(
    path: Path, score_header: HeaderScorer, sheet_names: Sequence[str]
) -> pd.DataFrame:
    rows_by_sheet = {name: rows for name, rows in _read_sheets(path, sheet_names).items() if rows}
    if not sheet_names:
        rows_by_sheet = _select_table_sheets(rows_by_sheet, score_header)
        if len(rows_by_sheet) > 1:
            raise ValueError(
                f"'{path}' has tables on the sheets {list(rows_by_sheet)}. Select one with "
                f"{_SHEET_OPTION}, or several to concatenate their rows."
            )
    if not rows_by_sheet:
        raise ValueError(f"'{path}' has no rows on a visible sheet. Set {_SHEET_OPTION}.")
    tables = []
    for sheet_name, rows in rows_by_sheet.items():
        table = _build_frame(path, rows, score_header, is_text=False)
        if len(rows_by_sheet) > 1:
            table.index = pd.Index([f"{line} of sheet {sheet_name!r}" for line in table.index])
        tables.append(table)
    return pd.concat(tables).fillna("")


def _select_table_sheets(
    rows_by_sheet: dict[str, Rows], score_header: HeaderScorer
) -> dict[str, Rows]:
    """Keep the sheets that have a header or that list images."""
    scores = {name: _find_header(rows, score_header).score for name, rows in rows_by_sheet.items()}
    min_score = min(2, max(scores.values(), default=0))
    return {
        name: rows
        for name, rows in rows_by_sheet.items()
        if scores[name] >= min_score or any(map(_is_image_row, rows.values()))
    }


def _read_sheets(path: Path, sheet_names: Sequence[str]) -> dict[str, Rows]:
    """Read the named sheets, or all visible sheets if `sheet_names` is empty."""
    import openpyxl

    try:
        with ZipFile(path) as archive:
            check_table_size(path, sum(member.file_size for member in archive.infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # about unsupported styles and extensions
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            for name in sheet_names:
                if name not in workbook.sheetnames:
                    raise ValueError(
                        f"'{path}' has no sheet {name!r}; its sheets are {workbook.sheetnames}."
                    )
            visible_names = [
                sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible"
            ]
            return {name: _read_sheet(workbook[name]) for name in sheet_names or visible_names}
    except (BadZipFile, KeyError, ParseError) as error:
        raise ValueError(f"Cannot read '{path}' ({error}); save it again as xlsx.") from error


def _read_sheet(sheet: ReadOnlyWorksheet) -> Rows:
    """Read a sheet. The value of vertically merged cells is repeated in each of their rows."""
    sheet.reset_dimensions()  # otherwise every row is padded to the most distant cell
    rows: Rows = {}
    for line_number, cells in enumerate(sheet.iter_rows(), start=1):
        row = _make_row(map(_format_cell, cells))
        if row:
            rows[line_number] = row
    line_numbers = list(rows)
    for column_index, first_line, last_line in _iter_merged_ranges(sheet):
        value = rows.get(first_line, {}).get(column_index)
        if value:
            start_index = bisect_right(line_numbers, first_line)
            stop_index = bisect_right(line_numbers, last_line)
            for line_number in line_numbers[start_index:stop_index]:
                rows[line_number][column_index] = value
    return rows


def _iter_merged_ranges(sheet: ReadOnlyWorksheet) -> Iterator[tuple[int, int, int]]:
    """Yield the first column's index, and the first and last line number, of each merged range."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as xml_file:  # openpyxl's read-only mode omits merged ranges
        for _, element in iterparse(xml_file):
            if element.tag.endswith("}mergeCell"):
                first_column, first_line, _, last_line = range_boundaries(element.attrib["ref"])
                yield first_column - 1, first_line, last_line
            element.clear()


def _format_cell(cell: ReadOnlyCell) -> object:
    """Return a cell's value, with the zeros that its number format adds, as in 007 or 1.10."""
    value = cell.value
    if type(value) not in (int, float):
        return value
    format_match = _ZERO_PADDING_FORMAT.fullmatch(cell.number_format)
    if format_match is None:
        return value
    width = len(format_match[0])
    decimal_count = len(format_match["decimals"] or "")
    padded_text = f"{value:0{width}.{decimal_count}f}"
    return padded_text if float(padded_text) == value else value


# Sparse rows


def _make_row(cells: Iterable[object]) -> Row:
    row = {}
    for column_index, cell in enumerate(cells):
        text = "" if cell is None else clean_cell(str(cell))
        if text:
            row[column_index] = text
    return row


def _is_image_row(row: Row) -> bool:
    return len(row) > 1 and any(map(is_image_name, row.values()))


def _find_header(rows: Rows, score_header: HeaderScorer) -> _Header:
    best_header = _Header(score=0, line_number=0)
    for line_number, row in islice(rows.items(), _HEADER_SEARCH_ROWS):
        if _is_image_row(row):
            continue
        score = score_header([normalize_column_name(cell) for cell in row.values()])
        if score > best_header.score:
            best_header = _Header(score, line_number)
    return best_header


def _make_column_names(rows: Rows, header_row: Row | None) -> dict[int, str]:
    if header_row:
        return {index: normalize_column_name(cell) for index, cell in header_row.items()}
    first_rows = islice(rows.values(), _HEADER_SEARCH_ROWS)
    column_indices = {index for row in first_rows for index in row}
    return {index: f"column_{index + 1}" for index in sorted(column_indices)}


def _build_frame(
    path: Path, rows: Rows, score_header: HeaderScorer, *, is_text: bool
) -> pd.DataFrame:
    header_line = _find_header(rows, score_header).line_number
    header_row = rows.get(header_line)
    name_by_index = _make_column_names(rows, header_row)
    column_names = list(name_by_index.values())
    if len(set(column_names)) < len(column_names):
        raise ValueError(f"'{path}' has duplicate column names: {column_names}.")
    last_column_index = max(name_by_index, default=0)

    cells_by_line = {}
    for line_number, row in rows.items():
        if line_number < header_line and _is_image_row(row):
            raise ValueError(f"'{path}', line {line_number}: move this row below the header.")
        if line_number <= header_line or row == header_row:  # concatenated tables repeat it
            continue
        if is_text and header_row and max(row) > last_column_index:  # an unquoted delimiter
            raise ValueError(f"'{path}', line {line_number}: there are more cells than columns.")
        if row.keys() & name_by_index.keys() or _is_image_row(row):
            cells_by_line[line_number] = [row.get(index, "") for index in name_by_index]
    if not cells_by_line:
        raise ValueError(f"'{path}' has no rows below its header.")
    return pd.DataFrame(
        list(cells_by_line.values()), index=list(cells_by_line), columns=column_names
    )
