"""The one process that a job has on each node. It keeps a back end open, and runs trials on threads.

It knows nothing of Ray, which calls its public methods from many threads.
"""

import os
import shutil
import sys
import tempfile
import threading
from collections import deque
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue

from pydantic import PrivateAttr

from runner import __version__
from runner.agents.choose import make_agent
from runner.agents.spec import AgentSpec
from runner.bundle.load import load_task
from runner.bundle.task import Task
from runner.common import limits
from runner.common.cancel import Cancel
from runner.common.claims import Claim, abandoned
from runner.common.errors import InputError, MachineError
from runner.environment.host import open_host
from runner.environment.settings import TrialSettings
from runner.job.cluster import cache
from runner.job.cluster.packing import PackedAgent, Variables
from runner.job.cluster.transfer import IncomingTar, Spool, everything_in
from runner.records.store import read_trial
from runner.records.trial import StepResult, TrialResult, Usage
from runner.sandbox.protocol import Abilities
from runner.trial.admission import refusal
from runner.trial.episode import Hooks
from runner.trial.regrade import regrade_trial
from runner.trial.run import run_trial
from runner.trial.spec import TrialSpec

POLL_SECONDS = 2


@dataclass(frozen=True)
class TrialRequest:
    """One trial: a task by its tar's digest, and an agent by its place in the job's list."""

    task: str
    agent: int
    seed: int | None
    attempt: int
    row: str | None
    # The tar of an earlier try, whose work takes the agent's place.
    earlier_try: str | None = None


@dataclass(frozen=True)
class StopJob:
    """The trial found that no other should go on, as when a key is refused."""

    reason: str


# Bytes are a chunk of the trial's folder. The last event is the result, or why there is none.
Event = Usage | StepResult | StopJob | bytes | TrialResult | MachineError


class _DriverSettings(TrialSettings):
    """Gives tasks the driver's variables, which must not join this process's own."""

    _values: dict[str, str] = PrivateAttr(default_factory=dict)

    def host_variables(self) -> dict[str, str]:
        return dict(self._values)


@dataclass
class _Channel:
    """Carries a trial's events to the driver. The trial waits until each has been dealt with.

    So it cannot spend again before the job's budget has been checked, nor send files faster than they land.
    """

    cancel: Cancel = field(default_factory=Cancel)
    events: SimpleQueue[tuple[Event, threading.Event]] = field(default_factory=SimpleQueue)
    handed_over: threading.Event = field(default_factory=threading.Event)
    abandoned: bool = False

    def send(self, event: Event) -> None:
        dealt_with = threading.Event()
        self.events.put((event, dealt_with))
        while not (self.abandoned or dealt_with.wait(POLL_SECONDS)):
            pass

    def receive(self) -> Event | None:
        self.handed_over.set()
        try:
            event, self.handed_over = self.events.get(timeout=POLL_SECONDS)
        except Empty:
            return None
        return event


