"""The folder that holds layers and running sandboxes, and the processes that work in it.

<place>/                   mode 0700, which is what keeps other users out
  v1-<id map>/             the store; 0777 like its two folders, since the mapped root writes there
    layers/<name>/
    runs/<one runner>/     its sandboxes and snapshots
"""

import errno
import itertools
import os
import socket
import stat
import subprocess
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.common import paths, preload
from runner.common.claims import Claim
from runner.common.errors import MachineError
from runner.sandbox.native import apparmor
from runner.sandbox.native.client import Client
from runner.sandbox.native.ids import IdMap, MapRefused, choose_ids, is_host_root, single_id
from runner.sandbox.native.launcher import wire
from runner.sandbox.native.launcher.linux import pidfd_open, readable
from runner.sandbox.native.launcher.wire import Channel, LauncherError
from runner.sandbox.overlay import closing
from runner.sandbox.protocol import NeedsDocker, SandboxError

FORMAT = 1
_BOOT = "import sys; sys.path.append(sys.argv.pop(1)); from sandbox.native.launcher.main import main; main()"
_NAMESPACE_FIX = (
    "It needs Linux 5.14 or later with user namespaces allowed. Check the sysctls user.max_user_namespaces "
    "(above 0) and kernel.unprivileged_userns_clone (1). In a container, start that with --privileged."
)


class Unsuitable(MachineError):
    """This place cannot hold sandboxes, but another might."""


def home_place() -> Path:
    return paths.home() / "native"


def places() -> list[Path]:
    """Where the store may be, best first."""
    chosen = os.environ.get("RUNNER_SCRATCH", "").strip()
    folders = [chosen] if chosen else ["/var/tmp", tempfile.gettempdir(), "/dev/shm"]
    # Named after the home, so that two homes never share layers.
    name = f"runner-{os.geteuid()}-{zlib.crc32(os.fsencode(paths.home())):08x}"
    return [home_place(), *(Path(each).expanduser().absolute() / name for each in dict.fromkeys(folders))]


def store_folder(place: Path, ids: IdMap) -> Path:
    return place / f"v{FORMAT}-{ids.key}"


def open_store(on_spawn: Callable[[int], object]) -> "SandboxStore":
    """`on_spawn` gets the pid of the first of the launcher's processes, before that has any child."""
    ids = choose_ids()
    try:
        return _first_suitable(ids, on_spawn)
    except MapRefused:
        return _first_suitable(single_id(), on_spawn)


def _first_suitable(ids: IdMap, on_spawn: Callable[[int], object]) -> "SandboxStore":
    if ids.mode == "single" and is_host_root():
        raise NeedsDocker(
            "Root in a sandbox would be this machine's root, since no spare range of ids is available. "
            "Run as an ordinary user."
        )
    reasons = []
    for place in places():
        try:
            return SandboxStore(place, ids, on_spawn)
        except Unsuitable as error:
            reasons.append(f"{place.parent} ({error})")
    raise MachineError(
        f"No folder can hold a sandbox's files. Tried {', '.join(reasons)}. "
        "Set RUNNER_SCRATCH to a folder on a local disk (ext4, XFS or Btrfs)."
    )


@contextmanager
def translated(doing: str) -> Iterator[None]:
    try:
        yield
    except LauncherError as error:
        raise SandboxError(f"Could not {doing}: {error}.") from None
    except EOFError:
        raise SandboxError(f"Could not {doing}: the sandbox launcher has ended.") from None


