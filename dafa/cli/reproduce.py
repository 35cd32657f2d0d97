"""`dafa reproduce`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dafa.cli.options import add_parameters, profile_settings
from dafa.experiments.profiles import PROFILES


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--profile", default="quick", help=f"{', '.join(PROFILES)} (default: quick)"
    )
    parser.add_argument(
        "--data",
        metavar="PATH",
        help="real data: labelled videos run DAFA alone, and a HOT folder BAE-Net alone",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="a paper (dafa, bae_net), or targets such as table_5 and bae_ablations",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: reports/PROFILE")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: CUDA if present)")
    add_parameters(parser, "change a parameter of the profile; see docs/profiles.md")


def run(args: Namespace) -> None:
    from dafa.workbook.reproduce import reproduce

    folder = reproduce(args.profile, profile_settings(args), args.only, args.out)
    print(f"The report is in {folder}")
