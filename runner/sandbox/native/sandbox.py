"""One running native sandbox, as the runner sees it."""

import errno
import itertools
import os
import posixpath
import signal
import socket
import tarfile
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

from runner.common.errors import RunnerError
from runner.common.limits import MIB
from runner.sandbox.archive import Member
from runner.sandbox.native.archives import item_files, member_items, tar_items
from runner.sandbox.native.cgroups import Cgroup
from runner.sandbox.native.client import Client, closed_on_error
from runner.sandbox.native.commands import NativeTerminal, describe, follow, workdir
from runner.sandbox.native.launcher import wire
from runner.sandbox.native.launcher.linux import pidfd_send_signal, readable
from runner.sandbox.native.launcher.transfer import Item
from runner.sandbox.native.launcher.wire import LauncherError
from runner.sandbox.native.layers import Layers
from runner.sandbox.native.ports import Port
from runner.sandbox.native.snapshots import NativeSnapshots, is_snapshot
from runner.sandbox.native.storage import StorageMeter
from runner.sandbox.native.store import SandboxStore
from runner.sandbox.native.supervisors import Supervisor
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
    SandboxWrecked,
    StoragePassed,
    Terminal,
)

# Failures that come from the state of the files, not from the machine.
_FILE_TROUBLE = (
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENOTEMPTY, errno.ELOOP),
    *(errno.ENAMETOOLONG, errno.EROFS, errno.EBUSY, errno.EXDEV, errno.EACCES, errno.EPERM, errno.EINVAL),
)


class Volume(NamedTuple):
    """A folder of the store that is mounted at `path`, and that other sandboxes may share."""

    path: str
    folder: str
    read_only: bool
    # Whether, while it is empty, it takes what the image has at `path`.
    fill: bool


@dataclass(frozen=True)
class Parts:
    """What the runtime has set up for a sandbox, which the sandbox must free."""

    folder: str
    layers: tuple[str, ...]
    lowers: list[str]
    group: Cgroup
    supervisor: Supervisor
    control: socket.socket
    pidfd: int
    volumes: Sequence[Volume]


