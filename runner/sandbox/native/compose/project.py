"""Bundles with a compose file: each service is a sandbox, and all live as long as `main` does."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address
from typing import NoReturn

from runner.common.cancel import Cancel
from runner.common.masking import mask
from runner.sandbox.archive import Member
from runner.sandbox.compose.documents import Model
from runner.sandbox.compose.long_form import HEALTH_TIMES, seconds
from runner.sandbox.compose.reader import MAIN, start_order
from runner.sandbox.compose.services import image_source, main_argv, with_no_proxy, with_settings
from runner.sandbox.native.compose.service import Service
from runner.sandbox.native.compose.support import limits_of
from runner.sandbox.native.runtime import Attachments, Runtime
from runner.sandbox.native.sandbox import NativeSandbox, Volume
from runner.sandbox.protocol import (
    BuildError,
    BuildTimeout,
    Compose,
    HealthProbe,
    Image,
    ImageSource,
    NeedsDocker,
    Resources,
    SandboxSpec,
)

# No packet leaves a project's network, so every project can have the same addresses.
_FIRST_ADDRESS = IPv4Address("172.30.0.2")
_POLL_SECONDS = 0.01


class NativeProject:
    def __init__(self, compose: Compose, model: Model, runtime: Runtime, closing: Cancel) -> None:
        self._compose, self._runtime, self._closing = compose, runtime, closing
        self._definitions: dict[str, Model] = {name: model["services"][name] for name in start_order(model)}
        names = [MAIN, *sorted(self._definitions.keys() - {MAIN})]
        self._addresses = {name: _FIRST_ADDRESS + number for number, name in enumerate(names)}
        self._volumes: dict[object, str] = {}
        self._services: dict[str, Service] = {}

    def up(
        self,
        spec: SandboxSpec,
        files: Sequence[Member],
        build: Callable[[ImageSource], Image],
        layers_of: Callable[[Image], Sequence[str]],
    ) -> NativeSandbox:
        """Start every service, and wait until those with a health check are healthy."""
        if spec.network == "host" and len(self._definitions) > 1:
            raise NeedsDocker(
                f"{self._compose.file} has services, which the native back end cannot reach from this "
                "machine's own network. Leave the task a network of its own."
            )
        images = {name: self._image(name, spec.image, build) for name in self._definitions}
        with ExitStack() as on_failure:
            others = on_failure.enter_context(ExitStack())
            others.callback(self._remove_volumes)
            for name, image in images.items():
                sandbox = self._create(name, image, layers_of(image), spec, files)
                (on_failure if name == MAIN else others).callback(sandbox.end)
            main = self._services[MAIN].sandbox
            main.services = {name: self._services[name].sandbox for name in self._addresses if name != MAIN}
            main.on_end(others.close)
            if main.services:
                self._runtime.connect(
                    {self._services[name].sandbox: at for name, at in self._addresses.items()}
                )
            self._start_in_order()
            on_failure.pop_all()
        return main

    def _image(self, name: str, own: Image, build: Callable[[ImageSource], Image]) -> Image:
        """The service's image, with its definition's settings over the image's own."""
        definition = self._definitions[name]
        source = image_source(self._compose.file, name, definition, self._compose.timeout)
        is_snapshot = name == MAIN and self._runtime.snapshot_layers(own) is not None
        return with_settings(own if source is None or is_snapshot else build(source), definition)

    def _create(
        self, name: str, image: Image, layers: Sequence[str], task: SandboxSpec, files: Sequence[Member]
    ) -> NativeSandbox:
        """Make the service's sandbox, in which nothing runs yet."""
        definition = self._definitions[name]
        if name == MAIN:
            argv = main_argv(definition, image) if task.run_entrypoint else []
            env, limits = with_no_proxy(task.env, self._addresses), limits_of(definition, task.resources)
            spec = replace(task, image=image, env=env, resources=limits, run_entrypoint=False, compose=None)
        else:
            entrypoint = definition.get("entrypoint", image.entrypoint)
            # An entrypoint of the file's own sets the image's command aside.
            inherited = () if definition.get("entrypoint") else image.command
            if not (argv := [*entrypoint, *(definition.get("command") or inherited)]):
                raise BuildError(f"{self._compose.file}: the service {name} has no command. Give it one.")
            spec, files = SandboxSpec(image, resources=limits_of(definition, Resources())), ()
            if proxy := task.service_proxy:
                env = {**with_no_proxy(proxy.env, self._addresses), **image.env}
                spec, files = replace(spec, env=env, ports=proxy.ports), proxy.files
        hosts = {other: str(address) for other, address in self._addresses.items()}
        if len(hosts) == 1:
            hosts = {MAIN: "127.0.1.1"}
        attachments = Attachments(self._volumes_of(name), hosts, own_address=hosts[name])
        sandbox = self._runtime.start(layers, spec, files, attachments=attachments)
        probe = _probe(definition.get("healthcheck", {}), image.health)
        self._services[name] = Service(name, sandbox, argv, probe)
        return sandbox

    def _volumes_of(self, name: str) -> list[Volume]:
        volumes = []
        for mount in self._definitions[name].get("volumes", []):
            if mount["type"] == "volume":
                key = mount.get("source") or (name, mount["target"])
                folder = self._volumes.setdefault(key, self._runtime.store.new_path())
                fill = not mount.get("volume", {}).get("nocopy")
                volumes.append(Volume(mount["target"], folder, mount.get("read_only", False), fill))
        return sorted(volumes)

    def _remove_volumes(self) -> None:
        for folder in self._volumes.values():
            self._runtime.store.remove_later(folder)

    def _start_in_order(self) -> None:
        deadline, services = time.monotonic() + self._compose.timeout, self._services.values()
        while True:
            for service in services:
                self._check(service)
                needs = self._definitions[service.name].get("depends_on", {})
                if service.started_at is None and all(map(partial(self._is_met, needs), needs)):
                    service.start(is_main=service.name == MAIN)
            if not (late := [service for service in services if not self._is_ready(service)]):
                return
            if time.monotonic() > deadline:
                timeout = BuildTimeout(
                    f"{self._compose.file}: the services were not ready within {self._compose.timeout:g} s "
                    f"({', '.join(service.name for service in late)}). Their health checks may be wrong."
                )
                raise BuildError(f"{timeout}{self._last_logs(late)}") from timeout
            self._closing.sleep(_POLL_SECONDS)

    def _is_met(self, needs: Mapping[str, Model], name: str) -> bool:
        service, condition = self._services[name], needs[name]["condition"]
        if condition == "service_started":
            return service.has_settled
        if condition == "service_completed_successfully":
            return service.exit_code == 0
        if not service.probe:
            self._fail(service, "has no health check, so nothing can wait for it to be healthy")
        if service.exit_code is not None and not service.healthy:
            self._fail(service, "exited before it was healthy")
        return bool(service.healthy)

    def _is_ready(self, service: Service) -> bool:
        if service.exit_code is not None:
            return service.exit_code == 0
        if service.probe:
            return bool(service.healthy)
        # As on Docker, nothing waits for the command of `main`.
        return service.started_at is not None if service.name == MAIN else service.has_settled

    def _check(self, service: Service) -> None:
        if service.error:
            raise service.error
        if service.exit_code:
            self._fail(service, f"exited with code {service.exit_code}")
        if service.healthy is False:
            self._fail(service, "is unhealthy")

    def _fail(self, service: Service, cause: str) -> NoReturn:
        raise BuildError(
            f"{self._compose.file}: the services did not start: {service.name} {cause}."
            f"{self._last_logs([service])}"
        )

    def _last_logs(self, services: Sequence[Service]) -> str:
        lines = (f"\n  {line}" for service in services for line in service.last_lines())
        return mask("".join(lines), self._compose.variables.values())


def _probe(own: Model, inherited: HealthProbe | None) -> HealthProbe | None:
    """The service's health check, over its image's. A setting of 0 is not set."""
    kind, *words = own.get("test") or [""]
    if own.get("disable") or kind == "NONE" or not (words or inherited):
        return None
    settings: Model = {
        "argv": ("/bin/sh", "-c", *words) if kind == "CMD-SHELL" else tuple(words),
        "retries": own.get("retries"),
        **{key: seconds(own.get(key, 0)) for key in HEALTH_TIMES},
    }
    return replace(inherited or HealthProbe(()), **{key: value for key, value in settings.items() if value})
