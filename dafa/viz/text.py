"""Tables and source code, as a notebook shows them."""

import inspect
from textwrap import dedent
from typing import Any

from IPython.display import Code, display


def show_source(*definitions: Any) -> None:
    """Show the package's own functions, classes or modules, so that no notebook repeats one."""
    display(
        Code("\n\n".join(dedent(inspect.getsource(one)) for one in definitions), language="python")
    )
