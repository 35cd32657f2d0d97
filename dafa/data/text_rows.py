"""Text files of numbers with no header, and of class names, as MOT and YOLO use."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from dafa.data.csv_rows import has_decimal_commas, with_decimal_point
from dafa.data.files import load_text, refuse_repeats
from dafa.errors import UserError

T = TypeVar("T")

_SEPARATING_COMMA = re.compile(r"\s,|,\s")


def parse_rows(path: Path, kind: str, parse: Callable[[list[str]], T]) -> list[T]:
    """Parse the cells of each line but empty ones and # comments, naming the first at fault."""
    lines = enumerate(load_text(path, kind).split("\n"), 1)
    rows = [(number, cells) for number, line in lines if (cells := _cells(line))]
    commas = has_decimal_commas([cell for _, cells in rows for cell in cells if "," in cell])
    parsed = []
    for number, cells in rows:
        try:
            parsed.append(parse(list(map(with_decimal_point, cells)) if commas else cells))
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {str(error).rstrip('.')}.") from error
    return parsed


def read_names(path: Path) -> list[str]:
    """One class a line. Its line gives its number, so a gap would rename the classes after it."""
    names = [line.strip() for line in load_text(path).rstrip().split("\n")]
    if "" in names:
        raise UserError(f"{path}, line {names.index('') + 1}: a class name is blank.")
    refuse_repeats(path, "class names", names)
    return names


def _cells(line: str) -> list[str]:
    line = line.strip().rstrip(",; \t")
    if line.startswith("#"):
        return []
    # Between five or more spaced values, a comma inside one is a decimal comma.
    if ";" not in line and len(line.split()) >= 5 and not _SEPARATING_COMMA.search(line):
        return line.split()
    start, separator = line[: csv.field_size_limit()], ";" if ";" in line else ","
    return [
        c.strip() for c in next(csv.reader([start], delimiter=separator, skipinitialspace=True))
    ]
