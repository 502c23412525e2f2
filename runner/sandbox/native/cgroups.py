"""Memory, CPU and process limits through cgroups, where this user may make them.

Groups go inside the runner's own, so sandboxes stay within whatever limits the runner has. Where that
cannot be divided, as at a login, they go in a scope from systemd, unless that would escape a limit.
"""

import itertools
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from runner.common.claims import Claim, abandoned
from runner.sandbox.native import systemd
from runner.sandbox.native.launcher.linux import read_file, write_file

CONTROLLERS = ("memory", "cpu", "pids")
_PERIOD = 100_000
# Version 2 lets a group hold processes or limited children, not both, so the runner moves in here.
_OWN_LEAF = "runner-itself"
_OWN_LIMITS = ("memory.max", "memory.high", "cpu.max", "cpuset.cpus")


@dataclass(frozen=True)
class Hierarchy:
    """The runner's own group in one mounted tree."""

    folder: Path
    version: int
    controllers: tuple[str, ...]
    # Its path from the top of the tree.
    group: PurePosixPath = field(default=PurePosixPath("/"), compare=False)

    @property
    def member_file(self) -> str:
        # Moving one thread through `tasks` avoids a machine-wide lock that costs milliseconds.
        return "tasks" if self.version == 1 else "cgroup.procs"

    def is_limited_below(self, ancestor: PurePosixPath) -> bool:
        """Whether this group, or one between it and `ancestor`, limits memory or CPU."""
        folders = [self.folder, *self.folder.parents][: len(self.group.relative_to(ancestor).parts)]
        values = [_words(folder / name) for folder in folders for name in _OWN_LIMITS]
        return any(words and words[0] != "max" for words in values)


def hierarchies(proc: Path = Path("/proc/self")) -> list[Hierarchy]:
    try:
        groups = [line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (proc / "mountinfo").read_text(errors="replace").splitlines()]
    except OSError:
        return []
    found = {}
    for mount, (_, names, group) in itertools.product(mounts, groups):
        kind, options = mount[-3], set(mount[-1].split(","))
        matches = kind == "cgroup" and set(names.split(",")) <= options if names else kind == "cgroup2"
        if not matches or not Path(group).is_relative_to(mount[3]):
            continue
        own = PurePosixPath(group.removesuffix(f"/{_OWN_LEAF}") or "/")
        folder = Path(mount[4], own.relative_to(mount[3]))
        offered = names.split(",") if names else _words(folder / "cgroup.controllers")
        if controllers := tuple(name for name in CONTROLLERS if name in offered):
            found[controllers] = Hierarchy(folder, 1 if names else 2, controllers, own)
    return list(found.values())


def _words(file: Path | str) -> list[str]:
    try:
        return read_file(str(file)).decode().split()
    except OSError:
        return []


