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
from runner.job.cluster.packing import job_variables, pack_agent, task_files
from runner.job.cluster.placement import Node, Placement, describe, needs_of
from runner.job.cluster.remote_trial import RemoteTrial
from runner.job.cluster.remote_worker import JobSetup, NodeLost, RemoteWorker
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
        self._placement = Placement(progress)
        self._lock, self._closing = threading.Lock(), threading.Lock()
        self._workers: dict[str, RemoteWorker] = {}
        self._tars: dict[Path, SpooledTar] = {}
        # Why a node is left out, by its id: of the whole job, and of one task's trials.
        self._broken: dict[str, str] = {}
        self._unfit: dict[Path, dict[str, str]] = defaultdict(dict)
        self._running = 0
        self._close_calls: dict[RemoteWorker, Any] | None = None
        with ExitStack() as stack:
            spool = Spool()
            stack.callback(spool.close)
            agents = [pack_agent(agent, spool, settings.jobs_dir) for agent in settings.agents]
            backend = settings.backend or os.environ.get("RUNNER_BACKEND")
            variables = job_variables(agents, settings.trial.judge_model)
            self._setup = JobSetup(backend, settings.trial, spool, agents, variables)
            stack.callback(connect(settings.ray))
            # The first node's choice binds the rest: one job's scores come from one back end.
            self.backend_name = self._setup.backend = self._first_backend()
            self._held = stack.pop_all()
        progress(f"The Ray cluster at {settings.ray} has {count(len(self._placement.nodes()), 'node')}.")

    def _first_backend(self) -> str:
        for node in list(self._placement.nodes().values())[:MOST_FAILED_STARTS]:
            if worker := self._opened(node):
                return worker.backend_name
        if self._broken:
            raise MachineError(f"No node of the cluster can run trials. {next(iter(self._broken.values()))}")
        raise MachineError("No node of the cluster offers a CPU. Add one with `ray start --address`.")

    def refusal(self, task: Task, settings: TrialSettings) -> str | None:
        # One that is already open is asked first, so that the others can start side by side later.
        for node in sorted(self._candidates(task), key=lambda node: node.id not in self._workers):
            with suppress(NodeLost):
                if self._ready_for(task, node):
                    return None
        return self._why_nowhere(task)

    def warnings(self, tasks: Mapping[str, Task], settings: TrialSettings) -> list[str]:
        able = [worker.abilities for worker in self._workers.values() if worker.abilities]
        names = {name for one in able for task in tasks.values() for name in unenforced(task, one, settings)}
        listed = ", ".join(sorted(names))
        return [f"A node cannot enforce {listed}. `runner doctor` there says why."] if names else []

    def at_once(self, tasks: Mapping[str, Task], settings: JobSettings) -> int:
        if "parallel" in settings.model_fields_set:
            return settings.parallel
        sizes = {tuple(needs_of(task, settings.trial).items()) for task in tasks.values()}
        nodes = self._placement.nodes().values()
        room = sum(max((one.room_for(dict(size)) for size in sizes), default=0) for one in nodes)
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
                    with self._reserved(spec.task, hooks) as node:
                        worker, name = self._ready_for(spec.task, node), uuid.uuid4().hex
                        if worker and earlier:
                            worker.send(earlier)
                            request = replace(request, earlier_try=earlier.digest)
                        if worker and self._started(worker, name, request):
                            return trial.follow(worker, name)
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
                    self._close_calls = {worker: worker.tell("close") for worker in self._workers.values()}
                if self._running:
                    return
            while self._close_calls:
                worker, call = self._close_calls.popitem()
                with suppress(MachineError):
                    worker.answer(call)
            self._workers.clear()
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
    def _reserved(self, task: Task, hooks: Hooks) -> Iterator[Node]:
        def check() -> None:
            hooks.cancel.check()
            self._check_open()
            if cause := self._why_nowhere(task):
                raise MachineError(f"The trial has no node left to run on: {cause}")

        check()
        needs = needs_of(task, self._setup.settings)
        with self._placement.reserve(needs, list(self._left_out(task)), check) as node:
            yield node

    def _left_out(self, task: Task) -> dict[str, str]:
        with self._lock:
            return self._broken | self._unfit[task.path]

    def _candidates(self, task: Task) -> Iterator[Node]:
        needs, left_out = needs_of(task, self._setup.settings), self._left_out(task)
        nodes = self._placement.nodes().values()
        return (node for node in nodes if node.id not in left_out and node.room_for(needs))

    def _why_nowhere(self, task: Task) -> str | None:
        if any(self._candidates(task)):
            return None
        needs, nodes = needs_of(task, self._setup.settings), self._placement.nodes().values()
        left_out = self._left_out(task)
        for node in nodes:
            if node.room_for(needs) and node.id in left_out:
                return left_out[node.id]
        most = {name: max((one.has.get(name, 0) for one in nodes), default=0) for name in needs}
        return (
            f"it needs {describe(needs)} on one node, and the most that any offers is {describe(most)}. "
            "Add a larger node, or lower what task.toml declares."
        )

    def _tar(self, task: Task) -> SpooledTar:
        if task.path not in self._tars:
            self._tars[task.path] = self._setup.spool.pack(task_files(task))
        return self._tars[task.path]

    def _opened(self, node: Node) -> RemoteWorker | None:
        """Its worker, which is made anew if it has died. None for a node that cannot run trials."""
        with self._lock:
            self._check_open()
            if node.id not in self._workers or self._workers[node.id].lost:
                self._workers[node.id] = RemoteWorker(node, self._setup)
            worker = self._workers[node.id]
        try:
            worker.open()
        except MachineError as error:
            self._leave_out(node, error)
            return None
        return worker

    def _ready_for(self, task: Task, node: Node) -> RemoteWorker | None:
        tar, worker = self._tar(task), self._opened(node)
        if worker and (cause := worker.refusal(task, tar)):
            with self._lock:
                self._unfit[task.path][node.id] = f"on the node {node.name}, {cause}"
            return None
        return worker

    def _started(self, worker: RemoteWorker, name: str, request: TrialRequest) -> bool:
        try:
            worker.ask("start", name, request)
        except NodeLost:
            raise
        except MachineError as error:
            self._leave_out(worker.node, error)
            return False
        return True

    def _leave_out(self, node: Node, error: MachineError) -> None:
        with self._lock:
            self._check_open()
            if node.id in self._broken:
                return
            self._broken[node.id] = line = f"The node {node.name} is left out. {error}"
        self._progress(line)
