"""A loaded task, with every fall-back already applied, so that a trial only has to read it.

Values in `env` tables may still be `${VAR}` templates: see `runner.bundle.templates`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from runner.bundle.config import Artifact, CollectHook, Healthcheck, McpServer, NetworkMode, TaskConfig
from runner.bundle.contents import digest_of
from runner.bundle.notices import Notice
from runner.bundle.origin import Origin
from runner.bundle.record import Criterion, Metric, Output, Record
from runner.bundle.table import Row, TaskTable
from runner.common.errors import InputError

VerifierMode = Literal["separate", "snapshot", "shared"]
SINGLE_STEP = "main"


@dataclass(frozen=True)
class Network:
    mode: NetworkMode
    allowed_hosts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Environment:
    # A prebuilt `image`, or a `dockerfile` with its `context`. With neither, `compose` defines the image.
    image: str | None
    dockerfile: Path | None
    context: Path | None
    # Names at the top of the context that the build must not see.
    hidden: tuple[str, ...]
    compose: Path | None
    # A folder whose contents are copied to the working directory once the container is up.
    workdir_files: Path | None
    # The Dockerfile has `ARG SEED`, and so is built once for each seed.
    takes_seed: bool
    has_volume: bool
    build_timeout: float
    os: Literal["linux", "windows"]
    cpus: float | None
    memory_mb: int | None
    storage_mb: int | None
    gpus: int
    tpu: bool
    # In force outside the agent's and the verifier's own phases.
    network: Network
    env: Mapping[str, str]
    workdir: str | None
    healthcheck: Healthcheck | None
    mcp_servers: tuple[McpServer, ...]
    skills_dir: str | None


@dataclass(frozen=True)
class AgentPhase:
    timeout: float | None
    # None is the image's user.
    user: str | None
    network: Network


@dataclass(frozen=True)
class SeparateVerifier:
    """Where the tests run in `separate` mode."""

    # Equal to the task's own environment unless the bundle gives the verifier another.
    environment: Environment
    # The image has its own /tests, and nothing is copied there.
    holds_tests: bool
    # While the tests run.
    network: Network


@dataclass(frozen=True)
class VerifierPhase:
    timeout: float
    user: str | None
    env: Mapping[str, str]
    # While the tests run in `snapshot` or `shared` mode.
    network: Network
    # What task.toml says, if anything.
    declared_mode: VerifierMode | None
    # The declared mode, else the one that follows from the rest of the bundle.
    mode: VerifierMode
    separate: SeparateVerifier


@dataclass(frozen=True)
class Step:
    name: str
    instruction: Path
    prompt: str
    # Its contents go to the working directory when the step starts.
    workdir: Path | None
    # `workdir/setup.sh`, if there is one.
    setup: Path | None
    # The folder with the oracle's `solve.sh`.
    solution: Path | None
    # Laid over one another in this order.
    tests: tuple[Path, ...]
    min_reward: float | Mapping[str, float] | None
    # The step's own. The environment's is run once, at the start.
    healthcheck: Healthcheck | None
    # The task's, then the step's.
    artifacts: tuple[Artifact, ...]
    collect: tuple[CollectHook, ...]
    agent: AgentPhase
    verifier: VerifierPhase
    # The record's entries for this step alone.
    metrics: tuple[Metric, ...]
    outputs: tuple[Output, ...]
    criteria: tuple[Criterion, ...] = ()

    @property
    def all_metrics(self) -> tuple[Metric, ...]:
        return (*self.metrics, *self.criteria)

    @property
    def only_judged(self) -> bool:
        """Whether the judge alone grades it, so that no tests run."""
        return bool(self.criteria) and not self.metrics


@dataclass(frozen=True)
class Task:
    # Absolute, with links resolved.
    path: Path
    # `[task].name`, else the folder's name.
    name: str
    config: TaskConfig
    # Empty where the bundle has no record.yaml. Every metric and output in it names its step.
    record: Record
    environment: Environment
    steps: tuple[Step, ...]
    conventions: Path | None
    # Each name in the record's `uses`, such as "verifiers/portfolio", and its folder.
    uses: Mapping[str, Path]
    # `seed/generate.sh`, if there is one.
    generator: Path | None
    # Each folder under `traps/` that has a `solve.sh`, by its name.
    traps: Mapping[str, Path]
    warnings: tuple[Notice, ...]
    # None for a bundle that was not fetched.
    origin: Origin | None = None
    # The text that ends every prompt, from `conventions`.
    conventions_text: str = ""
    # A table task does not run itself. Each of its rows does, as the task that `for_row` gives.
    table: TaskTable | None = None
    row: Row | None = None
    # For a row, the table task.
    parent: "Task | None" = field(default=None, compare=False, repr=False)

    @property
    def bundle(self) -> "Task":
        """The task as it was loaded, which all the rows of a table share."""
        return self.parent or self

    def rows(self) -> "list[Task]":
        """The tasks that running this one means: one for each row of a table, else itself."""
        return [self.for_row(row) for row in self.table.rows] if self.table and not self.row else [self]

    def for_row(self, row_id: str | None) -> "Task":
        """The task of one row. Only a task with no table takes None, and is then itself."""
        bundle, table = self.bundle, self.table
        if table is None:
            if row_id is not None:
                raise InputError(f"{self.path} has no table, so it has no row {row_id!r}. Name no row.")
            return self
        if row_id is None or row_id not in table.rows:
            cause = "has a task in each row" if row_id is None else f"has no row with the id {row_id!r}"
            raise InputError(
                f"{table.file} {cause}. Name a row by its id, such as {next(iter(table.rows))!r}."
            )
        row, end = table.rows[row_id], bundle.conventions_text
        return replace(
            bundle,
            name=f"{bundle.name}/{row.id}",
            config=bundle.config.model_copy(update={"metadata": {**bundle.config.metadata, **row.metadata}}),
            steps=tuple(
                replace(one, prompt=row.fill(one.prompt.removesuffix(end)) + end) for one in bundle.steps
            ),
            row=row,
            parent=bundle,
        )

    def first_row(self) -> "Task":
        """The task that stands for a whole table. With no table, it is this one."""
        return self.for_row(next(iter(self.table.rows)) if self.table else None)

    @property
    def multi_step(self) -> bool:
        """Whether task.toml lists steps, even just one."""
        return bool(self.config.steps)

    @property
    def seeded(self) -> bool:
        return self.generator is not None or self.environment.takes_seed

    @property
    def oracle_uses(self) -> dict[str, Path]:
        """The part of `uses` that the oracle and the traps may see."""
        return {name: folder for name, folder in self.uses.items() if name.startswith("oracles/")}

    @cached_property
    def digest(self) -> str:
        """`sha256:` and a hash of all that defines the task. It is read from disk on first use.

        The rows of a table share one, so only their names tell them apart.
        """
        return self.parent.digest if self.parent else digest_of(self.path, self.uses, self.conventions)

    def step(self, name: str) -> Step:
        for step in self.steps:
            if step.name == name:
                return step
        names = ", ".join(step.name for step in self.steps)
        raise InputError(f"{self.name} has no step named {name!r}. Its steps are: {names}.")

    def verifier_mode(self, step: Step, override: VerifierMode | None = None) -> VerifierMode:
        mode = override or step.verifier.mode
        if mode == "shared" and self.generator:
            in_toml = 'Set environment_mode = "separate" under [verifier] in task.toml.'
            fix = "Choose another --verifier-mode." if override else in_toml
            raise InputError(
                f"{self.path}: a bundle with seed/ cannot be graded in shared mode, where the agent could "
                f"reach the seed and the private data. {fix}"
            )
        return mode
