"""What a job set out to run. It is stored under the key `runner` of the job's `config.json`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from runner.bundle.origin import Origin
from runner.records.metadata import Metadata
from runner.records.trial import FORMAT, Stored

# The settings of agents and trials that only say where things are, or what is allowed. All others can change
# a result: so can `host_variable_names`, since a variable that is passed on replaces the task's default.
NO_PART_OF_A_RESULT = {"name", "base_url", "judge_base_url", "allow_privileged", "keep_work", "install_cache"}


class PlannedTask(Stored):
    name: str
    path: str
    digest: str
    seeds: list[int | None]
    # None in a job from before it was stored.
    metadata: Metadata | None = None
    # For a row of a table task, its id and a hash of its question.
    row: str | None = None
    question_hash: str | None = None
    # For a task from a git repository. A resume runs this commit, wherever the branch has gone.
    origin: Origin | None = None


class Slot(NamedTuple):
    """One planned trial. No two in a job are equal."""

    task: str
    seed: int | None
    attempt: int
    agent: str


class Plan(Stored):
    format: int = FORMAT
    id: str
    started_at: datetime
    tasks: list[PlannedTask]
    agents: list[str]
    # For each agent, a hash of what it is made of beyond its settings, such as its script.
    agent_fingerprints: list[str] = []
    attempts: int = 1
    # Part I of N, counted from 1.
    shard: tuple[int, int] = (1, 1)
    # Some agent was an object in a Python program, so it cannot be made again.
    has_agent_objects: bool = False
    # The job whose saved outputs this one grades again.
    regrade_of: str | None = None
    # How to run the trials, for `resume`.
    settings: dict[str, Any] = {}

    def slots(self) -> Iterator[Slot]:
        """First attempts first and agents side by side, so that a job cut short is a fair comparison."""
        part, parts = self.shard
        rounds = (
            (task.name, task.seeds[position], attempt)
            for attempt in range(1, self.attempts + 1)
            for position in range(max((len(task.seeds) for task in self.tasks), default=0))
            for task in self.tasks
            if position < len(task.seeds)
        )
        for index, (task, seed, attempt) in enumerate(rounds):
            if index % parts == part - 1:
                yield from (Slot(task, seed, attempt, agent) for agent in self.agents)

    def size(self) -> int:
        return self.size_with(sum(len(task.seeds) for task in self.tasks))

    def size_with(self, instances: int) -> int:
        """How many trials there would be for this many pairs of a task and a seed."""
        part, parts = self.shard
        return len(range(part - 1, self.attempts * instances, parts)) * len(self.agents)
