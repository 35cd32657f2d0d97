"""Text files with one x, y, w, h line a frame: a benchmark's truth, or a tracker's result."""

import math
import re
from pathlib import Path

import numpy as np

from dafa.data.files import LARGEST_NUMBER, load_text
from dafa.errors import UserError
from dafa.storage import write_whole

HEADERS = (["x", "y", "w", "h"], ["x", "y", "width", "height"], ["left", "top", "width", "height"])
_COMMENT = re.compile(r"\s*#(?![A-Z])")  # a spreadsheet's #N/A stands where a box should be
_AMBIGUOUS = re.compile(r"-?[1-9],\d{3}")
_SEPARATING_COMMA = re.compile(r"\s,|,\s")


def read_boxes(path: str | Path) -> np.ndarray:
    """(N, 4), as written. A frame with no box is a line of NaN or zeros: empty ones are skipped."""
    path = Path(path)
    boxes: list[list[float]] = []
    for number, line in enumerate(load_text(path, "a track's boxes").split("\n"), 1):
        cells = _cells(line)
        header = not boxes and [cell.lower() for cell in cells] in HEADERS
        if not cells or header or _COMMENT.match(line):
            continue
        try:
            boxes.append(_box(cells))
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}.") from error
    if not boxes:
        raise UserError(f"{path} has no boxes.")
    return np.array(boxes)


def write_boxes(path: str | Path, boxes: np.ndarray) -> None:
    text = "".join(f"{box_text(box)}\n" for box in np.asarray(boxes, float).tolist())
    write_whole(Path(path), lambda draft: draft.write_text(text, encoding="ascii", newline="\n"))


def parse_box(text: str) -> np.ndarray:
    """One box as it is typed, such as "120,45,30,60"."""
    try:
        return np.array(_box(_cells(text.strip().strip("()[]"))))
    except ValueError as error:
        raise UserError(f"The box {text!r}: {error}.") from error


def box_text(box: list[float] | np.ndarray) -> str:
    return ",".join(f"{round(value, 4):.12g}" for value in box)


def _cells(line: str) -> list[str]:
    line = line.rstrip(',; \t\r"').lstrip()
    if ";" in line:
        cells = line.split(";")
    elif "," not in line or (len(line.split()) >= 4 and not _SEPARATING_COMMA.search(line)):
        cells = line.split()  # between spaced values, a comma inside one is a decimal comma
    else:
        cells = line.split(",")
    return [cell.strip().strip('"') for cell in cells]


def _box(cells: list[str]) -> list[float]:
    if len(cells) != 4:
        raise ValueError(f"a box is four numbers, x,y,w,h, not {len(cells)}")
    return [_number(cell) for cell in cells]


def _number(cell: str) -> float:
    if _AMBIGUOUS.fullmatch(cell):
        raise ValueError(f"the comma in {cell!r} may mark thousands or decimals: use a point")
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        number = math.inf
    if abs(number) > LARGEST_NUMBER:  # false for NaN, which stands for no box
        raise ValueError(f"{cell[:40]!r} is not a usable number")
    return number
