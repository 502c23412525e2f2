"""The agent's side of a trial: its container in each step, made from the files that it left in the last."""

import copy
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from runner.agents.protocol import SetUp
from runner.bundle.task import Network, Step, VerifierMode
from runner.common.cancel import Cancel
from runner.common.errors import InputError, TaskFailure
from runner.common.logs import last_lines
from runner.environment.changes import NOT_WORK, ChangeSet
from runner.environment.fetch import read_tree, small_file
from runner.environment.images import compose_of
from runner.environment.network import HOSTS, NetworkAccess
from runner.environment.patch import Patch
from runner.environment.scope import (
    LOG_FOLDERS,
    Scope,
    folder_contents,
    how_it_ended,
    is_wrecked,
    log_folders,
)
from runner.environment.seed_cache import SeedData
from runner.environment.seeds import delivery
from runner.grading import artifacts
from runner.grading.tampering.places import is_under
from runner.grading.work import Work
from runner.records.trial import StepResult
from runner.sandbox.archive import Member, emptied, host_tree
from runner.sandbox.protocol import Command, ConnectionHandler, Image, Sandbox, SandboxWrecked
from runner.trial.recorder import ChangeRecorder

MOST_LISTED = 50
SHARED_MEMORY = "/dev/shm"
# From inside, since an engine cannot replace the file that it has mounted there.
_WRITE_HOSTS = f'while IFS= read -r line || [ -n "$line" ]; do printf "%s\\n" "$line"; done > {HOSTS}'
ENDED_WITH_THE_STEP = (
    "Processes were still running. In separate mode they end with the step, "
    "and any change to /etc/hosts or /dev/shm goes with them."
)


@dataclass(frozen=True)
class Stopped:
    """No container runs, and the agent's files are in `image`."""

    image: Image
    # Whether the next container starts the entrypoint. One that only set files up has done its work.
    run_entrypoint: bool


@dataclass(frozen=True)
class Running:
    sandbox: Sandbox
    # What its changes count from.
    image: Image


@dataclass(frozen=True)
class Paused:
    """A fork has ended the container in the middle of a step. `resume` starts another in its place."""

    snapshot: Image
    # What the changes count from.
    image: Image
    # /etc/hosts, if it was edited. No snapshot holds it.
    hosts: bytes | None


