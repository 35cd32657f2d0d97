"""Profiles: one code path at several sizes. Every parameter is validated here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from dafa.errors import UserError, check_choice, check_device
lazy from dafa.detector import ARCHITECTURES, ProposerSettings
lazy from dafa.head import HeadSize


@dataclass(frozen=True)
class Profile:
    """The defaults are `quick`'s. docs/reports.md describes each parameter."""

    name: str = "quick"

    # Data
    data: str = ""
    youtube_objects: str = ""
    stills: bool = True
    split: str = "val"
    video_length: int = 0
    change: float = 1.0
    frozen: float = 0.0
    detector_videos: int = 4800
    head_videos: int = 420
    val_videos: int = 90
    unseen_videos: int = 30
    side_videos: int = 30
    map_videos: int = 15
    scored_frames: int = 6
    most_sampled: int = 50

    # Model
    backbone: str = "resnet18"
    large_backbone: str = "resnext50"
    weights: str = "hub"
    conv5: bool = False
    trained_blocks: int = 2
    short_side: int = 112
    long_side: int = 176
    rpn_channels: int = 128
    proposals: int = 32
    pool: int = 3
    dim: int = 128
    heads: int = 4
    window: int = 7

    # Training on cached proposals
    detector_steps: int = 1200
    detector_rate: float = 0.002
    head_steps: int = 600
    head_rate: float = 0.004
    large_share: float = 0.4

    # Training end to end
    end_to_end: bool = False
    steps: int = 120_000
    rate: float = 0.001
    batch: int = 4
    processes: int = 0
    checkpoint_every: int = 2000
    models: str = "reports/models"

    # BAE-Net
    camera: str = "VIS"
    sequence_length: int = 16
    sequence_height: int = 128
    sequence_width: int = 192
    noise_bands: int = 0
    likeness: float = 0.0
    train_sequences: int = 8
    test_sequences: int = 6
    table_sequences: int = 0
    side_sequences: int = 2
    dealt_seeds: int = 0
    attention_steps: int = 60
    tracker_size: str = "lean"
    results: str = ""

    # The run
    seed: int = 0
    seeds: int = 1
    table_5_seeds: int = 3
    table_7_seeds: int = 1
    detectors: int = 1
    timed_size: str = "paper"
    rows: str = ""
    policy_file: str = ""
    device: str = "auto"
    precision: str = "auto"

    def proposer_settings(self, classes: int, large: bool = False) -> ProposerSettings:
        shared = {f.name: getattr(self, f.name) for f in fields(ProposerSettings)[1:]}
        backbone = self.large_backbone if large else self.backbone
        return replace(ProposerSettings(classes, **shared), backbone=backbone)

    def head_size(self, classes: int) -> HeadSize:
        return HeadSize(classes, self.dim, self.heads, self.proposals)

    def scaled_window(self, paper_window: int) -> int:
        """The odd number nearest to the same proportion of this profile's window."""
        return 2 * int(paper_window * self.window / 25 / 2) + 1

    def seeds_for(self, table: int | None = None) -> range:
        """The two tables that set DAMM against FIFO may have more."""
        more = {5: self.table_5_seeds, 7: self.table_7_seeds}.get(table or 0, 0)
        return range(self.seed, self.seed + max(self.seeds, more))

    @property
    def tracking_seeds(self) -> range:
        """Dealt seeds take turns on the sequences. Otherwise each seed tracks them all."""
        return range(self.seed, self.seed + (self.dealt_seeds or self.seeds))

    def at_timed_size(self) -> Profile:
        """With the model of the size at which frames are timed."""
        return replace(self, **_PAPER_MODEL) if self.timed_size == "paper" else self

    @property
    def chosen_rows(self) -> list[str]:
        return [row.strip() for row in self.rows.split(",") if row.strip()]


_QUICK = Profile()
# Written out, and not read from `ProposerSettings`, so that a mistake need not wait for PyTorch.
_PAPER_MODEL: dict[str, Any] = {
    **{"backbone": "resnet101", "large_backbone": "resnext101", "conv5": True, "trained_blocks": 0},
    **{"short_side": 600, "long_side": 1000, "rpn_channels": 1024, "proposals": 300, "pool": 7},
    **{"dim": 1024, "heads": 16, "window": 25},
}
PROFILES = {
    "smoke": replace(
        _QUICK,
        name="smoke",
        video_length=16,
        detector_videos=120,
        head_videos=12,
        val_videos=4,
        unseen_videos=3,
        side_videos=4,
        map_videos=2,
        table_5_seeds=1,
        timed_size="own",
        window=3,
        detector_steps=100,
        head_steps=10,
        large_share=0.05,
        sequence_length=4,
        train_sequences=2,
        test_sequences=3,
        side_sequences=1,
        attention_steps=3,
        tracker_size="tiny",
    ),
    "quick": _QUICK,
    "laptop": replace(
        _QUICK,
        name="laptop",
        val_videos=360,
        unseen_videos=100,
        side_videos=150,
        map_videos=60,
        seeds=3,
        table_5_seeds=6,
        table_7_seeds=6,
        detectors=3,
        train_sequences=16,
        test_sequences=384,
        table_sequences=48,
        side_sequences=24,
        dealt_seeds=12,
        attention_steps=120,
    ),
    "paper": replace(
        _QUICK,
        name="paper",
        **_PAPER_MODEL,
        end_to_end=True,
        detector_videos=0,
        val_videos=0,
        unseen_videos=0,
        most_sampled=0,
        table_5_seeds=1,
        sequence_length=0,
        train_sequences=0,
        test_sequences=0,
        side_sequences=0,
        attention_steps=2000,
        tracker_size="full",
    ),
}
PARAMETERS = {field.name: field.type for field in fields(Profile) if field.name != "name"}
REAL_FRAME_SIZE = {"short_side": 192, "long_side": 320}  # the small profiles', on real footage
SHARED_PARAMETERS = ("data", "split", "weights", "seed", "seeds", "device", "precision")
TRACKING_PARAMETERS = (
    *("camera", "sequence_length", "sequence_height", "sequence_width", "noise_bands"),
    *("likeness", "train_sequences", "test_sequences", "table_sequences", "side_sequences"),
    *("dealt_seeds", "attention_steps", "tracker_size", "results"),
)