def _delegate(folder: Path, controllers: tuple[str, ...]) -> None:
    (folder / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def _claim(tree: Hierarchy, pid: int) -> Claim:
    """Make this run's group in the tree. `pid` is the process whose group the tree names."""
    if tree.version == 2 and not set(tree.controllers) <= set(_words(tree.folder / "cgroup.subtree_control")):
        if _words(tree.folder / "cgroup.procs") != [str(pid)]:
            raise PermissionError("other processes share the runner's group")
        (tree.folder / _OWN_LEAF).mkdir(exist_ok=True)
        (tree.folder / _OWN_LEAF / "cgroup.procs").write_text(str(pid))
        _delegate(tree.folder, tree.controllers)
    claim = Claim(tree.folder)
    try:
        if tree.version == 2:
            _delegate(claim.folder, tree.controllers)
    except OSError:
        remove_group(claim.folder)
        claim.release()
        raise
    return claim


def _exit_to(tree: Hierarchy) -> list[str]:
    """The file by which an init that has joined a sandbox's group can come back, if there is one."""
    # Earlier kernels let no one write to a group that is outside their own cgroup namespace.
    if tree.version == 2 and [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] < [5, 16]:
        return []
    leaf = tree.folder / _OWN_LEAF
    file = (leaf if leaf.is_dir() else tree.folder) / tree.member_file
    return [str(file)] if os.access(file, os.W_OK) else []


def remove_group(folder: Path) -> None:
    """Remove a group and its children, as far as they are empty."""
    for group, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            os.rmdir(group)


def settings(controller: str, version: int, amount: float) -> dict[str, str]:
    """The files that set a limit, in order. Only the first is sure to exist."""
    if controller == "pids":
        return {"pids.max": str(int(amount))}
    if controller == "cpu":
        quota = max(int(amount * _PERIOD), 1000)
        return {"cpu.cfs_quota_us": str(quota)} if version == 1 else {"cpu.max": f"{quota} {_PERIOD}"}
    size = str(int(amount))
    if version == 1:
        return {"memory.limit_in_bytes": size, "memory.memsw.limit_in_bytes": size}
    return {"memory.max": size, "memory.swap.max": "0"}


class Cgroup:
    """One sandbox's groups. Its commands join them; its init is out of them whenever a command runs."""

    def __init__(self) -> None:
        self.folders: list[str] = []
        # The files that move their writer into the groups, and back to where init belongs.
        self.entrances: list[str] = []
        self.exits: list[str] = []
        self.enforced: set[str] = set()
        self.memory_events: str | None = None

    def memory_kills(self) -> int:
        words = _words(self.memory_events) if self.memory_events else []
        return int(words[words.index("oom_kill") + 1]) if "oom_kill" in words else 0

    def remove(self) -> None:
        for folder in self.folders:
            with suppress(OSError):
                os.rmdir(folder)


class Cgroups:
    def __init__(self) -> None:
        self._claims: dict[Hierarchy, Claim] = {}
        self._exits: dict[Hierarchy, list[str]] = {}
        self._numbers = itertools.count()
        trees = hierarchies()
        self._claim_all(trees, os.getpid())
        self._undivided = [tree for tree in trees if tree.version == 2 and not self._claims]

    def delegate(self, launcher: int) -> None:
        """If the runner's own group is of no use, have systemd give a newly started launcher one.

        The runner stays where it is. If it left a login's group, logging out could stop the user's systemd,
        and a job under `nohup` or tmux with it.
        """
        for tree in self._undivided:
            self.close()  # The group of an earlier launcher, which found its folder unsuitable.
            shared = systemd.shared_slice(tree.group)
            moved = not tree.is_limited_below(shared) and systemd.move_to_new_scope(launcher, shared)
            self._claim_all(hierarchies(Path(f"/proc/{launcher}")) if moved else [], launcher)

    def _claim_all(self, trees: list[Hierarchy], pid: int) -> None:
        for tree in trees:
            with suppress(OSError):
                self._claims[tree] = _claim(tree, pid)
                self._exits[tree] = _exit_to(tree)
                for folder in abandoned(tree.folder):
                    remove_group(folder)
        self.versions = {
            name: tree.version
            for tree, claim in self._claims.items()
            for name in tree.controllers
            if (claim.folder / next(iter(settings(name, tree.version, 1)))).exists()
        }

    def make(self, amounts: dict[str, float]) -> Cgroup:
        """A group with those limits among `amounts` that the kernel takes. The rest need a fallback."""
        group, name = Cgroup(), str(next(self._numbers))
        for tree, claim in list(self._claims.items()):
            wanted = [each for each in tree.controllers if each in amounts and each in self.versions]
            if not wanted:
                continue
            folder = f"{claim.folder}/{name}"
            os.mkdir(folder)
            group.folders.append(folder)
            group.entrances.append(f"{folder}/{tree.member_file}")
            group.exits += self._exits[tree]
            for controller in wanted:
                # Version 1 refuses a CPU quota above the runner's own.
                with suppress(OSError):
                    for file, value in settings(controller, tree.version, amounts[controller]).items():
                        write_file(f"{folder}/{file}", value.encode())
                        group.enforced.add(controller)
            if "memory" in wanted:
                group.memory_events = folder + (
                    "/memory.oom_control" if tree.version == 1 else "/memory.events"
                )
        return group

    def close(self) -> None:
        while self._claims:
            _, claim = self._claims.popitem()
            remove_group(claim.folder)
            claim.release()
