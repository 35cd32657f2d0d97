"""A digest of the code behind a result, so that nothing stale is reused."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]

# Read once, as Python does: a file edited later is not the code that this process is running.
_FILES = {
    ".".join(("dafa", *path.relative_to(PACKAGE).with_suffix("").parts)): path
    for path in PACKAGE.rglob("*.py")
    if path.stem != "__init__"
}
_TEXTS = {module: path.read_bytes() for module, path in _FILES.items()}
_COSMETIC = {"dafa.errors", "dafa.progress"}


def imported_by(*roots: str) -> frozenset[str]:
    """These modules, and every one of the package's that they import, directly or not."""
    found, waiting = set(), list(roots)
    while waiting:
        if (module := waiting.pop()) not in found and module not in _COSMETIC:
            found.add(module)
            waiting.extend(_parse(module)[1])
    return frozenset(found)


def digest(modules: Iterable[str]) -> str:
    """Changes with the modules' code, but not with their comments, docstrings or layout."""
    return hashlib.sha256(
        "\0".join(_parse(name)[0] for name in sorted(modules)).encode()
    ).hexdigest()


def edited(modules: Iterable[str]) -> dict[str, bytes]:
    """The present text of each module whose file has changed since this process started."""
    texts = {name: _FILES[name].read_bytes() for name in sorted(modules)}
    return {name: text for name, text in texts.items() if text != _TEXTS[name]}


def patched(modules: Iterable[str]) -> list[str]:
    """The modules in which a notebook or a script has replaced a function."""
    return [name for name in sorted(modules) if "__main__" in _origins(name)]


@cache
def _parse(module: str) -> tuple[str, frozenset[str]]:
    tree, imports = ast.parse(_TEXTS[module]), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            imports |= {str(node.module), *(f"{node.module}.{name.name}" for name in node.names)}
        elif isinstance(node, ast.Import):
            imports |= {name.name for name in node.names}
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(
            node
        ):
            node.body = node.body[1:]
    return ast.unparse(tree), frozenset(imports & _FILES.keys())


def _origins(module: str) -> Iterator[str]:
    """Where each function and class in a loaded module, and each of their methods, was defined."""
    for value in list(vars(sys.modules[module]).values()) if module in sys.modules else ():
        own_class = isinstance(value, type) and value.__module__ == module
        for member in (value, *(vars(value).values() if own_class else ())):
            if callable(member):
                yield getattr(member, "__module__", "")
