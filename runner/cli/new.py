"""`runner new`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from runner.authoring.templates import DEFAULT_TEMPLATE, TEMPLATES
from runner.cli.options import new_command
from runner.common.text import printable

app = new_command()


@app.command(epilog="Example: runner new tasks/my-task --from my-record.yaml")
def new(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder for the bundle.")],
    template: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help=" ".join(f"{name}: the agent {work}." for name, work in TEMPLATES.items()),
        ),
    ] = DEFAULT_TEMPLATE,
    source: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="RECORD",
            help="A record.yaml to start from. It may have task: and instructions:.",
        ),
    ] = None,
) -> None:
    """Write a new task that runs at once."""
    from runner.authoring.new import new_task

    files = new_task(folder, source, template=template)
    unfinished = template == DEFAULT_TEMPLATE
    where = shlex.quote(str(folder))
    lines = [
        f"Wrote {folder}:",
        *(f"  {file.relative_to(folder)}" for file in files),
        "",
        "Fill in each TODO(author). Then:"
        if unfinished
        else "It works as it is. Make it your own, and then:",
        f"  runner run {where}       # runs the oracle",
        f"  runner review {where}    # lists its faults, and what is left to write",
        f"  runner validate {where}  # proves the task by running it",
    ]
    print(printable("\n".join(lines)))
