"""BAE-Net's part of a report, and how it shares a folder with DAFA's."""

import json
import re
from functools import reduce
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ilsvrc_tree import build_ilsvrc
from matplotlib.figure import Figure
from PIL import Image

from dafa.cli.main import main
from dafa.data.generated.videos import generate
from dafa.experiments.profiles import load_profile
from dafa.tracking.cases import cases_for
from dafa.workbook.notebooks import TARGETS, targets_of
from dafa.workbook.report import Report

DOCS = Path(__file__).resolve().parents[1] / "docs"
SMOKE = ["reproduce", "--profile", "smoke"]
TRACKERS = ("VITAL", "MDNet", "KCF", "CSR-DCF")
TRACKERS += ("C-COT", "ECO", "CFNet", "DSiam", "DeepSRDCF", "TRACA")


@pytest.fixture(scope="module")
def hot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hot")
    cases_for(load_profile("smoke")).export(folder)
    return folder


@pytest.fixture
def executed(monkeypatch):
    """The targets that were run. In place of its notebook, each saves an empty picture."""
    ran = []

    def execute(notebook, output, parameters):
        (target,) = [target for target in TARGETS if target.notebook == notebook]
        Report(parameters["out"]).figure(target.results[0], Figure((1, 1)))
        ran.append(target)

    monkeypatch.setattr("dafa.workbook.notebooks.execute", execute)
    return ran


def test_every_tracker_and_ablation_is_measured_with_an_interval(smoke_report):
    tables = {
        name: pd.read_csv(smoke_report / "bae_net" / f"{name}.csv")
        for name in ("auc", "ablations", "attributes", "band_weights")
    }
    assert all(list(t) == list(pd.read_csv(smoke_report / "table_5.csv")) for t in tables.values())
    auc, ablations = (t[t.metric == "auc"].set_index("row") for t in list(tables.values())[:2])
    ours = auc[auc.measured.notna()]
    baselines = {f"{name} {view}" for name in TRACKERS for view in ("colour", "false colour")}
    assert set(ours.index) == {"BAE-Net", "MHT", "DeepHKCF", "CNHT", *baselines}
    assert len(ablations) == 8 and len(ours) == len(auc)
    for table in (ours, ablations):
        assert ((table.low <= table.measured) & (table.measured <= table.high)).all()
        assert table.data.str.contains("simulated test").all()
    assert auc.paper["BAE-Net"] == 61.6 and ours.paper.notna().sum() == 16
    assert np.allclose(tables["band_weights"].groupby("metric").measured.sum(), 100, atol=0.1)

    claims = pd.read_csv(smoke_report / "bae_net" / "claims.csv")
    assert list(claims) == list(pd.read_csv(smoke_report / "claims.csv"))
    gap = auc.measured["BAE-Net"] - auc.measured["VITAL false colour"]
    assert claims.measured_effect[0] == pytest.approx(gap, abs=0.011)
    assert claims.verdict.value_counts().to_dict() == {"not testable here": 1, "not judged": 21}
    assert claims.reason[claims.verdict == "not testable here"].str.contains("HOT's frames").all()
    assert claims.paper_effect.dropna().tolist()[3:] == [4.8, 2.9, 9.7, 15.2, 4.7, 9.9, 4.7]
    leads = auc.paper["BAE-Net"] - auc.paper[["MHT", "DeepHKCF", "CNHT"]]
    assert claims.paper_effect.dropna().tolist()[:3] == pytest.approx(leads.tolist())
    gains = tables["auc"].query("metric == 'auc_gain'").set_index("row").measured
    assert gains["VITAL false colour"] == pytest.approx(-gap, abs=0.011)

    mapped, undone = (
        pd.read_csv(smoke_report / "bae_net" / f"{name}.csv").set_index(["row", "metric"]).measured
        for name in ("map", "departures")
    )
    usual = mapped["BAE-Net, likeness 0", "gain on VITAL false colour"]
    assert usual == pytest.approx(gap, abs=0.011)
    assert mapped["BAE-Net, likeness 1", "auc"] != auc.measured["BAE-Net"]
    for row, base in (
        ("ranked in every frame", "BAE-Net"),
        ("layers of 512", "VITAL false colour"),
    ):
        expected = undone[row, "auc"] - undone[base, "auc"]
        assert undone[row, "auc_gain"] == pytest.approx(expected, abs=0.011)


def test_every_result_is_shown_in_both_pages(smoke_report):
    readme, page = (
        (smoke_report / name).read_text("utf-8") for name in ("README.md", "index.html")
    )
    for name in (name for target in targets_of("bae_net") for name in target.results):
        assert np.asarray(Image.open(smoke_report / f"{name}.png").convert("L")).std() > 10
        assert f"]({name}.png)" in readme and f'id="{name.replace("/", "_")}"' in page
    assert readme.index("# DAFA rerun") < readme.index("\n# BAE-Net rerun")


@pytest.mark.parametrize("order", [("table_5", "bae_auc"), ("bae_auc", "table_5")])
def test_running_one_paper_leaves_the_other_as_it_is(order, executed, tmp_path):
    files = {"table_5": "table_5.png", "bae_auc": "bae_net/auc.png"}

    def run(target, *options):
        assert main([*SMOKE, "--only", target, "--out", str(tmp_path), *options]) == 0
        whole = json.loads((tmp_path / "run.json").read_text())
        return {"bae_auc": whole.pop("bae_net", None), "table_5": whole}

    kept, rerun = order
    record = run(kept)[kept]
    assert run(rerun)[kept] == record
    others = {"table_5": "attention_steps", "bae_auc": "head_steps"}
    run(rerun, "-p", others[rerun], "7")
    assert not (tmp_path / "earlier").exists()

    assert run(rerun, "-p", "seed", "1")[kept] == record
    assert [(tmp_path / "earlier/run_001" / files[name]).exists() for name in order] == [
        False,
        True,
    ]
    readme = (tmp_path / "README.md").read_text("utf-8")
    assert all(file in readme for file in files.values())
    assert readme.count("Changed parameters: seed 1.") == 1


@pytest.mark.parametrize("profile", ["smoke", "paper"])
def test_a_hot_folder_runs_bae_net_alone(profile, hot, executed, tmp_path, capsys):
    command = ["reproduce", "--profile", profile, "--data", str(hot), "--out", str(tmp_path)]
    assert main([*command, "--only", "table_5"]) == 2
    assert "only BAE-Net" in capsys.readouterr().err
    assert main(command) == 0 and executed == targets_of("bae_net")
    readme = (tmp_path / "README.md").read_text("utf-8")
    assert hot.name in readme and "simulated" not in readme and "DAFA" not in readme


def test_labelled_videos_run_dafa_alone(executed, tmp_path):
    build_ilsvrc(tmp_path / "vid", generate("a", 1, 2).videos, generate("b", 1, 2).videos, ())
    data = ["--data", str(tmp_path / "vid"), "-p", "stills", "false"]
    assert main([*SMOKE, *data, "--out", str(tmp_path / "out")]) == 0
    assert executed == targets_of("dafa")


def test_the_map_from_the_slides_points_at_things_that_exist():
    page = (DOCS / "tracking.md").read_text("utf-8")
    links = re.findall(r"\]\(([^)#]+)", page)
    assert [link for link in links if not (DOCS / link).exists()] == []
    assert all(target.notebook.name in page for target in targets_of("bae_net"))
    named = re.findall(r"\[`([\w.]+)`\]\(\.\./([\w/]+)\.py\)", page)
    assert len(named) == page.count(".py)") > 10
    for name, path in named:
        reduce(getattr, name.split("."), import_module(path.replace("/", ".")))
