"""A report's folder and its run.json, which says what each result was made from.

DAFA's record is at the top of that file, and BAE-Net's under "bae_net". A result's identity
covers the parameters, the input files, the code and its notebook. Results with any other identity
than the present run's move to earlier/, so a report never mixes two.
"""

import json
import platform
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from filelock import FileLock, Timeout

from dafa.errors import UserError
from dafa.storage import OwnFiles, file_digest, write_text
from dafa.workbook.notebooks import BAE_NET, DAFA, PAPERS, VOUCHED, Target, digest, targets_of
lazy from dafa.data.read import fingerprint
lazy from dafa.experiments.cache import (
    MODULES,
    Cache,
    Key,
    code_digest,
    default_folder,
    imported_by,
)
lazy from dafa.experiments.profiles import PROFILES, SHARED_PARAMETERS, TRACKING_PARAMETERS, Profile
lazy from dafa.hardware import Hardware

LIBRARIES = ("dafa", "torch", "torchvision", "numpy", "papermill")
CODE = {DAFA: "dafa.experiments.", BAE_NET: "dafa.tracking."}  # with all that they import
PAGES = ("README.md", "index.html")
SAVED_BY_0_1 = {  # its other notebooks saved one result of their own name
    "bae_bands": ["band_weights"],
    "bae_figures": ["figure_3", "figure_4"],
    "bae_breakdown": ["attributes", "strips"],
}

type Record = dict[str, Any]


