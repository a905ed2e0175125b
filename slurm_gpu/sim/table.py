"""Reading a table as spreadsheets save it: any separator, letter case, title, or empty rows."""

import csv
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import TypeVar

from slurm_gpu.errors import UserError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_LONGEST_LINE = 1 << 20
_GROUPED = {
    ".": re.compile(r"[1-9]\d{0,2}([, \u00a0\u202f']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[1-9]\d{0,2}([. \u00a0\u202f']\d{3})+(,\d*)?"),
}

Value = TypeVar("Value")
Columns = Mapping[str, Sequence[str]]  # for each of our names, the headings that mean it, best first


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


@contextmanager
def open_lines(path: str) -> Iterator[tuple[list[str], Iterator[str]]]:
    """The lines that could be the header, and the rest. Bytes that are not UTF-8 are kept: a name can hold any."""
    with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:

        def lines() -> Iterator[str]:
            while line := file.readline(_LONGEST_LINE):
                if len(line) == _LONGEST_LINE or "\0" in line:
                    raise UserError(f"{path}: this is not a text table; save it as CSV in UTF-8")
                yield line

        rest = lines()
        yield list(islice(rest, _HEADER_WITHIN_LINES)), rest


class Table:
    def __init__(
        self, path: str, head: Sequence[str], lines: Iterator[str], columns: Columns, required: Collection[str]
    ) -> None:
        self.path = path
        self._skipped_lines, separator, self.headings, self.positions = _find_header(path, head, columns, required)
        # sacct quotes nothing, so there a quote is only a character.
        self._unquoted = separator == "|" and '"' not in head[self._skipped_lines - 1]
        self._reader = csv.reader(
            chain(head[self._skipped_lines :], lines),
            delimiter=separator,
            quoting=csv.QUOTE_NONE if self._unquoted else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        self.short_rows = 0
        self._separator = separator
        self._decimal = ""  # not yet known

    def rows(self, free_text: str = "") -> Iterator[list[str]]:
        """Rows that hold something, each at least as long as the header.

        In an unquoted file, the column `free_text` may hold the separator, or a line break. That leaves short rows,
        which are counted and passed over.
        """
        width, first_cell = len(self.headings), ""
        free = self.positions.get(free_text) if self._unquoted else None
        try:
            for cells in self._reader:
                if free is not None and len(cells) < width:
                    self.short_rows += any(cells)
                    continue
                if free is not None and (end := free + len(cells) - width + 1) > free + 1:
                    cells[free:end] = ["|".join(cells[free:end])]
                row = [cell.strip() for cell in cells]
                if not any(row) or row == self.headings or row[0].startswith("#"):
                    continue
                if len(row) > width and any(row[width:]):
                    raise self.error(f"{len(row)} cells under {width} headings; quote cells that hold the separator")
                first_cell = row[0]
                yield row + [""] * (width - len(row))
        except csv.Error as error:
            raise self.error(f"{error}; is a quote left open?") from error
        if plain(first_cell) in ("total", "totals", "grandtotal", "sum"):
            raise UserError(f"{self.path}: the last row looks like a row of totals; delete it")

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}, line {self._skipped_lines + self._reader.line_num}: {problem}")

    def text(self, row: Sequence[str], column: str) -> str:
        return row[self.positions[column]] if column in self.positions else ""

    def read(self, row: Sequence[str], column: str, parse: Callable[[str], Value]) -> Value:
        """`parse` raises ValueError with the fix."""
        position = self.positions[column]
        try:
            return parse(row[position])
        except ValueError as fix:
            raise self.error(f"{self.headings[position]} is {row[position][:60]!r}: {fix}") from fix

    def number(self, text: str) -> float:
        """Finite and not negative."""
        if text.isdecimal() and len(text) < 100:
            return float(text)
        if not re.fullmatch(r"[+-]?[\d.,]*\d[\d.,' \u00a0\u202f]*([eE][+-]?\d+)?", text):
            raise ValueError("write a number")
        decimal = self._decimal_mark(text)
        if _GROUPED[decimal].fullmatch(text):
            text = re.sub(rf"[^\d{decimal}]", "", text)
        try:
            value = float(text.replace(decimal, "."))
        except ValueError:
            raise ValueError("write a number") from None
        if not 0 <= value < math.inf:
            raise ValueError("write a number that is 0 or more")
        return value

    def whole(self, text: str, least: int = 0, most: float = math.inf) -> int:
        value = self.number(text)
        if not value.is_integer() or not least <= value <= most:
            raise ValueError(f"write a whole number from {least}" + (f" to {most:,}" if most < math.inf else ""))
        return int(value)

    def _decimal_mark(self, text: str) -> str:
        """1.234 and 1,234 could be read either way, and are taken only once another cell has shown the file's habit."""
        marks = re.findall(r"[.,]", text)
        if not marks:
            return "."
        if not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
            repeated = len(marks) > 1 and len(set(marks)) == 1
            self._decimal = {".": ",", ",": "."}[marks[0]] if repeated else marks[-1]
        elif not self._decimal:
            if marks == ["."] and self._separator != ";":
                return "."
            raise ValueError("the mark could set off thousands or decimals; write it without a thousands separator")
        return self._decimal


@contextmanager
def open_table(path: str, columns: Columns, required: Collection[str]) -> Iterator[Table]:
    with open_lines(path) as (head, rest):
        yield Table(path, head, rest, columns, required)


def _find_header(
    path: str, head: Sequence[str], columns: Columns, required: Collection[str]
) -> tuple[int, str, list[str], dict[str, int]]:
    """The first line that names every required column: its number, separator, headings, and our columns' positions."""
    closest: tuple[int, int, list[str], list[str]] = (0, 0, [], list(required))
    for number, line in enumerate(head, 1):
        for separator in _SEPARATORS:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            headings = [cell.strip() for cell in cells]
            names = [plain(heading) for heading in headings]
            found = {
                column: known[0]
                for column, spellings in columns.items()
                if (known := [name for name in map(plain, spellings) if name in names])
            }
            missing = [column for column in required if column not in found]
            if not missing:
                if twice := [name for name in found.values() if names.count(name) > 1]:
                    raise UserError(f"{path}, line {number}: two columns are called {twice[0]}; rename one")
                return number, separator, headings, {column: names.index(name) for column, name in found.items()}
            if (len(found), len(headings)) > closest[:2]:
                closest = len(found), len(headings), headings, missing
    wanted = ", ".join(columns[column][0] for column in closest[3])
    seen = f"its headings are {', '.join(closest[2])[:200]}" if any(closest[2]) else "it is empty"
    raise MissingColumns(f"{path}: no column for {wanted}; {seen}")


class MissingColumns(UserError):
    """No line of the file could be its header."""
