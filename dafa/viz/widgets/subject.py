"""What an explorer looks at: a study's validation videos, or one run on a video of your own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import ipywidgets as ui

from dafa.data.dataset import Video
from dafa.errors import UserError
from dafa.experiments.study import Study
from dafa.experiments.variants import DAFA_G, Variant
from dafa.inference.video import VideoRun
from dafa.viz.widgets.explorer import menu

HELD_VIDEOS = 4


@dataclass(frozen=True, eq=False)
class Subject:
    """One method on some videos."""

    videos: Sequence[Video]
    classes: Sequence[str]
    run: Callable[[int], VideoRun]  # from a video's position

    @classmethod
    def of(
        cls,
        subject: Study | VideoRun,
        variant: Variant | None = None,
        classes: Sequence[str] | None = None,
    ) -> Self:
        if isinstance(subject, Study):
            runs = lru_cache(HELD_VIDEOS)(subject.runs(variant or DAFA_G))
            return cls(subject.val.videos, _names(classes or subject.classes, runs(0)), runs)
        if variant is not None:
            raise UserError("A run has its own model already. To choose a variant, pass a Study.")
        return cls([subject.source.video], _names(classes, subject), lambda _: subject)

    def menu(self, position: int) -> ui.Dropdown:
        check_range("video", position, len(self.videos))
        options = [(self._describe(video), row) for row, video in enumerate(self.videos)]
        return menu("Video", options, position, 280)

    def _describe(self, video: Video) -> str:
        names = ", ".join(self.classes[label] for label in dict.fromkeys(video.truth.labels))
        return f"{video.name}: {names}" if names else video.name


def memory_video(run: VideoRun) -> Video:
    """The video that a run's memory is filled from. For the control, it is another."""
    return (run.memory_source or run.source).video


def check_range(what: str, value: int, count: int) -> None:
    if value not in range(count):
        raise UserError(f"{what} must be a whole number from 0 to {count - 1}, not {value!r}.")


def _names(classes: Sequence[str] | None, run: VideoRun) -> Sequence[str]:
    count = run.head.size.classes
    if classes is None:
        return [f"class {label}" for label in range(count)]
    if len(classes) != count:
        raise UserError(f"The model has {count} classes, but {len(classes)} names were given.")
    return classes
