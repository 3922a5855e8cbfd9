"""A CSV or Excel file as rows of text."""

import csv
import io
import warnings
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from bs4 import UnicodeDammit

from attnlab.errors import AttnlabError

FILE_BYTES = 16 * 2**20

Rows = list[tuple[int, list[str]]]  # each with its line


def _split(text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return []


def _shown(value: object, form: str | None) -> str:
    if isinstance(value, datetime) and "h" not in (form or "").lower():
        return value.date().isoformat()  # or a day with no hour would pass for midnight
    if isinstance(value, int) and form and set(form) == {"0"}:
        return f"{value:0{len(form)}}"
    return "" if value is None else str(value).strip()


def _worksheets(path: Path, data: bytes) -> list[Rows]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs record them wrongly
            return [
                [
                    (line, [_shown(cell.value, cell.number_format) for cell in row])
                    for line, row in enumerate(sheet.iter_rows(), 1)
                ]
                for sheet in book.worksheets
            ]
    except Exception as error:
        problem = f"{path} is not an .xlsx workbook, or is damaged"
        raise AttnlabError(f"{problem}. Save it as CSV UTF-8.") from error


def read_tables(path: Path, warn: Callable[[str], object]) -> list[Rows]:
    """Each worksheet of a workbook, or a text file as each separator would split it."""
    try:
        with path.open("rb") as file:
            data = file.read(FILE_BYTES + 1)
    except OSError as error:
        raise AttnlabError(f"Cannot read {path}: {error.strerror}. Check its name.") from error
    if len(data) > FILE_BYTES:
        raise AttnlabError(f"{path} is over the limit of 16 MiB. Save only the class list.")
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        return _worksheets(path, data)
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    if not (text.original_encoding or "utf").startswith("utf"):
        advice = "If names look wrong, save it as CSV UTF-8."
        warn(f"{path} is not UTF-8, and was read as {text.original_encoding}. {advice}")
    return [_split(text.unicode_markup or "", separator) for separator in ",;\t|"]
