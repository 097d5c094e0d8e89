"""`perfwatch init`."""

import os
from typing import Any

import click

from perfwatch.cli.common import backend_option, current_workspace
from perfwatch.views.text import printable


@click.command("init")
@backend_option("The backend to write for each model. Default: the first of these that is installed.")
@click.option(
    "--action",
    metavar="OWNER/REPO@REF",
    help="The action's address, for the workflow. Default: the git URL that perfwatch was installed from.",
)
def command(backend: Any, action: str | None) -> None:
    """Write perfwatch.toml, with the models and engines found here, and a GitHub workflow.

    It asks nothing and overwrites nothing.

    \b
    Example:
      perfwatch init
      perfwatch init --backend onnxruntime
      perfwatch init --action my-org/perfwatch@v0.3.0
    """
    from perfwatch.usecases.setup.init import init

    setup = init(current_workspace(), action, backend)
    lines = [f"Wrote {os.path.relpath(path)}" for path in setup.written]
    lines += [f"Kept {os.path.relpath(path)}, which exists" for path in setup.kept]
    lines += ["", *setup.choices] if setup.choices else []
    if setup.to_do:
        lines += ["", "Next:", *(f"  {number}. {step}" for number, step in enumerate(setup.to_do, 1))]
    click.echo("\n".join(map(printable, lines)))
