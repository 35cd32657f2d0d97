"""Refusing, before any work, an output that would replace an input or could not be written."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile

from dafa.errors import UserError


def check_replaceable(path: Path, inputs: Iterable[Path]) -> None:
    """Inputs are files, or folders of which nothing may be replaced."""
    if path.is_dir():
        raise UserError(f"Cannot write {path}: it is a folder.")
    if path.exists():
        for source in filter(Path.exists, inputs):
            if path.samefile(source) or path.resolve().is_relative_to(source):
                raise UserError(
                    f"Writing {path} would replace the input {source}. Choose another name."
                )


def check_writable(path: Path, inputs: Iterable[Path]) -> None:
    """The same, and its folder is made and tried."""
    check_replaceable(path, inputs)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.filename}: {error.strerror}.") from error
