from pathlib import Path
from zipfile import ZipFile

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).resolve().parents[1]


def test_the_wheel_holds_the_notebooks_and_every_file_of_the_package(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if name.startswith("dafa/")}
    notebooks = {f"dafa/notebooks/{file.name}" for file in ROOT.glob("notebooks/*.ipynb")}
    package = {
        file.relative_to(ROOT).as_posix()
        for file in ROOT.glob("dafa/**/[!.]*.*")
        if file.suffix != ".pyc"
    }
    assert "dafa/notebooks/20_train.ipynb" in notebooks
    assert notebooks | package <= held