_PATHS = ("data", "youtube_objects", "policy_file", "results")
_ALL_IF_ZERO = (
    *("detector_videos", "val_videos", "unseen_videos"),
    *("sequence_length", "train_sequences", "test_sequences"),
)
_MAY_BE_ZERO = (
    *("seed", "trained_blocks", "processes", "noise_bands", "video_length", "change", "frozen"),
    *("scored_frames", "most_sampled", "detectors", "likeness", *_ALL_IF_ZERO),
    *("table_sequences", "side_sequences", "dealt_seeds"),
)
_CHOICES = {
    "split": ("val", "dev"),
    "timed_size": ("paper", "own"),
    "camera": ("VIS", "NIR", "RedNIR"),
    "tracker_size": ("tiny", "lean", "small", "full"),
    "precision": ("auto", "fp32", "bf16", "fp16", "int8"),
}
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def load_profile(name: str = "quick", settings: Mapping[str, Any] | None = None) -> Profile:
    """A named profile with some parameters changed. Values may be text, as on a command line."""
    check_choice("profile", name, PROFILES)
    changes = {key: _parse(key, value) for key, value in (settings or {}).items()}
    base = PROFILES[name]
    if changes.get("data"):
        changes = {"scored_frames": 0} | ({} if base.end_to_end else REAL_FRAME_SIZE) | changes
    profile = replace(base, **changes)
    _check_together(profile)
    return profile


def _parse(name: str, value: Any) -> Any:
    check_choice("parameter", name, sorted(PARAMETERS))
    kind, text = PARAMETERS[name], str(value)
    if kind is bool:
        check_choice(f"value of {name}", text.lower(), _TRUTH)
        return _TRUTH[text.lower()]
    if kind in (int, float):
        return _parse_number(name, text, int if kind is int else float)
    if name in _CHOICES:
        check_choice(name, text, _CHOICES[name])
    if name.endswith("backbone"):
        check_choice(name, text, ARCHITECTURES)
    if name == "device":
        check_device(text)
    if (name in _PATHS and text) or (name == "weights" and text not in ("hub", "random")):
        return str(_existing(name, Path(text).expanduser()))
    return text


def _parse_number(name: str, text: str, kind: type) -> float:
    try:
        number = kind(text)
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise UserError(f"{name} must be {wanted}, not {text!r}.") from None
    if not math.isfinite(number) or number < 0 or (number == 0 and name not in _MAY_BE_ZERO):
        least = "0 or more" if name in _MAY_BE_ZERO else "above 0"
        raise UserError(f"{name} must be {least}, not {text}.")
    return number


def _existing(name: str, path: Path) -> Path:
    if path.exists():
        return path.resolve()
    folder = next(parent for parent in path.absolute().parents if parent.is_dir())
    nearby = sorted(child.name for child in folder.iterdir() if not child.name.startswith("."))
    choices = " (or use hub or random)" if name == "weights" else ""
    held = ", ".join(nearby[:30]) or "nothing"
    raise UserError(f"{name}: {path} does not exist{choices}. {folder} holds: {held}.")


def _check_together(profile: Profile) -> None:
    if profile.name == "paper" and not profile.data:
        raise UserError(
            "The paper profile needs --data PATH: for DAFA, an ILSVRC2015 folder with Data/ and "
            "Annotations/; for BAE-Net, a folder of the HOT benchmark."
        )
    if profile.dim % profile.heads:
        raise UserError(f"dim ({profile.dim}) must be a multiple of heads ({profile.heads}).")
    if profile.window % 2 == 0:
        raise UserError(f"window must be an odd number of frames, not {profile.window}.")
    if profile.processes and profile.batch % profile.processes:
        raise UserError(f"batch ({profile.batch}) must be a multiple of processes.")
    if profile.trained_blocks > 4:
        raise UserError("trained_blocks is at most 4; 0 trains every stage after the first.")
    if profile.data and profile.split != "val":
        raise UserError("Only generated videos have a dev split; with data, split must be val.")
    if profile.frozen > 1:
        raise UserError(f"frozen is a share of the frames, at most 1, not {profile.frozen}.")
    if profile.data and (profile.change, profile.frozen) != (Profile.change, Profile.frozen):
        raise UserError("change and frozen shape generated videos, so they do not go with data.")
    if profile.data and (profile.likeness or profile.noise_bands):
        raise UserError("likeness and noise_bands shape simulations, so they do not go with data.")
    if profile.sequence_length == 1:
        raise UserError("sequence_length must be 2 or more, since the first box is given.")
    if profile.camera != Profile.camera and not profile.data:
        raise UserError("camera chooses among a HOT folder's sequences, so it needs data.")
    for name in _ALL_IF_ZERO:
        if not profile.data and not getattr(profile, name):
            raise UserError(f"{name} may be 0, meaning all, only with data.")
