"""Generated videos with exact boxes and tracks, in the 30 classes of ImageNet VID."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np

from dafa.boxes import Detections
from dafa.data.classes import VID_CLASSES
from dafa.data.dataset import Dataset, Video
from dafa.data.rendering import SceneFrames
from dafa.data.scenes import DEGRADATIONS, HEIGHT, WIDTH, write_scene
from dafa.data.sprites import FAMILIES
from dafa.errors import check_choice


def generate(
    split: str,
    videos: int,
    length: int = 60,
    family: str = "twemoji",
    main_classes: Sequence[str] = VID_CLASSES,
) -> Dataset:
    """The first videos of an endless split. Splits of different names share no video.

    The main classes take turns, so that each is about equally common. Frames are drawn when read.
    """
    check_choice("sprite family", family, FAMILIES)
    made = []
    for number in range(videos):
        label = VID_CLASSES.index(main_classes[number % len(main_classes)])
        scene = write_scene((crc32(split.encode()), number), label, length, family)
        tracks = np.tile(np.arange(len(scene.actors)), length)
        truth = Detections.of(
            np.stack([actor.boxes for actor in scene.actors], 1).reshape(-1, 4),
            labels=np.array([actor.label for actor in scene.actors])[tracks],
            frames=np.arange(length).repeat(len(scene.actors)),
            tracks=tracks,
        )
        degraded = {kind: scene.kinds == position for position, kind in enumerate(DEGRADATIONS)}
        source, name = SceneFrames(scene), f"{split}_{number:04d}"
        made.append(Video(name, WIDTH, HEIGHT, length, source, truth, np.arange(length), degraded))
    return Dataset(VID_CLASSES, tuple(made))
