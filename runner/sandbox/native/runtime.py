"""Sandboxes on stacks of layers. Knows nothing of Dockerfiles or registries."""

import errno
import itertools
import math
import os
import sys
import threading
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path
from typing import IO

from runner.common import limits
from runner.common.cancel import CloseOnce
from runner.common.errors import RunnerError
from runner.sandbox.archive import Member
from runner.sandbox.native.cgroups import Cgroup, Cgroups
from runner.sandbox.native.launcher import linux
from runner.sandbox.native.launcher.wire import LauncherError
from runner.sandbox.native.layers import Layers
from runner.sandbox.native.sandbox import NativeSandbox, Parts, Volume
from runner.sandbox.native.snapshots import NativeSnapshots, is_snapshot
from runner.sandbox.native.store import open_store, translated
from runner.sandbox.native.supervisors import SupervisorPool
from runner.sandbox.overlay import closing
from runner.sandbox.protocol import Abilities, Image, NeedsDocker, SandboxError, SandboxSpec

__all__ = ["NativeSandbox", "Runtime"]

# The kernel takes 500, and one of them holds the mount points.
_MOST_LAYERS = 499
_STORAGE_CHECK_SECONDS = 0.2
_HOSTNAME = "sandbox"
_HOSTS = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
# Each limit's cgroup controller, and what stands in where there is none.
_MEANS = {
    "cpus": ("cpu", "CPU affinity"),
    "memory_mb": ("memory", "polling"),
    "processes": ("pids", "RLIMIT_NPROC"),
}


@dataclass(frozen=True)
class Attachments:
    """What a sandbox shares with the others of its compose project."""

    volumes: Sequence[Volume] = ()
    # The address of each service, by name.
    hosts: Mapping[str, str] = field(default_factory=dict)
    own_address: str = "127.0.1.1"


_ALONE = Attachments()


