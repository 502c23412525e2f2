"""What grading takes: the agent's work in one step, as data."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.bundle.task import Step, VerifierMode
from runner.environment.network import NetworkAccess
from runner.grading.artifacts import Collected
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
    # The agent's files, in snapshot mode.
    snapshot: Image | None = None
    # The agent's container, if it lives on, and how the agent's containers are connected.
    sandbox: Sandbox | None = None
    network: NetworkAccess | None = None
    # What that container has and the snapshot does not show, such as /dev/shm.
    unseen: Sequence[str] = ()
    # What the tests find beside the agent's files, as under Harbor: the image's /tests, and the agent's logs.
    image_tests: Sequence[Member] = ()
    agent_logs: Sequence[Member] = ()
