"""How far reduced precision moves mAP, with the same trained weights on the same frames."""

from collections.abc import Iterator
from dataclasses import replace

from dafa.bench.results import Figure, Result, Skipped
from dafa.bench.setup import Setup
from dafa.boxes import Detections
from dafa.data.dataset import Dataset
from dafa.experiments.scoring import accuracy
from dafa.experiments.study import Study
from dafa.experiments.variants import DAFA_F, DAFA_G
from dafa.inference.proposing import Proposer, StoredProposals
from dafa.inference.video import VideoRun
from dafa.models.proposals import Proposals

ALLOWED = 0.3  # points of mAP


def run(setup: Setup) -> Iterator[Result]:
    reduced = setup.hardware
    if reduced.precision == "fp32" and not setup.tiny:
        yield Skipped("mAP in reduced precision", "it is not faster here, so it is not used")
        return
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
        note = f"{full:.2f} in fp32, {less:.2f} in {reduced.precision}; `quick`, seed 0"
        work = f"Change in {variant.name}'s mAP"
        yield Figure(work, abs(less - full), "points", at_most=ALLOWED, note=note)
