"""A small labelled folder of generated videos, to try training on before you have your own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dafa.boxes import Detections
from dafa.data.classes import VID_CLASSES
from dafa.data.dataset import Video
from dafa.data.generator import generate


def write_example(
    folder: Path, videos: int, length: int, classes: Sequence[str] = ("dog", "car", "bird")
) -> Path:
    """YOLO labels, with a folder of frames for each video. Other classes become background."""
    numbers = {VID_CLASSES.index(name): number for number, name in enumerate(classes)}
    for video in generate("clip", videos, length, main_classes=classes).videos:
        images, labels = folder / "images" / video.name, folder / "labels" / video.name
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
        for frame, image in enumerate(video.source.read(range(length))):
            Image.fromarray(image).save(images / f"{frame:04d}.jpg", quality=95)
            truth = video.truth_at(frame)
            truth = truth[np.isin(truth.labels, list(numbers))]
            truth = truth.replace(labels=[numbers[label] for label in truth.labels])
            (labels / f"{frame:04d}.txt").write_text(yolo_text(video, truth), encoding="utf-8")
    (folder / "classes.txt").write_text("\n".join(classes) + "\n", encoding="utf-8")
    return folder


def yolo_text(video: Video, truth: Detections) -> str:
    """One frame's label file."""
    low, high = np.hsplit(truth.boxes / ([video.width, video.height] * 2), 2)
    rows = zip(truth.labels, np.hstack([(low + high) / 2, high - low]), strict=True)
    return "".join(f"{label} {x:.4f} {y:.4f} {w:.4f} {h:.4f}\n" for label, (x, y, w, h) in rows)
