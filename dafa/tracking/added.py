"""Result files of other trackers: FOLDER/<tracker>/<sequence>.txt, one box a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dafa.data.files import refuse_missing, refuse_repeats
from dafa.errors import UserError
from dafa.tracking.cases import COLOUR, FALSE_COLOUR, SPECTRAL, Case, camera_of
from dafa.tracking.comparing import files_by_stem
from dafa.tracking.reading import read_boxes, subfolders
from dafa.tracking.variants import ABLATIONS, BAE_NET, BASELINES

LAYOUT = "Results are FOLDER/<tracker>/<sequence>.txt, with one x,y,w,h line a frame."
_OURS = {variant.name for variant in (BAE_NET, *BASELINES, *ABLATIONS)}


@dataclass(frozen=True, eq=False)
class Added:
    """A tracker that was run elsewhere. It stands wherever a variant can be scored."""

    name: str
    view: str  # whose truth its boxes are scored against
    boxes: tuple[np.ndarray, ...]  # (N, 4) for each test sequence
    seeded = False


def read_added(folder: Path, cases: Sequence[Case]) -> tuple[Added, ...]:
    """One for each subfolder. A name that ends in "colour" or "false colour" says what it saw."""
    if not folder.is_dir() or not (trackers := subfolders(folder)):
        raise UserError(f"{folder} holds no tracker's folder. {LAYOUT}")
    added = tuple(_read(tracker, cases) for tracker in trackers)
    refuse_repeats(folder, "trackers' names", (tracker.name for tracker in added))
    return added


def _read(folder: Path, cases: Sequence[Case]) -> Added:
    name, view = _name_and_view(folder.name)
    if any(view not in case.views for case in cases):
        raise UserError(f"{folder} is named for {view} videos, which the data does not have.")
    files = files_by_stem(folder)
    # In HOT's later layout a sequence's name starts with its camera, which a file may leave out.
    files = {f"{camera_of(cases[0].name)}-{stem}": file for stem, file in files.items()} | files
    refuse_missing(folder, [folder / f"{c.name}.txt" for c in cases if c.name not in files], LAYOUT)
    boxes = []
    for case in cases:
        file = files[case.name]
        found, frames = read_boxes(file), len(case.views[view].frames)
        if len(found) not in (frames, case.lengths[view]):
            raise UserError(
                f"{file} has {len(found)} boxes, but {case.name} has {case.lengths[view]} frames."
            )
        boxes.append(found[:frames])
    return Added(f"{name} (added)" if name in _OURS else name, view, tuple(boxes))


def _name_and_view(folder: str) -> tuple[str, str]:
    """Spelt as the report's rows are, so that ECO_false-color fills "ECO false colour"."""
    plain = folder.lower().replace("_", " ").replace("-", " ")
    for view in (FALSE_COLOUR, COLOUR):
        for ending in (f" {view}", f" {view.replace('colour', 'color')}"):
            if plain.endswith(ending):
                return f"{folder[: -len(ending)]} {view}", view
    return folder, SPECTRAL
