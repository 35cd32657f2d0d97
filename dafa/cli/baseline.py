"""`dafa baseline`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["compare", "renew"])
    parser.add_argument(
        "reports",
        nargs="*",
        type=Path,
        help="folders of quick runs (default: compare reads reports/quick; renew makes its own)",
    )
    parser.add_argument("--baseline", type=Path, default=Path("reports", "baseline.csv"))


def run(args: Namespace) -> int:
    from dafa.workbook import baseline

    if args.action == "renew":
        baseline.renew(args.baseline, args.reports)
        print(f"Wrote {args.baseline}")
        return 0
    failed = False
    for report in args.reports or [Path("reports", "quick")]:
        differing = baseline.differences(report, args.baseline)
        if len(differing):
            print(differing.to_string(index=False, na_rep="absent"))
            failed = True
        print(f"{report}: {len(differing)} of {len(baseline.read_cells(report))} cells differ.")
    return int(failed)
