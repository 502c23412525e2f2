"""What a back end must do. `tests/sandbox/conformance` holds every back end to it.

A command that exits non-zero is a result. A sandbox that could not run it is an exception.
An error says what happened, and its type lets the caller add advice in terms of its own options.
Everything here blocks, and is safe to use from many threads.
"""

import os
import socket
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, Protocol

from runner.common.errors import InputError, MachineError, RunnerError
from runner.sandbox.archive import Member

Progress = Callable[[str], None]
ConnectionHandler = Callable[[socket.socket], None]
# Each file's header and content. The content can be read only until the next file is asked for.
Files = Iterator[tuple[tarfile.TarInfo, IO[bytes]]]
# What an entrypoint is given to run, where nothing names a command.
IDLE_COMMAND = ("sh", "-c", "sleep infinity")


class SandboxError(RunnerError):
    """The engine or the machine failed. Nobody's score is to blame, and trying again may help."""

    # The disk of a container engine, which removing cached images and leftovers may relieve.
    engine_disk_full = False


class SandboxWrecked(RunnerError):
    """What ran inside made the sandbox unusable: it passed its storage limit, or killed the container."""


class StoragePassed(SandboxWrecked):
    """The sandbox wrote more than its storage limit, which a full disk cannot have caused."""


class BuildError(RunnerError):
    """The image cannot be had. The message has the Dockerfile's line and its last output."""


class BuildTimeout(BuildError):
    """The image, or a compose file's services, were not ready within their `timeout`."""


class BuildNeedsDocker(BuildError):
    """The Dockerfile uses something that only Docker can build."""


class ImageUnavailable(BuildError):
    """A base image is not in the local store, and cannot be pulled."""

    # As the Dockerfile or the caller named it.
    reference = ""


class RegistryBusy(SandboxError):
    """A registry kept answering 429 or 5xx, or breaking off. The image may well be there later."""

    @classmethod
    def of(cls, image: str, answer: str) -> "RegistryBusy":
        return cls(f"The registry of {image} is busy or failing: {answer.rstrip('.')}. Try again later.")


class BadReplacement(InputError):
    """An entry of `BackendOptions.replace_images` does not name an image."""


class UnknownBackend(InputError):
    """No back end has that name."""


class NeedsDocker(MachineError):
    """The native back end cannot do this, or cannot run on this machine at all."""


class NoEngine(MachineError):
    """No Docker engine answers."""


class PrivilegesRefused(MachineError):
    """A compose file asks for power over the host, and `BackendOptions.allow_privileged` is off."""


class BasesShared(InputError):
    """Base images cannot be pruned, since other programs use them too."""


class ComposeUnavailable(MachineError):
    """This back end cannot run compose files on this machine."""

    @classmethod
    def of(cls, file: Path, backend: str) -> "ComposeUnavailable":
        return cls(f"it has a compose file ({file.name}), which the {backend} back end cannot run here.")


@dataclass(frozen=True)
class BackendOptions:
    replace_images: Mapping[str, str] = field(default_factory=dict)
    # Lets a compose file ask for privileges and for folders of the host.
    allow_privileged: bool = False


@dataclass(frozen=True)
class Abilities:
    """What a back end can provide on this machine."""

    second_user: bool
    compose: bool
    gpus: bool
    # It can give a sandbox a network of its own with a way out, so `public` needs no relay.
    open_network: bool
    # A sandbox started `beside` another also sees its processes and Unix sockets.
    shares_processes: bool
    # A sandbox started `beside` one that has an open network or compose services shares its /etc/hosts.
    shares_hosts_file: bool
    # How it enforces each of "cpus", "memory_mb", "storage_mb" and "processes". Absent: it cannot.
    limits: Mapping[str, str]
    # A folder on the disk that holds sandboxes' files, if that is on this machine.
    disk: Path | None = None


