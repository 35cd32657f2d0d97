"""Training the `quick` profile's detector and heads, through a study."""

from collections.abc import Iterator
from functools import partial
from itertools import count

from dafa.bench.results import SCALE, Figure, Result
from dafa.bench.setup import Job, Setup
from dafa.experiments.study import Study
from dafa.experiments.variants import DAFA_G

NOTE = "the `quick` profile's model"


def untrained_study(setup: Setup, **settings: object) -> Study:
    """The `quick` profile's model on a few videos. Random weights need no download."""
    little = {
        "weights": "random",
        "device": setup.hardware.device,
        "precision": setup.hardware.precision,
        "detector_videos": 8,
        "head_videos": 4,
        "val_videos": 4,
        "detector_steps": 1,
        "head_steps": 1,
    }
    small = setup.size({}, {"short_side": 32, "long_side": 48, "head_videos": 1})
    return Study("quick", little | small | settings)


def run(setup: Setup) -> Iterator[Result]:
    seeds = count(1)  # a new one each time, or the cache would answer

    def detector(steps: int, scale: int) -> Job:
        settings = {"detector_steps": steps * scale}
        return lambda: untrained_study(setup, seed=next(seeds), **settings).detector()

    def head(steps: int, scale: int) -> Job:
        study = untrained_study(setup, head_steps=steps * scale)
        return lambda: study.head(DAFA_G, next(seeds))

    for what, prepare, steps in (
        ("the detector", detector, setup.size(3, 1)),
        ("DAFA_G's head", head, setup.size(15, 1)),
    ):
        note = f"{NOTE}, with building and storing it"
        whole = setup.growth(
            f"Training {what}", f"{steps} steps", partial(prepare, steps), note=note
        )
        yield whole
        step = (whole.large_seconds - whole.seconds) / (steps * (SCALE - 1))
        yield Figure(f"A training step of {what}", 1000 * step, "ms", note=NOTE)
