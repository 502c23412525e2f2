"""The processes of one sandbox, and which command each came from.

Every command gets a UTS namespace of its own. All its descendants inherit that and none can leave it,
so it marks them however they detach, with no need for cgroups.
"""

import _thread
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from . import linux

# A command's pid, pidfd and mark.
Started = tuple[int, int, str]
_EVERY_KIND_OF_CHILD = 0x40000000
_KILL_SECONDS = 60
_IDLE = (b"sleep\0infinity\0", b"sh\0-c\0sleep infinity\0")


def _listed() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _namespace(pid: int, kind: str) -> str | None:
    """None for a process that has ended. Its first thread may end before the others."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return os.readlink(f"/proc/{pid}/ns/{kind}")
    for thread in _threads(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            return os.readlink(f"/proc/{pid}/task/{thread}/ns/{kind}")
    return None


def _threads(pid: int) -> list[str]:
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def _read(pid: int, name: str) -> bytes:
    try:
        return linux.read_file(f"/proc/{pid}/{name}")
    except OSError:
        return b""


def _state(pid: int) -> bytes:
    return _read(pid, "stat").rpartition(b")")[2][1:2]


def _total(pid: int, name: str, fields: tuple[bytes, ...]) -> int:
    return sum(int(line.split()[1]) for line in _read(pid, name).splitlines() if line.startswith(fields))


def _signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def _census() -> tuple[bytes, list[int]]:
    """A value that is the same twice only if no process was started or reaped in between."""
    return linux.read_file("/proc/loadavg").split()[-1], _listed()


def _childless() -> bool:
    """Whether the sandbox has no process at all. Orphans come to init, so this needs no look at /proc."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT | _EVERY_KIND_OF_CHILD)
    except ChildProcessError:
        return True
    return False


class Processes:
    def __init__(self) -> None:
        self.memory_kills = 0
        self._closed = False
        self._lock = _thread.allocate_lock()
        self._pausing = _thread.RLock()
        self._mounts = os.readlink("/proc/self/ns/mnt")
        self._roles: dict[str, str] = {}
        self._marks: dict[int, str] = {}
        self._codes: dict[int, int] = {}
        self._spare = 0

    def fork(
        self, role: str, *, spare: bool = False, spawn: Callable[[], int | None] | None = None
    ) -> Started:
        """Fork a command, for the "agent", the "entrypoint" or some "other".

        A `spare` is not among the `living` until `count_spare`. A sandbox's first command is not forked if
        `spawn` can start it.
        """
        linux.unshare(linux.NEWUTS)
        mark = os.readlink("/proc/thread-self/ns/uts")
        with self._lock:
            if self._closed:
                raise EOFError
            pid = (spawn and not self._roles and spawn()) or os.fork()
            if pid == 0:
                return 0, -1, mark
            self._roles[mark], self._marks[pid] = role, mark
            if spare:
                self._spare = pid
            return pid, linux.pidfd_open(pid), mark

    def count_spare(self) -> None:
        with self._lock:
            self._spare = 0

    def reap(self) -> None:
        with self._lock, suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                if found[0] == self._spare:  # Another process may get its number.
                    self._spare = 0
                if self._marks.pop(found[0], None):
                    code = os.waitstatus_to_exitcode(found[1])
                    self._codes[found[0]] = code if code >= 0 else 128 - code

    def exit_code(self, pid: int) -> int:
        """The exit code of a command that has ended."""
        self.reap()
        while pid not in self._codes:
            time.sleep(0.05)
            # A tracer could keep it from us for ever, and so outlast the deadline.
            for thread in _threads(pid):
                if tracer := _total(pid, f"task/{thread}/status", (b"TracerPid",)):
                    _signal(tracer, signal.SIGKILL)
            self.reap()
        return self._codes.pop(pid)

    def living(self) -> dict[int, str]:
        """The mark of each process. A sandbox beside another leaves out that one's."""
        found, listed = {}, _listed()
        with self._lock:  # A spare that was listed may still be being forked.
            ours = os.getpid(), self._spare
        for pid in listed:
            if pid in ours:
                continue
            try:
                mark = _namespace(pid, "uts")
                if mark and (os.getpid() == 1 or _namespace(pid, "mnt") == self._mounts):
                    found[pid] = mark
            except PermissionError:  # A command just before its `exec`, an init, or a process being reaped.
                if pid in self._marks or (os.getpid() == 1 and _state(pid) not in b"ZX"):
                    found[pid] = self._marks.get(pid, "")
        return found

    def busy(self) -> bool:
        if _childless():
            return False
        before = _census()
        for pid, mark in self.living().items():
            if self._roles.get(mark) != "entrypoint" or _read(pid, "cmdline") not in _IDLE:
                return True
        # A process that keeps forking and exiting can slip through a listing.
        return os.getpid() == 1 and _census()[0] != before[0] and bool(self.living())

    def close(self) -> None:
        with self._lock:
            self._closed, self._spare = True, 0
        if os.getpid() == 1:
            _signal(-1, signal.SIGKILL)
        self.end(lambda _: True)

    def end_agent(self) -> None:
        self.end(lambda mark: self._roles.get(mark, "agent") == "agent")

    def end(self, chosen: Callable[[str], bool]) -> None:
        """Kill the processes whose mark is chosen, and return once there is certainly none."""
        for _ in range(4):
            if _childless() or self._sweep(chosen):
                return
        deadline = time.monotonic() + _KILL_SECONDS
        # Something keeps forking. Stopping everything at once leaves it nowhere to hide.
        with self.paused():
            while not self._sweep(chosen):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"processes were still there {_KILL_SECONDS} s after being killed")
                _signal(-1, signal.SIGSTOP)

    def _sweep(self, chosen: Callable[[str], bool]) -> bool:
        before = _census()
        doomed = [pid for pid, mark in self.living().items() if chosen(mark)]
        for pid in doomed:
            _signal(pid, signal.SIGKILL)
        if doomed:
            time.sleep(0.002)
        self.reap()
        return not doomed and _census() == before

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._pausing:
            stopped_already = {pid for pid in _listed() if _state(pid) == b"T"}
            _signal(-1, signal.SIGSTOP)
            try:
                deadline = time.monotonic() + 0.5  # A write that is under way finishes first.
                while (
                    any(_state(pid) in (b"R", b"D") for pid in self.living()) and time.monotonic() < deadline
                ):
                    time.sleep(0.001)
                yield
            finally:
                # Children first, or a shell would notice that its job had stopped.
                for pid in sorted(set(_listed()) - stopped_already, reverse=True):
                    _signal(pid, signal.SIGCONT)

    def hold_memory_to(self, limit: int) -> None:
        """Stand in for a memory cgroup: over the limit, kill the largest process."""
        pids = self.living()
        if sum(_total(pid, "status", (b"RssAnon", b"RssShmem")) for pid in pids) * 1024 <= limit:
            return
        # That counted a shared page once for each process. This is exact, but slower.
        sizes = {pid: _total(pid, "smaps_rollup", (b"Pss_Anon", b"Pss_Shmem")) for pid in pids}
        if sum(sizes.values()) * 1024 > limit:
            self.memory_kills += 1
            _signal(max(sizes, key=sizes.__getitem__), signal.SIGKILL)
