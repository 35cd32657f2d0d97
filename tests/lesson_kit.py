"""Reading the exercises and solutions out of a lesson."""

import re
from dataclasses import dataclass

import nbformat

from dafa.workbook.lab import SOLUTION_TAG, lessons


@dataclass(frozen=True)
class Exercise:
    name: str
    starter: str
    solution: str


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", ())]


def exercises_in(path):
    notebook = nbformat.read(path, as_version=4)
    pairs = zip(tagged(notebook, "exercise"), tagged(notebook, SOLUTION_TAG), strict=True)
    return [
        Exercise(
            re.match(r"def (\w+)", exercise.source)[1],
            exercise.source,
            re.search(r"<details>.*```python\n(.*?)```.*</details>", solution.source, re.S)[1],
        )
        for exercise, solution in pairs
    ]


EXERCISES = {exercise.name: exercise for path in lessons() for exercise in exercises_in(path)}
