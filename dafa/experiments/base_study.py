"""What both papers' studies start from: a profile, the hardware that it asks for, and a cache."""

from collections.abc import Mapping
from typing import Any

from dafa.experiments.cache import Cache
from dafa.experiments.profiles import Profile, load_profile
from dafa.hardware import Hardware


class BaseStudy:
    def __init__(
        self, profile: str | Profile, settings: Mapping[str, Any] | None, cache: Cache | None
    ) -> None:
        self.profile = load_profile(profile, settings) if isinstance(profile, str) else profile
        self.hardware = Hardware.choose(self.profile.device, self.profile.precision)
        self.cache = cache or Cache()

    def _seed(self, seed: int | None) -> int:
        return self.profile.seed if seed is None else seed
