"""`runner validate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from runner.cli import options, places
from runner.cli.output import print_json

app = options.new_command()


@app.command(epilog="Example: runner validate tasks/pf-e2e-change-request --only oracle,traps --seeds 0-19")
def validate(
    context: typer.Context,
    paths: places.Paths = None,
    recursive: places.Recursive = False,
    dataset: places.Dataset = None,
    registry_path: places.RegistryPath = None,
    registry_url: places.RegistryUrl = None,
    repo: places.Repo = None,
    seeds: Annotated[
        str | None, Option(metavar="0-4,9", help="The seeds to check. Default: the record's.")
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="CHECK,...", help="Any of oracle, nop, traps, cheats, seeds, regrade, mutations, judge."
        ),
    ] = None,
    skip: Annotated[list[str] | None, Option(metavar="CHECK,...", help="Leave these checks out.")] = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on a warning too.")] = False,
    changed_since: Annotated[
        str | None, Option(metavar="REF", help="Only the tasks that differ from this git commit.")
    ] = None,
    record: Annotated[bool, Option("--record", help="Store the outcome in each reviews.json.")] = False,
    backend: options.BackendName = None,
    parallel: Annotated[int, options.parallel()] = 4,
    jobs_dir: Annotated[Path, options.jobs_dir()] = Path("jobs"),
    verifier_mode: options.VerifierMode = None,
    reward_key: options.RewardKey = None,
    timeout_multiplier: options.TimeoutMultiplier = None,
    judge_model: options.JudgeModel = None,
    judge_base_url: options.JudgeBaseUrl = None,
    host_network: options.HostNetwork = False,
    allow_privileged: options.AllowPrivileged = False,
    replace_image: options.ReplaceImage = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Prove tasks sound by running their solutions, their traps and some cheats."""
    from runner.authoring.validate.run import validate_tasks
    from runner.authoring.validate.settings import ValidationSettings, chosen_checks
    from runner.cli.jobs import consent, stopped_by_signals
    from runner.cli.progress import Bar
    from runner.cli.validation import ValidationProgress, print_validation
    from runner.job.settings import job_settings, parse_seeds

    job = {
        "paths": places.required_places(context, paths),
        "recursive": recursive,
        "seeds": None if seeds is None else parse_seeds(seeds),
        "backend": backend,
        "parallel": parallel,
        "jobs_dir": jobs_dir,
        "trial": options.trial_flags(context),
    }
    checks = chosen_checks(only or [], skip or [])
    settings = ValidationSettings(job_settings(job), checks, strict, changed_since, record)
    with stopped_by_signals() as cancel, Bar() as bar:
        result = validate_tasks(settings, consent(yes), ValidationProgress(bar), cancel)
    if as_json:
        print_json(result.to_json())
    else:
        print_validation(result, settings)
    if not result.ok:
        raise typer.Exit(min((task.error.exit_code for task in result.tasks if task.error), default=1))