@dataclass(frozen=True)
class ImageSource:
    """A prebuilt image's `reference`, or a `dockerfile` and its `context`."""

    reference: str | None = None
    dockerfile: Path | None = None
    context: Path | None = None
    # Names at the top of the context that the build must not see, whatever `.dockerignore` says.
    hidden: tuple[str, ...] = ()
    build_args: tuple[tuple[str, str], ...] = ()
    timeout: float = 600
    # The stage to build. The default is the last.
    target: str | None = None


@dataclass(frozen=True)
class HealthProbe:
    """An image's HEALTHCHECK, with Docker's defaults. Times are in seconds."""

    argv: tuple[str, ...]
    interval: float = 30
    timeout: float = 30
    start_period: float = 0
    retries: int = 3
    # The interval during the start period.
    start_interval: float = 5


@dataclass(frozen=True)
class Image:
    id: str
    env: Mapping[str, str] = field(default_factory=dict)
    workdir: str = "/"
    user: str = ""
    entrypoint: tuple[str, ...] = ()
    volumes: tuple[str, ...] = ()
    # Each base image that was swapped, and what took its place.
    replaced: Mapping[str, str] = field(default_factory=dict)
    # Its CMD, which only a compose service runs.
    command: tuple[str, ...] = ()
    health: HealthProbe | None = None


@dataclass(frozen=True)
class Resources:
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    gpus: int = 0


@dataclass(frozen=True)
class Compose:
    """A compose file whose service `main` is the sandbox."""

    file: Path
    # All that the file may interpolate.
    variables: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 600
    # The folder whose files it may use with no privilege. The default is the file's own.
    root: Path | None = None

    def holds(self, path: str) -> bool:
        """Whether a path of the host leads inside `root`."""
        return Path(os.path.realpath(path)).is_relative_to(self.root or self.file.resolve().parent)


@dataclass(frozen=True)
class ServiceProxy:
    """The way out for the compose services of a sandbox whose own way out is one of its `ports`."""

    ports: Mapping[int, ConnectionHandler]
    env: Mapping[str, str]
    files: Sequence[Member] = ()


@dataclass(frozen=True)
class SandboxSpec:
    image: Image
    # "none" is loopback only; "open" needs `Abilities.open_network`; "host" shares the host's network.
    network: Literal["none", "open", "host"] = "none"
    resources: Resources = Resources()
    # Over the image's variables, for the entrypoint and every command.
    env: Mapping[str, str] = field(default_factory=dict)
    # Made if it is missing. The default is the image's.
    workdir: str | None = None
    # Start the image's entrypoint, with `sh -c "sleep infinity"` as its arguments.
    run_entrypoint: bool = False
    # Each connection to 127.0.0.1:port inside goes to its handler, on a thread of its own,
    # and is closed when the handler returns or the sandbox ends.
    ports: Mapping[int, ConnectionHandler] = field(default_factory=dict)
    # Join this running sandbox's network, and with it its `ports`, without being seen from it.
    beside: "Sandbox | None" = None
    compose: Compose | None = None
    # For a back end without `Abilities.open_network`. With none, the services are offline.
    service_proxy: ServiceProxy | None = None


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: str | None = None
    # A name or uid, with an optional `:group`. The default is the image's user. HOME follows it.
    user: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    # From a socket, input is passed on as it comes, until the other end stops sending. The caller closes it.
    stdin: bytes | socket.socket = b""
    # At this many seconds, all that the command started is ended, detached or not.
    timeout: float | None = None
    # Gets standard output and error, merged, as they come.
    output: Callable[[bytes], object] | None = None
    # What it leaves running is for `kill_agent` to end.
    by_agent: bool = False
    # If given, this gets standard error, and `output` gets standard output alone.
    # The reason why a command could not start may come on either.
    error_output: Callable[[bytes], object] | None = None


@dataclass(frozen=True)
class Exit:
    """As in a shell, `code` is 128 + the signal for a kill, and 126 or 127 for what could not start."""

    code: int
    timed_out: bool = False
    out_of_memory: bool = False


