"""The container in which an agent or a verifier runs."""

import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Literal

from runner.common.errors import RunnerError
from runner.common.limits import MIB
from runner.sandbox.archive import Member
from runner.sandbox.docker.containers import scripts
from runner.sandbox.docker.containers.container import BAD_PATH, DockerContainer, unstarted_container
from runner.sandbox.docker.containers.freezer import frozen
from runner.sandbox.docker.containers.resumed import ChangesSoFar
from runner.sandbox.docker.containers.snapshots import DockerSnapshots
from runner.sandbox.docker.containers.terminal import DockerTerminal
from runner.sandbox.docker.containers.upper_layer import read_changes
from runner.sandbox.docker.engine.client import Refused
from runner.sandbox.docker.ownership.resources import EngineResources
from runner.sandbox.protocol import (
    IDLE_COMMAND,
    Change,
    Command,
    Container,
    Exit,
    Files,
    Image,
    SandboxError,
    SandboxSpec,
    StoragePassed,
    Terminal,
)
from runner.sandbox.reading import names_under, stat_path

STORAGE_POLL_SECONDS = 2
# How unpacking fails against a writer that could not be frozen, such as a service on a shared volume.
_RACED = ("directory not empty", "file exists", "is a directory")
_KINDS: tuple[Literal["modified"], Literal["added"], Literal["deleted"]] = ("modified", "added", "deleted")


