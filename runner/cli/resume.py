"""`runner resume`."""

from pathlib import Path
from typing import Annotated

import typer

from runner.cli import options
from runner.cli.output import note, warn
from runner.common.errors import MachineError, RunnerError
from runner.common.text import count

app = options.new_command()


@app.command(epilog="Example: runner resume jobs/nightly --max-cost 200")
def resume(
    job: Annotated[Path, typer.Argument(metavar="JOB", help="The job's folder.")],
    parallel: Annotated[int | None, options.parallel("Default: as before.")] = None,
    max_cost: options.MaxCost = None,
    ray: options.Ray = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Run the trials of a job that are missing, were cancelled, or met a fault of the engine or provider."""
    from runner.cli.jobs import consent, run_and_report
    from runner.job.reopen import plan_resume

    changes = options.given(parallel=parallel, max_cost=max_cost, ray=ray)
    work = plan_resume(job, changes, consent(yes))
    if not work.settings.ray:
        _remove_leftovers(work.settings.backend)
    run_and_report(work, job.resolve(), as_json=as_json)


def _remove_leftovers(backend: str | None) -> None:
    """Remove what killed runs left on this back end. A failure is a warning, since the job can still run."""
    from runner.sandbox.backends import choose_plugin
    from runner.trial.advice import explain

    try:
        removed = choose_plugin(backend).remove_leftovers(dry_run=False)
    except MachineError:
        return  # Opening the back end will report it.
    except RunnerError as error:
        warn(f"What a killed run left could not all be removed. {explain(error)}")
        return
    if removed:
        note(f"Removed {count(len(removed), 'leftover')} of killed runs.")
