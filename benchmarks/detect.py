"""What memory adds to the time of `dafa detect`: python benchmarks/detect.py VIDEO"""

import sys
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from dafa.data.footage import open_footage
from dafa.footage.defaults import DEFAULT_MODEL
from dafa.footage.detecting import detect
from dafa.footage.detectors import Detector, PretrainedDetector, load_detector
from dafa.footage.outputs import write_detections
from dafa.hardware import Hardware

REPEATS = 3


def main(path: Path) -> None:
    video, detector = open_footage(path), load_detector(DEFAULT_MODEL)
    assert isinstance(detector, PretrainedDetector)
    proposer = detector.proposer
    full = Hardware(proposer.hardware.device, "fp32")

    def whole(model: Detector = detector, live: bool = False) -> None:
        with TemporaryDirectory() as folder:
            stream = detect(path, model, live=live)
            write_detections(Path(folder, "out.csv"), stream, stream.video, stream.classes)

    jobs = {
        "bare detector": lambda: list(proposer.stream(video, range(video.length))),
        "with memory": whole,
        "--live": lambda: whole(live=True),
    }
    once = {
        "with memory, fp32": lambda: whole(
            replace(detector, proposer=replace(proposer, hardware=full))
        )
    }
    list(proposer.stream(video, range(min(3, video.length))))  # warm up
    seconds: dict[str, list[float]] = {}
    for name, job in [*jobs.items()] * REPEATS + [*once.items()]:
        start = perf_counter()
        job()
        seconds.setdefault(name, []).append(perf_counter() - start)

    print(
        f"{proposer.hardware.describe()}; {video.length} frames of {video.width} x {video.height}"
    )
    for name, times in seconds.items():
        ratio = median(times) / median(seconds["bare detector"])
        print(
            f"{name:<20}{video.length / median(times):5.1f} frames a second, {ratio:.2f}x the time"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
