"""`runner clean`."""

from typing import Annotated

from typer import Option

from runner.cli.options import new_command
from runner.cli.output import note, warn
from runner.common.errors import MachineError, RunnerError
from runner.common.text import count, printable

app = new_command()


@app.command(epilog="Example: runner clean --dry-run")
def clean(
    dry_run: Annotated[bool, Option("--dry-run", help="List what would go, and remove nothing.")] = False,
) -> None:
    """Remove what killed runners left behind.

    Live runs, cached images and jobs are spared.
    """
    from runner.sandbox.backends import PLUGINS
    from runner.trial.advice import explain

    total, failures = 0, []
    for backend, plugin in PLUGINS.items():
        try:
            things = plugin.remove_leftovers(dry_run=dry_run)
        except MachineError as error:
            # Many machines have a back end that this user never uses.
            warn(f"{plugin.title} was not cleaned. {explain(error)}")
            continue
        except RunnerError as error:
            failures.append(f"{backend}: {explain(error)}")
            continue
        total += len(things)
        for thing in things:
            print(f"{backend}: {printable(thing)}")
    if total or not failures:
        note(f"{'Would remove' if dry_run else 'Removed'} {count(total, 'leftover')}.")
    if failures:
        raise RunnerError("\n".join(failures))
