"""The keys of `task.toml`, as written. `Task` has them with every fall-back applied."""

import ipaddress
import re
import unicodedata
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, field_validator, model_validator

from runner.common.strict import Count, NotNegative, Number, Positive, StrictModel, Text

NetworkMode = Literal["public", "no-network", "allowlist"]
Strategy = Literal["mean", "final"]
# The longest timeout, 20 days. A longer one, such as `inf`, is cut to this, which every system call can wait.
LONGEST_TIMEOUT = 20 * 24 * 3600.0

_NAME_HALF = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_HOST = re.compile(r"(\*\.)?([a-z0-9_]([a-z0-9_-]*[a-z0-9_])?\.)*[a-z0-9_]([a-z0-9_-]*[a-z0-9_])?")
_DEVICE = re.compile(r"(con|prn|aux|nul|com[1-9]|lpt[1-9])(\..*)?", re.IGNORECASE)
_MB_PER_UNIT = {"G": 1024, "M": 1, "K": 1 / 1024}


def folder_name(name: str) -> str:
    """Refuse a name that some system could not give to a folder."""
    odd = re.search(r'[<>:"/\\|?*\x00-\x1f\x7f]|[. ]\Z', name)
    if not name or odd or _DEVICE.fullmatch(name) or len(name.encode(errors="replace")) > 255:
        raise ValueError(f"{name!r} cannot name a folder on every system. Use letters, digits, '-' and '_'")
    return name


def _host(entry: str) -> str:
    host = entry.strip().lower().removesuffix(".")
    if not _HOST.fullmatch(host):
        try:
            ipaddress.ip_network(host, strict=False)
        except ValueError:
            raise ValueError(
                f"{entry!r} is not a host. Give a name, *.suffix, address or CIDR range, not a URL or port"
            ) from None
    return host


def _variables(table: dict[str, str]) -> dict[str, str]:
    for name, value in table.items():
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be a variable. Remove any '=' from its name, and any NUL")
    return table


def _megabytes(size: str) -> int:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d*)?|\.\d+)\s*([GMK])", size.strip().upper())
    if not match:
        raise ValueError(f'{size!r} is not a size. Write a number and then G, M or K, such as "2G"')
    return int(float(match[1]) * _MB_PER_UNIT[match[2]])


def _within_reach(seconds: object) -> object:
    return min(seconds, LONGEST_TIMEOUT) if isinstance(seconds, float | int) and seconds > 1 else seconds


Variables = Annotated[dict[str, str], AfterValidator(_variables)]
Hosts = tuple[Annotated[str, AfterValidator(_host)], ...]
# Empty is the image's user.
User = str | Annotated[StrictInt, Field(ge=0)]
Timeout = Annotated[Positive, BeforeValidator(_within_reach)]
# In Harbor's files, 0 or an empty text means that there is none.
_OR_NONE = AfterValidator(lambda value: value or None)
SpeltNetworkMode = Annotated[
    NetworkMode,
    BeforeValidator(
        lambda mode: "no-network" if mode == "none" else mode,
        json_schema_input_type=Literal["public", "no-network", "none", "allowlist"],
    ),
]


class Networked(StrictModel):
    network_mode: SpeltNetworkMode | None = None
    allowed_hosts: Hosts | None = Field(None, description="Hosts that the mode allowlist admits.")

    @model_validator(mode="after")
    def _hosts_need_allowlist(self) -> Self:
        if self.allowed_hosts and self.network_mode != "allowlist":
            raise ValueError('allowed_hosts would be ignored. Set network_mode = "allowlist" beside it')
        return self


class Healthcheck(StrictModel):
    command: Text
    interval_sec: NotNegative = 5
    timeout_sec: Timeout = 30
    start_period_sec: NotNegative = 0
    start_interval_sec: NotNegative = 5
    retries: Count = 3


