"""Tables that people type or save from a spreadsheet."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from felsight.core.arrays import FloatArray
from felsight.core.atomic import whole_or_nothing
from felsight.core.errors import InputError

LARGEST_TABLE_BYTES = 100 << 20
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "-"}


def column_key(name: str) -> str:
    """Headings match whatever their case, spaces and brackets: "Delay (ps)" is delay_ps."""
    return re.sub(r"\W+", "_", name.strip().lower()).strip("_")


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, list[str]]
    lines: list[int]

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self.columns

    def texts(self, name: str) -> list[str]:
        if name not in self:
            raise InputError(f"{self.path} has no column {name}. Its columns are {', '.join(self.columns)}.")
        return self.columns[column_key(name)]

    def numbers(self, name: str) -> FloatArray:
        """A column, with NaN for an empty cell. A comma is a decimal mark unless it could mark thousands."""
        cells = [cell.replace("−", "-") for cell in self.texts(name)]
        commas = [cell for cell in cells if "," in cell]
        unclear = all(map(_THOUSANDS.fullmatch, commas)) or any("." in cell for cell in cells)
        for line, cell in zip(self.lines, cells, strict=True):
            if cell.lower() not in _NO_VALUE and not _NUMBER.fullmatch(cell):
                raise InputError(
                    f"{self.path}, line {line}: {name} is {cell!r}, which is not a plain number."
                )
            if "," in cell and unclear:
                raise InputError(
                    f"{self.path}, line {line}: the comma in {cell!r} could mark decimals or thousands. "
                    "Save the numbers with a decimal point and no thousands marks."
                )
        return np.array(
            [np.nan if cell.lower() in _NO_VALUE else float(cell.replace(",", ".")) for cell in cells]
        )


def _rows(lines: list[str], delimiter: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return [(line, row) for line, row in rows if any(row) and not row[0].startswith(("#", "sep="))]


def read_table(path: Path, needed: tuple[str, ...]) -> Table:
    """The table whose heading row has one of the `needed` columns. Title rows above it are passed over."""
    if not path.is_file() or path.stat().st_size > LARGEST_TABLE_BYTES:
        raise InputError(f"{path} is over 100 MiB." if path.is_file() else f"{path} does not exist.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        readings = [_rows(lines, delimiter) for delimiter in ";\t,| "]
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    keys = set(map(column_key, needed))
    for rows in readings:
        start = next((at for at, (_, row) in enumerate(rows[:50]) if keys & set(map(column_key, row))), None)
        if start is None:
            continue
        heading = [column_key(cell) for cell in rows[start][1]]
        body = [(line, row) for line, row in rows[start + 1 :] if row != rows[start][1]]
        if twice := [key for key in heading if key and heading.count(key) > 1]:
            raise InputError(f"{path} has two columns named {twice[0]}.")
        for line, row in body:
            if any(row[len(heading) :]):
                raise InputError(f"{path}, line {line}: {len(row)} values under {len(heading)} headings.")
        cells = [row + [""] * len(heading) for _, row in body]
        columns = {key: [row[at] for row in cells] for at, key in enumerate(heading) if key}
        return Table(path, columns, [line for line, _ in body])
    raise InputError(f"{path} has no heading row with a column named {' or '.join(needed)}.")


def write_table(path: Path, columns: dict[str, list[object]]) -> None:
    """As CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: object) -> object:
        return (
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
        )

    with whole_or_nothing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        rows = [list(columns), *zip(*columns.values(), strict=True)]
        csv.writer(file).writerows(map(inert, row) for row in rows)
