"""`dafa lab`."""

import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from pathlib import Path

from dafa.cli.options import add_parameters


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path("dafa-notebooks"),
        metavar="DIR",
        help="where your copies live; none is ever overwritten (default: dafa-notebooks)",
    )
    parser.add_argument("--no-solutions", action="store_true", help="leave them out, for a class")
    parser.add_argument("--copy-only", action="store_true", help="do not open JupyterLab")
    parser.add_argument("--profile", help="the profile that new copies use (default: quick)")
    add_parameters(parser, "a setting for new copies, such as -p seeds 3")
    parser.add_argument(
        "--prepare", action="store_true", help="first run every lesson once, to fill the cache"
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument(
        "--jupyter",
        nargs=REMAINDER,
        default=[],
        help="pass all that follows to JupyterLab, as in --jupyter --port 9000",
    )


def run(args: Namespace) -> None:
    from dafa.workbook import lab

    parameters = lab.choose_parameters(args.profile, dict(args.p))
    print(lab.copy_notebooks(args.folder, not args.no_solutions, parameters), file=sys.stderr)
    if args.prepare:
        lab.prepare(parameters)
    if not args.copy_only:
        lab.open_lab(args.folder, ["--no-browser"] * args.no_browser + args.jupyter)
