"""How long the command and the package take to start."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from dafa.bench.results import Figure, Result
from dafa.bench.setup import Setup

STARTS = {"`dafa --help`": ("-m", "dafa", "--help"), "`import dafa`": ("-c", "import dafa")}


def python(*arguments: object) -> str:
    """Run a new interpreter, and return what it prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run(setup: Setup) -> Iterator[Result]:
    jobs = {work: partial(python, *arguments) for work, arguments in STARTS.items()}
    for work, seconds in setup.time(jobs).items():
        yield Figure(work, seconds, "s", at_most=0.3, note="with Python's own start")
