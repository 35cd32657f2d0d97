"""What a report says, as plain sections that can be written out as Markdown or HTML."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dafa.experiments.paper import TITLES
from dafa.workbook import bae_net
from dafa.workbook.contents import BAE_NET, DAFA, PAPERS, TARGETS
from dafa.workbook.records import read_records
from dafa.workbook.report import widen

METRIC_TITLES = {"map": "mAP", "time_ms": "ms a frame", "corloc": "mean"}
METRIC_TITLES |= {"auc": "AUC", "dp20": "DP@20", "auc_gain": "gain"}
BEYOND = {
    "memory_size": "Accuracy against the size of the memory",
    "breakdown": "Accuracy by degradation and by motion speed",
    "explanations": "The paper's two explanations, tested directly",
}
FIGURES = {
    1: "What FIFO and DAMM keep",
    2: "The framework",
    3: "Four methods on hard frames",
    4: "How DAFA fails",
    5: "What the detections attended to",
}
NOTES = {
    "table_1": "Ticks are derived from each variant's definition. The paper ticks MAMBA as local "
    "here but not in Table 2; ours has no local stage.",
    "table_2": "The baselines are our compositions of DAFA's own parts, not their authors' code; "
    "docs/departures.md says what each includes. The X101 rows use the backbone in their setting.",
    "table_3": "Keys are counted on the running models and summed over stages. The paper sums them "
    "too, except for DAFA_G, where it prints the memory's entries.",
    "table_5": "Row a has the depth of row d and is trained as long on the same frames, but each "
    "proposal reads only itself. The control is row d reading another video's memory.",
    "table_7": "The number is N_ref, the reference frames in a training sample. MANAGE is DAMM.",
    "table_8": "Rows are named for the paper's sizes; each setting gives ours.",
    "figure_1": "Both memories were offered the same proposals of one video, in the same order.",
    "figure_2": "The shapes are read from the running models.",
    "figure_3": "These are the frames where DAFA_F gains most on the single frame: its best cases.",
    "figure_4": "Found by rule in the first 30 videos, and shown where each is commonest.",
    "figure_5": "These are the frames where DAFA_G gains most on the single frame: its best cases. "
    "Where the data records degradations, they are chosen among the degraded frames.",
    "memory_size": "DAFA_G's head, with each policy and capacity, in frames' worth of proposals.",
    "explanations": "A look is one object under one degradation. Rare looks appear in at most a "
    "tenth of the sampled frames. The copies are of one frame's entries, added to a FIFO memory.",
}


@dataclass(frozen=True, eq=False)
class Section:
    name: str
    title: str
    text: tuple[str, ...] = ()  # paragraphs of plain text
    table: pd.DataFrame | None = None  # of text, with its row names as the first column
    picture: str = ""  # a file in the report's folder
    csv: str = ""
    notebook: str = ""


@dataclass(frozen=True, eq=False)
class Part:
    """One paper's share of a report."""

    paper: str
    title: str
    introduction: tuple[str, ...]
    sections: tuple[Section, ...]


def parts(folder: Path) -> Iterator[Part]:
    """One for each paper that has been run into the folder, described by its own run."""
    introductions = {DAFA: _introduction, BAE_NET: bae_net.introduction}
    titles = {DAFA: _titles(), BAE_NET: bae_net.TITLES}
    for paper, run in read_records(folder).items():
        yield Part(
            paper,
            f"{PAPERS[paper]} rerun: the {run['profile']} profile",
            (*introductions[paper](run), _provenance(run)),
            tuple(_sections(folder, titles[paper])),
        )


def _introduction(run: Mapping[str, Any]) -> tuple[str, ...]:
    parameters = run["parameters"]
    if parameters["data"]:
        data = f"Measured numbers come from the data set {Path(parameters['data']).name}."
    else:
        data = (
            "Measured numbers come from generated videos, whose training and validation sets share "
            "each class's artwork (Twemoji, CC BY 4.0; OpenMoji, CC BY-SA 4.0, for Table 9). "
            "A verdict on generated videos is no verdict on ImageNet VID."
        )
    reseeded = (
        "Each seed retrains the whole model."
        if parameters["end_to_end"]
        else "A seed retrains the head and redraws the frames that fill the memory; the detector "
        "is trained once and is not reseeded, so its variation is not covered."
    )
    return (
        f"{data} Paper numbers are quoted from Roh and Chung (2022), on ImageNet VID and "
        "YouTube-Objects. Compare the order of rows and the gaps between them, not the levels.",
        f"Intervals are 95%, over seeds and validation videos. {reseeded} Seeds: "
        f"{len(run['seeds']['tables'])}, and {len(run['seeds']['table_5'])} for Table 5. "
        "With one seed, an interval covers the videos alone.",
    )


