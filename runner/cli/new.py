"""`runner new`"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.options import new_command
from runner.common.text import printable

app = new_command()


@app.command(epilog="Example: runner new tasks/my-task --from my-record.yaml")
def new(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder for the bundle.")],
    source: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="RECORD",
            help="A record.yaml to start from. It may have task: and instructions:.",
        ),
    ] = None,
) -> None:
    """Write a new task that runs at once and scores 0, with each part still to write marked."""
    from runner.authoring.new import new_task

    files = new_task(folder, source)
    where = shlex.quote(str(folder))
    lines = [
        f"Wrote {folder}:",
        *(f"  {file.relative_to(folder)}" for file in files),
        "",
        "Fill in each TODO(author). Then:",
        f"  runner run {where}       # runs the oracle",
        f"  runner review {where}    # lists what is left to write",
        f"  runner validate {where}  # proves the task by running it",
    ]
    print(printable("\n".join(lines)))