class Workspace:
    def __init__(
        self,
        scope: Scope,
        image: Image,
        seed: SeedData,
        modes: Mapping[str, VerifierMode],
        ports: Mapping[int, ConnectionHandler],
        keep_agent_logs: bool,
        agent_set_up: SetUp | None = None,
    ) -> None:
        task, self.agent_set_up = scope.task, agent_set_up
        self.scope, self._clean_image, self._seed, self._modes = scope, image, seed, modes
        self._ports, self._keep_agent_logs, self._environment = ports, keep_agent_logs, task.environment
        self.workdir = task.environment.workdir or image.workdir
        self.network = self._connect()
        # One container serves every step if it has what no snapshot holds: services, volumes or the tests.
        self._one_container = bool(task.environment.compose or image.volumes) or "shared" in modes.values()
        self._state: Stopped | Running | Paused = Stopped(image, run_entrypoint=True)
        self._began_in_new_container: set[str] = set()
        self.recorder = ChangeRecorder(scope, self.workdir)
        self._image_tests: list[Member] = []
        self._differences: tuple[ChangeSet, ...] = ()
        self._set_up_paths: set[str] = set()

    def _phases(self) -> list[Network]:
        steps = self.scope.task.steps
        phases = [step.agent.network for step in steps]
        return phases + [step.verifier.network for step in steps if self._modes[step.name] != "separate"]

    def _connect(self) -> NetworkAccess:
        for_set_up = [Network("public")] if self.agent_set_up else []
        return self.scope.network(self._environment.network, [*self._phases(), *for_set_up])

    @property
    def sandbox(self) -> Sandbox:
        assert isinstance(self._state, Running)
        return self._state.sandbox

    def begin(self, step: Step, agent_files: Sequence[Member]) -> None:
        """Bring the container to where the agent finds it. A wreck that is raised is an earlier agent's."""
        folder, first = self.scope.folder_of(step), step == self.scope.task.steps[0]
        try:
            delivered = self._set_up(step, agent_files, folder)
        except SandboxWrecked as wreck:
            if not first and self._sets_up_without_agent(step, wreck, folder / "setup-on-clean-image"):
                raise
            raise TaskFailure("SetupError", f"The step {step.name} could not be set up: {wreck}") from wreck
        assert isinstance(self._state, Running)
        own = {member.path for member in agent_files if not f"{member.path}/".startswith(NOT_WORK)}
        reused = step.name not in self._began_in_new_container
        checks = step.healthcheck or self._environment.healthcheck or self._clean_image.health
        differs = delivered or own or reused or checks or self._clean_image.entrypoint or self.network.files
        if first and self.agent_set_up:
            self._set_up_paths = self._set_agent_up(self.agent_set_up)
        own |= self._set_up_paths
        self.recorder.begin(
            self.sandbox if differs or self.agent_set_up else None, self._state.image, delivered, own
        )
        if first and set(self._modes.values()) != {"separate"}:
            self._save_image_tests()

    def _set_agent_up(self, set_up: SetUp) -> set[str]:
        """Run the agent's set-up. Returns the paths that are there only for its sake."""
        before = {change.path for change in self.sandbox.changes()}
        if {network.mode for network in (self._environment.network, *self._phases())} == {"no-network"}:
            before -= {member.path for member in self.network.files}
        with self.network.phase(Network("public")):
            set_up(self.sandbox, self.network.service_env(self.sandbox))
        return {change.path for change in self.sandbox.changes()} - before

    def _set_up(self, step: Step, agent_files: Sequence[Member], logs: Path) -> list[Member]:
        """Deliver the step's files and set it up. Returns what was delivered."""
        first = step == self.scope.task.steps[0]
        inputs = delivery(step, self._seed, self.workdir)
        has_setup = any(member.path == posixpath.join(self.workdir, "setup.sh") for member in inputs)
        if first:
            given = folder_contents(self._environment.workdir_files, self.workdir)
            inputs = [*given, *self._seed.under("root", "/"), *inputs]
        files = [*self._emptied_folders(first), *inputs, *agent_files]
        starts_entrypoint = isinstance(self._state, Stopped) and self._state.run_entrypoint
        if reused := isinstance(self._state, Running):
            self._state.sandbox.put(files)
        else:
            assert isinstance(self._state, Stopped)
            self._began_in_new_container.add(step.name)
            self._start(self._state, [*self.network.files, *files])
        try:
            if starts_entrypoint:
                log = logs / "healthcheck.log"
                self.scope.await_image_health(
                    self.sandbox, self._environment, self._clean_image, log, required=first
                )
            self._run_setup(step, first, has_setup, logs)
        except SandboxWrecked as wreck:
            raise (SandboxWrecked if reused else _WreckedBySetup)(str(wreck)) from wreck
        except TaskFailure:
            if not first and is_wrecked(self.sandbox):
                raise SandboxWrecked("bash cannot run in the container that the last step left.") from None
            raise
        return inputs

    def _emptied_folders(self, first: bool) -> list[Member]:
        if first:
            return log_folders()
        kept = {"/logs/agent"} if self._keep_agent_logs else set()
        return [*log_folders(empty=set(LOG_FOLDERS) - kept), emptied("/tests"), emptied("/solution")]

    def _start(self, stopped: Stopped, files: list[Member]) -> None:
        spec = self.scope.sandbox_spec(self._environment, stopped.image, self.network)
        spec = replace(
            spec,
            ports={**spec.ports, **self._ports},
            run_entrypoint=stopped.run_entrypoint,
            compose=compose_of(self._environment, self.scope.settings),
        )
        self._state = Running(self.scope.start(spec, files), stopped.image)

    def _run_setup(self, step: Step, first: bool, has_setup: bool, folder: Path) -> None:
        scope, sandbox = self.scope, self.sandbox
        if first and self._environment.healthcheck:
            scope.await_health(sandbox, self._environment.healthcheck, None, folder / "healthcheck.log")
        if has_setup:
            timeout, env = (
                scope.settings.scaled(self._environment.build_timeout),
                self.network.service_env(sandbox),
            )
            command = Command(["bash", "setup.sh"], user=step.agent.user, env=env, timeout=timeout)
            ended = scope.run(sandbox, command, folder / "setup.log")
            if ended.code or ended.timed_out:
                cause = f"The setup.sh of the step {step.name} {how_it_ended(ended, timeout)}."
                raise TaskFailure("SetupError", cause, last_lines(folder / "setup.log"))
        if step.healthcheck:
            scope.await_health(sandbox, step.healthcheck, step.agent.user, folder / "healthcheck.log")

    def _sets_up_without_agent(self, last: Step, wreck: SandboxWrecked, logs: Path) -> bool:
        """The control for a wreck during set-up: begin the steps up to `last` again, with no work between."""
        if isinstance(self._state, Running):
            self._state.sandbox.end()
        steps, began_anew = self.scope.task.steps, self._began_in_new_container
        clean = Workspace(self.scope, self._clean_image, self._seed, self._modes, {}, False)
        try:
            for step in steps[: steps.index(last) + 1]:
                if step != steps[0] and step.name in began_anew:
                    clean._stop()
                clean._set_up(step, (), logs)
        except SandboxWrecked:
            return False
        except TaskFailure:
            # The set-up needs the agent's work, so the control says nothing.
            return not isinstance(wreck, _WreckedBySetup)
        return True

    def _save_image_tests(self) -> None:
        with suppress(FileNotFoundError), self.sandbox.get("/tests") as files:
            blobs = self.scope.scratch_folder()
            found = read_tree(files, "/tests", blobs)
            self._image_tests = [replace(member, path=f"/tests/{member.path}") for member in found]

    def fork(self, folder: Path, cancel: Cancel, *, leave_processes: bool) -> "tuple[Workspace, bool]":
        """A paused twin in a scope of its own, and whether processes were left behind.

        With none running this one is paused too, since handing its files over copies nothing.
        """
        paused = self._state if isinstance(self._state, Paused) else self._pause(leave_processes)
        twin = copy.copy(self)
        twin.scope = self.scope.fork(folder, cancel)
        twin._state, twin._began_in_new_container = paused, set(self._began_in_new_container)
        twin.network, twin.recorder = twin._connect(), self.recorder.fork(twin.scope)
        if runs_on := self._state is not paused:
            self.scope.release(paused.snapshot)
        return twin, runs_on

    def _pause(self, leave_processes: bool) -> Paused:
        assert isinstance(self._state, Running)
        sandbox, name = self._state.sandbox, self.scope.task.name
        unsaved = sandbox.unsaved()
        if self._environment.compose or unsaved - {HOSTS, SHARED_MEMORY}:
            raise InputError(f"{name} cannot be forked: no snapshot holds compose services or volumes.")
        live = (
            "processes are running" if sandbox.busy() else SHARED_MEMORY in unsaved and "/dev/shm has files"
        )
        if live and not leave_processes:
            raise InputError(
                f"This episode of {name} cannot be forked while {live}: a fork copies neither processes nor "
                "their memory. Clear that first, or pass leave_processes=True for a fork without it."
            )
        hosts = small_file(sandbox, HOSTS) if HOSTS in unsaved else None
        snapshot = self.scope.snapshot(sandbox, keep_running=bool(live), resumable=True)
        paused = Paused(snapshot, self._state.image, hosts)
        if not live:
            self._state = paused
        return paused

    def resume(self) -> Sandbox:
        """The step's container, which is started again if a fork ended it."""
        if isinstance(paused := self._state, Paused):
            self._start(Stopped(paused.snapshot, run_entrypoint=False), [])
            self._state = Running(self.sandbox, paused.image)
            self.scope.release(paused.snapshot)
            if paused.hosts is not None:
                self.sandbox.run(
                    Command(["/bin/sh", "-c", _WRITE_HOSTS], "/", "0", stdin=paused.hosts, timeout=60)
                )
        return self.sandbox

    def collect(self, step: Step, result: StepResult) -> Work:
        """Take the step's work as the tests will see it. What is worth knowing goes into `result`."""
        mode, folder = self._modes[step.name], self.scope.folder_of(step)
        agent_logs = list(host_tree(folder / "agent", "/logs/agent"))
        entries = artifacts.wanted(self.scope.task, step, self.workdir, with_earlier=mode == "separate")
        result.notes += artifacts.run_hooks(self.scope, self.sandbox, step)
        if any(entry.source == "/logs" or entry.source.startswith("/logs/agent") for entry in entries):
            self.sandbox.put([*log_folders(), *agent_logs])
        found, history = self.recorder.finish(step, self.sandbox), self.recorder.history
        outputs, notes = artifacts.collect(self.sandbox, entries, folder, history.is_untouched)
        result.notes += notes
        # A separate verifier sees only the outputs, and no link of the agent's among them.
        seen = (
            (lambda path: outputs.holds(path) and not history.is_link(path)) if mode == "separate" else bool
        )
        listed = {one.description for one in found.suspects if seen(one.path) and not one.routine}
        result.tampering = sorted(listed)[:MOST_LISTED]
        self._differences += (found.now,)
        work = Work(
            step,
            mode,
            outputs,
            found.changes,
            suspects=[one for one in history.suspects.values() if seen(one.path)],
            history=history,
            exits_early=found.exits_early(),
            patch=Patch([Member(path, b"", 0o644) for path in found.stale_bytecode if seen(path)]),
            image=self._clean_image,
            differences=self._differences,
            image_tests=self._image_tests,
            agent_logs=agent_logs,
        )
        busy, unsaved = (
            (False, set[str]()) if mode == "separate" else (self.sandbox.busy(), self.sandbox.unsaved())
        )
        if self.scope.settings.keep_work:
            self.recorder.store(step, found, self._not_stored(work, busy, unsaved))
        if mode == "separate":
            result.notes += self._leave(last=step == self.scope.task.steps[-1])
            return work
        work = replace(work, sandbox=self.sandbox, network=self.network)
        if mode == "snapshot":
            return self._with_snapshot(work, busy, unsaved)
        if work.suspects or work.pipes:
            work = replace(work, snapshot=self.scope.snapshot(self.sandbox, keep_running=True))
        return work

    def _not_stored(self, work: Work, busy: bool, unsaved: set[str]) -> list[str]:
        """What the tests may look at, and no stored file holds."""
        live = {"running processes": busy, "compose services": self.sandbox.services}
        pipes = [path for path in work.pipes if is_under(path, [self.workdir])]
        return [*(name for name, there in live.items() if there), *sorted(unsaved), *pipes[:3]]

    def _with_snapshot(self, work: Work, busy: bool, unsaved: set[str]) -> Work:
        """Copy the agent's files. Its container lives on if that has something which they lack."""
        if not (self._one_container or busy or unsaved):
            return replace(work, snapshot=self._stop(), sandbox=None)
        unseen = sorted(unsaved - {HOSTS})
        if busy and not self.scope.backend.abilities.shares_processes:
            unseen += ["running processes", "their Unix sockets"]
        if busy or self._environment.compose:
            unseen.append("files written while the tests run")
        return replace(work, snapshot=self.scope.snapshot(self.sandbox, keep_running=True), unseen=unseen)

    def _leave(self, *, last: bool) -> list[str]:
        """End the step's container before a separate verifier starts, keeping what the next step needs."""
        if last:
            self.sandbox.end()
        if last or self._one_container:
            return []
        busy = self.sandbox.busy()
        if busy or not self.sandbox.unsaved():
            self._stop(run_entrypoint=busy)
        return [ENDED_WITH_THE_STEP] if busy and not self._clean_image.entrypoint else []

    def _stop(self, *, run_entrypoint: bool = False) -> Image:
        """End the container, and keep its files for the next."""
        self._state = Stopped(self.scope.snapshot(self.sandbox, keep_running=False), run_entrypoint)
        return self._state.image


class _WreckedBySetup(SandboxWrecked):
    """By `setup.sh` or a healthcheck, in a new container in which no agent had run."""
