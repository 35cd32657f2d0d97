"""index.html and a page for each executed notebook. None of them loads anything from elsewhere."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import nbformat
from jinja2 import Environment, PackageLoader, StrictUndefined
from nbconvert import HTMLExporter
from nbconvert.preprocessors import CoalesceStreamsPreprocessor
from pygments.formatters import HtmlFormatter

from dafa.workbook.contents import TARGETS
from dafa.workbook.report import data_address, flipbook_file, write_text
from dafa.workbook.sections import Part

TEMPLATES = Environment(
    loader=PackageLoader("dafa.workbook"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_pages(folder: Path, parts: Sequence[Part]) -> None:
    titles = {}
    for target in sorted(TARGETS, key=lambda target: target.number):
        notebook = folder / "notebooks" / target.notebook.name
        if notebook.exists():
            titles[f"notebooks/{notebook.stem}"] = _write_notebook_page(notebook)
        else:
            notebook.with_suffix(".html").unlink(missing_ok=True)  # an earlier run's
    results = [section for part in parts for section in part.sections]
    books = {result.name: flipbook_file(folder, result.name) for result in results}
    page = TEMPLATES.get_template("index.html").render(
        parts=parts,
        pictures={
            result.name: data_address((folder / result.picture).read_bytes(), "png")
            for result in results
            if result.picture
        },
        flipbooks={n: json.loads(file.read_bytes()) for n, file in books.items() if file.exists()},
        notebooks=titles,
    )
    write_text(folder / "index.html", page)


def _write_notebook_page(path: Path) -> str:
    """Render a notebook, unless its page is up to date. Returns its title."""
    first = json.loads(path.read_bytes())["cells"][0]
    title = "".join(first["source"]).partition("\n")[0].lstrip("# ")
    page = path.with_suffix(".html")
    if not page.exists() or page.stat().st_mtime_ns < path.stat().st_mtime_ns:
        notebook = nbformat.read(path, as_version=4)
        notebook.metadata.pop("widgets", None)  # without their state, widgets show as their stills
        cells, _ = _exporter().from_notebook_node(notebook)
        colours = HtmlFormatter().get_style_defs(".highlight")
        template = TEMPLATES.get_template("notebook.html")
        write_text(page, template.render(title=title, file=path.name, cells=cells, colours=colours))
    return title


@cache
def _exporter() -> HTMLExporter:
    return HTMLExporter(
        template_name="basic",
        preprocessors=[CoalesceStreamsPreprocessor(enabled=True)],  # a progress bar's last state
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
        optimistic_validation=True,
    )