class FileDetails(NamedTuple):
    # With the file's type, as `stat` has it.
    mode: int
    uid: int
    gid: int
    size: int
    modified: int
    link: str
    # Of a small file.
    content: bytes | None


@dataclass(frozen=True)
class Change:
    path: str
    kind: Literal["added", "modified", "deleted"]
    # Given where that saves a call to `get`: what is there now, and the content of a small file that was.
    details: FileDetails | None = None
    original: bytes | None = None

    @classmethod
    def of(cls, path: str, kind: Any, details: Any, original: bytes | None) -> "Change":
        """From a row of `overlay.list_changes`."""
        return cls(path, kind, details and FileDetails(*details), original)


class Terminal(Protocol):
    """A command on a pseudo-terminal. `fileno` is for reading and writing; it ends when the command does."""

    def fileno(self) -> int: ...

    def resize(self, rows: int, columns: int) -> None: ...

    def wait(self) -> int: ...


class Container(Protocol):
    """The part of a sandbox that compose services have too."""

    def run(self, command: Command) -> Exit:
        """Return when the command exits. What it left in the background runs on, and may still print."""

    def get(self, path: str) -> AbstractContextManager[Files]:
        """Stream `path` and all below it, as a tar would hold them. `path` comes first, under its base name.

        A link, pipe or device is described, never followed or opened; links on the way to `path` resolve
        inside the sandbox. Raises FileNotFoundError. Runs none of the sandbox's programs.
        """


class Sandbox(Container, Protocol):
    @property
    def services(self) -> Mapping[str, Container]:
        """The compose services other than `main`, by the host name under which it reaches them."""

    def put(self, files: Sequence[Member]) -> None:
        """Write these, in order, with their owners and modes, running none of the sandbox's programs.

        A member replaces whatever is at its path, except that a folder merges with a folder, unless
        it is `emptied`. Missing parents are made, and links on the way resolve inside the sandbox.
        """

    def terminal(self, command: Command, rows: int, columns: int) -> Terminal: ...

    def kill_agent(self) -> None:
        """End all that `by_agent` commands left running, and confirm it. Files and the sandbox survive.

        Other processes are spared wherever the back end can tell them apart.
        """

    def busy(self) -> bool:
        """Whether a command or the entrypoint has left a process running."""

    def unsaved(self) -> set[str]:
        """The paths that no snapshot holds and that may have changed: /etc/hosts, /dev/shm and volumes."""

    def changes(self) -> Iterator[Change]:
        """What differs from the image that it started from. Folders may be listed too."""

    def snapshot(self, *, keep_running: bool, resumable: bool = False) -> Image:
        """The files as they are now, for `Backend.start`. Unless `keep_running`, this ends the sandbox.

        A sandbox that starts from a `resumable` snapshot takes this one's `changes` for its own, and adds to
        them. Snapshots may stand on one another to any depth.
        """

    def end(self) -> None:
        """End every process. Never raises, and may be repeated. Calls in progress raise SandboxError."""


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def abilities(self) -> Abilities: ...

    def build(self, source: ImageSource, progress: Progress) -> Image:
        """Find, pull or build the image. One build serves all threads and processes that want it."""

    def has_image(self, reference: str) -> bool:
        """Whether the local store has an image of this name or id."""

    def check_compose(self, compose: Compose) -> None:
        """Raise whatever would keep this compose file from running, without starting anything."""

    def start(self, spec: SandboxSpec, files: Sequence[Member] = ()) -> Sandbox:
        """Start a sandbox. `files` are written as by `Sandbox.put` before anything runs in it."""

    def discard(self, snapshot: Image) -> None:
        """Free a snapshot. Sandboxes and snapshots that were made from it are unharmed. Never raises."""

    def close(self) -> None:
        """End every sandbox and build, and free every snapshot. Never raises.

        It may be repeated, from any thread, and no call returns before the work is done.
        """
