"""All that says what a job runs and how. Flags, a job file and the Python API each make one of these."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from runner.agents.spec import AgentSpec
from runner.common import limits
from runner.common.errors import InputError
from runner.common.strict import KeyPath, Positive, describe, faults_in
from runner.common.text import count
from runner.environment.settings import TrialSettings
from runner.job.credentials import refuse_credential_in_url, refuse_credentials

Count = Annotated[int, Field(ge=1)]
HARBOR_NAMES = {
    "most_tasks": "n_tasks",
    "attempts": "n_attempts",
    "parallel": "n_concurrent",
    "retries": "max_retries",
}


class JobSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    paths: list[Path] = []
    # Take bundles at every depth of a folder.
    recursive: bool = Field(False, exclude=True)
    # Globs on a bundle's folder or name, or on a row's id.
    include: list[str] = []
    exclude: list[str] = []
    # For a table task's folder, the only rows to take. A job file's own filters have chosen them.
    rows: dict[Path, set[str]] = Field({}, exclude=True)
    most_tasks: Count | None = None
    agents: list[AgentSpec] = Field(default_factory=lambda: [AgentSpec()], min_length=1)
    # None is each seeded task's first seed.
    seeds: list[Annotated[int, Field(ge=0)]] | None = Field(None, min_length=1)
    attempts: Count = 1
    shard: tuple[Count, Count] = (1, 1)
    trial: TrialSettings = Field(default_factory=TrialSettings)

    backend: str | None = None
    ray: str | None = None
    # On a cluster, the default gives way to as many as fit.
    parallel: Count = 4
    retries: Annotated[int, Field(ge=0)] = 2
    max_cost: Positive | None = None
    min_score: Annotated[float, Field(allow_inf_nan=False)] | None = None
    min_mean: Annotated[float, Field(allow_inf_nan=False)] | None = None
    jobs_dir: Annotated[Path, AfterValidator(lambda path: Path(os.path.expanduser(path)))] = Path("jobs")
    job_name: str | None = None


def job_settings(values: Mapping[str, Any], source: Path | str | None = None) -> JobSettings:
    try:
        settings = JobSettings.model_validate(values)
    except ValidationError as error:
        faults = dict.fromkeys(_worded(*fault, source) for fault in faults_in(error, values))
        raise InputError("\n".join(faults)) from None
    for agent in settings.agents:
        refuse_credentials(agent)
    refuse_credential_in_url(settings.trial.judge_base_url, "--judge-base-url")
    return settings


def _worded(place: KeyPath, cause: str, source: Path | str | None) -> str:
    """The fault, under the name that the user knows the setting by: in a file, else as a flag."""
    key = next((part for part in reversed(place) if isinstance(part, str)), "")
    if key == "price":
        cause = "Give two or three numbers, dollars for a million tokens in, out and cached, such as 3,15"
    return describe((f"{source}: {HARBOR_NAMES.get(key, key)}" if source else _flag(key),), cause)


def _flag(key: str) -> str:
    return "--ak" if key == "options" else f"--{HARBOR_NAMES.get(key, key).replace('_', '-')}"


def agent_specs(agents: Sequence[object], models: Sequence[str], **options: Any) -> list[dict[str, Any]]:
    """Each agent, a name or an object, with each model. A model with no agent gets the tool loop."""
    options = {name: value for name, value in options.items() if value not in (None, {})}
    distinct = {agent if isinstance(agent, str) else id(agent): _agent_fields(agent) for agent in agents}
    named = list(distinct.values()) or ([] if models else [{"name": "oracle"}])
    if all(AgentSpec(**fields).is_script for fields in named):
        if models:
            named.append({"name": "model"})
        elif options:
            names, flags = ", ".join(fields["name"] for fields in named), ", ".join(map(_flag, options))
            raise InputError(f"{names} takes no model, so it has no use for {flags}. Add -m.")
    specs = []
    for fields in named:
        if AgentSpec(**fields).is_script:
            specs.append(fields)
        else:
            specs += [{**fields, **options, **model} for model in _with_urls(models, options.get("base_url"))]
    return specs


def _with_urls(models: Sequence[str], base_url: str | Sequence[str] | None) -> list[dict[str, Any]]:
    """Each model with its base URL. One URL serves all models, and several go with them in order."""
    urls = [base_url] if base_url is None or isinstance(base_url, str) else list(base_url)
    if len(urls) not in (1, len(models)):
        raise InputError(
            f"There are {len(urls)} base URLs for {count(len(models), 'model')}. Give one --base-url, "
            "or one for each -m, in the same order. An empty one means the provider's own address."
        )
    found: dict[str | None, str | None] = {}
    for model, url in zip(models or [None], itertools.cycle(urls)):  # type: ignore[list-item]
        if found.setdefault(model, url or None) != (url or None):
            raise InputError(
                f"-m {model} has two base URLs, and results are told apart by the model's name. "
                "Serve one of them under another name, or run two jobs."
            )
    return [{"model": model, "base_url": url} for model, url in found.items()]


def _agent_fields(agent: object) -> dict[str, Any]:
    if isinstance(agent, str | os.PathLike):
        return {"name": os.fspath(agent)}
    return {"name": f"{type(agent).__module__}:{type(agent).__name__}", "instance": agent}


def parse_seeds(text: str) -> list[int]:
    """`0-4,9` is 0, 1, 2, 3, 4 and 9."""
    seeds: dict[int, None] = {}
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:-\s*([0-9]{1,18})\s*)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise InputError(f"--seeds has {part!r}. Write whole numbers and rising ranges, such as 0-4,9.")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        limits.TRIALS.check(len(seeds) + len(span), f"--seeds {text}")
        seeds.update(dict.fromkeys(span))
    return list(seeds)


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard is {text!r}. Write I/N with I from 1 to N, such as 2/8.")
    return int(match[1]), int(match[2])
