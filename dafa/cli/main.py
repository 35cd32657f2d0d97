"""The `dafa` command. Each subcommand's module adds its arguments, and imports the rest late."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper

from dafa.errors import UserError

COMMANDS = {
    "reproduce": "run the notebooks and write the report",
    "lab": "open the notebooks in JupyterLab",
    "detect": "detect objects in your own video",
    "train": "train a model on your own labelled videos or stills",
    "track": "follow one object through a video or a hyperspectral sequence",
    "evaluate": "score a file of predictions",
    "bench": "time the project's work on this machine",
    "baseline": "compare a quick report with the committed baseline, or renew that",
    "cache": "show or clear the cache of results",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    parser = argparse.ArgumentParser(prog="dafa", description="Learn, check and use DAFA.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:  # so that `dafa --help` imports none of them
            module = import_module(f"dafa.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    if isinstance(sys.stdout, TextIOWrapper):  # a class's name need not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return args.run(args) or 0
    except (UserError, OSError) as error:
        print(f"dafa: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("dafa: interrupted.", file=sys.stderr)
        return 130
