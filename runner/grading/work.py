"""What grading takes: the agent's work in one step, as data."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.bundle.task import Step, VerifierMode
from runner.environment.changes import ChangeSet
from runner.environment.network import NetworkAccess
from runner.environment.patch import Patch
from runner.grading.artifacts import Collected
from runner.grading.tampering.suspects import Suspect
from runner.grading.tampering.undo import ChangeHistory
from runner.records.changes import FileChange
from runner.sandbox.archive import Member
from runner.sandbox.protocol import Image, Sandbox


@dataclass(frozen=True)
class Work:
    step: Step
    mode: VerifierMode
    # The artifacts and declared outputs. In separate mode the tests see nothing else.
    outputs: Collected
    # Against the state just before the agent acted.
    changes: Sequence[FileChange] = ()
    # The suspect changes of this step and earlier ones that the tests could see, and what undoing them takes.
    suspects: Sequence[Suspect] = ()
    history: ChangeHistory = field(default_factory=ChangeHistory)
    # A changed Python file that ends the process which runs it, as "PATH:LINE".
    exits_early: str | None = None
    # Laid over the work before the tests run.
    patch: Patch = field(default_factory=Patch)

    # What the first container started from, and at the end of each step so far its changes, by anyone.
    image: Image | None = None
    differences: Sequence[ChangeSet] = ()
    # The agent's files. In shared mode they are copied only if there is something to undo.
    snapshot: Image | None = None
    # The agent's container, if it lives on, and how the agent's containers are connected.
    sandbox: Sandbox | None = None
    network: NetworkAccess | None = None
    # What that container has and the snapshot does not show, such as /dev/shm.
    unseen: Sequence[str] = ()
    # What the tests find beside the agent's files, as under Harbor.
    image_tests: Sequence[Member] = ()
    agent_logs: Sequence[Member] = ()

    @property
    def pipes(self) -> list[str]:
        """The pipes and other special files that the agent made, on which tests can hang."""
        return [change.path for change in self.changes if change.type == "special"]
