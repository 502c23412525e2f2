"""Options that several commands share, so that they are spelt and explained once."""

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
    option(
        "--replace-image",
        metavar="FROM=TO",
        text="Use another base image. TO may be stand-in.",
        panel="Trials",
    ),
]

MinMean = Annotated[float | None, min_mean()]
Parallel = Annotated[int, parallel()]
JobsDir = Annotated[Path, jobs_dir()]
JobName = Annotated[
    str | None,
    option(
        "--job-name", metavar="NAME", text="The new job's folder. Default: the date and time.", panel="Job"
    ),
]
MaxCost = Annotated[
    float | None,
    option("--max-cost", metavar="DOLLARS", text="For the whole job, over all of its runs.", panel="Job"),
]
Ray = Annotated[str | None, option("--ray", metavar="ADDRESS", text="Run on this Ray cluster.", panel="Job")]

VerifierMode = Annotated[
    str | None,
    option(
        "--verifier-mode",
        metavar="MODE",
        text="Where tests run: separate, snapshot or shared.",
        panel="Trials",
    ),
]
RewardKey = Annotated[
    str | None, option("--reward-key", metavar="KEY", text="The key that is the score.", panel="Trials")
]
TimeoutMultiplier = Annotated[
    float | None,
    option("--timeout-multiplier", metavar="FACTOR", text="Scales every deadline.", panel="Trials"),
]
Tampering = Annotated[
    str | None,
    option(
        "--tampering",
        metavar="undo|report",
        text="Undo suspect changes (the default), or only flag them.",
        panel="Trials",
    ),
]
Protect = Annotated[
    list[str] | None,
    option("--protect", metavar="GLOB", text="Changes to these paths are suspect.", panel="Trials"),
]
JudgeModel = Annotated[
    str | None,
    option("--judge-model", metavar="PROVIDER/MODEL", text="For tasks that have a judge.", panel="Trials"),
]
JudgeBaseUrl = Annotated[
    str | None, option("--judge-base-url", metavar="URL", text="The judge's server.", panel="Trials")
]
NoKeepWork = Annotated[
    bool, option("--no-keep-work", text="Do not store the agent's changes with each trial.", panel="Trials")
]
NoInstallCache = Annotated[
    bool, option("--no-install-cache", text="The tests run their installs in every trial.", panel="Trials")
]
HostNetwork = Annotated[
    bool, option("--host-network", text="Public tasks share the host's network.", panel="Trials")
]
AllowPrivileged = Annotated[
    bool,
    option("--allow-privileged", text="Compose files may use privileges and host mounts.", panel="Trials"),
]


def trial_flags(context: typer.Context) -> dict[str, Any]:
    """Values for `TrialSettings`, from whichever of its flags the command declares under these names."""
    names = (
        "verifier_mode",
        "reward_key",
        "timeout_multiplier",
        "host_network",
        "allow_privileged",
        "tampering",
        "judge_model",
        "judge_base_url",
    )
    flags = given(
        **{name: context.params.get(name) for name in names},
        replace_images=pairs(context.params.get("replace_image"), "--replace-image"),
        protect=list(context.params.get("protect") or ()),
    )
    return flags | {
        name: False for name in ("keep_work", "install_cache") if context.params.get(f"no_{name}")
    }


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
