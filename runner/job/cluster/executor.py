"""The `Executor` for `--ray`: it places each trial, follows it, and brings its folder back."""

import os
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.bundle.task import Task
from runner.common.errors import Cancelled, InputError, MachineError
from runner.common.text import count
from runner.environment.settings import TrialSettings
from runner.environment.support import unenforced
from runner.job.cluster.connection import connect
from runner.job.cluster.node import JobSetup, Node, NodeLost
from runner.job.cluster.packing import job_variables, pack_agent, task_files
from runner.job.cluster.placement import Machine, Placement, describe, needs_of
from runner.job.cluster.remote_trial import RemoteTrial
from runner.job.cluster.transfer import Spool, SpooledTar, everything_in
from runner.job.cluster.worker import TrialRequest
from runner.job.settings import JobSettings
from runner.records.trial import TrialResult
from runner.sandbox.protocol import Progress
from runner.trial.episode import Hooks
from runner.trial.spec import TrialSpec

# Each trial has a thread on the driver. `-n` can ask for more.
MOST_AT_ONCE = 2048
# How long the trials of a stopped job have, to send back what they had done.
GRACE_SECONDS = 30
# If this many nodes cannot start, and none can, the fault is in how all were set up.
MOST_FAILED_STARTS = 5


class RayExecutor:
    def __init__(self, settings: JobSettings, progress: Progress) -> None:
        assert settings.ray
        self._progress, self._agents = progress, settings.agents
        self._placement = Placement()
        self._lock, self._closing = threading.Lock(), threading.Lock()
        self._nodes: dict[str, Node] = {}
        self._tars: dict[Path, SpooledTar] = {}
        # Why a node is left out, by its id: of the whole job, and of one task's trials.
        self._broken: dict[str, str] = {}
        self._unfit: dict[Path, dict[str, str]] = defaultdict(dict)
        self._running = 0
        self._close_calls: dict[Node, Any] | None = None
        with ExitStack() as stack:
            spool = Spool()
            stack.callback(spool.close)
            agents = [pack_agent(agent, spool, settings.jobs_dir) for agent in settings.agents]
            backend = settings.backend or os.environ.get("RUNNER_BACKEND")
            variables = job_variables(agents, settings.trial.judge_model)
            self._setup = JobSetup(backend, settings.trial, spool, agents, variables)
            stack.callback(connect(settings.ray, progress))
            # The first node's choice binds the rest: one job's scores come from one back end.
            self.backend_name = self._setup.backend = self._first_backend()
            self._held = stack.pop_all()
        progress(f"The Ray cluster at {settings.ray} has {count(len(self._placement.machines()), 'node')}.")

    def _first_backend(self) -> str:
        for machine in list(self._placement.machines().values())[:MOST_FAILED_STARTS]:
            if node := self._opened(machine):
                return node.open()[0]
        if self._broken:
            raise MachineError(f"No node of the cluster can run trials. {next(iter(self._broken.values()))}")
        raise MachineError("No node of the cluster offers a CPU. Add one with `ray start --address`.")

    def refusal(self, task: Task, settings: TrialSettings) -> str | None:
        # One that is already open is asked first, so that the others can start side by side later.
        for machine in sorted(self._candidates(task), key=lambda machine: machine.id not in self._nodes):
            with suppress(NodeLost):
                if self._ready_for(task, machine):
                    return None
        return self._why_nowhere(task)

    def warnings(self, tasks: Mapping[str, Task], settings: TrialSettings) -> list[str]:
        able = [node.backend[1] for node in self._nodes.values() if node.backend]
        names = {name for one in able for task in tasks.values() for name in unenforced(task, one, settings)}
        listed = ", ".join(sorted(names))
        return [f"A node cannot enforce {listed}. `runner doctor` there says why."] if names else []

    def at_once(self, tasks: Mapping[str, Task], settings: JobSettings) -> int:
        if "parallel" in settings.model_fields_set:
            return settings.parallel
        sizes = {tuple(needs_of(task, settings.trial).items()) for task in tasks.values()}
        machines = self._placement.machines().values()
        room = sum(max((one.room_for(dict(size)) for size in sizes), default=0) for one in machines)
        return max(1, min(room, MOST_AT_ONCE))

    def run(self, spec: TrialSpec, folder: Path, hooks: Hooks, saved: TrialResult | None) -> TrialResult:
        from ray.exceptions import RayError

        trial, agent = RemoteTrial(spec, folder, hooks, self._progress), self._agents.index(spec.agent)
        if spec.agent_fingerprint not in ("", self._setup.agents[agent].fingerprint):
            hooks.cancel.request(f"The agent {spec.agent.label} was edited. Undo that, then resume.")
        try:
            with self._counted():
                row = spec.task.row.id if spec.task.row else None
                request = TrialRequest(self._tar(spec.task).digest, agent, spec.seed, spec.attempt, row)
                earlier = self._setup.spool.pack(everything_in(saved.dir)) if saved and saved.dir else None
                while True:
                    with self._reserved(spec.task, hooks) as machine:
                        node, name = self._ready_for(spec.task, machine), uuid.uuid4().hex
                        if node and earlier:
                            node.send(earlier)
                            request = replace(request, earlier_try=earlier.digest)
                        if node and self._started(node, name, request):
                            return trial.follow(node, name)
        except Cancelled:
            return trial.without_result(None)
        except (MachineError, InputError, OSError, RayError) as error:
            return trial.without_result(None if hooks.cancel.requested or self._stopping else error)

    def close(self) -> None:
        """Trials in progress are told to stop, and keep the connection until they have returned.

        It cannot wait for them: a trial that empties the budget calls this from its own thread.
        """
        with self._closing:
            with self._lock:
                if self._close_calls is None:
                    self._setup.give_up_at = time.monotonic() + GRACE_SECONDS
                    self._close_calls = {node: node.tell("close") for node in self._nodes.values()}
                if self._running:
                    return
            while self._close_calls:
                node, call = self._close_calls.popitem()
                with suppress(MachineError):
                    node.answer(call)
            self._nodes.clear()
            self._held.close()

    @property
    def _stopping(self) -> bool:
        return self._close_calls is not None

    def _check_open(self) -> None:
        if self._stopping:
            raise Cancelled("The job was stopped.")

    @contextmanager
    def _counted(self) -> Iterator[None]:
        with self._lock:
            self._check_open()
            self._running += 1
        try:
            yield
        finally:
            with self._lock:
                self._running -= 1

    @contextmanager
    def _reserved(self, task: Task, hooks: Hooks) -> Iterator[Machine]:
        def check() -> None:
            hooks.cancel.check()
            self._check_open()
            if cause := self._why_nowhere(task):
                raise MachineError(f"The trial has no node left to run on: {cause}")

        check()
        needs = needs_of(task, self._setup.settings)
        with self._placement.reserve(needs, list(self._left_out(task)), check) as machine:
            yield machine

    def _left_out(self, task: Task) -> dict[str, str]:
        with self._lock:
            return self._broken | self._unfit[task.path]

    def _candidates(self, task: Task) -> Iterator[Machine]:
        needs, left_out = needs_of(task, self._setup.settings), self._left_out(task)
        return (
            one
            for one in self._placement.machines().values()
            if one.id not in left_out and one.room_for(needs)
        )

    def _why_nowhere(self, task: Task) -> str | None:
        if any(self._candidates(task)):
            return None
        needs, machines = needs_of(task, self._setup.settings), self._placement.machines().values()
        left_out = self._left_out(task)
        for machine in machines:
            if machine.room_for(needs) and machine.id in left_out:
                return left_out[machine.id]
        most = {name: max((one.has.get(name, 0) for one in machines), default=0) for name in needs}
        return (
            f"it needs {describe(needs)} on one node, and the most that any offers is {describe(most)}. "
            "Add a larger node, or lower what task.toml declares."
        )

    def _tar(self, task: Task) -> SpooledTar:
        if task.path not in self._tars:
            self._tars[task.path] = self._setup.spool.pack(task_files(task))
        return self._tars[task.path]

    def _opened(self, machine: Machine) -> Node | None:
        """Its worker, which is made anew if it has died. None for a node that cannot run trials."""
        with self._lock:
            self._check_open()
            if machine.id not in self._nodes or self._nodes[machine.id].lost:
                self._nodes[machine.id] = Node(machine, self._setup)
            node = self._nodes[machine.id]
        try:
            node.open()
        except MachineError as error:
            self._leave_out(machine, error)
            return None
        return node

    def _ready_for(self, task: Task, machine: Machine) -> Node | None:
        tar, node = self._tar(task), self._opened(machine)
        if node and (cause := node.refusal(task, tar)):
            with self._lock:
                self._unfit[task.path][machine.id] = f"on the node {machine.name}, {cause}"
            return None
        return node

    def _started(self, node: Node, name: str, request: TrialRequest) -> bool:
        try:
            node.ask("start", name, request)
        except NodeLost:
            raise
        except MachineError as error:
            self._leave_out(node.machine, error)
            return False
        return True

    def _leave_out(self, machine: Machine, error: MachineError) -> None:
        with self._lock:
            self._check_open()
            if machine.id in self._broken:
                return
            self._broken[machine.id] = line = f"The node {machine.name} is left out. {error}"
        self._progress(line)
