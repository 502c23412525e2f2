"""What the phases of one trial share: its folder, its clock, and all that must end when it does."""

import shlex
import tempfile
import time
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from runner.bundle.config import Healthcheck
from runner.bundle.contents import list_files
from runner.bundle.task import Environment, Network, Step, Task
from runner.bundle.templates import resolve_env
from runner.common.cancel import Cancel
from runner.common.errors import TaskFailure
from runner.common.logs import Log, last_lines
from runner.common.masking import mask
from runner.common.shared import Shared
from runner.environment.host import Host
from runner.environment.images import source_of
from runner.environment.network import NetworkAccess
from runner.environment.settings import TrialSettings
from runner.environment.support import NO_SECOND_USER, is_root
from runner.records.trial import Phase, Span, now, step_folder
from runner.sandbox.archive import Member, bundle_files
from runner.sandbox.image.health import await_healthy
from runner.sandbox.protocol import Command, Container, Exit, Image, Sandbox, SandboxSpec

T = TypeVar("T")
TRIAL_LOG = "trial.log"
LOG_FOLDERS = ("/logs/agent", "/logs/artifacts", "/logs/verifier")


class Scope(ExitStack):
    """Starts a trial's containers, and ends them all when its `with` block is left.

    What it `keep`s is shared with its forks, and lasts until the last of them has ended.
    """

    def __init__(
        self, host: Host, task: Task, seed: int | None, settings: TrialSettings, folder: Path, cancel: Cancel
    ) -> None:
        super().__init__()
        self.host, self.backend, self.folder, self.cancel = host, host.backend, folder, cancel
        self.task, self.seed, self.settings = task, seed, settings
        self.host_variables = settings.host_variables()
        self.secrets = list(self.host_variables.values())
        self.timings: list[Span] = []
        # The phase that began last, which is the one to blame for a failure.
        self.phase: Phase = "build"
        self._sandboxes: dict[Sandbox, ExitStack] = {}
        self._kept: dict[Hashable, Shared] = {}

    def __exit__(self, *error: Any) -> Literal[False]:
        for kept in self._kept.values():
            self.callback(kept.release)
        for ending in self._sandboxes.values():
            self.push(ending)
        self._kept, self._sandboxes = {}, {}
        super().__exit__(*error)
        return False

    def fork(self, folder: Path, cancel: Cancel) -> "Scope":
        """A scope with the same past, and no containers."""
        twin = Scope(self.host, self.task, self.seed, self.settings, folder, cancel)
        twin.host_variables, twin.secrets = self.host_variables, list(self.secrets)
        twin.timings = list(self.timings)
        twin._kept = {key: kept.hold() for key, kept in self._kept.items()}
        return twin

    def keep(self, resource: AbstractContextManager[T]) -> T:
        """Enter a context, which is left when no scope that shares it needs it any more."""
        stack = ExitStack()
        value = stack.enter_context(resource)
        self._kept[stack] = Shared(stack.close)
        return value

    def scratch_folder(self) -> Path:
        return Path(self.keep(tempfile.TemporaryDirectory(dir=self.host.scratch)))

    @contextmanager
    def timed(self, phase: Phase, step: Step | None = None) -> Iterator[None]:
        """Time one phase. It fails if the disk is full at any time in it."""
        self.cancel.check()
        self.phase, started_at, started = phase, now(), time.perf_counter()
        try:
            with self.host.disk.watching():
                yield
        finally:
            seconds = round(time.perf_counter() - started, 4)
            self.timings.append(
                Span(phase=phase, step=step and step.name, started_at=started_at, seconds=seconds)
            )

    def log(self, line: str) -> None:
        """Add a line to trial.log, if the disk has room."""
        path = self.folder / TRIAL_LOG
        with suppress(OSError), path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{now():%H:%M:%S} {mask(line, self.secrets)}\n")

    def folder_of(self, step: Step) -> Path:
        return step_folder(self.folder, step.name, len(self.task.steps))

    def image_of(self, environment: Environment) -> Image:
        image = self.host.images.get(self.task, source_of(environment, self.seed, self.settings))
        if not is_root(image.user) and not self.backend.abilities.second_user:
            raise TaskFailure(
                "UnsupportedError", f"The image cannot run: {NO_SECOND_USER.format(user=image.user)}"
            )
        return image

    def network(self, baseline: Network, phases: Sequence[Network]) -> NetworkAccess:
        access = NetworkAccess(baseline, phases, self.backend.abilities, self.settings.host_network, self.log)
        self.callback(access.close)
        return access

    def sandbox_spec(self, environment: Environment, image: Image, access: NetworkAccess) -> SandboxSpec:
        return SandboxSpec(
            image,
            network=access.network,
            resources=self.settings.resources(environment),
            env={**access.env(), **resolve_env(environment.env, self.host_variables)},
            workdir=environment.workdir,
            ports=access.ports,
            service_proxy=access.service_proxy,
        )

    def start(self, spec: SandboxSpec, files: Sequence[Member]) -> Sandbox:
        """Start a sandbox, which ends with the trial at the latest, and at once if that is cancelled."""
        with self.host.starting:
            self.cancel.check()
            sandbox = self.backend.start(spec, files)
        ending = self._sandboxes[sandbox] = ExitStack()
        ending.callback(sandbox.end)
        ending.enter_context(self.cancel.calling(sandbox.end))
        return sandbox

    def start_offline(self, image: Image, files: Sequence[Member] = ()) -> Sandbox:
        offline = self.network(Network("no-network"), ())
        return self.start(self.sandbox_spec(self.task.environment, image, offline), files)

    def snapshot(self, sandbox: Sandbox, *, keep_running: bool, resumable: bool = False) -> Image:
        """Take a snapshot, and keep it."""
        image = sandbox.snapshot(keep_running=keep_running, resumable=resumable)
        self._kept[image.id] = Shared(partial(self.backend.discard, image))
        if not keep_running:
            self._sandboxes.pop(sandbox).close()
        return image

    def release(self, snapshot: Image) -> None:
        """Give up this scope's share in a snapshot early."""
        self._kept.pop(snapshot.id).release()

    def run(self, container: Container, command: Command, log: Path) -> Exit:
        with Log(log, self.secrets) as output:
            ended = container.run(replace(command, output=output.write))
        # A command that the cancelling killed did not fail.
        self.cancel.check()
        return ended

    def await_image_health(
        self, sandbox: Sandbox, environment: Environment, image: Image, log: Path, *, required: bool
    ) -> None:
        """Wait for the HEALTHCHECK of a sandbox whose entrypoint has just started.

        It is not `required` where an agent's files could fail it, since an error would void that score.
        """
        if image.health is None or environment.compose:  # Compose has waited already.
            return
        limit = self.settings.scaled(environment.build_timeout)
        ended = await_healthy(image.health, lambda one: self.run(sandbox, one, log), self.cancel.sleep, limit)
        if ended is None:
            return
        cause = (
            f"The image's HEALTHCHECK ({shlex.join(image.health.argv)}) never passed: it last "
            f"{how_it_ended(ended, min(image.health.timeout, limit))}. An image's CMD is not run, so start "
            "what it checks in the ENTRYPOINT, or write HEALTHCHECK NONE."
        )
        if required:
            raise TaskFailure("HealthcheckError", cause, last_lines(log))
        self.log(cause)

    def await_health(self, sandbox: Sandbox, check: Healthcheck, user: str | None, log: Path) -> None:
        command = Command(["bash", "-c", check.command], user=user, timeout=check.timeout_sec)
        grace_ends, failures = time.monotonic() + check.start_period_sec, 0
        while True:
            starting = time.monotonic() < grace_ends
            ended = self.run(sandbox, command, log)
            if ended.code == 0 and not ended.timed_out:
                return
            failures += not starting
            if ended.timed_out or (not starting and failures >= check.retries):
                cause = f"The healthcheck {check.command!r} {how_it_ended(ended, check.timeout_sec)}."
                raise TaskFailure("HealthcheckError", cause, last_lines(log))
            self.cancel.sleep(check.start_interval_sec if starting else check.interval_sec)


def how_it_ended(ended: Exit, timeout: float) -> str:
    if ended.timed_out:
        return f"was ended at its limit of {timeout:g} s"
    return "ran out of memory" if ended.out_of_memory else f"exited with {ended.code}"


def is_wrecked(sandbox: Sandbox) -> bool:
    return sandbox.run(Command(["bash", "-c", ":"], timeout=60)).code != 0


def log_folders(*, empty: Collection[str] = ()) -> list[Member]:
    return [Member("/logs"), *(Member(folder, mode=0o777, emptied=folder in empty) for folder in LOG_FOLDERS)]


def folder_contents(folder: Path | None, path: str) -> list[Member]:
    return list(bundle_files(list_files(folder, use_ignore_file=False), path)) if folder else []


def libraries(uses: Mapping[str, Path]) -> Iterator[Member]:
    for name, folder in uses.items():
        yield from bundle_files(list_files(folder), f"/tests/lib/{name}")
