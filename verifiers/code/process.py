"""Running the agent's code in another process, as another user, with limits on its time and memory."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import select
import signal
import stat
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from . import child

SECONDS, MEMORY_MB = 10, 1024
CLOSED = ("/tests", "/logs/verifier", "/solution")
# Any other variable of the verifier's could hold a key or the seed.
INHERITED = ("PATH", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH")
MOST_BYTES = 64 << 20
START_SECONDS = 60
POLL_SECONDS = 0.02
QUOTED_BYTES = 500
NO_SECOND_USER = (
    "There is no second user here, so the agent's code runs as the tests' own. It can read /tests, write "
    "a reward and end the tests. Run the verifier as root, in a sandbox that has more than one user id."
)


class CodeFailed(AssertionError):
    """The agent's code exited, crashed or passed a limit. A test runner takes it for a failed test."""


@functools.cache
def has_second_user() -> bool:
    def is_mapped(table: str, number: int) -> bool:
        rows = [line.split() for line in Path("/proc/self", table).read_text().splitlines()]
        return any(0 <= number - int(first) < int(size) for first, _, size in rows)

    last_user = child.FIRST_USER + child.USERS - 1
    return os.geteuid() == 0 and is_mapped("uid_map", last_user) and is_mapped("gid_map", child.NOGROUP)


def shared_folder() -> Path:
    """A new folder in which both the tests and the agent's code can read and write."""
    folder = Path(tempfile.mkdtemp(prefix="shared-"))
    folder.chmod(0o777)
    return folder


def make_readable(files: Iterable[Path], top: Path) -> None:
    """Open files, and their folders up to `top`, to other users. An honest agent may have saved them 0600."""
    if not has_second_user():
        return
    for path in {one for file in files for one in (file, *file.parents) if one.is_relative_to(top)}:
        with contextlib.suppress(OSError):
            mode = path.lstat().st_mode
            wanted = 0o055 if mode & stat.S_IXUSR else 0o044
            closed = any(map(path.resolve().is_relative_to, CLOSED))
            if mode & wanted != wanted and not (closed or stat.S_ISLNK(mode)):
                path.chmod(mode | wanted)


class Process:
    """A confined process: the program `argv`, or with none, a server of the modules in `cwd`."""

    def __init__(self, argv: Sequence[str], cwd: Path | None, memory_mb: int, env: Mapping[str, str]) -> None:
        if has_second_user():
            for folder in filter(os.path.isdir, CLOSED):
                os.chmod(folder, 0o700)
        else:
            warnings.warn(NO_SECOND_USER, stacklevel=2)
        if cwd and not cwd.is_dir():
            raise CodeFailed(f"There is no folder {cwd}.")
        self._replies, theirs = os.pipe()
        settings = {
            "argv": argv,
            "replies": theirs,
            "memory_mb": memory_mb,
            "change_user": has_second_user(),
        }
        home = shared_folder()
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        self._popen = subprocess.Popen(
            [sys.executable, "-IBu", child.__file__, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd or home,
            env={**inherited, "HOME": str(home), "USER": "nobody", **env},
            pass_fds=[theirs],
            start_new_session=True,
        )
        os.close(theirs)
        assert self._popen.stdin and self._popen.stdout and self._popen.stderr
        self._input = self._popen.stdin
        os.set_blocking(self._input.fileno(), False)
        self.reply, self.stdout, self.stderr = bytearray(), bytearray(), bytearray()
        self._open = {
            self._replies: self.reply,
            self._popen.stdout.fileno(): self.stdout,
            self._popen.stderr.fileno(): self.stderr,
        }
        self.ended = False
        self._exchange(b"", START_SECONDS, "The kit", until_reply=True)
        if not self.reply:
            self.end()
            raise RuntimeError(f"The kit could not confine a process: {self.stderr.decode(errors='replace')}")

    def ask(self, request: bytes, seconds: float, what: str) -> bytes:
        """Send a line, and return the one that comes back."""
        for received in (self.reply, self.stdout, self.stderr):
            received.clear()
        self._exchange(request, seconds, what, until_reply=True)
        if not self.reply.endswith(b"\n"):
            raise self.failure(f"{what} {_ending(self._popen.wait())} before it returned")
        return bytes(self.reply)

    def finish(self, stdin: bytes, seconds: float, what: str) -> int:
        """Give the program its input, and wait for its exit status."""
        self._exchange(stdin, seconds, what, until_reply=False)
        if (status := self._popen.wait()) < 0:
            raise self.failure(f"{what} {_ending(status)}")
        self.end()
        return status

    def _exchange(self, data: bytes, seconds: float, what: str, *, until_reply: bool) -> None:
        """Write and read at once, so that a full pipe cannot outlast the limit. Returns at an exit too."""
        deadline, unsent = time.monotonic() + seconds, memoryview(data)
        while not (until_reply and self.reply.endswith(b"\n")):
            if not (unsent or until_reply):
                self._input.close()
            # A process that it started may hold the pipes open, so their end is not waited for.
            exited = self._popen.poll() is not None
            writing = [self._input] if unsent and not exited else []
            pause = 0 if exited else POLL_SECONDS if self._open else POLL_SECONDS / 20
            readable, writable, _ = select.select(list(self._open), writing, [], pause)
            if exited and not readable:
                return
            if writable:
                unsent = self._send(unsent)
            for pipe in readable:
                self._receive(pipe, what)
            if time.monotonic() > deadline:
                raise self.failure(f"{what} did not finish within {seconds:g} s")

    def _send(self, data: memoryview) -> memoryview:
        """Write what fits, and return the rest."""
        try:
            return data[os.write(self._input.fileno(), data) :]
        except BrokenPipeError:
            return data[:0]

    def _receive(self, pipe: int, what: str) -> None:
        received = self._open[pipe]
        received += (chunk := os.read(pipe, 1 << 16))
        if not chunk:
            del self._open[pipe]
        if len(received) > MOST_BYTES:
            raise self.failure(f"{what} gave more than {MOST_BYTES >> 20} MiB of output")

    def failure(self, cause: str) -> CodeFailed:
        """End the process, and make the error that says why."""
        self.end()
        said = (self.stderr or self.stdout)[-QUOTED_BYTES:].decode(errors="replace").strip()
        return CodeFailed(f"{cause}. It last printed {said!r}" if said else f"{cause}.")

    def end(self) -> None:
        """End it and all that it started."""
        if self.ended:
            return
        self.ended = True
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        if has_second_user():
            # For a user who is not root, -1 is all of that user's processes.
            user = child.user_of(self._popen.pid)
            subprocess.run(["/bin/sh", "-c", "kill -9 -1"], user=user, env={}, stderr=subprocess.DEVNULL)
        with self._popen:
            os.close(self._replies)


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def run(
    argv: Sequence[str | Path],
    *,
    input: str = "",
    cwd: str | Path | None = None,
    seconds: float = SECONDS,
    memory_mb: int = MEMORY_MB,
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program of the agent's, and return its exit status and output. A hang or a crash is raised."""
    if isinstance(argv, str) or not argv:
        raise TypeError('Give the program and its arguments as a list, such as ["python3", "/app/main.py"].')
    words = [os.fspath(word) for word in argv]
    for file in filter(os.path.isfile, (Path(cwd or "/", word) for word in words)):
        make_readable([file], file)
    process = Process(words, Path(cwd) if cwd else None, memory_mb, env or {})
    status = process.finish(input.encode(), seconds, " ".join(words))
    stdout, stderr = (output.decode(errors="replace") for output in (process.stdout, process.stderr))
    return subprocess.CompletedProcess(words, status, stdout, stderr)
