"""Running one notebook with papermill, in this environment's own Python."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from traitlets import default

from dafa.errors import UserError, check_choice


class OwnKernelManager(AsyncKernelManager):
    """Ignores the kernels that the user has registered: `python3` is this interpreter."""

    @default("kernel_spec_manager")
    def _no_registered_kernels(self) -> KernelSpecManager:
        return KernelSpecManager(kernel_dirs=[])

    @default("transport_encryption")
    def _encrypt_where_supported(self) -> str:
        return "auto"


def execute(notebook: Path, output: Path, parameters: Mapping[str, Any]) -> None:
    """Run a notebook in a fresh kernel. Its progress bars go to standard error."""
    declared = papermill.inspect_notebook(str(notebook))
    for name in parameters:
        check_choice(f"parameter of {notebook.name}", name, declared)
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        papermill.execute_notebook(
            str(notebook),
            str(output),
            dict(parameters),
            kernel_name="python3",
            kernel_manager_class=OwnKernelManager,
            shutdown_kernel="immediate",
            store_widget_state=False,  # so that a reader with no kernel sees each still picture
            progress_bar=False,
            request_save_on_cell_execute=False,
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == UserError.__name__:
            raise UserError(error.evalue) from error
        raise
