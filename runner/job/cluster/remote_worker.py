"""The driver's end of one node's worker."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runner import __version__
from runner.bundle.task import Task
from runner.common.errors import MachineError, RunnerError
from runner.common.masking import mask
from runner.environment.settings import TrialSettings
from runner.job.cluster.packing import PackedAgent, Variables, provider_variables, task_entry
from runner.job.cluster.placement import Node
from runner.job.cluster.transfer import Spool, SpooledTar
from runner.job.cluster.worker import Worker
from runner.sandbox.protocol import Abilities
from runner.trial.advice import explain

# Ray notices a dead node long before this. It is for a worker that lives and never answers.
SILENT_SECONDS = 600


class NodeLost(MachineError):
    """The node or its worker died."""


@dataclass
class JobSetup:
    """What is the same for all of a job's nodes."""

    backend: str | None
    settings: TrialSettings
    spool: Spool
    agents: Sequence[PackedAgent]
    variables: Variables = field(repr=False)
    # Once the job is stopping, the time after which no node is waited for.
    give_up_at: float = float("inf")

    def secrets(self) -> list[str]:
        judge = provider_variables(self.settings.judge_model)
        sent = [
            value
            for variables in (*(agent.variables for agent in self.agents), judge)
            for name, value in variables.items()
            if value and not name.endswith("_URL")
        ]
        return [*sent, *self.settings.host_variables().values()]


class RemoteWorker:
    def __init__(self, node: Node, setup: JobSetup) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        self.node, self._setup = node, setup
        self.lost = False
        # Those of its back end, once that is open.
        self.backend_name = ""
        self.abilities: Abilities | None = None
        self._lock = threading.Lock()
        self._refusals: dict[str, str | None] = {}
        self._failure: MachineError | None = None
        self._actor: Any = (
            ray.remote(Worker)
            .options(
                num_cpus=0,
                max_concurrency=16 + 4 * int(node.has["CPU"]),
                scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
            )
            .remote()
        )

    def tell(self, method: str, *arguments: object) -> Any:
        """Call a method of the `Worker` without waiting for it."""
        return getattr(self._actor, method).remote(*arguments)

    def ask(self, method: str, *arguments: object) -> Any:
        return self.answer(self.tell(method, *arguments))

    def answer(self, call: Any) -> Any:
        import ray
        from ray.exceptions import GetTimeoutError, RayError, RayTaskError

        silent_at, cause = time.monotonic() + SILENT_SECONDS, "It stopped answering."
        while time.monotonic() < min(silent_at, self._setup.give_up_at):
            try:
                return ray.get(call, timeout=3)
            except GetTimeoutError:
                continue
            except RayTaskError as error:
                expected = isinstance(error.cause, RunnerError | OSError)
                said = explain(error.cause) if expected else repr(error.cause)
                raise MachineError(mask(said, self._setup.secrets())) from None
            except RayError as error:
                last_line = str(error).strip().rpartition("\n")[2]
                cause = f"Ray says: {mask(last_line, self._setup.secrets())}"
                break
        self.lost = True
        ray.kill(self._actor)
        raise NodeLost(f"The worker on the Ray node {self.node.name} was lost. {cause}")

    def open(self) -> None:
        """Open its back end and send the agents, once."""
        with self._lock:
            if self._failure:
                raise type(self._failure)(str(self._failure))
            try:
                if not self.backend_name:
                    self._open()
            except MachineError as error:
                self._failure = error
                raise

    def _open(self) -> None:
        setup = self._setup
        host = setup.settings.host_variables()
        opened = self.ask("open", __version__, setup.backend, setup.settings, host, setup.variables)
        for agent in setup.agents:
            if agent.tar:
                self.send(agent.tar)
            self.ask("add_agent", replace(agent, variables={}))
        self.backend_name, self.abilities = opened

    def refusal(self, task: Task, tar: SpooledTar) -> str | None:
        """Send the task, once. Returns why it cannot run on this node, if it cannot."""
        if tar.digest not in self._refusals:
            with self._lock:
                if tar.digest not in self._refusals:
                    self.send(tar)
                    cause = self.ask("add_task", tar.digest, task_entry(task), task.digest)
                    self._refusals[tar.digest] = cause
        return self._refusals[tar.digest]

    def send(self, tar: SpooledTar) -> None:
        if not self.ask("has", tar.digest):
            self.ask("expect", tar.digest)
            for chunk in self._setup.spool.read(tar):
                self.ask("receive", tar.digest, chunk)
            self.ask("keep", tar.digest)
