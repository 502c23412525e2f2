"""Becoming a command: the steps from `fork` to `exec`, or `spawn`, which needs no fork."""

from __future__ import annotations

import errno
import fcntl
import os
import resource
import termios
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from ...overlay import closing
from . import linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


def execute(command: dict[str, Any], limits: dict[str, Any], streams: list[int], single_id: bool) -> NoReturn:
    code = 126
    try:
        os.setsid()
        for target, source in enumerate(streams):
            os.dup2(source, target)
        _take_limits(limits)
        # Before any path is used: it could be a link to /proc/self/fd.
        close_all_but([])
        uid, gid, groups, home = _find_user(command["user"])
        if single_id and (uid or gid):
            raise LookupError(f"cannot run as {command['user']}: only root exists here (no subordinate ids)")
        if os.isatty(0):
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            os.fchown(0, uid, -1)
        if not single_id:
            os.setgroups(groups)
        os.setresgid(gid, gid, gid)
        os.chdir(command["cwd"])
        os.setresuid(uid, uid, uid)
        os.umask(0o022)
        linux.unblock_signals()
        code, problem = _exec(command["argv"], {"HOME": home, **command["env"]})
        os.write(2, os.fsencode(f"{command['argv'][0]}: {problem}\n"))
    except OSError as error:
        os.write(2, os.fsencode(f"{error.filename or 'cannot start'}: {error.strerror}\n"))
    except Exception as error:
        os.write(2, os.fsencode(f"{error}\n"))
    finally:
        os._exit(code)


def spawn(command: dict[str, Any], limits: dict[str, Any], streams: list[int], single_id: bool) -> int | None:
    """Start a command as root without copying init, which is most of what a short command costs.

    Init waits inside the sandbox's limits until the `exec`, so this is only for a sandbox in which nothing
    runs yet. None leaves the command to `execute`, which also says what is wrong with it.
    """
    if limits["processes"] or limits["cpus"] or os.isatty(streams[0]):  # These are set up in the process.
        return None
    if len(limits["own_cgroups"]) < len(limits["cgroups"]):
        return None
    # A Python that was built for an old C library, as conda's is, has no `setsid` here.
    with suppress(OSError, LookupError, ValueError, NotImplementedError), ExitStack() as undo:
        uid, gid, groups, home = _find_user(command["user"])
        if uid or gid:
            return None
        linux.unshare(linux.FS)  # The folder and umask are now this thread's own.
        os.chdir(command["cwd"])
        undo.callback(os.umask, os.umask(0o022))
        if not single_id:
            linux.set_thread_groups(groups)
        undo.callback(_leave, limits["own_cgroups"])
        _take_limits(limits)
        return os.posix_spawn(
            next(_programs(command["argv"][0], command["env"]), ""),
            command["argv"],
            {"HOME": home, **command["env"]},
            file_actions=[(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(streams)],
            setsid=True,
            setsigmask=(),
        )
    return None


def _leave(own_cgroups: list[int]) -> None:
    try:
        for fd in own_cgroups:
            os.write(fd, b"0")
    except OSError:  # Inside the limits, init could enforce no deadline.
        os._exit(1)


def close_all_but(kept: list[int]) -> None:
    """Close every descriptor but these and the three standard ones."""
    first = 3
    for fd in (*sorted(kept), resource.getrlimit(resource.RLIMIT_NOFILE)[1]):
        if first < fd:
            os.closerange(first, fd)
        first = fd + 1


def _take_limits(limits: dict[str, Any]) -> None:
    for fd in limits["cgroups"]:
        os.write(fd, b"0")
    linux.unshare(linux.NEWCGROUP)
    if limits["processes"]:
        with suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(resource.RLIMIT_NPROC, (limits["processes"], limits["processes"]))
    if limits["cpus"]:
        os.sched_setaffinity(0, limits["cpus"])


def _rows(path: str, width: int, word: str) -> list[list[str]]:
    """The rows of /etc/passwd or /etc/group that contain `word`.

    The C library would load the sandbox's code to read them.
    """
    try:
        with (
            closing(os.open("/", os.O_PATH)) as root,
            closing(linux.open_inside(root, path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)) as fd,
        ):
            text = os.fsdecode(os.read(fd, min(os.fstat(fd).st_size, 1 << 24)))
    except OSError:
        return []
    rows = [line.split(":") for line in text.splitlines() if word in line]
    return [row for row in rows if len(row) >= width and row[2].isdecimal()]


def _find_user(user: str) -> tuple[int, int, list[int], str]:
    name, _, group = user.partition(":")
    name = name or "0"
    column = 2 if name.isdecimal() else 0
    users = _rows("/etc/passwd", 6, f":{name}:" if column else name)
    row = next((row for row in users if row[column] == name and row[3].isdecimal()), None)
    if row is None and name == "root":  # Root exists whatever an agent did to the file.
        name = "0"
    if row is None and not name.isdecimal():
        raise LookupError(f"there is no user {name} in /etc/passwd")
    uid, gid, home = (int(row[2]), int(row[3]), row[5]) if row else (int(name), 0, "/")
    if not group:
        groups = _rows("/etc/group", 4, row[0]) if row else []
        extra = [int(each[2]) for each in groups if row and row[0] in each[3].split(",")]
        return uid, gid, sorted({gid, *extra}), home or "/"
    number = next((each[2] for each in _rows("/etc/group", 4, group) if each[0] == group), group)
    if not number.isdecimal():
        raise LookupError(f"there is no group {group} in /etc/group")
    return uid, int(number), [int(number)], home or "/"


def _programs(name: str, env: dict[str, str]) -> Iterator[str]:
    """The files that `name` may stand for, in order."""
    folders = [""] if "/" in name else env["PATH"].split(":")
    for path in (os.path.join(folder, name) for folder in folders):
        try:
            os.stat(path)  # Far quicker to fail than `execve`.
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # Running it gives the reason.
            pass
        yield path


def _exec(argv: list[str], env: dict[str, str]) -> tuple[int, str]:
    """Become the program. On failure, return a shell's exit code and the reason."""
    outcome = 127, "command not found"
    for path in _programs(argv[0], env):
        try:
            os.execve(path, argv, env)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                outcome = 126, str(error.strerror)
    return outcome
