"""`runner clean`."""

import sys
from typing import Annotated

import typer

from runner.cli.options import new_command
from runner.cli.output import note, warn
from runner.common.errors import MachineError, RunnerError
from runner.common.text import count, printable

app = new_command()


@app.command(epilog="Example: runner clean --dry-run")
def clean(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")
    ] = False,
) -> None:
    """Remove what killed runners left behind.

    Live runs, cached images and jobs are spared.
    """
    total, failures = 0, []
    for backend, sweep in (("native", _native), ("docker", _docker)):
        try:
            things = sweep(dry_run)
        except RunnerError as error:
            failures.append(f"{backend}: {error}")
            continue
        total += len(things)
        for thing in things:
            print(f"{backend}: {printable(thing)}")
    if total or not failures:
        note(f"{'Would remove' if dry_run else 'Removed'} {count(total, 'leftover')}.")
    if failures:
        raise RunnerError("\n".join(failures))


def _native(dry_run: bool) -> list[str]:
    if sys.platform != "linux":
        return []
    from runner.sandbox.native import leftovers

    return leftovers.clean(dry_run)


def _docker(dry_run: bool) -> list[str]:
    from runner.sandbox.docker.engine.endpoint import find_endpoint

    if find_endpoint().is_missing:
        return []
    from runner.sandbox.docker.ownership import leftovers

    try:
        return leftovers.clean(dry_run)
    except MachineError as error:
        # Many machines have an engine that this user never uses.
        warn(f"Docker was not cleaned. {error}")
        return []
