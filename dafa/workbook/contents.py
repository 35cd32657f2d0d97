"""The notebooks that make the report, in the order in which they run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dafa.errors import check_choice

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the notebooks inside the package; a checkout has them beside it.
NOTEBOOKS = (_PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent) / "notebooks"


@dataclass(frozen=True)
class Target:
    number: int
    name: str
    tables: tuple[int, ...] = ()  # whose variants it needs

    @property
    def notebook(self) -> Path:
        return NOTEBOOKS / f"{self.number}_{self.name}.ipynb"


# Table 5 and Fig. 5 come first, so that there is something to read within minutes.
TARGETS = (
    Target(20, "train"),
    Target(25, "table_5", (5,)),
    Target(35, "figure_5"),
    *(Target(20 + n, f"table_{n}", (n,) if n > 1 else ()) for n in (1, 3, 4, 6, 7, 8, 9, 2)),
    *(Target(30 + n, f"figure_{n}") for n in (1, 2, 3, 4)),
    Target(41, "memory_size"),
    Target(42, "breakdown", (5,)),
    Target(43, "explanations"),
    Target(50, "claims", (2, 3, 4, 5, 6, 7, 8, 9)),
)


def choose_targets(only: Sequence[str] = ()) -> list[Target]:
    for name in only:
        check_choice(
            "target", name, ["dafa", *(t.name for t in sorted(TARGETS, key=lambda t: t.number))]
        )
    return [target for target in TARGETS if not only or "dafa" in only or target.name in only]
