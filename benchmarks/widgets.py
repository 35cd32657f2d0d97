"""Time from a control's change to its picture being ready, with 900 entries in memory.

    python benchmarks/widgets.py

It trains a small model the first time. docs/widgets.md has the method and the latest figures.
"""

from collections.abc import Iterable, Iterator
from time import perf_counter, process_time

import ipywidgets as ui
import numpy as np
import pandas as pd

from dafa.experiments.study import Study
from dafa.experiments.variants import DAFA_F, DAFA_G
from dafa.viz.explorers import attention_explorer, damm_steps, memory_explorer, results_browser
from dafa.viz.widgets.explorer import Explorer

ENTRIES = 900
PAPER_SIZES = {"proposals": 300, "video_length": 30}  # 75 of a frame's 300 go to the memory
Moves = tuple[Explorer, str, ui.Widget, Iterable[object]]  # None as a value presses a button


def moves(study: Study) -> Iterator[Moves]:
    """Every control of every explorer. No value is visited twice unless the name says so."""
    run, videos = study.runs(DAFA_G)(0), range(1, len(study.val.videos))
    assert len(run.memory) == ENTRIES, f"The memory holds {len(run.memory)} entries."
    frames = range(run.source.video.length)

    memory = memory_explorer(study, capacity=ENTRIES)
    yield memory, "update, with both memories full", memory.update, range(24, 11, -1)
    yield memory, "policy", memory.right, ["random", "score", "object"]
    yield memory, "capacity", memory.capacity, [899, 898, ENTRIES + 1]
    memory.capacity.value, memory.right.value = ENTRIES, "fifo"
    yield memory, "policy, seen before", memory.right, ["random", "score", "fifo"]
    yield memory, "video", memory.video, videos

    attention = attention_explorer(study, frame=frames[-1])
    yield attention, "frame", attention.frame, frames[:-1]
    yield attention, "head", attention.head, range(study.profile.heads)
    yield attention, "stage", attention.stage, ["global 1", "global 2"]
    yield attention, "remove an entry", attention.remove[0], [None] * 10
    yield attention, "video", attention.video, videos
    full = attention_explorer(study, frame=frames[-1], variant=DAFA_F.but(capacity=12))
    yield full, "frame, with DAFA_F's local stages", full.frame, frames[:-1]

    steps = damm_steps(run.memory_trace.features, ENTRIES)
    yield steps, "points chosen", steps.step, range(30, ENTRIES + 1, 30)

    results = results_browser(study)
    yield results, "threshold", results.threshold, [0.1, 0.05, 0.04, 0.03]
    yield results, "frame", results.frame, frames[::-1]
    yield results, "video", results.video, videos


def measure(explorer: Explorer, control: ui.Widget, values: Iterable[object]) -> np.ndarray:
    """(changes, 2): milliseconds on the clock, and of the processor's time."""
    times = []
    for value in values:
        start = np.array([perf_counter(), process_time()])
        if value is None:
            control.click()
        else:
            control.value = value
        times.append(np.array([perf_counter(), process_time()]) - start)
        assert not explorer.error, explorer.error
    return 1000 * np.array(times)


def main() -> None:
    study = Study("smoke", PAPER_SIZES)
    times: dict[str, dict[str, np.ndarray]] = {}
    for explorer, name, control, values in moves(study):
        times.setdefault(explorer.title, {})[name] = measure(explorer, control, values)
    rows = {
        (title, name): [len(taken), *np.median(taken, 0), taken[:, 0].max()]
        for title, controls in times.items()
        for name, taken in (controls | {"all": np.concatenate(list(controls.values()))}).items()
    }
    columns = ["changes", "median ms", "median CPU ms", "slowest ms"]
    print(study.hardware.describe())
    print(pd.DataFrame(rows, columns).T.round().astype(int).to_string())


if __name__ == "__main__":
    main()
