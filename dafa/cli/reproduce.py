"""`dafa reproduce`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dafa.experiments.profiles import PROFILES


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--profile", default="quick", help=f"{', '.join(PROFILES)} (default: quick)"
    )
    parser.add_argument(
        "--data", metavar="PATH", help="a real data set, in place of generated videos"
    )
    parser.add_argument(
        "--only", nargs="+", action="extend", default=[], metavar="NAME", help="such as table_5"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: reports/PROFILE")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA if present)")
    parser.add_argument(
        "-p",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "VALUE"),
        help="change a parameter of the profile; see docs/profiles.md",
    )


def run(args: Namespace) -> None:
    from dafa.workbook.reproduce import reproduce

    named = {name: getattr(args, name) for name in ("data", "device") if getattr(args, name)}
    folder = reproduce(args.profile, dict(args.p) | named, args.only, args.out)
    print(f"The report is in {folder}")