class SandboxStore:
    def __init__(self, place: Path, ids: IdMap, on_spawn: Callable[[int], object] = lambda _: None) -> None:
        self.place, self.ids, self._on_spawn = place, ids, on_spawn
        self.folder = store_folder(place, ids)
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._closed = False
        try:
            self._make_folders()
            self._claim = Claim(self.folder / "runs")
            (self._claim.folder / "hub").mkdir()
            for folder in (self._claim.folder, self._claim.folder / "hub"):
                folder.chmod(0o777)
        except OSError as error:
            raise Unsuitable(error.strerror) from None
        self.run_folder = f"runs/{self._claim.folder.name}"
        self._process: subprocess.Popen[bytes] | None = None
        (file_worker, file_worker_end), (launcher, launcher_end) = wire.control_pair(), wire.control_pair()
        self.file_worker, self.launcher = Client(file_worker), Client(launcher)
        try:
            self._start(file_worker_end, launcher_end)
        except BaseException:
            self.close()
            raise

    def _make_folders(self) -> None:
        self.place.mkdir(0o700, parents=True, exist_ok=True)
        status = self.place.lstat()
        if status.st_uid != os.geteuid():
            raise Unsuitable(f"{self.place.name} there belongs to another user")
        if stat.S_IMODE(status.st_mode) != 0o700:
            self.place.chmod(0o700)
        for folder in (self.folder, self.folder / "layers", self.folder / "runs"):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)

    def _start(self, file_worker_end: socket.socket, launcher_end: socket.socket) -> None:
        ours, theirs = socket.socketpair()
        with Channel(ours) as channel:
            try:
                with theirs, file_worker_end, launcher_end:
                    pid = self._spawn([theirs.fileno(), file_worker_end.fileno(), launcher_end.fileno()])
                self._on_spawn(pid)
                preload.use_the_wait()  # Its interpreter takes some 30 ms to start.
                channel.receive()
                self.ids.apply(pid)
                channel.send(None)
                problem = channel.receive()
            except (LauncherError, EOFError, OSError) as error:
                cause = str(error) or "its launcher ended at once"
                if (
                    getattr(error, "errno", 0) in (errno.EPERM, errno.EACCES)
                    and apparmor.restricts_namespaces()
                ):
                    cause = f"AppArmor keeps programs from using user namespaces here ({cause})"
                    raise NeedsDocker(
                        f"The native back end cannot start: {cause}. {apparmor.fix()}"
                    ) from None
                raise NeedsDocker(f"The native back end cannot start ({cause}). {_NAMESPACE_FIX}") from None
        if problem:
            raise Unsuitable(problem)

    def _spawn(self, fds: list[int]) -> int:
        arguments = [str(Path(__file__).resolve().parents[2]), self.run_folder, self.ids.mode, *map(str, fds)]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOT, *arguments],
            # Commands inherit neither. Some Python builds cannot start without the first, and the second
            # spares each thread a heap of its own, which every fork would copy.
            env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
            | {"MALLOC_ARENA_MAX": "1"},
            cwd=self.folder,
            pass_fds=fds,
            # No terminal: Ctrl-C is for the runner, and no sandbox may reach the user's screen.
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        return self._process.pid

    def new_path(self) -> str:
        """An unused name in this run's folder, relative to the store."""
        return f"{self.run_folder}/{next(self._numbers)}"

    def connect(self, namespaces: Sequence[int], addresses: list[bytes]) -> None:
        """Put network namespaces on one private network."""
        with self.launcher.ask("connect", addresses, fds=namespaces) as channel:
            channel.receive()

    def remove_later(self, path: str) -> None:
        with suppress(EOFError, SandboxError, OSError):
            self.file_worker.keep(self.file_worker.ask("remove_later", path))

    def close(self) -> None:
        """End every sandbox, and wait until this run's folder has gone."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
        for client in (self.file_worker, self.launcher):
            client.hang_up()
            client.control.close()
        if self._process:
            with suppress(subprocess.TimeoutExpired):  # It carries on deleting by itself.
                _wait(self._process, 60)
        for folder in (self._claim.folder / "hub", self._claim.folder):
            with suppress(OSError):
                folder.rmdir()
        self._claim.release()


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> None:
    """Wait for a process to end. `Popen.wait` alone polls, adding milliseconds to every command line."""
    with suppress(OSError), closing(pidfd_open(process.pid)) as pidfd:
        readable([pidfd], seconds)
    process.wait(0.1)
