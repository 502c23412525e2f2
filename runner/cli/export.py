"""`runner export`."""

import functools
import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from runner.cli.options import BackendName, ReplaceImage, Yes, new_command, pairs
from runner.cli.output import note, warn
from runner.common.text import printable

app = new_command()


@app.command(epilog="Example: runner export tasks/pf-e2e-change-request --seeds 0-4 -o exported")
def export(
    path: Annotated[Path, Argument(metavar="TASK", help="A bundle.")],
    folder: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The folder to put the bundles in.")
    ],
    seeds: Annotated[
        str | None, Option(metavar="0-4,9", help="The seeds to export. Default: the record's.")
    ] = None,
    rows: Annotated[
        list[str] | None, Option("--row", metavar="ID", help="A row of a table task. Default: all.")
    ] = None,
    backend: BackendName = None,
    replace_image: ReplaceImage = None,
    yes: Yes = False,
) -> None:
    """Write a task as plain Harbor bundles, one for each seed and row."""
    from runner.authoring.export import caveats, export_task
    from runner.bundle.load import load_task
    from runner.environment.settings import TrialSettings
    from runner.job.settings import parse_seeds
    from runner.trial.admission import admit

    task = load_task(path)
    chosen = None if seeds is None else parse_seeds(seeds)
    settings = TrialSettings(replace_images=pairs(replace_image, "--replace-image"))
    # Only the generator runs here. Elsewhere a template is exported as it is written.
    if task.generator:
        settings = admit([task], (), settings, lambda _: yes)
    # So that SIGTERM, like Ctrl-C, closes the back end.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for written in export_task(task, folder, chosen, backend, settings, functools.cache(note), rows or ()):
        print(printable(written), flush=True)
    for caveat in [*task.warnings, *caveats(task)]:
        warn(caveat)
