"""The attention explorer: Fig. 5, live, with a memory that entries can be taken out of."""

from functools import lru_cache, partial

import ipywidgets as ui
import numpy as np

from dafa.boxes import Detections, overlap
from dafa.errors import UserError
from dafa.inference.postprocess import suppress
from dafa.inference.traces import FrameTrace
from dafa.inference.video import VideoRun
from dafa.viz.widgets.album import Album
from dafa.viz.widgets.attention_view import CARDS, Focus, draw_attention, is_global, name_detections
from dafa.viz.widgets.explorer import Explorer, View, menu, offer, player, slider
from dafa.viz.widgets.subject import HELD_VIDEOS, Subject, check_range, memory_video

FEWEST, MOST, LISTED_SCORE = 2, 8, 0.05  # of the detections to choose from
ALL_HEADS = -1


class AttentionExplorer(Explorer):
    """Controls: `video`, `frame`, `detection`, `stage`, `head`, and the buttons `remove`,
    `remove_half` and `restore`. `removed` holds rows of the run's memory.
    """

    title = "Attention explorer"

    def __init__(self, subject: Subject, video: int, frame: int | None) -> None:
        self._subject, self.video = subject, subject.menu(video)
        design, length = self._run.head.design, subject.videos[video].length
        if not design.global_stages and not design.local_stages:
            raise UserError("This model looks at one frame alone, so it has no attention to show.")
        frame = self._first_frame() if frame is None else frame
        check_range("frame", frame, length)
        self._album = lru_cache(2 * HELD_VIDEOS)(Album)
        self._trace = lru_cache(12)(self._trace_frame)
        self.removed: tuple[int, ...] = ()
        self._place, self._box = (video, frame), np.zeros(4)

        self.frame = slider("Frame", 0, length - 1, frame)
        self.detection = menu("Detection", [], width=280)
        stages = [stage.name for stage in self._trace(video, frame, ()).stages]
        self.stage = menu("Stage", stages, max(reversed(stages), key=is_global), 150)
        self.head = menu("Head", [], width=170)
        self.remove = [
            self.button(f"Entry {n + 1}", "Remove it from the memory", partial(self._remove, n))
            for n in range(CARDS)
        ]
        self.remove_half = self.button(
            "The top half of the attention",
            "Remove the most attended entries, until half the weight is gone",
            self._remove_half,
        )
        self.restore = self.button("Put all back", "Restore the whole memory", self._restore)
        removing = [ui.Label("Remove from the memory"), *self.remove, self.remove_half]
        super().__init__(
            [
                [self.video, player(self.frame, 400), self.frame],
                [self.detection, self.stage, self.head],
                *([[*removing, self.restore]] if design.global_stages else []),
            ],
            [self.video, self.frame, self.detection, self.stage, self.head],
        )

    def draw(self) -> View:
        position, run = self.video.value, self._run
        if position != self._place[0]:
            self.frame.max, self.removed = run.source.video.length - 1, ()
            self._box = np.zeros(4)
        frame = self.frame.value
        whole, now = self._trace(position, frame, ()), self._trace(position, frame, self.removed)
        listed = self._list_detections(whole, moved=(position, frame) != self._place)
        self._place = position, frame

        stage = next(stage for stage in now.stages if stage.name == self.stage.value)
        heads = [(f"{n + 1} of {len(stage.weights)}", n) for n in range(len(stage.weights))]
        offer(self.head, [("mean of all", ALL_HEADS), *heads], self.head.value)
        scores = {"whole": whole.class_scores}
        if run.head.design.global_stages:
            emptied = self._trace(position, frame, tuple(range(len(run.memory))))
            scores["emptied"] = emptied.class_scores
        if self.removed:
            scores["edited"] = now.class_scores
        head = None if self.head.value == ALL_HEADS else self.head.value
        self.focus = Focus(frame, listed, self.detection.value, stage, head, scores, self._gone)

        removable = len(self.focus.ranking) if is_global(stage.name) else 0
        for number, button in enumerate(self.remove):
            button.disabled = number >= removable
        self.remove_half.disabled, self.restore.disabled = not removable, not self.removed
        own, memory = self._album(run.source.video), self._album(memory_video(run))
        return draw_attention(self.focus, own, memory, self._subject.classes)

    @property
    def _run(self) -> VideoRun:
        return self._subject.run(self.video.value)

    @property
    def _gone(self) -> Detections:
        if not self.removed:
            return Detections.of()
        entries = self._run.memory[list(self.removed)]
        return Detections.of(entries.boxes, frames=entries.frames)

    def _first_frame(self) -> int:
        """The middle one of the degraded frames, where the memory matters most, or of them all."""
        video = self._run.source.video
        degraded = np.flatnonzero(np.any(list(video.degradations.values()), 0))
        return int(degraded[len(degraded) // 2]) if len(degraded) else video.length // 2

    def _trace_frame(self, position: int, frame: int, without: tuple[int, ...]) -> FrameTrace:
        return self._subject.run(position).trace(frame, without)

    def _list_detections(self, trace: FrameTrace, moved: bool) -> Detections:
        """Fill the menu, with one detection for each place. In a new frame, follow the object."""
        found = trace.detections.replace(tracks=trace.origins)
        rows = np.sort(suppress(found.boxes[None], found.scores[None, None])[2])[:MOST]
        listed = found[rows[(found.scores[rows] >= LISTED_SCORE) | (np.arange(len(rows)) < FEWEST)]]
        origins, chosen = listed.tracks.tolist(), self.detection.value
        if moved and origins:
            chosen = origins[(overlap(listed.boxes, self._box) * listed.scores).argmax()]
        names = name_detections(listed, self._subject.classes)
        offer(self.detection, list(zip(names, origins, strict=True)), chosen)
        if origins:
            self._box = listed.boxes[origins.index(self.detection.value)]
        return listed

    def _remove(self, rank: int) -> None:
        self._remove_keys(self.focus.ranking[rank : rank + 1])

    def _remove_half(self) -> None:
        running = self.focus.weights[self.focus.ranking].cumsum()
        self._remove_keys(self.focus.ranking[: np.searchsorted(running, running[-1] / 2) + 1])

    def _remove_keys(self, keys: np.ndarray) -> None:
        """A stage may have read only part of the memory, so find its keys by frame and box."""
        chosen, memory = self.focus.stage.keys[keys], self._run.memory
        same = (memory.boxes.numpy()[:, None] == chosen.boxes).all(-1)
        same &= memory.frames.numpy()[:, None] == chosen.frames
        new = [row for row in np.flatnonzero(same.any(1)).tolist() if row not in self.removed]
        self.removed = (*self.removed, *new)

    def _restore(self) -> None:
        self.removed = ()
