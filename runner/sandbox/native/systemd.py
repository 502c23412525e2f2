"""Asking systemd for a cgroup that this user may divide."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath

_SECONDS = 10
_MANAGER = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")


def shared_slice(group: PurePosixPath) -> PurePosixPath:
    """The innermost group above `group` that will also be above a new scope."""
    shared = PurePosixPath("/")
    for name in group.parts[1:]:
        if not name.endswith(".slice"):
            break
        shared /= name
    # Root may put a scope in any slice. Another user's go under that user's own.
    return shared if os.geteuid() == 0 or shared.name == f"user-{os.geteuid()}.slice" else PurePosixPath("/")


def move_to_new_scope(pid: int, shared: PurePosixPath) -> bool:
    """Have systemd move a process into a delegated scope, which goes once empty. Says whether it did."""
    name = f"runner-{pid}-{os.urandom(4).hex()}.scope"
    properties = [("PIDs", "au", "1", str(pid)), ("Delegate", "b", "true")]
    properties += [("CollectMode", "s", "inactive-or-failed"), ("Description", "s", "runner's sandboxes")]
    if os.geteuid() == 0:
        properties += [("Slice", "s", shared.name or "-.slice")]
    argv = ["busctl", "--system" if os.geteuid() == 0 else "--user", "--allow-interactive-authorization=no"]
    argv += ["call", "--", *_MANAGER, "StartTransientUnit", "ssa(sv)a(sa(sv))", name, "fail"]
    argv += [str(len(properties)), *(word for each in properties for word in each), "0"]
    deadline = time.monotonic() + _SECONDS
    with suppress(OSError, subprocess.SubprocessError):
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_SECONDS)
        # The call only queues the move.
        while time.monotonic() < deadline:
            if name in Path(f"/proc/{pid}/cgroup").read_text():
                return True
            time.sleep(0.002)
    return False