class DockerSandbox(DockerContainer):
    def __init__(
        self, resources: EngineResources, snapshots: DockerSnapshots, name: str, spec: SandboxSpec
    ) -> None:
        self.lineage = snapshots.lineage(spec.image)
        super().__init__(resources, name, self.lineage.origin, spec.env)
        self.spec = spec
        self.services: Mapping[str, Container] = {}
        # The container whose network this one is in, and whether that network is loopback alone.
        self.network_holder, self.offline = name, spec.network == "none" and not spec.compose
        if isinstance(spec.beside, DockerSandbox):
            self.network_holder, self.offline = spec.beside.network_holder, spec.beside.offline
        self.has_entrypoint = False
        self._snapshots = snapshots
        self._terminals: list[DockerTerminal] = []
        self._ended = threading.Event()
        self._ending = threading.Lock()
        self._on_end: list[Callable[[], object]] = []
        snapshots.hold(spec.image)

    def on_end(self, action: Callable[[], object]) -> None:
        """Call `action`, which must not raise, when the sandbox ends, or now if it has."""
        with self._ending:
            if not self._ended.is_set():
                self._on_end.append(action)
                return
        action()

    def watch_storage(self) -> None:
        if self.spec.resources.storage_mb:
            threading.Thread(target=self._poll_storage, daemon=True).start()

    def run(self, command: Command) -> Exit:
        result = super().run(command)
        self._check_storage()
        return result

    @contextmanager
    def get(self, path: str) -> Iterator[Files]:
        self.check()
        # The engine cuts the tar short if a file shrinks while it is read.
        with self._paused(), super().get(path) as files:
            yield files

    def put(self, files: Sequence[Member]) -> None:
        self.check()
        with self._paused():
            self.put_while_idle(files)

    def put_while_idle(self, files: Sequence[Member]) -> None:
        with self.explained(*BAD_PATH, *_RACED):
            self.unpack(files)

    def terminal(self, command: Command, rows: int, columns: int) -> Terminal:
        with self.explained(), self._exec_lock:
            env = {**self.env, **command.env}
            # The engine starts a terminal with no size, so the command waits until it has one.
            argv = [scripts.SHELL, "-c", scripts.AWAIT_SIZE, "sh", *command.argv]
            exec_id, stream = self.open_exec(command, argv, env, terminal=True)
            if command.by_agent and self._first_agent_start is None:
                self._first_agent_start = self._last_start
            terminal = DockerTerminal(self, exec_id, stream)
            self._terminals.append(terminal)
            self.on_end(terminal.close)
            terminal.resize(rows, columns)
            return terminal

    def kill_agent(self) -> None:
        with self.explained():
            if self._first_agent_start is not None:
                self._reap(self._first_agent_start, [each for each in list(self._live) if not each.by_agent])

    def busy(self) -> bool:
        with self.explained():
            if not self._may_be_busy:
                return False
            # With Docker's options, Podman would run the container's own `ps`.
            params = {"ps_args": "state,args"} if self.engine.is_podman else {}
            table = self.engine.call("GET", f"{self.path}/top", "list processes", params=params)
        if table is None:
            return True
        lines = [row[-1].strip() for row in table["Processes"] or [] if row[0] != "Z"]
        lines = [line for line in lines if scripts.MARKER not in line and not line.endswith("<defunct>")]
        if self.has_entrypoint:
            # What an entrypoint is given to run when it has done its work.
            lines = [line for line in lines if not line.endswith(" ".join(IDLE_COMMAND))]
            with suppress(ValueError):
                lines.remove(IDLE_COMMAND[-1])
        return bool(lines)

    def unsaved(self) -> set[str]:
        # An entrypoint, or a command that was cut off or ran on, had no wrapper to tell what it did.
        if unwatched := self._may_be_busy:
            super().run(Command([scripts.SHELL, "-c", ":"], timeout=60))
        changed = {"/etc/hosts": self._edited_hosts or unwatched, "/dev/shm": self._has_shm_files}
        return {*self.spec.image.volumes, *filter(changed.get, changed)}

    def changes(self) -> Iterator[Change]:
        return iter(self._changes_so_far().by_path.values()) if self.lineage.resumed else self._own_changes()

    def _changes_so_far(self) -> ChangesSoFar:
        first, earlier = self.lineage.resumed or (self.spec.image, ChangesSoFar())
        with self.explained():
            return earlier.then(self._own_changes(), self._is_folder, lambda top: self._paths_in(first, top))

    def _is_folder(self, change: Change) -> bool:
        if change.details:
            return stat.S_ISDIR(change.details.mode)
        info = stat_path(self, change.path)
        return info is not None and info.isdir()

    def _paths_in(self, image: Image, top: str) -> list[str]:
        with unstarted_container(self.resources, image.id) as reader:
            return [f"{top}/{name}" for name in names_under(reader, top)]

    def _own_changes(self) -> Iterator[Change]:
        with self.explained("name too long"):
            found = read_changes(self.engine, self.name)
            if found is None:
                with self._paused():
                    listed = self.engine.call("GET", f"{self.path}/changes", "list changed files", slow=True)
                found = [Change(each["Path"], _KINDS[each["Kind"]]) for each in listed or []]
        self.check()  # If it has ended, its files may have been half deleted.
        # /etc/hosts is written afresh for each container.
        ours = ("/etc", "/etc/hosts")
        return (change for change in found if change.path not in ours)

    def snapshot(self, *, keep_running: bool, resumable: bool = False) -> Image:
        # The engine takes a file named like one of its own deletion marks, `.wh.*`, for one.
        with self.explained("name too long", "failed to mknod", ".wh."), self._exec_lock:
            if self._may_be_busy:
                self._check_storage()
            # Frozen throughout, so that the changes are those of the image.
            with self._paused():
                changes = self._changes_so_far() if resumable else None
                image = self._snapshots.take(self.name, self.spec, changes)
        if not keep_running:
            self.end()
        return image

    def end(self) -> None:
        with self._ending:
            if self._ended.is_set():
                return
            self._ended.set()
            self._stop_reason = None
            self.stop(SandboxError("The sandbox has been ended."))
            # With nothing running there is nothing to wait for.
            if self._may_be_busy:
                self.kill()
            for action in reversed(self._on_end):
                action()
        self.resources.later(self._remove)

    @property
    def _may_be_busy(self) -> bool:
        return bool(self._live or self._terminals or self.has_entrypoint)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Keep its processes from changing its files. A quiet sandbox costs no call.

        Services are spared this, since most have a health check, which would hold up the thaw.
        """
        with self._exec_lock, frozen(self.engine, self.name) if self._may_be_busy else nullcontext():
            yield

    def _remove(self) -> None:
        self.engine.remove("containers", self.name)
        self._snapshots.release(self.spec.image)

    def _check_storage(self) -> None:
        if not (limit := self.spec.resources.storage_mb):
            return
        with self.explained():
            try:
                found = self.engine.call(
                    "GET", f"{self.path}/json", "measure files", slow=True, params={"size": 1}
                )
            except Refused as error:
                # The containerd store gives up if a file is deleted while it measures.
                if "lstat" in error.reason and "no such file" in error.reason:
                    return
                raise
        if (found.get("SizeRw") or 0) > limit * MIB:
            self.stop(StoragePassed(f"The sandbox passed its storage limit of {limit:,} MB (storage_mb)."))
            self.kill()
            self.check()

    def _poll_storage(self) -> None:
        pause: float = STORAGE_POLL_SECONDS
        while not self._ended.wait(pause) and not self._stop_reason:
            began = time.monotonic()
            # The trial's own next call meets the same failure.
            with suppress(RunnerError):
                if self._may_be_busy:
                    self._check_storage()
            # Measuring walks every new file, so it is kept to a tenth of the time.
            pause = max(STORAGE_POLL_SECONDS, 10 * (time.monotonic() - began))