class NativeSandbox:
    def __init__(
        self,
        spec: SandboxSpec,
        parts: Parts,
        store: SandboxStore,
        layers: Layers,
        snapshots: NativeSnapshots,
        forget: Callable[["NativeSandbox", bool], None],
    ) -> None:
        self.parts = parts
        self.services: Mapping[str, Container] = {}
        self._spec, self._store, self._layers, self._snapshots = spec, store, layers, snapshots
        self._forget = forget
        self._on_end: list[Callable[[], object]] = []
        self._upper = f"{parts.folder}/upper"
        self._resumed = snapshots.resumed(spec.image)
        # The layers that hold its changes, top first.
        self._uppers = [self._upper, *reversed(self._resumed)]
        snapshots.hold(parts.layers)
        self._init = Client(parts.control)
        self._lock = threading.Lock()
        self._ending = threading.RLock()
        self._stopped = self._files_gone = False
        self._wreck = ""
        # On the host's network each sandbox needs a new supervisor, so the used ones would only pile up.
        self._frees_supervisor = spec.beside is None and spec.network == "none"
        # Once an agent has had the files, trouble with them is its doing, and must not void its score.
        self._agent_was_here = any(map(is_snapshot, parts.layers))
        self._ports: list[Port] = []
        # Calls that may write files, and how many had begun when the sandbox was last found idle.
        self._uses_begun = self._uses_ended = 0
        self._idle_since = -1
        size = spec.resources.storage_mb
        self._meter = StorageMeter(store, self._uppers, size * MIB) if size else None

    def prepare(self, files: Sequence[Member]) -> None:
        folder = workdir(self._spec)
        self._put(member_items(files), f"copy files into the sandbox and make {folder}", folder)
        for port, handler in self._spec.ports.items():
            with self._guard(f"listen on port {port}"), self._init.ask("listen", port) as channel:
                channel.receive()
                self._ports.append(Port(socket.socket(fileno=channel.take_fds()[0]), handler))
        if self._spec.run_entrypoint and self._spec.image.entrypoint:
            self.start_entrypoint([*self._spec.image.entrypoint, *IDLE_COMMAND])

    def start_entrypoint(self, argv: Sequence[str]) -> None:
        command = describe(Command(argv), self._spec, "entrypoint")
        with self._guard("start the entrypoint"), self._using(), self._init.ask("run", command) as channel:
            channel.receive()

    def on_end(self, action: Callable[[], object]) -> None:
        """Call `action`, which must not raise, when the sandbox ends, or now if it has."""
        with self._ending:
            if not self._stopped:
                self._on_end.append(action)
                return
        action()

    def _call(self, doing: str, name: str, *arguments: object) -> Any:
        with self._guard(doing):
            return self._init.call(name, *arguments)

    @contextmanager
    def _guard(self, doing: str) -> Iterator[None]:
        """Turn the wire's failures into the protocol's."""
        try:
            yield
        except (EOFError, LauncherError) as error:
            raise self._explain(doing, error) from None

    def _explain(self, doing: str, error: EOFError | LauncherError) -> RunnerError:
        if self._wreck:
            return StoragePassed(self._wreck)
        if self._stopped:
            return SandboxError(f"Could not {doing}: the sandbox has ended.")
        if isinstance(error, LauncherError):
            wrecked = self._agent_was_here and error.errno in _FILE_TROUBLE
            return (SandboxWrecked if wrecked else SandboxError)(f"Could not {doing}: {error}.")
        # Only a sandbox beside another can kill its own init. Its supervisor would have outlived that.
        if self._spec.beside is not None and not readable([self.parts.supervisor.control.fileno()], 0.1):
            return SandboxWrecked(f"Could not {doing}: a program in the sandbox killed its first process.")
        return SandboxError(f"Could not {doing}: the sandbox was killed from outside.")

    def run(self, command: Command) -> Exit:
        self._agent_was_here |= command.by_agent
        kills = self.parts.group.memory_kills()
        with self._guard("run a command"):
            with self._using():
                with closed_on_error(self._init.ask("run", describe(command, self._spec))) as channel:
                    result, complete = follow(channel, command)
                if complete:
                    self._init.keep(channel)
                else:
                    channel.close()
            out_of_memory = result.out_of_memory or self.parts.group.memory_kills() > kills
            self.check_storage()
            if self._stopped:
                raise EOFError
        return replace(result, out_of_memory=out_of_memory)

    def run_to_the_end(self, command: Command) -> Exit:
        """Run a service's command. As in a container, every other process ends with it. The files stay."""
        result = self.run(command)
        self._call("end a service's processes", "end_all")
        return result

    def terminal(self, command: Command, rows: int, columns: int) -> Terminal:
        self._agent_was_here |= command.by_agent
        with self._guard("open a terminal"):
            channel = self._init.ask("terminal", describe(command, self._spec, TERM="xterm"), rows, columns)
            with self._lock:
                self._uses_begun += 1  # It is never counted as ended.
            return NativeTerminal(channel, lambda: self._guard("wait for the terminal"))

    def put(self, files: Sequence[Member]) -> None:
        self._put(member_items(files))

    def put_tar(self, archive: IO[bytes]) -> None:
        """As `put`, for builds, which also have hard links, pipes and extended attributes."""
        self._put(tar_items(archive, layer=False))

    def _put(
        self, items: Iterable[Item], doing: str = "copy files into the sandbox", folder: str = "/"
    ) -> None:
        with self._guard(doing), self._using():
            try:
                self._init.call("put", folder, items=items)
            except tarfile.TarError as error:
                raise SandboxError(f"Could not {doing}: {error}.") from None

    @contextmanager
    def get(self, path: str) -> Iterator[Files]:
        with closing(self._items_at(path)) as items:
            if (first := next(items, None)) is None:
                raise FileNotFoundError(errno.ENOENT, "No such file in the sandbox", path)
            yield item_files(itertools.chain([first], items))

    def _items_at(self, path: str) -> Generator[Item, None, None]:
        with self._guard(f"copy {path} out of the sandbox"):
            yield from self._init.stream("get", posixpath.normpath(posixpath.join("/", path)))
            if self._stopped:  # Its files may have gone from under the reading.
                raise EOFError

    def kill_agent(self) -> None:
        self._call("end the agent's processes", "kill_agent")

    def busy(self) -> bool:
        return bool(self._call("list the sandbox's processes", "busy"))

    def unsaved(self) -> set[str]:
        volumes = {volume.path for volume in self.parts.volumes if not volume.read_only}
        return {*volumes, *self._call("look at the sandbox's own mounts", "unsaved")}

    def changes(self) -> Iterator[Change]:
        with self._guard("list the sandbox's changes"):
            if not self._stopped:
                lowers = self.parts.lowers[len(self._resumed) :]
                rows = self._store.file_worker.stream("changes", self._uppers, lowers)
                yield from (Change.of(*row) for row in rows)
            if self._stopped:  # Its files may have been half deleted.
                raise EOFError

    def share_namespaces(self) -> tuple[Supervisor, int, list[str]]:
        """What a sandbox beside this one needs: the supervisor, the mount namespace and socket paths."""
        with self._guard("start a sandbox beside another"), self._init.ask("sockets") as channel:
            paths = channel.receive()
            with self._lock:
                if self._stopped:
                    raise EOFError
                self._frees_supervisor = False
                return Supervisor(self.parts.supervisor.control.dup()), channel.take_fds()[0], paths

    def open_network(self) -> int:
        """A descriptor of its network namespace, for the caller to close."""
        with self._guard("connect the services"), self._init.ask("network") as channel:
            channel.receive()
            return channel.take_fds()[0]

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._lock:
            self._uses_begun += 1
        try:
            yield
        finally:
            with self._lock:
                self._uses_ended += 1

    def poll_storage(self) -> None:
        """`check_storage`, unless nothing can have written since, as in a trainer's idle hundreds."""
        if self._meter is None or (begun := self._uses_begun) == self._idle_since:
            return
        if self._meter.is_due and begun == self._uses_ended and not self.busy():
            self._idle_since = begun
        self.check_storage()

    def check_storage(self) -> None:
        """End the sandbox if it is over its limit."""
        try:
            if self._meter is None or self._stopped or not self._meter.exceeded():
                return
            reason = f"The sandbox passed its storage limit of {self._spec.resources.storage_mb:,} MB."
        except LauncherError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            reason = f"The sandbox's storage cannot be measured: {error}."
        with self._ending:
            if not self._stopped:
                self._wreck = reason
                self.end()

    def snapshot(self, *, keep_running: bool, resumable: bool = False) -> Image:
        layers = self.parts.layers
        base = layers[: len(layers) - len(self._resumed)]
        with self._guard("take a snapshot"), self._snapshots.holding(layers):
            layer = self._copy_files() if keep_running else self._take_files()
            return self._snapshots.add(self._spec.image, base, [*self._resumed, layer], resumable=resumable)

    def _copy_files(self) -> str:
        copy = self._store.new_path()
        try:
            with self._init.ask("pause") as pause:
                pause.receive()
                self._store.file_worker.call("merge", [self._upper], copy)
                pause.send(None)
                pause.receive()
        except BaseException:
            self._store.remove_later(copy)
            raise
        return copy

    def _take_files(self) -> str:
        """End the sandbox and take over its upper layer, without copying a byte."""
        with self._ending:
            if self._stopped or readable([self.parts.pidfd], 0):
                raise EOFError
            if not self._stop():
                raise SandboxError("The sandbox's processes could not be ended.")
            layer = self._store.new_path()
            self._store.file_worker.call("take", self._upper, layer)
            self.end()
        return layer

    def commit(self, name: str) -> None:
        """End the sandbox and keep its changes as a cached layer. If that layer exists, it stays."""
        with self._guard(f"store the layer {name}"):
            draft = self._take_files()
        try:
            self._layers.publish(draft, name)
        finally:
            self._store.remove_later(draft)

    def end(self) -> None:
        with self._ending:
            if not self._stopped:
                self._stop()
            if not self._files_gone:
                self._files_gone = True
                self._store.remove_later(self.parts.folder)
                self._snapshots.release(self.parts.layers)

    def _stop(self) -> bool:
        """End every process and free all but the files. Returns whether the end was confirmed."""
        with self._lock:
            self._stopped = True
        parts = self.parts
        confirmed = self._end_processes()
        parts.control.close()
        os.close(parts.pidfd)
        for port in self._ports:
            port.close()
        parts.group.remove()
        self._forget(self, confirmed and self._frees_supervisor)
        for action in self._on_end:
            action()
        return confirmed

    def _end_processes(self) -> bool:
        """Init ends the others and says so. It is killed if it does not, or will serve no other sandbox."""
        control, pidfd = self.parts.control, self.parts.pidfd
        ended = False
        self._init.hang_up()
        with suppress(OSError):
            ended = bool(readable([control.fileno()], 10)) and control.recv(1) == wire.ALL_ENDED
        if not (ended and self._frees_supervisor):
            with suppress(OSError):
                pidfd_send_signal(pidfd, signal.SIGKILL)
        return ended or bool(readable([pidfd], 60))
