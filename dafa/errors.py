"""The error for mistakes that the user can fix."""

import re
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The command line prints the message alone, without a traceback."""


def check_choice(what: str, value: object, choices: Iterable[object]) -> None:
    """Refuse a value that is not among the choices, and name them."""
    options = list(choices)
    if value not in options:
        raise UserError(f"Unknown {what} {value!r}. Choose from: {', '.join(map(str, options))}.")


def check_device(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise UserError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
