"""Fig. 2: the framework, drawn from the steps that a running model took."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from dafa.viz.style import BLUE, GREY, ORANGE, Plot, plot

Step = tuple[str, str]  # its name, and the shape of what it gives
Lanes = Mapping[str, Sequence[Step]]  # "current", and any of "global" and "local"


def framework(models: Mapping[str, Lanes]) -> Plot:
    """Each side lane feeds the steps of the current frame's lane whose names start like it."""
    longest = max(len(lanes["current"]) for lanes in models.values())
    heights = [len(lanes) + 0.3 for lanes in models.values()]
    with plot(1.6 * longest, 1.2 * sum(heights), "white") as figure:
        grid = figure.subplots(len(models), 1, height_ratios=heights, squeeze=False)[:, 0]
        for axes, (name, lanes) in zip(grid, models.items(), strict=True):
            axes.set_title(name, loc="left", fontweight="bold", fontsize=12)
            axes.set(xlim=(-0.55, longest - 0.45), ylim=(-0.5 - ("local" in lanes), 1.5))
            axes.set_axis_off()
            current = lanes["current"]
            _lane(axes, current, 0, 0, GREY)
            for kind, level, colour in (("global", 1, BLUE), ("local", -1, ORANGE)):
                if kind not in lanes:
                    continue
                readers = [x for x, (step, _) in enumerate(current) if step.startswith(kind)]
                _lane(axes, lanes[kind], readers[0] - len(lanes[kind]) + 1, level, colour)
                for x in readers:
                    _arrow(axes, (readers[0], 0.7 * level), (x, 0.3 * level), colour)
    return figure


def _lane(axes: Axes, steps: Sequence[Step], start: int, level: int, colour: str) -> None:
    for x, (name, shape) in enumerate(steps, start):
        edge = BLUE if name.startswith("global") else ORANGE if name.startswith("local") else colour
        left, low = x - 0.41, level - 0.3
        axes.fill_between([left, x + 0.41], low, low + 0.6, color=edge, alpha=0.18, linewidth=1.5)
        axes.text(x, level + 0.09, name, ha="center", va="center", fontsize=9, fontweight="bold")
        axes.text(x, level - 0.17, shape, ha="center", va="center", fontsize=8)
        if x > start:
            _arrow(axes, (x - 0.59, level), (left, level), colour)


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float], colour: str) -> None:
    style = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0, "linewidth": 1.4}
    axes.annotate("", end, start, arrowprops=style)
