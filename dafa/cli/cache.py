"""`dafa cache`."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=["info", "clear"])


def run(args: Namespace) -> None:
    from dafa.experiments.cache import LINKS, Cache

    cache = Cache()
    if args.action == "clear":
        cache.clear()
    print(cache.folder)
    for link in LINKS:
        sizes = [path.stat().st_size for path in cache.files(link)]
        print(f"  {link:<11}{len(sizes):>5} files {sum(sizes) / 1e6:>10,.1f} MB")
