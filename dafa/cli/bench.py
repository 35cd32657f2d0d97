"""`dafa bench`: time the project's work on this machine."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout
from pathlib import Path

from dafa.bench.registry import BENCHMARKS


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    names = "; ".join(f"{name}: {what}" for name, what in BENCHMARKS.items()).replace("%", "%%")
    add("--only", nargs="+", action="extend", default=[], metavar="NAME", help=names)
    add("--json", action="store_true", help="print the results as JSON, not as Markdown tables")
    add("--device", default="auto", help="cpu, cuda or cuda:N (default: CUDA if present)")
    add("--precision", default="auto", help="fp32, bf16 or fp16 (default: the fastest here)")
    add("--data", type=Path, metavar="FOLDER", help="real inputs, as in docs/speed.md")
    add("--tiny", action="store_true", help="only try the code, at sizes too small to time")


def run(args: Namespace) -> None:
    from dafa.bench.running import bench
    from dafa.bench.tables import markdown

    with redirect_stdout(sys.stderr):  # whatever the timed work prints
        results = bench(args.only, args.device, args.data, args.tiny, args.precision)
    print(json.dumps(results, indent=1) if args.json else markdown(results))
