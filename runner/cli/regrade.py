"""`runner regrade`."""

from pathlib import Path
from typing import Annotated

import typer

from runner.cli import options

app = options.new_command()


@app.command(epilog="Example: runner regrade jobs/nightly --job-name nightly-fixed")
def regrade(
    context: typer.Context,
    job: Annotated[Path, typer.Argument(metavar="JOB", help="The job's folder, which is left as it is.")],
    parallel: Annotated[int | None, options.parallel("Default: as in the old job.")] = None,
    jobs_dir: Annotated[Path | None, options.jobs_dir("Default: the old job's.")] = None,
    job_name: options.JobName = None,
    backend: options.BackendName = None,
    tampering: options.Tampering = None,
    protect: options.Protect = None,
    judge_model: options.JudgeModel = None,
    judge_base_url: options.JudgeBaseUrl = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Grade a job's stored work with today's verifiers, into a new job, with no agent."""
    from runner.cli.jobs import consent, run_and_report
    from runner.job.reopen import plan_regrade

    changes = options.given(jobs_dir=jobs_dir, job_name=job_name, parallel=parallel, backend=backend)
    changes |= {"ray": None, "trial": options.trial_flags(context)}
    run_and_report(plan_regrade(job, changes, consent(yes)), None, as_json=as_json)
