"""What the notebooks on real footage show and need: a clip to start from, and a chart of gains."""

from collections.abc import Mapping
from pathlib import Path

import ipywidgets as ui
import numpy as np
import pandas as pd
from matplotlib import get_data_path
from PIL import Image

from dafa.data.degrading import degrade
from dafa.data.footage import open_footage
from dafa.data.panning import pan
from dafa.viz.style import Plot, colour_of, plot


def save_upload(upload: ui.FileUpload, folder: Path) -> Path | None:
    """Where the uploaded file now is, or None if nothing was uploaded."""
    if not upload.value:
        return None
    path = folder / Path(upload.value[0].name).name
    path.write_bytes(upload.value[0].content)
    return path


def sample_clip(folder: Path, length: int) -> Path:
    """A folder of frames that pan over Matplotlib's sample photograph, some of them blurred."""
    photograph = open_footage(Path(get_data_path(), "sample_data", "grace_hopper.jpg"))
    clip, frames = degrade(pan(photograph, length)), folder / "sample"
    frames.mkdir(exist_ok=True)
    for number, image in enumerate(clip.source.read(range(length))):
        Image.fromarray(image).save(frames / f"{number}.jpg", quality=95)
    return frames


def gain_chart(tables: Mapping[str, pd.DataFrame], baseline: str) -> Plot:
    """One panel for each table of `comparing.gains`: every method's gain, with its interval."""
    with plot(2 + 3.5 * len(tables), 3.2) as figure:
        panels = figure.subplots(1, len(tables), sharex=True, sharey=True, squeeze=False)[0]
        for axes, (title, table) in zip(panels, tables.items(), strict=True):
            for method, row in table.drop(index=baseline).iterrows():
                reach = np.nan_to_num(row["gain high"] - row["gain"])
                axes.errorbar(row["gain"], method, xerr=reach, fmt="o", c=colour_of(str(method)))
            axes.axvline(0, color="black", linewidth=0.8)
            axes.set(title=title, xlabel=f"mAP@0.5 gained over {baseline} (points)")
        panels[0].invert_yaxis()
    return figure
