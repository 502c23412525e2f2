"""Options that several commands share, so that they are spelt and explained once."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from runner.common.errors import InputError
from runner.sandbox import BACKENDS


def option(*flags: str, text: str, metavar: str | None = None, panel: str | None = None) -> Any:
    """`panel` is the heading that --help lists it under."""
    return typer.Option(*flags, help=text, metavar=metavar, rich_help_panel=panel)


def parallel(default: str = "") -> Any:
    """`default` is a sentence, for a command whose default is no fixed value."""
    text = f"Trials at once. {default}".strip()
    return typer.Option("--n-concurrent", "-n", min=1, help=text, metavar="N")


def jobs_dir(default: str = "") -> Any:
    text = f"The folder that holds the jobs. {default}".strip()
    return option("--jobs-dir", "-o", text=text, metavar="DIR")


def min_mean(panel: str | None = None) -> Any:
    text = "Exit 1 if an agent's mean is less, with errors counted as 0."
    return option("--min-mean", metavar="SCORE", text=text, panel=panel)


of_job, of_trials = partial(option, panel="Job"), partial(option, panel="Trials")

TaskPaths = Annotated[list[Path], typer.Argument(metavar="PATH", help="A bundle, or a folder of bundles.")]
BackendName = Annotated[
    str | None,
    option(
        "--env",
        "-e",
        metavar="|".join(BACKENDS),
        text="The back end. Default: RUNNER_BACKEND, else docker if it answers, else native.",
    ),
]
Json = Annotated[bool, option("--json", text="Print one JSON document on standard output.")]
Seed = Annotated[
    int | None, typer.Option("--seed", min=0, metavar="N", help="The one seed. Default: a task's first.")
]
Yes = Annotated[bool, option("--yes", "-y", text="Pass on the host variables that a task asks for.")]
ReplaceImage = Annotated[
    list[str] | None,
    of_trials("--replace-image", metavar="FROM=TO", text="Use another base image. TO may be stand-in."),
]

JobName = Annotated[
    str | None, of_job("--job-name", metavar="NAME", text="The new job's folder. Default: the date and time.")
]
MaxCost = Annotated[
    float | None, of_job("--max-cost", metavar="DOLLARS", text="For the whole job, over all of its runs.")
]
Ray = Annotated[str | None, of_job("--ray", metavar="ADDRESS", text="Run on this Ray cluster.")]

VerifierMode = Annotated[
    str | None,
    of_trials("--verifier-mode", metavar="MODE", text="Where tests run: separate, snapshot or shared."),
]
RewardKey = Annotated[str | None, of_trials("--reward-key", metavar="KEY", text="The key that is the score.")]
TimeoutMultiplier = Annotated[
    float | None, of_trials("--timeout-multiplier", metavar="FACTOR", text="Scales every deadline.")
]
Tampering = Annotated[
    str | None,
    of_trials(
        "--tampering", metavar="undo|report", text="Undo suspect changes (the default), or only flag them."
    ),
]
Protect = Annotated[
    list[str] | None, of_trials("--protect", metavar="GLOB", text="Changes to these paths are suspect.")
]
JudgeModel = Annotated[
    str | None, of_trials("--judge-model", metavar="PROVIDER/MODEL", text="For tasks that have a judge.")
]
JudgeBaseUrl = Annotated[str | None, of_trials("--judge-base-url", metavar="URL", text="The judge's server.")]
NoKeepWork = Annotated[
    bool, of_trials("--no-keep-work", text="Do not store the agent's changes with each trial.")
]
NoInstallCache = Annotated[
    bool, of_trials("--no-install-cache", text="The tests run their installs in every trial.")
]
HostNetwork = Annotated[bool, of_trials("--host-network", text="Public tasks share the host's network.")]
AllowPrivileged = Annotated[
    bool, of_trials("--allow-privileged", text="Compose files may use privileges and host mounts.")
]
# The settings that take their flag's value as it is.
_TRIAL_SETTINGS = (
    "verifier_mode", "reward_key", "timeout_multiplier", "tampering",
    "judge_model", "judge_base_url", "host_network", "allow_privileged",
)  # fmt: skip


def trial_flags(context: typer.Context) -> dict[str, Any]:
    """Values for `TrialSettings`, from whichever of its flags the command declares under these names."""
    params = context.params
    flags = given(
        **{name: params.get(name) for name in _TRIAL_SETTINGS},
        replace_images=pairs(params.get("replace_image"), "--replace-image"),
        protect=list(params.get("protect") or ()),
    )
    return flags | {name: False for name in ("keep_work", "install_cache") if params.get(f"no_{name}")}


def new_command() -> typer.Typer:
    """The `app` of a command's module."""
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def pairs(values: list[str] | None, flag: str) -> dict[str, str]:
    """The values of a repeated `--flag NAME=VALUE`."""
    found = {}
    for value in values or []:
        name, equals, rest = value.partition("=")
        if not name or not equals:
            raise InputError(f"{flag} takes two parts joined by '=', such as {flag} a=b.")
        found[name] = rest
    return found


def given(**values: Any) -> dict[str, Any]:
    """Only the flags that were given, so that the others keep their saved value or their default."""
    return {
        name: value for name, value in values.items() if value is not False and value not in (None, [], {})
    }


def one_format(**flags: bool) -> str | None:
    """The name of the flag that was given, of those that each choose a format."""
    chosen = list(given(**flags))
    if len(chosen) > 1:
        raise InputError(f"--{chosen[0]} and --{chosen[1]} are two formats. Choose one.")
    return chosen[0] if chosen else None
