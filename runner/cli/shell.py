"""`runner shell`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from runner.cli import options, places
from runner.cli.output import note

app = options.new_command()


@app.command(
    epilog="Example: runner shell tasks/pf-e2e-change-request --step amend --after oracle --verifier"
)
def shell(
    context: typer.Context,
    path: Annotated[Path, Argument(metavar="TASK", help="A bundle.")],
    seed: options.Seed = None,
    row: Annotated[
        str | None, Option(metavar="ID", help="The row of a table task. Default: the first.")
    ] = None,
    step: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The step to stop at. Default: the first. The oracle does the earlier ones."
        ),
    ] = None,
    after: Annotated[
        str | None,
        Option(metavar="AGENT", help="Who has done the step: oracle, nop, trap:NAME or script:PATH."),
    ] = None,
    verifier: Annotated[
        bool, Option("--verifier", help="The verifier's container, just before the tests run.")
    ] = False,
    dataset: places.Dataset = None,
    registry_path: places.RegistryPath = None,
    registry_url: places.RegistryUrl = None,
    repo: places.Repo = None,
    backend: options.BackendName = None,
    verifier_mode: options.VerifierMode = None,
    judge_model: options.JudgeModel = None,
    judge_base_url: options.JudgeBaseUrl = None,
    host_network: options.HostNetwork = False,
    allow_privileged: options.AllowPrivileged = False,
    replace_image: options.ReplaceImage = None,
    yes: options.Yes = False,
) -> None:
    """Open a terminal in the agent's or the verifier's container.

    Piped input is run as a script. Nothing is kept.
    """
    from runner.authoring.shell import Breakpoint, open_shell
    from runner.bundle.load import load_task
    from runner.cli.jobs import consent, stopped_by_signals
    from runner.cli.terminal import attach
    from runner.job.settings import job_settings
    from runner.sandbox.protocol import Command, Sandbox
    from runner.trial.spec import default_seed

    settings = job_settings({"backend": backend, "trial": options.trial_flags(context)})
    task = load_task(places.one_place(context, path))
    task = task.first_row() if row is None else task.for_row(row)
    seed = default_seed(task) if seed is None else seed
    point = Breakpoint(task, task.steps[0] if step is None else task.step(step), seed, after, verifier)

    def greet_and_attach(sandbox: Sandbox, command: Command) -> int:
        where = f"step {point.step.name}" + ("" if seed is None else f", seed {seed}")
        where += f", row {task.row.id}" if task.row else ""
        hint = " Run the tests with /tests/test.sh." if verifier else ""
        note(f"The {'verifier' if verifier else 'agent'}'s container, at {where}. Nothing is kept.{hint}")
        return attach(sandbox, command)

    with stopped_by_signals() as cancel:
        raise typer.Exit(open_shell(point, settings, greet_and_attach, consent(yes), note, cancel))
