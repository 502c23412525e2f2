"""The agent's side of a trial: its container in each step, made from the files that it left in the last."""

import posixpath
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner.agents.protocol import Agent, Assignment, Outcome
from runner.bundle.task import Step, VerifierMode
from runner.common.errors import TaskFailure
from runner.common.logs import last_lines
from runner.grading.tampering import find_tampering
from runner.records.trial import Usage
from runner.sandbox.archive import Member, emptied, host_tree
from runner.sandbox.protocol import Change, Command, Image, Sandbox, SandboxWrecked
from runner.trial import artifacts
from runner.trial.fetch import read_tree
from runner.trial.images import compose_of
from runner.trial.scope import LOG_FOLDERS, Scope, folder_contents, how_it_ended, is_wrecked, log_folders
from runner.trial.seed_cache import SeedData
from runner.trial.seeds import delivery

HOSTS = "/etc/hosts"
ENDED_WITH_THE_STEP = (
    "Processes were still running. In separate mode they end with the step, "
    "and any change to /etc/hosts or /dev/shm goes with them."
)


class SetupWrecked(SandboxWrecked):
    """By `setup.sh` or a healthcheck, in a new container in which no agent had run."""


class Workspace:
    sandbox: Sandbox

    def __init__(
        self, scope: Scope, agent: Agent, image: Image, seed: SeedData, modes: dict[str, VerifierMode]
    ) -> None:
        self._scope, self._agent, self._image, self._seed = scope, agent, image, seed
        self._clean_image, self._modes = image, modes
        task = scope.task
        self._environment = task.environment
        self.workdir = task.environment.workdir or image.workdir
        phases = [step.agent.network for step in task.steps]
        phases += [step.verifier.network for step in task.steps if modes[step.name] != "separate"]
        self.wiring = scope.wiring(task.environment.network, phases)
        # A snapshot holds neither services nor volumes.
        self.lives_on = bool(task.environment.compose or image.volumes) or "shared" in modes.values()
        self.running = False
        # Whether the next container starts the entrypoint. One that only set files up has done its work.
        self._entrypoint_due = True
        # The steps that began in a new container.
        self._new_at: set[str] = set()
        self._not_the_agents: set[Change] = set()
        # The steps whose tests run on the agent's files.
        self._exposed = {name for name, mode in modes.items() if mode != "separate"}
        # What the image has in /tests, and the logs that the agent's host side wrote in this step.
        # Under Harbor the tests find both.
        self.image_tests: list[Member] = []
        self.host_logs: list[Member] = []
        # What the container had that the last copy for the tests did not show them.
        self.unseen: list[str] = []

    def begin(self, step: Step, logs: Path) -> None:
        """Bring the container to where the agent finds it."""
        scope, first = self._scope, step == self._scope.task.steps[0]
        delivered = delivery(step, self._seed, self.workdir)
        inputs = [*self._first_inputs(), *delivered] if first else delivered
        files = [*self._clean_slate(first), *inputs, *self._agent.files(scope.task, step)]
        has_setup = any(member.path == posixpath.join(self.workdir, "setup.sh") for member in delivered)
        prepared = bool(inputs or self.running or self._image.entrypoint or step.healthcheck)
        if self.running:
            self.sandbox.put(files)
        else:
            self._new_at.add(step.name)
            self._start(files)
        try:
            self._set_up(step, first, has_setup, logs)
        except SandboxWrecked as wreck:
            raise (SetupWrecked if step.name in self._new_at else SandboxWrecked)(str(wreck)) from None
        except TaskFailure:
            if not first and is_wrecked(self.sandbox):
                raise SandboxWrecked("bash cannot run in the container that the last step left.") from None
            raise
        self._not_the_agents = (
            set(self.sandbox.changes()) if step.name in self._exposed and prepared else set()
        )
        if first and self._exposed:
            self._save_image_tests()

    def rehearse(self, last: Step, logs: Path) -> None:
        """Begin the steps up to `last` again, as they were begun, but with no agent's work between them."""
        self.sandbox.end()
        clean = Workspace(self._scope, self._agent, self._clean_image, self._seed, self._modes)
        steps = self._scope.task.steps
        for step in steps[: steps.index(last) + 1]:
            if clean.running and step.name in self._new_at:
                clean.snapshot(keep_running=False)
            clean.begin(step, logs)

    def _save_image_tests(self) -> None:
        with suppress(FileNotFoundError), self.sandbox.get("/tests") as stream:
            blobs = Path(self._scope.enter_context(tempfile.TemporaryDirectory()))
            found = read_tree(stream, "/tests", blobs)
            self.image_tests = [replace(member, path=f"/tests/{member.path}") for member in found]

    def _first_inputs(self) -> list[Member]:
        return [
            *folder_contents(self._environment.workdir_files, self.workdir),
            *self._seed.under("root", "/"),
        ]

    def _clean_slate(self, first: bool) -> list[Member]:
        if first:
            return log_folders()
        kept = {"/logs/agent"} if self._scope.spec.agent.resume_trajectory else set()
        return [*log_folders(empty=set(LOG_FOLDERS) - kept), *emptied("/tests"), *emptied("/solution")]

    def _start(self, files: list[Member]) -> None:
        spec = self._scope.sandbox_spec(self._environment, self._image, self.wiring)
        spec = replace(
            spec,
            ports={**spec.ports, **self._agent.ports()},
            run_entrypoint=self._entrypoint_due,
            compose=compose_of(self._environment, self._scope.settings),
        )
        self.sandbox = self._scope.start(spec, [*self.wiring.files, *files])
        self.running = True

    def _set_up(self, step: Step, first: bool, has_setup: bool, folder: Path) -> None:
        scope = self._scope
        if first and self._environment.healthcheck:
            scope.await_health(self.sandbox, self._environment.healthcheck, None, folder / "healthcheck.log")
        if has_setup:
            timeout = scope.settings.scaled(self._environment.build_timeout)
            command = Command(["bash", "setup.sh"], user=step.agent.user, env=self.env, timeout=timeout)
            ended = scope.run(self.sandbox, command, folder / "setup.log")
            if ended.code or ended.timed_out:
                cause = f"The setup.sh of the step {step.name} {how_it_ended(ended, timeout)}."
                raise TaskFailure("SetupError", cause, last_lines(folder / "setup.log"))
        if step.healthcheck:
            scope.await_health(self.sandbox, step.healthcheck, step.agent.user, folder / "healthcheck.log")

    @property
    def env(self) -> dict[str, str]:
        """What commands need beyond the container's own variables: compose services bypass the relay."""
        return self.wiring.env(self.sandbox.services) if self.sandbox.services else {}

    def run_agent(self, step: Step, spend: Callable[[Usage], None]) -> Outcome:
        scope = self._scope
        timeout = step.agent.timeout or scope.settings.fallback_agent_timeout
        logs = scope.folder_of(step) / "agent"
        logs.mkdir(parents=True, exist_ok=True)
        assignment = Assignment(
            task=scope.task,
            step=step,
            sandbox=self.sandbox,
            logs=logs,
            env=self.env,
            host_variables=scope.host_variables,
            secrets=scope.secrets,
            online=step.agent.network.mode != "no-network",
            deadline=timeout and time.monotonic() + scope.settings.scaled(timeout),
            cancel=scope.cancel,
            spend=spend,
        )
        with self.wiring.phase(step.agent.network):
            outcome = self._agent.run(assignment)
            scope.cancel.check()
            if outcome.stop == "timeout":
                self.sandbox.kill_agent()
        self.host_logs = list(host_tree(logs, "/logs/agent"))
        return outcome

    def collect(self, step: Step, *, with_earlier: bool) -> tuple[artifacts.Collected, list[str]]:
        scope, folder, notes = self._scope, self._scope.folder_of(step), []
        for hook in step.collect:
            main = hook.service == "main"
            container = self.sandbox if main else self.sandbox.services.get(hook.service)
            if container is None:
                notes.append(f"A collect hook did not run: there is no service {hook.service}.")
                continue
            command = Command(
                ["bash" if main else "sh", "-c", hook.command],
                user=None if hook.user is None else str(hook.user),
                timeout=hook.timeout_sec,
            )
            ended = scope.run(container, command, folder / "collect.log")
            if ended.code or ended.timed_out:
                notes.append(f"The collect hook {hook.command!r} {how_it_ended(ended, hook.timeout_sec)}.")
        entries = artifacts.wanted(scope.task, step, self.workdir, with_earlier=with_earlier)
        if any(entry.source == "/logs" or entry.source.startswith("/logs/agent") for entry in entries):
            self.sandbox.put([*log_folders(), *self.host_logs])
        collected, dropped = artifacts.collect(self.sandbox, entries, folder)
        return collected, notes + dropped

    def tampering(self) -> list[str]:
        own = (change for change in self.sandbox.changes() if change not in self._not_the_agents)
        search_path = self._environment.env.get("PATH") or self._image.env.get("PATH", "/usr/local/bin")
        return find_tampering(own, search_path, self.sandbox)

    def copy_for_tests(self) -> Image:
        """The agent's files. Its container lives on if that has something which they lack."""
        if not self.running:
            return self._image
        busy, unsaved = self.sandbox.busy(), self.sandbox.unsaved()
        self.unseen = sorted(unsaved - {HOSTS})
        if busy and not self._scope.backend.abilities.shares_processes:
            self.unseen += ["running processes", "their Unix sockets"]
        if busy or self._environment.compose:
            self.unseen.append("files written while the tests run")
        return self.snapshot(keep_running=bool(self.lives_on or busy or unsaved))

    def snapshot(self, *, keep_running: bool) -> Image:
        image = self.sandbox.snapshot(keep_running=keep_running)
        self._scope.callback(self._scope.backend.discard, image)
        if not keep_running:
            self._image, self.running, self._entrypoint_due = image, False, False
        return image

    def leave(self, *, last: bool) -> list[str]:
        """End the step's container before a separate verifier starts, keeping what the next step needs."""
        if last:
            self.sandbox.end()
        if last or self.lives_on:
            return []
        busy = self.sandbox.busy()
        if busy or not self.sandbox.unsaved():
            self.snapshot(keep_running=False)
            self._entrypoint_due = busy
        return [ENDED_WITH_THE_STEP] if busy and not self._image.entrypoint else []
