"""`runner run`."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from runner.agents import PROGRAMS
from runner.cli import options, places
from runner.cli.options import given, new_command, option, pairs
from runner.cli.output import note, print_json, warn
from runner.common.errors import InputError
from runner.common.text import count, printable

if TYPE_CHECKING:
    from runner.job.settings import JobSettings

app = new_command()
Many = list[str] | None
of_tasks, of_job, of_agents = (partial(option, panel=panel) for panel in ("Tasks", "Job", "Agents"))


@app.command(epilog="Example: runner run tasks/pf-e2e-change-request -a oracle -a nop --seeds 0-4")
def run(
    context: typer.Context,
    paths: places.Paths = None,
    # --help lists these in this order, under their panels. The common ones have no panel, so they come first.
    agent: Annotated[
        Many,
        option(
            "--agent",
            "-a",
            metavar="AGENT",
            text=f"oracle (the default), nop, trap:NAME, script:PATH, {', '.join(PROGRAMS)}, "
            "harbor:NAME, an agent.yaml or module:Class.",
        ),
    ] = None,
    model: Annotated[
        Many,
        option("--model", "-m", metavar="PROVIDER/MODEL", text="Alone, it runs in the built-in loop."),
    ] = None,
    attempts: Annotated[
        int | None, option("--n-attempts", "-k", metavar="N", text="Attempts at each seed. Default: 1.")
    ] = None,
    parallel: Annotated[int | None, options.parallel("Default: 4, or all that --ray fits.")] = None,
    seeds: Annotated[str | None, option("--seeds", metavar="0-4,9", text="The seeds to run.")] = None,
    seed: options.Seed = None,
    backend: options.BackendName = None,
    jobs_dir: Annotated[Path | None, options.jobs_dir("Default: jobs.")] = None,
    include: Annotated[Many, option("--include-task-name", "-i", metavar="GLOB", text="Only these.")] = None,
    exclude: Annotated[Many, option("--exclude-task-name", "-x", metavar="GLOB", text="Not these.")] = None,
    most_tasks: Annotated[
        int | None, option("--n-tasks", "-l", metavar="N", text="At most this many.")
    ] = None,
    dry_run: Annotated[
        bool, option("--dry-run", text="Count the trials and list what would be refused.")
    ] = False,
    yes: options.Yes = False,
    as_json: options.Json = False,
    base_url: Annotated[
        Many, of_agents("--base-url", metavar="URL", text="Any compatible server: one, or one for each -m.")
    ] = None,
    agent_option: Annotated[
        Many, of_agents("--ak", metavar="KEY=VALUE", text="An option of the agent, such as max_tokens=8000.")
    ] = None,
    max_turns: Annotated[
        int | None, of_agents("--max-turns", metavar="N", text="Model replies in a step.")
    ] = None,
    max_trial_cost: Annotated[
        float | None, of_agents("--max-trial-cost", metavar="DOLLARS", text="For one trial.")
    ] = None,
    price: Annotated[
        str | None, of_agents("--price", metavar="IN,OUT[,CACHED]", text="Dollars for a million tokens.")
    ] = None,
    resume_trajectory: Annotated[
        bool, of_agents("--resume-trajectory", text="One conversation for all steps.")
    ] = False,
    compact: Annotated[
        bool, of_agents("--compact", text="The built-in loop summarises older turns to fit the context.")
    ] = False,
    allow_key_in_sandbox: Annotated[
        bool, of_agents("--allow-key-in-sandbox", text="Let an agent of Harbor's take your real key inside.")
    ] = False,
    job_name: options.JobName = None,
    max_cost: options.MaxCost = None,
    min_score: Annotated[
        float | None, of_job("--min-score", metavar="SCORE", text="Exit 1 if a trial scores less.")
    ] = None,
    min_mean: Annotated[float | None, options.min_mean("Job")] = None,
    retries: Annotated[
        int | None,
        of_job(
            "--max-retries", "-r", metavar="N", text="After a fault of the engine or provider. Default: 2."
        ),
    ] = None,
    shard: Annotated[str | None, of_job("--shard", metavar="I/N", text="Run one part of the job.")] = None,
    ray: options.Ray = None,
    path: Annotated[list[Path] | None, Option("--path", "-p", hidden=True)] = None,
    dataset: places.Dataset = None,
    config: Annotated[
        list[Path] | None, of_tasks("--config", "-c", metavar="FILE", text="One of Harbor's job files.")
    ] = None,
    recursive: places.Recursive = False,
    registry_path: places.RegistryPath = None,
    registry_url: places.RegistryUrl = None,
    repo: places.Repo = None,
    verifier_mode: options.VerifierMode = None,
    reward_key: options.RewardKey = None,
    timeout_multiplier: options.TimeoutMultiplier = None,
    tampering: options.Tampering = None,
    protect: options.Protect = None,
    judge_model: options.JudgeModel = None,
    judge_base_url: options.JudgeBaseUrl = None,
    no_keep_work: options.NoKeepWork = False,
    no_install_cache: options.NoInstallCache = False,
    host_network: options.HostNetwork = False,
    allow_privileged: options.AllowPrivileged = False,
    replace_image: options.ReplaceImage = None,
) -> None:
    """Run agents on tasks and grade them."""
    from runner.cli.jobs import consent, run_and_report
    from runner.job.planning import plan_job
    from runner.job.settings import agent_specs, job_settings, parse_seeds, parse_shard

    if seed is not None and seeds is not None:
        raise InputError("--seed and --seeds say the same thing. Give one of them.")
    values = _from_files(config)
    agent_options = given(
        base_url=base_url[0] if base_url and len(base_url) == 1 else base_url,
        options={key: _typed(value) for key, value in pairs(agent_option, "--ak").items()},
        max_turns=max_turns,
        max_trial_cost=max_trial_cost,
        price=price and price.split(","),
        resume_trajectory=resume_trajectory,
        compact=compact,
        allow_key_in_sandbox=allow_key_in_sandbox,
    )
    if agent or model or "agents" not in values:
        values["agents"] = agent_specs(agent or [], model or [], **agent_options)
    else:
        values["agents"] = [_overridden(one, agent_options) for one in values["agents"]]
    values["trial"] |= options.trial_flags(context)
    if named := places.named_places(context, [*(paths or []), *(path or [])]):
        values |= {"paths": named, "rows": {}}
    values |= given(
        recursive=recursive,
        include=include,
        exclude=exclude,
        most_tasks=most_tasks,
        seeds=parse_seeds(seeds) if seeds is not None else None if seed is None else [seed],
        attempts=attempts,
        shard=None if shard is None else parse_shard(shard),
        backend=backend,
        ray=ray,
        parallel=parallel,
        retries=retries,
        max_cost=max_cost,
        min_score=min_score,
        min_mean=min_mean,
        jobs_dir=jobs_dir,
        job_name=job_name,
    )
    if dry_run:
        _preview(job_settings(values), as_json)
    else:
        run_and_report(plan_job(job_settings(values), consent(yes)), None, as_json=as_json)


def _from_files(files: list[Path] | None) -> dict[str, Any]:
    if not files:
        return {"trial": {}}
    from runner.job.job_file import read_job_files

    values, warnings = read_job_files(files)
    for warning in warnings:
        warn(warning)
    return values


def _overridden(agent: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """A job file's agent. `--ak` changes the options that it names, and leaves the others."""
    if isinstance(flags.get("base_url"), list):
        raise InputError("Several --base-url go with several -m. For a job file's agents, give only one.")
    return agent | flags | {"options": agent.get("options", {}) | flags.get("options", {})}


def _typed(value: str) -> Any:
    try:
        return json.loads(value, parse_constant=str)
    except ValueError:
        return value


def _preview(settings: "JobSettings", as_json: bool) -> None:
    from runner.job.dry_run import dry_run
    from runner.trial.admission import cannot_run_here

    found = dry_run(settings, note)
    for warning in found.warnings:
        warn(warning)
    if as_json:
        print_json(found.to_json())
    else:
        tasks, agents = count(len(found.tasks), "task"), count(len(found.agents), "agent")
        print(f"{count(found.planned, 'trial')} of {tasks} and {agents}, on the {found.backend} back end.")
        for task, cause in found.refused.items():
            print(printable(cannot_run_here(task, cause)))
    if found.error:
        raise found.error
