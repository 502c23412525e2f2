"""What the native back end can do on this machine, found by starting a sandbox."""

import io
import shutil
from contextlib import closing

from runner.common import paths
from runner.common.errors import RunnerError
from runner.sandbox.native.runtime import Runtime
from runner.sandbox.native.store import home_place
from runner.sandbox.plugin import Diagnosis
from runner.sandbox.protocol import Command, Image, NeedsDocker, Resources, SandboxSpec

_NO_CGROUP = (
    "Run it from a login that has a systemd user manager (see `systemctl --user status`), "
    "or alone in a cgroup that it may write to. Cgroups of version 1 need root."
)
_NO_CONTROLLER = (
    "Have systemd give users this controller: run `sudo systemctl edit user@.service`, "
    "set Delegate=cpu memory pids under [Service], and log in again."
)
_LIMITS = {
    "memory_mb": ("memory limit", "a burst can pass the limit before it is noticed"),
    "cpus": ("CPU limit", "whole CPUs only, and a program can undo it"),
    "processes": ("process limit", "counted for each user of a sandbox"),
}
_LOW_SPACE = 2 << 30


def examine() -> list[Diagnosis]:
    try:
        with closing(Runtime()) as runtime:
            _try_a_sandbox(runtime)
            working = Diagnosis("native sandboxes", True, "namespaces, overlay and system call filter work")
            return [working, _users(runtime), _store(runtime), *_limits(runtime)]
    except RunnerError as error:
        alternative = "docker" if isinstance(error, NeedsDocker) else ""
        return [Diagnosis.failed("native sandboxes", error, alternative)]


def _try_a_sandbox(runtime: Runtime) -> None:
    """Start a sandbox with no image, and check that a command gets as far as finding no program."""
    spec = SandboxSpec(Image("none", workdir="/probe"), resources=Resources(cpus=1, memory_mb=64))
    sandbox = runtime.start([], spec)
    said = io.BytesIO()
    if sandbox.run(Command(["nothing"], output=said.write, timeout=30)).code != 127:
        cause = said.getvalue().decode(errors="replace").strip()
        raise NeedsDocker(f"A command cannot start ({cause}).")
    with sandbox.get("/probe") as files:
        list(files)


def _users(runtime: Runtime) -> Diagnosis:
    ids = runtime.store.ids
    if ids.mode != "single":
        return Diagnosis("users in sandboxes", True, f"root inside is id {ids.uid} outside")
    return Diagnosis(
        "users in sandboxes",
        None,
        "only root, which is you outside; tasks that need a second user are refused",
        "Install newuidmap (the package uidmap or shadow-utils), and have 65,536 ids in /etc/subuid and "
        "/etc/subgid: sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER",
    )


def _store(runtime: Runtime) -> Diagnosis:
    place = runtime.store.place
    free = shutil.disk_usage(place).free
    detail = f"{place}, {free / (1 << 30):.1f} GiB free"
    if place != home_place():
        detail += f"; {paths.home()} cannot hold an overlay, so it keeps layers as tars"
    if free < _LOW_SPACE:
        variable = "RUNNER_HOME" if place == home_place() else "RUNNER_SCRATCH"
        fix = f"Free some space, or set {variable} to a larger local disk."
        return Diagnosis("sandbox files", None, detail, fix)
    return Diagnosis("sandbox files", True, detail)


def _limits(runtime: Runtime) -> list[Diagnosis]:
    means = runtime.abilities.limits
    fix = _NO_CONTROLLER if "cgroup v2" in means.values() else _NO_CGROUP
    findings = [
        Diagnosis(what, True, means[key])
        if means[key].startswith("cgroup")
        else Diagnosis(what, None, f"{means[key]}: {weakness}", fix, "docker")
        for key, (what, weakness) in _LIMITS.items()
    ]
    return [*findings, Diagnosis("storage limit", True, means["storage_mb"])]
