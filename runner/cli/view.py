"""`runner view`."""

import gc
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from runner.cli.options import new_command
from runner.cli.output import note, warn
from runner.common.errors import InputError

if TYPE_CHECKING:
    from runner.authoring.review import TaskReview

app = new_command()


@app.command(epilog="Example: runner view jobs")
def view(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A job, a trial, or a folder with jobs, tasks or reports.")
    ] = Path(),
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        Option("--port", "-p", min=0, max=65535, metavar="PORT", help="Default: the first free from 8080."),
    ] = None,
) -> None:
    """Browse jobs, trials, tasks and test reports in a local web app."""
    # A job is many small objects that all stay in use, so the usual frequent collections only slow pages.
    gc.set_threshold(500_000)
    from runner.viewer.server import open_viewer

    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Name a job, a trial, or a folder that holds jobs or reports."
        )
    with open_viewer(folder, _review, host, port) as viewer:
        if not viewer.local:
            warn("There is no login: anyone who can reach this address can read these jobs and tasks.")
        print(viewer.url, flush=True)
        note(f"Showing {viewer.folder.root}. Press Ctrl-C to stop.")
        with suppress(KeyboardInterrupt):
            viewer.serve_forever()


def _review(bundle: Path) -> "TaskReview":
    from runner.authoring.review import review_tasks

    return review_tasks(bundle).tasks[0]
