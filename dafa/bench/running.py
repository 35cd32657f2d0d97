"""Run benchmarks by name, and say what they ran on."""

import os
import platform
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any
from unittest.mock import patch

import torch

from dafa.bench.registry import BENCHMARKS
from dafa.bench.results import Result, Skipped, as_row
from dafa.bench.setup import Setup
from dafa.errors import UserError, check_choice
from dafa.hardware import DTYPES, Hardware

FORMAT_VERSION = 1
LIBRARIES = ("numpy", "pandas", "torch", "torchvision")


def bench(
    only: Sequence[str] = (),
    device: str = "auto",
    data: Path | None = None,
    tiny: bool = False,
    precision: str = "auto",
) -> dict[str, Any]:
    """What `dafa bench --json` prints."""
    for name in only:
        check_choice("benchmark", name, BENCHMARKS)
    if data and not data.is_dir():
        raise UserError(f"{data} is not a folder. docs/speed.md says what --data may hold.")
    check_choice("precision", precision, ["auto", *DTYPES])
    hardware = Hardware.choose(device, precision)
    rows, seconds = [], {}
    for name in dict.fromkeys(only or BENCHMARKS):
        print(f"Timing {name}: {BENCHMARKS[name]}", file=sys.stderr)
        start = perf_counter()
        # A cache of its own, so that the user's neither speeds the work up nor grows.
        with (
            TemporaryDirectory(prefix="dafa-bench-", ignore_cleanup_errors=True) as folder,
            patch.dict(os.environ, DAFA_CACHE=str(Path(folder, "cache"))),
        ):
            setup = Setup(Path(folder), hardware, tiny, data and data.resolve())
            rows += [as_row(name, result) for result in _results(name, setup)]
        seconds[name] = round(perf_counter() - start, 1)
    versions = {library: version(library) for library in LIBRARIES}
    return {
        "format": FORMAT_VERSION,
        "hardware": hardware.describe(),
        "device": hardware.device,
        "threads": torch.get_num_threads(),
        "precision": hardware.precision,
        "versions": {"python": platform.python_version()} | versions,
        "tiny": tiny,
        "seconds": seconds,
        "results": rows,
    }


def _results(name: str, setup: Setup) -> Iterator[Result]:
    try:
        yield from import_module(f"dafa.bench.{name}").run(setup)
    except ModuleNotFoundError as error:
        if (error.name or "dafa").partition(".")[0] == "dafa":
            raise
        yield Skipped(BENCHMARKS[name], f"{error.name} is not installed")
