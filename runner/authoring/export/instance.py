"""One seed of a task, and the choices that all parts of its export share."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from runner.bundle.contents import list_files
from runner.bundle.task import Step, Task
from runner.environment.seed_cache import SeedData
from runner.environment.support import is_root
from runner.grading.artifacts import ALWAYS, wanted
from runner.sandbox.protocol import Image

HISTORY = "/history"
# Where a step's outputs wait until the next step makes them history.
PENDING = "/history.next"
# The user that the export adds, so that the agent cannot rewrite history.
AGENT, AGENT_ID = "runner-agent", 4242


@dataclass(frozen=True)
class Instance:
    task: Task
    seed: int | None
    image: Image
    data: SeedData

    @property
    def workdir(self) -> str:
        return self.task.environment.workdir or self.image.workdir

    @cached_property
    def keeps_history(self) -> bool:
        return reads_history(self.task)

    def demotes(self, step: Step) -> bool:
        """Whether the step's agent runs as the added user."""
        return self.keeps_history and is_root(step.agent.user or self.image.user)

    def collected(self, step: Step) -> list[str]:
        """The paths in the agent's container that are kept of a step."""
        entries = wanted(self.task, step, self.workdir, with_earlier=step.verifier.mode == "separate")
        return list(dict.fromkeys([ALWAYS, *(one.source for one in entries if one.service == "main")]))


def reads_history(task: Task) -> bool:
    """Whether a later step's tests mention /history.

    Keeping history costs the agent its root, so it is done only for tests that mention it.
    """
    folders = {*task.uses.values(), *(folder for step in task.steps[1:] for folder in step.tests)}
    return len(task.steps) > 1 and any(_mentions(folder, HISTORY) for folder in folders)


def reads_reply(step: Step) -> bool:
    """Whether the tests mention the file with the agent's reply, which Harbor does not write."""
    return any(_mentions(folder, "/logs/agent/reply.txt") for folder in step.tests)


def _mentions(folder: Path, text: str) -> bool:
    return any(text.encode() in path.read_bytes() for path in list_files(folder).values() if path.is_file())


def stays_separate(step: Step) -> bool:
    """Whether Harbor too grades the step in a container of its own."""
    return step.verifier.declared_mode == "separate"
