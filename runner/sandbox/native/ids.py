"""Which of the host's user and group ids stand for those inside a sandbox."""

import os
import pwd
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from runner.common.errors import MachineError

COUNT = 65536
# Above the ranges that `useradd` and systemd hand out, so no account shares these ids.
_ROOT_RANGE = 0x7000_0000


@dataclass(frozen=True)
class IdMap:
    """`uid` and `gid` are the host's ids for root inside. With a "single" id there is no other user."""

    mode: Literal["root", "subordinate", "single"]
    uid: int
    gid: int

    @property
    def key(self) -> str:
        """A name for the map. Files made under one are useless under another, so each has its own store."""
        return f"{self.mode}-{self.uid}-{self.gid}"

    def apply(self, pid: int) -> None:
        """Give the map to a process that has just made a user namespace."""
        if self.mode == "single":
            Path(f"/proc/{pid}/setgroups").write_text("deny")
        for kind, first in (("uid", self.uid), ("gid", self.gid)):
            row = ["0", str(first), "1" if self.mode == "single" else str(COUNT)]
            if self.mode != "subordinate":
                Path(f"/proc/{pid}/{kind}_map").write_text(" ".join(row))
                continue
            done = subprocess.run([f"new{kind}map", str(pid), *row], capture_output=True, text=True)
            if done.returncode:
                raise MapRefused(f"new{kind}map failed: {done.stderr.strip()}")


class MapRefused(MachineError):
    """`newuidmap` is installed but does not work, as under `no_new_privs`."""


def single_id() -> IdMap:
    return IdMap("single", os.geteuid(), os.getegid())


def choose_ids() -> IdMap:
    if os.geteuid() == 0 and _exists("uid", _ROOT_RANGE) and _exists("gid", _ROOT_RANGE):
        return IdMap("root", _ROOT_RANGE, _ROOT_RANGE)
    uid, gid = _subordinate("uid"), _subordinate("gid")
    if uid and gid and shutil.which("newuidmap") and shutil.which("newgidmap"):
        return IdMap("subordinate", uid, gid)
    return single_id()


def is_host_root() -> bool:
    """Whether this is the machine's own root, and not just a container's."""
    return any(inside == os.geteuid() and outside == 0 for inside, outside, _ in _own_map("uid"))


def _own_map(kind: str) -> list[list[int]]:
    try:
        text = Path(f"/proc/self/{kind}_map").read_text()
    except OSError:
        return []
    return [[int(number) for number in line.split()] for line in text.splitlines()]


def _exists(kind: str, first: int) -> bool:
    return any(start <= first and first + COUNT <= start + size for start, _, size in _own_map(kind))


def _subordinate(kind: str) -> int | None:
    owners = {str(os.geteuid())}
    try:
        owners.add(pwd.getpwuid(os.geteuid()).pw_name)
        lines = Path(f"/etc/sub{kind}").read_text(errors="replace").splitlines()
    except (KeyError, OSError):
        return None
    for owner, *numbers in (line.strip().split(":") for line in lines):
        if owner in owners and len(numbers) == 2 and all(map(str.isdecimal, numbers)):
            first, size = map(int, numbers)
            if size >= COUNT and _exists(kind, first):
                return first
    return None