class Worker:
    def __init__(self) -> None:
        """Settings come through `open`, since Ray would store a constructor's arguments."""
        self._home = cache.folder()
        self._arriving: dict[str, IncomingTar] = {}
        self._tasks: dict[str, Task] = {}
        self._agents: list[AgentSpec] = []
        self._channels: dict[str, _Channel] = {}
        self._progress: deque[str] = deque(maxlen=100)
        self._stopping = Cancel()

    def open(
        self,
        version: str,
        backend: str | None,
        settings: TrialSettings,
        host: dict[str, str],
        variables: Variables,
    ) -> tuple[str, Abilities]:
        if version != __version__:
            raise MachineError(f"It has runner {__version__}. Install {version}, which the driver has.")
        for name, value in variables.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._settings = _DriverSettings(**dict(settings))
        self._settings._values.update(host)
        self._home.mkdir(parents=True, exist_ok=True)
        for folder in abandoned(self._home):
            shutil.rmtree(folder, ignore_errors=True)
        # Holds what is in flight. If this process is killed, the node's next worker removes it.
        self._scratch = Claim(self._home).folder
        self._host = open_host(backend, settings, self._progress.append)
        return self._host.backend.name, self._host.backend.abilities

    def has(self, digest: str) -> bool:
        return (self._home / digest).is_dir()

    def expect(self, digest: str) -> None:
        self._arriving[digest] = IncomingTar(Path(tempfile.mkdtemp(dir=self._scratch)))

    def receive(self, digest: str, chunk: bytes) -> None:
        self._arriving[digest].add(chunk)

    def keep(self, digest: str) -> None:
        """Extract a tar that has arrived. Its folder appears under its digest only once it is whole."""
        incoming = self._arriving.pop(digest)
        incoming.extract(links=True)
        try:
            incoming.folder.rename(self._home / digest)
        except OSError:
            shutil.rmtree(incoming.folder)
            if not self.has(digest):  # Another job may have sent the same.
                raise

    def add_agent(self, packed: PackedAgent) -> None:
        spec = packed.spec
        if packed.tar:
            place = self._home / packed.tar.digest / packed.entry
            if packed.entry:
                spec = spec.at(place)
            else:
                sys.path.insert(0, str(place))
        # A script is all in its tar. Other agents also depend on what the node has installed.
        if not spec.is_script and make_agent(spec).fingerprint() != packed.fingerprint:
            raise InputError(f"The agent {packed.spec.label} differs from the driver's. Install the same.")
        self._agents.append(spec)

    def add_task(self, tar: str, entry: str, digest: str) -> str | None:
        """Returns why it cannot run here, if it cannot."""
        try:
            task = load_task(self._home / tar / entry)
        except InputError as error:
            return f"its copy does not load: {error}"
        if task.digest != digest:
            return f"it has been edited, or its copy has. If it has not, delete {self._home / tar}."
        self._tasks[tar] = task
        return refusal(task, self._host.backend, self._settings)

    def start(self, trial: str, request: TrialRequest) -> None:
        self._stopping.check()
        if (free := shutil.disk_usage(self._home).free) < limits.FREE_DISK_BYTES.value:
            raise MachineError(f"Only {free // limits.MIB:,} MiB are free at {self._home}. Make room.")
        task, agent = self._tasks[request.task].for_row(request.row), self._agents[request.agent]
        spec = TrialSpec(task, agent, self._settings, request.seed, request.attempt)
        channel = self._channels[trial] = _Channel()
        threading.Thread(target=self._run, args=(spec, channel, request.earlier_try), daemon=True).start()

    def poll(self, trial: str, stop: bool) -> tuple[Event | None, list[str]]:
        """The trial's next event, if one comes soon, and what the node's builds have said."""
        channel = self._channels[trial]
        if stop:
            channel.cancel.request("The job was stopped.")
        event, said = channel.receive(), []
        try:
            while True:
                said.append(self._progress.popleft())
        except IndexError:
            return event, said

    def forget(self, trial: str) -> None:
        if channel := self._channels.pop(trial, None):
            channel.abandoned = True
            channel.handed_over.set()
            channel.cancel.request("The driver gave up on this trial.")

    def close(self) -> None:
        """End every trial and build. The trials' results can still be polled for."""
        self._stopping.request("The job was stopped.")
        for channel in list(self._channels.values()):
            channel.cancel.request(self._stopping.reason)
        if hasattr(self, "_host"):
            self._host.backend.close()

    def _run(self, spec: TrialSpec, channel: _Channel, earlier_try: str | None) -> None:
        last: Event
        try:
            with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as name:
                hooks = Hooks(channel.cancel, channel.send, channel.send)
                if earlier_try:
                    saved = read_trial(self._home / earlier_try)
                    last = regrade_trial(self._host, spec, Path(name), saved, hooks, go_on=True)
                    shutil.rmtree(self._home / earlier_try)
                else:
                    last = run_trial(self._host, spec, Path(name), hooks)
                if channel.cancel.requested:
                    channel.send(StopJob(channel.cancel.reason))
                with closing(Spool(self._scratch)) as spool:
                    for chunk in spool.read(spool.pack(everything_in(Path(name)))):
                        channel.send(chunk)
        except BaseException as error:
            last = MachineError(f"The node could not finish the trial: {error!r}")
        channel.send(last)
