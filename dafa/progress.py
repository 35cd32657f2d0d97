"""Progress bars on standard error."""

from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any], title: str, total: int | None = None, **options: Any) -> tqdm:
    # A slow refresh, since a flood of output stalls a notebook. Quick jobs show no bar at all.
    return tqdm(items, title, total, mininterval=2, delay=2, ncols=100, **options)
