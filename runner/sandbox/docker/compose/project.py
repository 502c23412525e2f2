"""Bundles with a compose file: its service `main` is the sandbox, and the others live as long as it does."""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.common.errors import InputError
from runner.common.masking import mask
from runner.sandbox import archive
from runner.sandbox.compose.checks import check_model
from runner.sandbox.compose.documents import Model
from runner.sandbox.compose.reader import MAIN, map_text, read_model, variables_of
from runner.sandbox.compose.services import image_source, with_no_proxy, with_settings
from runner.sandbox.docker.compose import edits
from runner.sandbox.docker.containers.container import DockerContainer, unstarted_container
from runner.sandbox.docker.containers.launch import cpus_allowed
from runner.sandbox.docker.containers.sandbox import DockerSandbox
from runner.sandbox.docker.engine.client import FULL_DISK, Refused
from runner.sandbox.docker.engine.programs import (
    compose_program,
    engine_variables,
    run_if_killed,
    run_program,
)
from runner.sandbox.docker.images.build import Builder
from runner.sandbox.docker.ownership.leftovers import owned, remove_all
from runner.sandbox.protocol import (
    BackendOptions,
    BuildError,
    BuildTimeout,
    Compose,
    ComposeUnavailable,
    Image,
    Resources,
    SandboxError,
)

PROJECT = "runner.project"
_SERVICE = "com.docker.compose.service"
# Failures of the machine, after which it is worth trying again.
_SHORTAGES = (FULL_DISK, "address pool", "pool overlaps")
_SHOWN_LINES = 10
_CHECK_SECONDS = 60


def check_project(compose: Compose, options: BackendOptions) -> None:
    """Raise whatever would keep the file from running. Compose judges the keys that only it reads."""
    model = _checked_model(compose, options, Resources())
    with tempfile.TemporaryDirectory() as scratch:
        argv = [compose_program() or "", "--project-name=task", f"--file={_save(model, scratch)}"]
        env, deadline = _program_env(compose.variables), time.monotonic() + _CHECK_SECONDS
        try:
            code, _, errors = run_program([*argv, "config", "--quiet"], env, deadline, lambda: None)
        except TimeoutError:
            raise InputError(
                f"{compose.file} took Compose over {_CHECK_SECONDS} s to read. Simplify it."
            ) from None
    if code:
        cause = "\n".join(line for line in errors.strip().splitlines() if "level=warning" not in line)
        cause = cause.replace(f"validating {scratch}/compose.json: ", "")
        raise InputError(f"{compose.file} is not a valid compose file: {cause[-1000:]}")


def _checked_model(compose: Compose, options: BackendOptions, resources: Resources) -> Model:
    if not compose_program():
        raise ComposeUnavailable.of(compose.file, "docker")
    model = read_model(compose, resources)
    check_model(compose, model, options)
    edits.read_env_files(model, variables_of(compose, resources))
    edits.join_default_network(model)
    return model


def _save(model: Model, folder: str) -> Path:
    """Write the model for Compose, which must find no variable in it."""
    path = Path(folder, "compose.json")
    escaped = map_text(model, lambda text: text.replace("$", "$$"))
    path.write_text(json.dumps(escaped, ensure_ascii=False), "utf-8")
    return path