def read_records(folder: Path) -> dict[str, Record]:
    """The record of each paper that has been run into this folder."""
    try:
        whole = json.loads((folder / "run.json").read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return {}
    if not isinstance(whole, dict):
        return {}
    found = {DAFA: whole, BAE_NET: whole.pop(BAE_NET, None)}
    records = {p: run for p, run in found.items() if isinstance(run, dict) and "seconds" in run}
    for paper, run in records.items():
        if "results" not in run:  # version 0.1 lists only the notebooks that ran
            ran = [target for target in targets_of(paper) if target.name in run["seconds"]]
            run["results"] = {
                target.name: {"identity": "", "files": _written_by_0_1(target)} for target in ran
            }
    return records


def _written_by_0_1(target: Target) -> list[str]:
    names = SAVED_BY_0_1.get(target.name, [target.name.removeprefix("bae_")])
    folder = "" if target.paper == DAFA else f"{BAE_NET}/"
    ends = (".csv",) if target.name.startswith(("table", "train")) else (".csv", ".png")
    files = [folder + name + end for name in names for end in ends]
    return [*files, target.executed, f"notebooks/{target.name}.flipbook.json"]


def _write_records(folder: Path, records: Mapping[str, Record]) -> None:
    top = records.get(DAFA) or {"profile": records[BAE_NET]["profile"]}
    nested = {paper: run for paper, run in records.items() if paper != DAFA}
    write_text(folder / "run.json", json.dumps(top | nested, indent=2) + "\n")


def changes(profile: Profile) -> dict[str, Any]:
    """The parameters that differ from those of the named profile."""
    return {k: v for k, v in asdict(profile).items() if v != getattr(PROFILES[profile.name], k)}


def describe_run(paper: str, profile: Profile, out: Path) -> Record:
    hardware = Hardware.choose(profile.device, profile.precision)
    parameters = _parameters(paper, profile)
    seeds = {"tables": list(profile.seeds_for())}
    versions = {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    if paper == DAFA:
        seeds["table_5"] = list(profile.seeds_for(5))
    else:
        seeds["tables"] = list(profile.tracking_seeds)
        versions["opencv"] = version("opencv-contrib-python-headless")
    modules = imported_by(*(name for name in MODULES if name.startswith(CODE[paper])))
    return {
        "profile": profile.name,
        "changed": sorted(changes(profile).keys() & parameters.keys()),
        "parameters": parameters,
        "inputs": inputs_of(paper, profile, out),
        "seeds": seeds,
        "precision": hardware.precision,
        "versions": versions,
        "hardware": hardware.describe(),
        "code": code_digest(modules)[:12],
    }


def inputs_of(paper: str, profile: Profile, out: Path) -> dict[str, str]:
    """A digest of each file or folder that a parameter names. Models are an output."""
    inputs = {}
    for name, value in _parameters(paper, profile).items():
        if name == "models" or not (path := Path(str(value))).is_absolute():
            continue
        if paper == DAFA and name in ("data", "youtube_objects"):
            inputs[name] = digest(fingerprint(path, stills=profile.stills))
        else:
            inputs[name] = digest(list(_stamps(path, outputs=(out, default_folder()))))
    return inputs


def _stamps(path: Path, outputs: Sequence[Path]) -> Iterator[tuple[str, int, int]]:
    if path.is_file():
        yield path.name, path.stat().st_size, path.stat().st_mtime_ns
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if not child.name.startswith(".") and child not in outputs:
                yield from _stamps(child, outputs)


def _parameters(paper: str, profile: Profile) -> dict[str, Any]:
    def affects(name: str) -> bool:
        return name in SHARED_PARAMETERS or (name in TRACKING_PARAMETERS) == (paper == BAE_NET)

    return {k: v for k, v in asdict(profile).items() if k != "name" and affects(k)}


def _identity(target: Target, run: Record) -> str:
    # Verdicts rest on every notebook that states a claim.
    rests_on = [t for t in targets_of(target.paper) if target.judges_claims and t.states_claims]
    shared = [run[key] for key in ("parameters", "inputs", "precision", "code")]
    return digest([*shared, *(each.code for each in (target, *rests_on))])


def _given(target: Target, run: Record) -> list[str]:
    """The files of the report that a notebook reads."""
    claims = [f for result in run["results"].values() for f in result["files"] if "claims/" in f]
    return sorted(claims) if target.judges_claims else []


class ReportFolder:
    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise UserError(f"{path} is a file; --out takes a folder.")
        taken = [name for name in (*PAGES, "run.json") if (path / name).exists()]
        if taken and not read_records(path):
            raise UserError(
                f"{path} has a {taken[0]} that is not a report's. Choose another --out."
            )
        self.path, self._files = path, OwnFiles(path)

    @contextmanager
    def running(self, runs: Mapping[str, Record], targets: Sequence[Target]) -> Iterator[None]:
        """Make the folder ready for these runs. The other paper's may go on at the same time."""
        self.path.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            for paper in runs:
                try:
                    held.enter_context(FileLock(self.path / f".{paper}.lock", blocking=False))
                except Timeout:
                    busy = f"Another run is writing {PAPERS[paper]}'s results to {self.path}."
                    raise UserError(f"{busy} Wait for it, or choose another --out.") from None
            with self._files.lock:
                self._begin(runs, targets)
            yield

    @contextmanager
    def draft(self, target: Target) -> Iterator[Path]:
        """A folder for a notebook to save in. Its files join the report if it ends well."""
        given = _given(target, read_records(self.path)[target.paper])
        with TemporaryDirectory(prefix="dafa-") as name:
            draft, start = Path(name), perf_counter()
            (draft / VOUCHED).touch()
            for file in given:
                (draft / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.path / file, draft / file)
            yield draft
            made = [path for path in draft.rglob("[!.]*") if path.is_file()]
            made.sort(key=lambda path: (path.stat().st_mtime_ns, path))
            names = [path.relative_to(draft).as_posix() for path in made]
            with self._files.lock:
                new = [file for file in names if file not in given]
                self._publish(target, draft, new, perf_counter() - start)
        if key := self._key(target):
            Cache().get(key, dict)

    def is_current(self, target: Target) -> bool:
        """Whether this code made its very files here, since the cache was last cleared."""
        return bool((key := self._key(target)) and Cache().path(key).exists())

    def _key(self, target: Target) -> Key | None:
        run = read_records(self.path)[target.paper]
        if not (result := run["results"].get(target.name)):
            return None
        files = [file_digest(self.path / f) for f in (*result["files"], *_given(target, run))]
        made_by = file_digest(target.notebook), code_digest(MODULES), run["hardware"]
        return Key("reports", digest([result["identity"], made_by, files], 32), True, True)

    def _begin(self, runs: Mapping[str, Record], targets: Sequence[Target]) -> None:
        records, stale = read_records(self.path), {}
        # Version 0.1 kept no list of its files, so its pages may have been edited.
        unlisted = records and not any("inputs" in run for run in records.values())
        for paper, run in runs.items():
            last = records.get(paper, {"results": {}, "seconds": {}})
            now = {target.name: _identity(target, run) for target in targets_of(paper)}
            same = {n for n, result in last["results"].items() if result["identity"] == now.get(n)}
            if other := last["results"].keys() - same:
                stale[paper] = _with_results(last, last, other)
            records[paper] = _with_results(run, last, same)

        results = [result for run in stale.values() for result in run["results"].values()]
        moving = _with_pages([file for result in results for file in result["files"]])
        if stale or unlisted:
            moving += PAGES
        if unlisted:
            moving += [f"notebooks/{page.name}" for page in self.path.glob("notebooks/??_*.html")]
        coming = _with_pages([file for target in targets for file in target.files])
        self._files.check(file for file in (*coming, *PAGES) if file not in moving)
        self._set_aside({file for file in moving if (self.path / file).exists()}, stale)
        _write_records(self.path, records)

    def _set_aside(self, files: set[str], records: Mapping[str, Record]) -> None:
        if not files:
            return
        places = (self.path / "earlier" / f"run_{number:03}" for number in count(1))
        earlier = next(place for place in places if not place.exists())
        if records:
            _write_records(earlier, records)
        for file in files:
            (earlier / file).parent.mkdir(parents=True, exist_ok=True)
            (self.path / file).move(earlier / file)
        print(f"Moved results of other settings, data or code to {earlier}.", file=sys.stderr)

    def _publish(self, target: Target, draft: Path, files: Sequence[str], seconds: float) -> None:
        self._files.check(files)
        records = read_records(self.path)
        run = records[target.paper]
        for file in run["results"].get(target.name, {"files": ()})["files"]:
            self._files.remove(file)
        run["results"][target.name] = {"identity": _identity(target, run), "files": files}
        run["seconds"][target.name] = round(seconds, 1)
        _write_records(self.path, records)  # first, so that no file is ever of an unknown run
        for file in files:
            self._files.write(file, (draft / file).read_bytes())


def _with_results(run: Record, source: Record, names: set[str]) -> Record:
    return run | {
        key: {name: value for name, value in source[key].items() if name in names}
        for key in ("seconds", "results")
    }


def _with_pages(files: Sequence[str]) -> list[str]:
    """These files, and the page of each notebook among them."""
    return [*files, *(f.replace(".ipynb", ".html") for f in files if f.endswith(".ipynb"))]
