"""The Docker back end, as the rest of the runner sees it."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from runner.common.cancel import CloseOnce
from runner.sandbox.archive import Member
from runner.sandbox.docker.compose.project import ComposeProject, check_project
from runner.sandbox.docker.containers.launch import launch
from runner.sandbox.docker.containers.ports import PYTHON_IMAGE, Ports
from runner.sandbox.docker.containers.sandbox import DockerSandbox
from runner.sandbox.docker.containers.snapshots import DockerSnapshots
from runner.sandbox.docker.engine.client import Engine
from runner.sandbox.docker.engine.programs import compose_program
from runner.sandbox.docker.images.bases import Bases, find_image
from runner.sandbox.docker.images.build import Builder
from runner.sandbox.docker.ownership.leftovers import SNAPSHOT
from runner.sandbox.docker.ownership.resources import EngineResources
from runner.sandbox.image.references import canonical_name
from runner.sandbox.protocol import (
    Abilities,
    BackendOptions,
    Compose,
    Image,
    ImageSource,
    Progress,
    Sandbox,
    SandboxError,
    SandboxSpec,
)


class DockerBackend:
    name = "docker"

    def __init__(self, options: BackendOptions) -> None:
        self.options = options
        self.engine = Engine()
        self._resources = EngineResources(self.engine)
        self._snapshots = DockerSnapshots(self._resources)
        self._builder = Builder(self._resources, Bases(self._resources, options.replace_images, self._boot))
        self._ports = Ports(lambda: self.build(ImageSource(PYTHON_IMAGE), lambda _: None).id)
        self._sandboxes: set[DockerSandbox] = set()
        self.close = CloseOnce(self._close)

    @cached_property
    def abilities(self) -> Abilities:
        info = self.engine.info
        limits = {
            "cpus": "cgroup quota" if info.get("CpuCfsQuota") else "",
            "memory_mb": "cgroup" if info.get("MemoryLimit") else "",
            "processes": "cgroup" if info.get("PidsLimit") else "",
            "storage_mb": "measured after each command and every few seconds",
        }
        devices = [device.get("ID", "") for device in info.get("DiscoveredDevices") or []]
        root = info.get("DockerRootDir", "")
        is_here = self.engine.endpoint.is_local and os.path.isdir(root)
        return Abilities(
            second_user=True,
            compose=compose_program() is not None,
            gpus=self.engine.has_gpu_hook
            or any("nvidia" in name for name in [*info.get("Runtimes", {}), *devices]),
            open_network=self.engine.has_bridge,
            shares_processes=False,
            shares_hosts_file=True,
            limits={name: how for name, how in limits.items() if how},
            disk=Path(root) if is_here else None,
        )

    def build(self, source: ImageSource, progress: Progress) -> Image:
        return self._builder.build(source, progress)

    def has_image(self, reference: str) -> bool:
        return find_image(self.engine, canonical_name(reference)) is not None

    def check_compose(self, compose: Compose) -> None:
        check_project(compose, self.options)

    def start(self, spec: SandboxSpec, files: Sequence[Member] = ()) -> DockerSandbox:
        name = self._resources.owner.new_name()
        sandbox = DockerSandbox(self._resources, self._snapshots, name, spec)
        self._sandboxes.add(sandbox)
        sandbox.on_end(lambda: self._sandboxes.discard(sandbox))
        try:
            stdin = None
            if spec.compose:
                ComposeProject(sandbox, spec.compose, self._builder).up(self.options, files)
            else:
                stdin = launch(sandbox, files)
            if spec.ports:
                self._ports.serve(sandbox)
            if stdin:
                stdin.write(b"\n")
            sandbox.check()
        except BaseException:
            sandbox.end()
            raise
        sandbox.watch_storage()
        return sandbox

    def discard(self, snapshot: Image) -> None:
        self._snapshots.discard(snapshot)

    def _close(self) -> None:
        self._resources.stop_creating()
        sandboxes = list(self._sandboxes)
        # All at once, so that an engine that hangs is waited for once. No thread starts at Python's exit.
        with suppress(RuntimeError), ThreadPoolExecutor(max(1, len(sandboxes))) as pool:
            for sandbox in sandboxes:
                pool.submit(sandbox.end)
        self._resources.close()

    @contextmanager
    def _boot(self, tar: Path) -> Iterator[Sandbox]:
        """A sandbox on a bare root file system, in which the stand-in is put together."""
        labels = {**self._resources.owner.labels, SNAPSHOT: "0"}
        with self._resources.creating():
            image = self.engine.import_rootfs(tar, "", labels, {})
        sandbox = self.start(SandboxSpec(Image(image)))
        try:
            yield sandbox
        finally:
            sandbox.end()
            with suppress(SandboxError):
                self.engine.remove("containers", sandbox.name)
                self.engine.remove("images", image)
