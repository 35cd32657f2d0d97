"""`dafa reproduce`: run the notebooks, and assemble the report as they finish."""

import hashlib
import json
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from typing import Any

from dafa.data.read import check_folder, check_youtube_objects
from dafa.errors import UserError, check_choice
from dafa.experiments import sources
from dafa.experiments.profiles import PROFILES, Profile, load_profile
from dafa.experiments.tables import TABLES, own_policy, rows_for
from dafa.workbook.contents import TARGETS, Target, choose_targets
from dafa.workbook.report import write_text

LIBRARIES = ("dafa", "torch", "torchvision", "numpy", "papermill")


def reproduce(
    name: str = "quick",
    settings: Mapping[str, Any] | None = None,
    only: Sequence[str] = (),
    out: Path | None = None,
) -> Path:
    """Write a profile's report, and return its folder. Every mistake is refused before any work."""
    profile, targets = load_profile(name, settings), choose_targets(only)
    _check_inputs(profile, targets)
    changed = {k: v for k, v in asdict(profile).items() if v != getattr(PROFILES[name], k)}
    folder = (out or _default_folder(profile, changed)).resolve()
    _check_folder(folder)

    # Imported late, so that a mistake above is reported at once.
    from dafa.workbook.assemble import assemble
    from dafa.workbook.execute import execute

    record = _describe_run(profile, changed)
    if profile.end_to_end:
        _announce_cost(profile, targets)
    record["seconds"] = _keep_earlier_results(folder, record)
    _write_record(folder, record)

    given = {key: getattr(profile, key) for key in settings or {}}
    parameters = {"profile": name, "settings": given, "out": str(folder)}
    for number, target in enumerate(targets, start=1):
        print(f"[{number}/{len(targets)}] {target.notebook.name}", file=sys.stderr, flush=True)
        start = perf_counter()
        execute(target.notebook, folder / "notebooks" / target.notebook.name, parameters)
        record["seconds"][target.name] = round(perf_counter() - start, 1)
        _write_record(folder, record)
        assemble(folder)
    return folder


def _check_inputs(profile: Profile, targets: Sequence[Target]) -> None:
    if profile.chosen_rows:
        if len(targets) != 1 or not targets[0].name.startswith("table_"):
            raise UserError("-p rows chooses among one table's rows: add --only table_N.")
        table = int(targets[0].name.removeprefix("table_"))
        for row in profile.chosen_rows:
            check_choice(f"row of Table {table}", row, TABLES[table]() | rows_for(table, profile))
    if profile.data:
        found = check_folder(Path(profile.data), stills=profile.stills)
        print(
            f"{found.layout}: {found.train_videos:,} training videos, {found.stills:,} stills, and "
            f"{found.val_videos:,} validation videos with {found.val_frames:,} labelled frames.",
            file=sys.stderr,
        )
    if profile.youtube_objects:
        check_youtube_objects(Path(profile.youtube_objects))
    if policy := own_policy(profile):
        policy.load()


def _default_folder(profile: Profile, changed: Mapping[str, Any]) -> Path:
    """A run with other data or parameters gets a folder of its own."""
    settings = {key: value for key, value in changed.items() if key != "device"}
    if not settings:
        return Path("reports", profile.name)
    hint = Path(profile.data).name if profile.data else "-".join(list(settings)[:2])
    mark = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]
    return Path("reports", "-".join([profile.name, re.sub(r"[^\w.-]", "_", hint), mark]))


def _check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file; --out takes a folder.")
    taken = [name for name in ("README.md", "index.html", "run.json") if (folder / name).exists()]
    if taken and "seconds" not in _read_record(folder):
        raise UserError(f"{folder} has a {taken[0]} that is not a report's. Choose another --out.")


def _describe_run(profile: Profile, changed: Mapping[str, Any]) -> dict[str, Any]:
    from dafa.hardware import Hardware

    hardware = Hardware.choose(profile.device, profile.precision)
    shown = {key: value for key, value in asdict(profile).items() if key != "name"}
    return {
        "profile": profile.name,
        "changed": sorted(changed),
        "parameters": shown,
        "seeds": {"tables": list(profile.seeds_for()), "table_5": list(profile.seeds_for(5))},
        "precision": hardware.precision,
        "versions": {"python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
        "hardware": hardware.describe(),
        "code": sources.digest(sources.imported_by("dafa.experiments.claims"))[:12],
    }


def _announce_cost(profile: Profile, targets: Sequence[Target]) -> None:
    from dafa.experiments.estimate import estimate
    from dafa.experiments.study import Study

    tables = sorted({table for target in targets for table in target.tables})
    work = [
        (variant, seed)
        for table in tables
        for variant in rows_for(table, profile).values()
        for seed in profile.seeds_for(table)
    ]
    if work:
        print(f"For the tables. {estimate(Study(profile), work)}", file=sys.stderr)


def _keep_earlier_results(folder: Path, record: Mapping[str, Any]) -> dict[str, float]:
    """Results of a run with the same settings stay. Others move aside, so as not to mix in."""
    earlier = _read_record(folder)
    if all(earlier.get(key) == record[key] for key in ("parameters", "precision", "code")):
        return earlier["seconds"]
    if earlier:
        made = [Path("run.json")]
        for target in TARGETS:
            made += [Path(f"{target.name}.csv"), Path(f"{target.name}.png")]
            made.append(Path("notebooks", target.notebook.name))
        for name in (name for name in made if (folder / name).exists()):
            (folder / "earlier" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).replace(folder / "earlier" / name)
        print(
            f"The settings or code differ; moved the last run to {folder / 'earlier'}.",
            file=sys.stderr,
        )
    return {}


def _read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / "run.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def _write_record(folder: Path, record: Mapping[str, Any]) -> None:
    write_text(folder / "run.json", json.dumps(record, indent=2) + "\n")