def _program_env(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables, less those that would configure the Compose program itself."""
    prefixes = ("COMPOSE_", "DOCKER_", "OTEL_", "LD_", "DYLD_")
    return {name: value for name, value in variables.items() if not name.startswith(prefixes)}


class ComposeProject:
    def __init__(self, sandbox: DockerSandbox, compose: Compose, builder: Builder) -> None:
        self._sandbox, self._compose, self._builder = sandbox, compose, builder
        self._resources, self._engine = sandbox.resources, sandbox.engine
        self._label = f"{PROJECT}={sandbox.name}"
        self._labels = {**self._resources.owner.labels, PROJECT: sandbox.name}
        self._deadline = time.monotonic() + compose.timeout
        self._services: dict[str, DockerContainer] = {}

    def up(self, options: BackendOptions, files: Sequence[archive.Member]) -> None:
        """Start every service, and wait until those with a health check are healthy."""
        sandbox, spec = self._sandbox, self._sandbox.spec
        model = _checked_model(self._compose, options, spec.resources)
        images = self._choose_images(model)
        # Its snapshots are made from this, so a container on one has the same settings.
        main = model["services"][MAIN]
        volumes = [
            each["target"]
            for each in main.get("volumes", [])
            if each["type"] == "volume" and not each.get("read_only")
        ]
        image = replace(with_settings(spec.image, main), volumes=(*spec.image.volumes, *volumes))
        sandbox.spec = spec = replace(spec, image=image, env=with_no_proxy(spec.env, model["services"]))
        sandbox.env = spec.env
        copies = edits.replace_mounts(model, self._compose)
        if spec.network == "none":
            edits.make_offline(model, podman=self._engine.is_podman)
        edits.make_private(model, sandbox.name, self._labels)
        cpus = cpus_allowed(self._engine, spec.resources)
        sandbox.has_entrypoint = edits.adapt_main(main, spec, images[MAIN], cpus)
        with tempfile.TemporaryDirectory() as scratch, self._resources.creating():
            path = _save(model, scratch)
            # A service's first process is its own, so it does not stop when we die.
            sandbox.on_end(run_if_killed(self._argv("stop", "--timeout=0"), self._env(scratch)))
            try:
                # Cut short, it could leave the engine making a container that no clean-up has seen.
                self._call(path, max(self._deadline, time.monotonic() + self._engine.timeout), "create")
                self._copy_in(copies, files)
                self._call(path, self._deadline, "up", "--detach", "--wait", "--no-recreate")
            finally:
                sandbox.on_end(self._down)

    def _choose_images(self, model: Model) -> dict[str, Image]:
        """Build each service's image with our builder, so that stand-ins and the cache apply."""
        images, own = {}, self._sandbox.spec.image
        for name, service in model["services"].items():
            source = image_source(self._compose.file, name, service, self._compose.timeout)
            service.pop("build", None)
            if source is None or (name == MAIN and self._sandbox.lineage.is_snapshot):
                images[name] = own
            else:
                images[name] = self._builder.build(source, lambda _: self._sandbox.check())
            service.update(image=images[name].id, pull_policy="never")
        return images

    def _copy_in(self, copies: edits.Copies, files: Sequence[archive.Member]) -> None:
        sandbox = self._sandbox
        for found in self._containers():
            name = found["Labels"][_SERVICE]
            container = DockerContainer(self._resources, found["Id"], sandbox.clean_image, {})
            if members := [archive.host_file(source, target) for source, target in copies.files[name]]:
                _unpack(container, members)
            if name != MAIN:
                # Further replicas go by their containers' names.
                self._services[found["Names"][0].lstrip("/") if name in self._services else name] = container
        sandbox.services = self._services
        if copies.volumes:
            self._fill(copies.volumes)
        if files:
            sandbox.put_while_idle(files)

    def _fill(self, volumes: Mapping[Path, str]) -> None:
        """Copy folders into volumes, through an idle container: a service's mount may be read-only."""
        members = []
        for folder, volume in volumes.items():
            # Services run as any user, and none of them owns the bundle.
            members += [
                archive.Member(f"/{volume}", mode=0o777),
                *(archive.host_tree(folder, f"/{volume}") if folder.is_dir() else []),
            ]
        binds = [f"{self._sandbox.name}_{volume}:/{volume}" for volume in volumes.values()]
        with unstarted_container(self._resources, self._sandbox.clean_image, Binds=binds) as container:
            _unpack(container, members)

    def _containers(self) -> list[dict[str, Any]]:
        return sorted(self._engine.labelled("containers", self._label, all=1), key=lambda each: each["Names"])

    def _argv(self, *arguments: str) -> list[str]:
        return [compose_program() or "", "--ansi=never", f"--project-name={self._sandbox.name}", *arguments]

    def _env(self, scratch: str) -> dict[str, str]:
        return {
            **_program_env(self._compose.variables),
            "PATH": os.environ.get("PATH", ""),
            # An empty configuration, or Compose would hand the user's proxy settings to every service.
            "DOCKER_CONFIG": scratch,
            **engine_variables(self._engine.effective_endpoint),
        }

    def _call(self, path: Path, deadline: float, *arguments: str) -> None:
        file, argv = self._compose.file, self._argv(f"--file={path}", *arguments)
        try:
            code, _, errors = run_program(argv, self._env(str(path.parent)), deadline, self._sandbox.check)
        except TimeoutError:
            late = BuildTimeout(
                f"{file}: the services were not ready within {self._compose.timeout:g} s. "
                "Their health checks may be wrong."
            )
            raise BuildError(f"{late}{self._last_logs()}") from late
        if code:
            last_line = (errors.strip().splitlines() or [f"exit {code}"])[-1]
            cause = mask(last_line, self._compose.variables.values())
            if any(words in cause.lower() for words in _SHORTAGES):
                raise Refused(f"start {file}", 500, cause)
            raise BuildError(f"{file}: the services did not start: {cause}{self._last_logs()}")

    def _last_logs(self) -> str:
        """What the services in trouble printed. Raises SandboxError if the trouble is the engine's."""
        lines, params = [], {"stdout": 1, "stderr": 1, "tail": _SHOWN_LINES}
        for found in self._containers():
            if found["State"] != "running" or "health" in found["Status"].replace("(healthy)", ""):
                name, path = found["Labels"][_SERVICE], f"/containers/{found['Id']}/logs"
                with suppress(Refused):
                    log = self._engine.request("GET", path, "read a log", params=params).content
                    lines += [f"\n  {name} | {line[:300]}" for line in _log_lines(log)]
        return mask("".join(lines), self._compose.variables.values())

    def _down(self) -> None:
        for service in self._services.values():
            service.stop(SandboxError("The sandbox has been ended."))
        self._resources.later(lambda: remove_all(self._engine, owned(self._engine, self._label)))


def _unpack(container: DockerContainer, members: Iterable[archive.Member]) -> None:
    try:
        container.unpack(members)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None


def _log_lines(log: bytes) -> list[str]:
    """A log's lines, less the engine's header before each. A service on a terminal has none."""
    text = b""
    while log[:4] in (b"\1\0\0\0", b"\2\0\0\0"):
        end = 8 + int.from_bytes(log[4:8])
        text, log = text + log[8:end], log[end:]
    return (text + log).decode(errors="replace").splitlines()
