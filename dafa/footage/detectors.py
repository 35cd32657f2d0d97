"""The two kinds of model that `dafa detect` runs. Both give a `VideoRun` for a video."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from dafa.data.dataset import Video
from dafa.errors import UserError
from dafa.experiments.model_file import TrainedModel, load_model
from dafa.footage.detr import DetrProposer
from dafa.footage.scenes import Scenes
from dafa.footage.vote import SINGLE_FRAME, LikelyObjects, Vote, VoteSettings
from dafa.hardware import Hardware
from dafa.inference.proposing import AnyProposer, LiveProposals, ProposalSource, StoredProposals
from dafa.inference.reading import Reading
from dafa.inference.video import VideoRun
from dafa.models.design import HeadSize
from dafa.models.proposals import Proposals
from dafa.progress import progress


@dataclass(frozen=True, eq=False)
class Runs:
    """One video with and without memory. The two share their proposals."""

    with_memory: VideoRun
    single_frame: VideoRun


@dataclass(frozen=True, eq=False)
class PretrainedDetector:
    """A frozen DETR, with DAMM and a vote on top."""

    proposer: DetrProposer
    settings: VoteSettings = field(default_factory=VoteSettings)
    reading: Reading = field(default_factory=lambda: Reading(capacity=4))  # 100 entries

    @property
    def classes(self) -> tuple[str, ...]:
        return self.proposer.classes

    def runs(self, video: Video, *, store: bool = False) -> Runs:
        """With `store`, every frame is proposed now and kept, so that reruns cost little."""
        proposer, scenes = self.proposer, Scenes(video)
        source = _source(replace(video, source=scenes), proposer, store)
        size = HeadSize(len(self.classes), proposer.classifier.in_features, 1, proposer.queries)
        vote = Vote(proposer.classifier, scenes, size, settings=self.settings)
        run = VideoRun(
            source,
            vote,
            self.reading,
            hardware=Hardware(proposer.hardware.device, "fp32"),
            memory_source=LikelyObjects(source, self.settings.key_objectness),
        )
        return Runs(run, replace(run, head=replace(vote, design=SINGLE_FRAME)))


@dataclass(frozen=True, eq=False)
class TrainedDetector:
    """A model that `dafa train` made."""

    model: TrainedModel

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.classes

    def runs(self, video: Video, *, store: bool = False) -> Runs:
        model = self.model
        hardware = model.proposer.hardware.for_heads(model.head.size.dim)
        source = _source(video, model.proposer, store)
        run = VideoRun(source, model.head, model.reading, hardware=hardware)
        return Runs(run, replace(run, head=model.single_frame_head))


Detector = PretrainedDetector | TrainedDetector


def load_detector(model: str | Path, device: str = "auto") -> Detector:
    """A file from `dafa train`, a folder that holds a DETR, or a DETR's name on the hub."""
    path, hardware = Path(model), Hardware.choose(device)
    if path.is_file():
        return TrainedDetector(load_model(path, hardware))
    if not path.exists() and (path.suffix == ".safetensors" or path.is_absolute()):
        raise UserError(f"The model {path} does not exist.")
    return PretrainedDetector(DetrProposer.load(model, hardware))


def _source(video: Video, proposer: AnyProposer, store: bool) -> ProposalSource:
    if not store:
        return LiveProposals(video, proposer)
    parts = progress(proposer.stream(video, range(video.length)), video.name, video.length)
    return StoredProposals(video, Proposals.join(list(parts)))
