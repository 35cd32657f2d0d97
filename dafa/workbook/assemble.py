"""Writing the report's README and index.html from the results in its folder."""

import re
from collections.abc import Iterable
from pathlib import Path

from dafa.workbook.pages import write_pages
from dafa.workbook.report import write_text
from dafa.workbook.sections import Part, Section, parts


def assemble(folder: Path) -> None:
    papers, blocks = list(parts(folder)), []
    for part in papers:
        blocks.append(f"# {part.title}")
        blocks += [f"Also in this report: {_link(other)}." for other in papers if other is not part]
        blocks += map(_text, part.introduction)
        for section in part.sections:
            blocks += _markdown(section)
    write_text(folder / "README.md", "\n\n".join(blocks) + "\n")
    write_pages(folder, papers)


def _link(part: Part) -> str:
    anchor = part.title.lower().replace(":", "").replace(" ", "-")  # as git hosts name a heading
    return f"[{part.title}](#{anchor})"


def _markdown(section: Section) -> list[str]:
    blocks = [f"## {section.title}", *map(_text, section.text)]
    if (table := section.table) is not None:
        header = [_cells(table.columns), "|" + " --- |" * table.shape[1]]
        blocks.append("\n".join([*header, *(_cells(line) for line in table.to_numpy())]))
    if section.picture:
        blocks.append(f"![{section.title}]({section.picture})")
    if section.csv:
        blocks.append(f"All values: [{section.csv}]({section.csv})")
    return blocks


def _cells(values: Iterable[object]) -> str:
    return "| " + " | ".join(_text(str(value)) for value in values) + " |"


def _text(text: str) -> str:
    """Names from the user's data must not become markup. An underscore within a word is safe."""
    return re.sub(r"[\\`*\[\]<>|&$~]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
