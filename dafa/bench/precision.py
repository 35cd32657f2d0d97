"""How far reduced precision moves mAP, with the same trained weights on the same frames."""

from collections.abc import Iterator
from dataclasses import replace

from dafa.bench.results import Figure, Result, Skipped
from dafa.bench.setup import Setup
from dafa.boxes import Detections
from dafa.data.dataset import Dataset
from dafa.data.read import read_truth
from dafa.experiments.scoring import accuracy
from dafa.experiments.study import Study
from dafa.experiments.variants import DAFA_F, DAFA_G
from dafa.footage.comparing import Scorer, known_clips
from dafa.footage.defaults import DEFAULT_MODEL
from dafa.footage.detectors import PretrainedDetector
from dafa.footage.detr import DetrProposer
from dafa.inference.proposing import Proposer, StoredProposals
from dafa.inference.video import VideoRun
from dafa.models.proposals import Proposals

ALLOWED = 0.3  # points of mAP
CLIP_FRAMES = 25


def run(setup: Setup) -> Iterator[Result]:
    if setup.hardware.precision == "fp32" and not setup.tiny:
        yield Skipped("mAP in reduced precision", "it is not faster here, so it is not used")
        return
    yield from _trained_here(setup)
    if not setup.tiny and (clips := setup.real("video/val.json")):
        yield _pretrained(setup, read_truth(clips))
    else:
        yield Skipped("Change in `dafa detect`'s mAP", "it needs video/val.json in --data")


def _trained_here(setup: Setup) -> Iterator[Result]:
    reduced = setup.hardware
    settings = {"device": reduced.device} | setup.size({}, {"detector_steps": 2, "head_steps": 2})
    study, variants = Study(setup.size("quick", "smoke"), settings), (DAFA_G, DAFA_F)
    data = Dataset(study.classes, study.val.videos[: setup.size(None, 1)])
    scores = {}
    for hardware in (replace(reduced, precision="fp32"), reduced):
        proposer = Proposer(study.detector().model, hardware)
        sources = [
            StoredProposals(
                video, Proposals.join(list(proposer.stream(video, range(video.length))))
            )
            for video in data.videos
        ]
        for variant in variants:  # the heads too, as at the paper's size
            head, reading = study.head(variant).model, study.reading(variant)
            found = Detections.join(
                VideoRun(source, head, reading, (0, row), hardware).detections().replace(videos=row)
                for row, source in enumerate(sources)
            )
            scores[variant, hardware.precision] = float(accuracy(data, found)["map"][0])
    for variant in variants:
        full, less = scores[variant, "fp32"], scores[variant, reduced.precision]
        yield _change(variant.name, full, less, f"{reduced.precision}; `quick`, seed 0")


def _pretrained(setup: Setup, labelled: Dataset) -> Result:
    loaded, scores = DetrProposer.load(DEFAULT_MODEL, setup.hardware), []
    clips = known_clips(labelled, loaded.classes, frames=CLIP_FRAMES)
    for hardware in (replace(setup.hardware, precision="fp32"), setup.hardware):
        detector = PretrainedDetector(replace(loaded, hardware=hardware))
        found = [detector.runs(video).with_memory.detections() for video in clips.videos]
        scores.append(Scorer(clips, detector.classes).map(found).mean)
    data = f"the first {CLIP_FRAMES} frames of {len(clips.videos)} real clips"
    return _change("`dafa detect`", scores[0], scores[1], f"{setup.hardware.precision}; {data}")


def _change(model: str, full: float, reduced: float, how: str) -> Figure:
    note = f"{full:.2f} in fp32, {reduced:.2f} in {how}"
    return Figure(
        f"Change in {model}'s mAP", abs(reduced - full), "points", at_most=ALLOWED, note=note
    )