def _provenance(run: Mapping[str, Any]) -> str:
    parameters = run["parameters"]
    changed = ", ".join(f"{name} {Path(str(parameters[name])).name}" for name in run["changed"])
    return f"Run on {run['hardware']}." + (f" Changed parameters: {changed}." if changed else "")


def _titles() -> dict[str, str]:
    titles = {"claims": "Claims"}
    titles |= {f"table_{n}": f"Table {n}. {title}" for n, title in TITLES.items()}
    return titles | {f"figure_{n}": f"Fig. {n}. {title}" for n, title in FIGURES.items()} | BEYOND


def _sections(folder: Path, titles: Mapping[str, str]) -> Iterator[Section]:
    """One for each of these results that is in the folder."""
    notebooks = {name: f"notebooks/{t.notebook.name}" for t in TARGETS for name in t.results}
    notes = NOTES | bae_net.NOTES
    for name, title in titles.items():
        csv, picture, notebook = (
            file if (folder / file).exists() else ""
            for file in (f"{name}.csv", f"{name}.png", notebooks[name])
        )
        text, table = [notes[name]] if name in notes else [], None
        if csv:
            lines = pd.read_csv(folder / csv, dtype={"row": str})
            text, table = _claims(lines, text) if "claim" in lines else _table(name, lines, text)
        if csv or picture:
            yield Section(name.replace("/", "_"), title, tuple(text), table, picture, csv, notebook)


def _claims(claims: pd.DataFrame, notes: list[str]) -> tuple[list[str], pd.DataFrame]:
    tally = ", ".join(f"{count} {name}" for name, count in claims.verdict.value_counts().items())
    text = [
        f"{len(claims)} claims: {tally}.",
        "An effect is paired: both methods see the same seeds and videos. It is reproduced if its "
        "interval excludes zero on the paper's side, contradicted if on the other, and otherwise "
        "inconclusive. A claim of no real difference needs the interval within 1 point. With "
        "fewer than three seeds nothing is judged. No correction is made for testing many claims, "
        "so about one in twenty with no true effect will still get a verdict.",
        *notes,
    ]

    def signed(column: str, digits: int = 2) -> pd.Series:
        return claims[column].map(lambda value: "" if pd.isna(value) else f"{value:+.{digits}f}")

    table = claims[["claim", "verdict"]].assign(
        paper=signed("paper_effect", 1),
        measured=signed("measured_effect"),
        interval=(signed("low") + " to " + signed("high")).replace(" to ", ""),
        source=claims.source,
    )
    return text, table


def _table(name: str, lines: pd.DataFrame, text: list[str]) -> tuple[list[str], pd.DataFrame]:
    if name == "table_2":
        text = [*text, *_below_single_frame(lines[lines.metric == "map"])]
    hidden = {"table_2": ("local", "global"), "breakdown": ("class/",)}.get(name, ())
    lines = lines[~lines.metric.str.startswith(hidden)]
    if name == "bae_net/attributes":
        lines = lines.assign(low=None)  # too wide with its intervals, which the CSV file has
    titles = {m: m.removeprefix("corloc_").replace("_", " ") for m in lines.metric} | METRIC_TITLES
    if data := lines.data.dropna().unique().tolist():
        text = [*text, f"Data: {', '.join(data)}."]
    wide = widen(lines, titles)
    if wide.columns.name:
        text = [*text, "The paper's values are in square brackets."]
    return text, wide.fillna("").rename_axis(index="row", columns=None).reset_index()


def _below_single_frame(lines: pd.DataFrame) -> Iterator[str]:
    scores = lines.set_index("row").measured.dropna()
    for row, score in scores.items():
        floor = scores.get("Faster R-CNN X101" if str(row).endswith("X101") else "Faster R-CNN")
        if floor is not None and score < floor:
            yield (
                f"{row} scores {floor - score:.1f} below the single-frame model on its backbone. "
                "docs/departures.md gives the causes known for each baseline."
            )