class McpServer(StrictModel):
    name: Text
    transport: Annotated[
        Literal["sse", "streamable-http", "stdio"],
        BeforeValidator(
            lambda transport: "streamable-http" if transport == "http" else transport,
            json_schema_input_type=Literal["sse", "streamable-http", "http", "stdio"],
        ),
    ] = "sse"
    url: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    headers: dict[str, str] = {}

    @model_validator(mode="after")
    def _fits_transport(self) -> Self:
        if self.transport != "stdio" and not self.url:
            raise ValueError(f"the transport {self.transport} needs a url. Add one")
        if self.transport == "stdio" and (not self.command or self.headers):
            raise ValueError("the transport stdio takes a command and no headers. Give it just that")
        return self


class Tpu(StrictModel):
    type: Text
    topology: Annotated[str, Field(pattern=r"^\d+(x\d+)+$")]


class EnvironmentConfig(Networked):
    build_timeout_sec: Timeout = 600
    docker_image: Annotated[str | None, _OR_NONE] = Field(
        None, description="A prebuilt image. It wins over a Dockerfile."
    )
    os: Annotated[
        Literal["linux", "windows"], BeforeValidator(lambda os: os.lower() if isinstance(os, str) else os)
    ] = "linux"
    cpus: Annotated[NotNegative | None, _OR_NONE] = None
    memory_mb: Annotated[Count | None, _OR_NONE] = None
    storage_mb: Annotated[Count | None, _OR_NONE] = None
    gpus: Count | None = None
    gpu_types: tuple[str, ...] | None = None
    tpu: Tpu | None = None
    env: Variables = {}
    workdir: Annotated[str | None, _OR_NONE] = None
    skills_dir: Annotated[str | None, _OR_NONE] = None
    healthcheck: Healthcheck | None = None
    mcp_servers: tuple[McpServer, ...] = ()
    # Older spellings. They are carried over to the keys above, so nothing else needs to read them.
    memory: str | None = Field(None, description='The older form of memory_mb, such as "2G".')
    storage: str | None = Field(None, description='The older form of storage_mb, such as "10G".')
    allow_internet: bool | None = Field(None, description="The older form of network_mode.")

    @model_validator(mode="before")
    @classmethod
    def _carry_over_sizes(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        table = dict(table)
        for old, new in (("memory", "memory_mb"), ("storage", "storage_mb")):
            size = table.pop(old, None)
            if not isinstance(size, str):
                continue
            megabytes = _megabytes(size)
            if str(table.setdefault(new, megabytes)) != str(megabytes):
                raise ValueError(f"{old} and {new} disagree. Keep only {new}")
        return table

    @property
    def baseline(self) -> NetworkMode:
        return self.network_mode or ("no-network" if self.allow_internet is False else "public")


class Artifact(StrictModel):
    source: Text = Field(description="A path in the container.")
    destination: str | None = Field(None, description="Its place under the trial's artifacts folder.")
    exclude: tuple[str, ...] = ()
    service: Text = "main"

    @model_validator(mode="after")
    def _stays_inside(self) -> Self:
        if ".." in PurePosixPath(self.source).parts or "\0" in self.source:
            raise ValueError(f"the source {self.source!r} has '..' or a NUL. Write the path in full")
        if self.service != "main" and not self.source.startswith("/"):
            raise ValueError(f"the source {self.source!r} is in another service. Make it absolute")
        if self.destination:
            path = PurePosixPath(self.destination)
            odd = "\\" in self.destination or "\0" in self.destination or ".." in path.parts
            if odd or path.is_absolute() or str(path) in (".", "manifest.json"):
                raise ValueError(
                    f"the destination {self.destination!r} is not allowed. "
                    "Give a relative path with no '..' or backslash, other than manifest.json"
                )
        return self


Artifacts = tuple[
    Annotated[
        Artifact,
        BeforeValidator(
            lambda entry: {"source": entry} if isinstance(entry, str) else entry,
            json_schema_input_type=str | Artifact,
        ),
    ],
    ...,
]


class CollectHook(StrictModel):
    command: Text
    service: Text = "main"
    timeout_sec: Timeout = 60
    user: Annotated[User, AfterValidator(lambda user: str(user) or None)] | None = None


class AgentConfig(Networked):
    timeout_sec: Timeout | None = Field(None, description="With none, the agent has no deadline.")
    user: User | None = None


class VerifierConfig(Networked):
    timeout_sec: Timeout = Field(600, description="A step does not inherit this from [verifier].")
    user: User | None = None
    env: Variables = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentConfig | None = None
    collect: tuple[CollectHook, ...] = ()

    @model_validator(mode="after")
    def _one_mode(self) -> Self:
        if self.environment_mode == "shared" and self.environment:
            raise ValueError('a "shared" verifier has no environment of its own. Remove one of the two')
        return self

    @property
    def declared_mode(self) -> Literal["shared", "separate"] | None:
        return "separate" if self.environment else self.environment_mode


class SolutionConfig(StrictModel):
    env: Variables = {}


class Author(StrictModel):
    name: str
    email: str | None = None


class Package(StrictModel):
    name: str = Field(description="org/name")
    version: Text | None = None
    description: str = ""
    keywords: tuple[str, ...] = ()
    authors: tuple[Author, ...] = ()
    multi_step_reward_strategy: Strategy | None = None

    @field_validator("name")
    @classmethod
    def _org_and_name(cls, name: str) -> str:
        if not re.fullmatch(f"{_NAME_HALF}/{_NAME_HALF}", name) or ".." in name:
            raise ValueError(f"{name!r} is not of the form org/name. Use letters, digits, '.', '_' and '-'")
        return name


# Tables that are left out come from `model_construct`, since a validator of their own is slow to build.
class StepConfig(StrictModel):
    name: Annotated[str, AfterValidator(folder_name)] = Field(description="Its folder under steps/.")
    min_reward: Number | dict[str, Number] | None = Field(
        None, description="Below it, later steps are skipped."
    )
    agent: AgentConfig = Field(default_factory=AgentConfig.model_construct)
    verifier: VerifierConfig = Field(default_factory=VerifierConfig.model_construct)
    healthcheck: Healthcheck | None = None
    artifacts: Artifacts = ()


class TaskConfig(StrictModel):
    """A task's settings."""

    schema_version: str | None = None
    version: str | None = Field(None, description="The older name of schema_version.")
    source: str | None = None
    multi_step_reward_strategy: Strategy | None = None
    artifacts: Artifacts = ()
    task: Package | None = None
    metadata: dict[str, Any] = {}
    agent: AgentConfig = Field(default_factory=AgentConfig.model_construct)
    verifier: VerifierConfig = Field(default_factory=VerifierConfig.model_construct)
    solution: SolutionConfig = Field(default_factory=SolutionConfig.model_construct)
    environment: EnvironmentConfig = Field(default_factory=EnvironmentConfig.model_construct)
    steps: tuple[StepConfig, ...] = ()

    @field_validator("steps")
    @classmethod
    def _distinct_steps(cls, steps: tuple[StepConfig, ...]) -> tuple[StepConfig, ...]:
        seen = set()
        for step in steps:
            folded = unicodedata.normalize("NFC", step.name).casefold()
            if folded in seen:
                raise ValueError(f"two steps would share the folder {step.name!r}. Rename one")
            seen.add(folded)
        return steps

    @model_validator(mode="after")
    def _one_strategy(self) -> Self:
        under_task = self.task and self.task.multi_step_reward_strategy
        if under_task and self.multi_step_reward_strategy not in (None, under_task):
            raise ValueError("multi_step_reward_strategy differs at the root and under [task]. Keep one")
        return self

    @property
    def strategy(self) -> Strategy:
        under_task = self.task.multi_step_reward_strategy if self.task else None
        return self.multi_step_reward_strategy or under_task or "mean"