class Runtime:
    """Starts sandboxes on stored layers. Raises MachineError, with the fix, where none can start."""

    def __init__(self) -> None:
        if sys.platform != "linux" or linux.MACHINE not in linux.MACHINES:
            raise NeedsDocker("The native back end needs Linux on x86-64 or arm64.")
        self._cgroups = Cgroups()
        try:
            self.store = open_store(self._cgroups.delegate)
        except BaseException:
            self._cgroups.close()
            raise
        self._layers = Layers(self.store)
        self._snapshots = NativeSnapshots(self.store)
        self._supervisors = SupervisorPool(self.store)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._running: set[NativeSandbox] = set()
        self._watcher: threading.Thread | None = None
        self._cpu_turns = itertools.count(os.getpid())
        self.close = CloseOnce(self._close)

    @property
    def abilities(self) -> Abilities:
        versions = self._cgroups.versions
        means = {
            limit: f"cgroup v{versions[controller]}" if controller in versions else fallback
            for limit, (controller, fallback) in _MEANS.items()
        }
        return Abilities(
            second_user=self.store.ids.mode != "single",
            compose=True,
            gpus=False,
            open_network=False,
            shares_hosts_file=False,
            shares_processes=True,
            disk=self.store.folder,
            limits={**means, "storage_mb": "polling"},
        )

    def start(
        self,
        layers: Sequence[str],
        spec: SandboxSpec,
        files: Sequence[Member] = (),
        *,
        build_files: Mapping[str, bytes] | None = None,
        attachments: Attachments = _ALONE,
    ) -> NativeSandbox:
        """Start a sandbox on `layers`, bottom first, if any. `build_files` never reach a layer."""
        _refuse_the_impossible(layers, spec)
        # The kernel refuses a layer that is there twice, and only its top place matters.
        stack = tuple(reversed(dict.fromkeys(reversed(layers))))
        try:
            with translated("start a sandbox"):
                parts = self._set_up(stack, spec, build_files or {}, attachments)
        except OSError as error:
            raise SandboxError(f"Could not start a sandbox: {error}.") from None
        sandbox = NativeSandbox(spec, parts, self.store, self._layers, self._snapshots, self._forget)
        try:
            self._remember(sandbox, spec)
            sandbox.prepare(files)
        except BaseException:
            sandbox.end()
            raise
        return sandbox

    def _set_up(
        self,
        layers: tuple[str, ...],
        spec: SandboxSpec,
        build_files: Mapping[str, bytes],
        attachments: Attachments,
    ) -> Parts:
        folder = self.store.new_path()
        lowers = [name if is_snapshot(name) else f"layers/{name}" for name in reversed(layers)]
        lent = {**self._system_files(spec, attachments), **build_files}
        own_network = spec.network == "none" and spec.beside is None
        with ExitStack() as on_failure, ExitStack() as afterwards:
            self._layers.hold(_cached(layers))
            on_failure.callback(self._layers.release, _cached(layers))
            on_failure.callback(self.store.remove_later, folder)
            group, fallbacks = self._limit(spec)
            on_failure.callback(group.remove)
            fds: list[int] = []
            sockets: list[str] = []
            if spec.beside is None:
                supervisor = self._supervisors.take(own_network=own_network)
            else:
                assert isinstance(spec.beside, NativeSandbox)
                supervisor, namespace, sockets = spec.beside.share_namespaces()
                fds.append(afterwards.enter_context(closing(namespace)))
            on_failure.callback(supervisor.close)
            for file in (*group.entrances, *group.exits):
                fds.append(afterwards.enter_context(closing(os.open(file, os.O_WRONLY))))
            plan = {
                "folder": folder,
                "lowers": lowers,
                "scaffold": f"{self.store.run_folder}/scaffold-{zlib.crc32(repr(sorted(lent)).encode()):x}",
                "lent": lent,
                "volumes": [tuple(volume) for volume in attachments.volumes],
                "hostname": _HOSTNAME,
                "cgroups": len(group.entrances),
                "limits": fallbacks,
                "own_network": own_network,
                "beside": spec.beside is not None,
                "sockets": sockets,
            }
            control, pidfd = supervisor.start(plan, fds)
            on_failure.pop_all()
        return Parts(folder, layers, lowers, group, supervisor, control, pidfd, attachments.volumes)

    def connect(self, addresses: Mapping[NativeSandbox, IPv4Address]) -> None:
        """Let these sandboxes reach each other at their addresses. Each keeps its own loopback."""
        with ExitStack() as stack, translated("connect the services"):
            namespaces = [stack.enter_context(closing(sandbox.open_network())) for sandbox in addresses]
            try:
                self.store.connect(namespaces, [address.packed for address in addresses.values()])
            except LauncherError as error:
                if error.errno != errno.EOPNOTSUPP:
                    raise
                raise NeedsDocker(
                    "Compose services need the kernel's modules bridge and veth. Load them with modprobe."
                ) from None

    def _remember(self, sandbox: NativeSandbox, spec: SandboxSpec) -> None:
        with self._lock, translated("start a sandbox"):
            if self._closed.is_set():
                raise EOFError
            self._running.add(sandbox)
            if spec.resources.storage_mb and self._watcher is None:
                self._watcher = threading.Thread(target=self._watch_storage, name="storage", daemon=True)
                self._watcher.start()

    def _forget(self, sandbox: NativeSandbox, supervisor_is_free: bool) -> None:
        with self._lock:
            self._running.discard(sandbox)
        if supervisor_is_free:
            self._supervisors.give_back(sandbox.parts.supervisor)
        else:
            sandbox.parts.supervisor.close()
        self._layers.release(_cached(sandbox.parts.layers))

    def _watch_storage(self) -> None:
        while not self._closed.wait(_STORAGE_CHECK_SECONDS):
            with self._lock:
                running = list(self._running)
            for sandbox in running:
                with suppress(RunnerError, LauncherError, EOFError, OSError):  # It ended meanwhile.
                    sandbox.poll_storage()

    def _limit(self, spec: SandboxSpec) -> tuple[Cgroup, dict[str, object]]:
        """The sandbox's cgroups, and the limits that are left for its init to enforce."""
        asked = {
            "memory": (spec.resources.memory_mb or 0) * limits.MIB,
            "cpu": spec.resources.cpus or 0,
            "pids": limits.PROCESSES.value,
        }
        group = self._cgroups.make({name: amount for name, amount in asked.items() if amount})
        left = {name: 0 if name in group.enforced else amount for name, amount in asked.items()}
        cpus = sorted(os.sched_getaffinity(0))
        chosen = [cpus[next(self._cpu_turns) % len(cpus)] for _ in cpus[: math.ceil(left["cpu"])]]
        return group, {"memory": left["memory"], "processes": left["pids"], "cpus": chosen}

    def _system_files(self, spec: SandboxSpec, attachments: Attachments) -> dict[str, bytes]:
        named = {_HOSTNAME: attachments.own_address, **attachments.hosts}
        hosts = _HOSTS + "".join(f"{address}\t{name}\n" for name, address in named.items())
        files = {
            "/etc/hosts": hosts.encode(),
            "/etc/hostname": f"{_HOSTNAME}\n".encode(),
            "/etc/resolv.conf": b"",
        }
        if spec.network == "host":
            for name in ("/etc/hosts", "/etc/resolv.conf"):
                with suppress(OSError):
                    files[name] = Path(name).read_bytes() + b"\n" + files[name]
        if self.store.ids.mode == "single":  # There is no `_apt` user to download as.
            files["/etc/apt/apt.conf.d/00single-id"] = b'APT::Sandbox::User "root";\n'
        return files

    def snapshot_layers(self, image: Image) -> Sequence[str] | None:
        """The layers to start a snapshot from, or None if `image` is not a snapshot."""
        return self._snapshots.layers(image)

    def discard(self, snapshot: Image) -> None:
        self._snapshots.discard(snapshot)

    def _close(self) -> None:
        with self._lock:
            self._closed.set()
            running = list(self._running)
        self._supervisors.close()
        for sandbox in running:
            sandbox.end()
        self.store.close()
        self._cgroups.close()

    def has_layer(self, name: str) -> bool:
        return self._layers.has(name)

    def import_layer(self, name: str, archive: IO[bytes]) -> None:
        """Store an uncompressed OCI layer. `archive` is read to its end; if that raises, nothing is kept."""
        self._layers.add(name, archive)

    def remove_layer(self, name: str) -> None:
        """Delete a layer. Raises `layers.LayerInUse` if a sandbox of any runner is running on it."""
        self._layers.remove(name)

    def layer_size(self, name: str) -> int:
        return self._layers.size(name)

    def layer_names(self) -> list[str]:
        return self._layers.names()


def _cached(layers: Sequence[str]) -> list[str]:
    return [name for name in layers if not is_snapshot(name)]


def _refuse_the_impossible(layers: Sequence[str], spec: SandboxSpec) -> None:
    lacking = {
        "provide a GPU": spec.resources.gpus > 0,
        "give a sandbox an open network of its own": spec.network == "open",
        f"stack more than {_MOST_LAYERS} layers and steps": len(layers) > _MOST_LAYERS,
    }
    for what, asked in lacking.items():
        if asked:
            raise NeedsDocker(f"The native back end cannot {what}.")
