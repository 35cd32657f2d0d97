import json
import os
from pathlib import Path

import numpy as np
import pytest

from dafa.bench import running, startup
from dafa.bench.registry import BENCHMARKS
from dafa.bench.results import Figure, Growth, Ratio, Skipped, as_row
from dafa.bench.setup import Seconds, Setup
from dafa.bench.tables import markdown
from dafa.cli.main import main
from dafa.hardware import Hardware


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_benchmark_runs_and_leaves_the_cache_alone(name, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("DAFA_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    assert main(["bench", "--only", name, "--tiny", "--json"]) == 0
    run = json.loads(capsys.readouterr().out)
    assert run["threads"] >= 1 and run["precision"] in run["hardware"]
    measured = [row for row in run["results"] if row["kind"] != "skipped"]
    assert measured and all(np.isfinite(row["value"]) for row in measured)
    assert all(row["work"] in markdown(run) for row in run["results"])
    assert list(tmp_path.iterdir()) == []
    assert os.environ["DAFA_CACHE"] == str(tmp_path / "cache")


def test_jobs_take_turns_and_the_warm_up_is_left_out(tmp_path):
    order, times = [], iter([100, 100, 1, 30, 9, 10, 2, 20])

    def job(name):
        return lambda: (order.append(name), Seconds(next(times)))[1]

    medians = Setup(tmp_path, Hardware()).time({"a": job("a"), "b": job("b")}, repeats=3)
    assert medians == {"a": 2, "b": 20}
    assert order == ["a", "b"] * 4


@pytest.mark.parametrize(("power", "met"), [(1, True), (2, False)])
def test_growth_tells_linear_from_quadratic(tmp_path, power, met):
    def prepare(scale):
        return lambda: Seconds(np.ones(10_000 * scale**power).sum())

    growth = Setup(tmp_path, Hardware()).growth("work", "1 thing", prepare, memory=True)
    assert growth.value == 10**power
    assert growth.large_peak_bytes / growth.peak_bytes == pytest.approx(10**power, rel=0.1)
    assert as_row("name", growth)["met"] is met


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        (Ratio("w", 1, "b", 4, at_least=3), "4.00x as fast | at least 3: met"),
        (Ratio("w", 2, "b", 4, at_least=3), "2.00x as fast | at least 3: MISSED"),
        (Ratio("w", 1.2, "b", 1, at_most=1.1), "1.20x the time | at most 1.1: MISSED"),
        (Ratio("w", 1.05, "b", 1, at_most=1.1), "1.05x the time | at most 1.1: met"),
        (Figure("w", 1234.5, "frames a second"), "| 1,234 frames a second |"),
        (Growth("w", "1 thing", 0.02, 2), "20.0 ms | 2.00 s | 100x |"),
        (Skipped("w", "no a|b"), r"| no a\|b |"),
    ],
)
def test_a_result_is_shown_with_its_verdict(result, shown):
    run = {"hardware": "", "versions": {}, "tiny": False, "results": [as_row("name", result)]}
    assert shown in markdown(run)


def test_a_missing_library_skips_its_benchmark(monkeypatch):
    monkeypatch.setattr(startup, "run", lambda setup: __import__("no_such_peer"))
    (row,) = running.bench(["startup"])["results"]
    assert (row["kind"], row["reason"]) == ("skipped", "no_such_peer is not installed")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "startup", "modle"], "Unknown benchmark 'modle'"),
        (["--device", "gpu"], "Unknown device"),
        (["--data", str(Path(__file__))], "is not a folder"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_timed(arguments, message, capsys):
    assert main(["bench", *arguments]) == 2
    out, err = capsys.readouterr()
    assert message in err and "Timing" not in err and out == ""
