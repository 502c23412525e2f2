"""`harbor run -e runner.integrations.harbor:NativeEnvironment`: Harbor's trials with no container engine."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import should_use_prebuilt_docker_image
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkPolicy

from runner.bundle.task import Network
from runner.environment.network import NetworkAccess
from runner.environment.scope import log_folders
from runner.integrations.harbor.environment import SandboxEnvironment
from runner.integrations.hosted import HostedSandbox, native_backend, off_the_loop
from runner.sandbox.archive import Member
from runner.sandbox.compose.checks import main_source
from runner.sandbox.protocol import Compose, ImageSource, Resources, Sandbox, SandboxError, SandboxSpec

# Harbor keeps its own clock, with its multipliers, and stops waiting. This only ends a build that hangs.
BUILD_SECONDS = 24 * 3600


class NativeEnvironment(SandboxEnvironment):
    options_model = EnvironmentOptions

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._hosted: HostedSandbox | None = None
        self._sandbox: Sandbox | None = None
        self._phase = ExitStack()
        super().__init__(*arguments, **options)

    @staticmethod
    def type() -> str:
        return "runner-native"

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        super().preflight(kwargs)
        native_backend()

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
            network_allowlist_ipv4_cidrs=True,
            network_allowlist_ipv6_cidrs=True,
            dynamic_network_policy=True,
            docker_compose=native_backend().abilities.compose,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        limits = native_backend().abilities.limits
        return EnvironmentResourceCapabilities(
            cpu_limit="cpus" in limits, memory_limit="memory_mb" in limits, fractional_cpus=True
        )

    def _validate_definition(self) -> None:
        if self._host_mounts:
            raise ValueError(f"{self.type()} mounts no folder of the host. Leave out --mounts.")
        if self.extra_docker_compose_paths:
            raise ValueError(
                f"{self.type()} reads only a task's own compose file, not --extra-docker-compose."
            )
        has_dockerfile = (self.environment_dir / "Dockerfile").exists()
        if not (self.task_env_config.docker_image or has_dockerfile or self._compose()):
            raise FileNotFoundError(
                f"{self.environment_dir} has no Dockerfile or docker-compose.yaml, nor a docker_image."
            )

    @property
    def sandbox(self) -> Sandbox:
        if self._sandbox is None:
            raise SandboxError("The sandbox has not been started.")
        return self._sandbox

    def network_env(self) -> Mapping[str, str]:
        return self._hosted.access.service_env(self.sandbox) if self._hosted else {}

    async def start(self, force_build: bool) -> None:
        phases = [_network(policy) for policy in self._phase_network_policies]
        abilities = native_backend().abilities
        access = NetworkAccess(_network(self.network_policy), phases, abilities, False, self.logger.debug)
        hosted = self._hosted = HostedSandbox(access)
        files = [*log_folders(), *(Member(path, mode=0o777) for path in self._mount_targets())]
        self._sandbox = await off_the_loop(lambda: hosted.start(self._spec(force_build), files))
        await self._upload_environment_dir_after_start()

    def _spec(self, force_build: bool) -> SandboxSpec:
        backend, compose, config = native_backend(), self._compose(), self.task_env_config
        if compose:
            backend.check_compose(compose)
        return SandboxSpec(
            backend.build(self._source(compose, force_build), self.logger.debug),
            # As on Harbor's Docker, storage is not limited.
            resources=Resources(self._effective_cpus, self._effective_memory_mb),
            env=self._startup_env(),
            workdir=config.workdir,
            compose=compose,
        )

    def _source(self, compose: Compose | None, force_build: bool) -> ImageSource:
        folder, reference = self.environment_dir.resolve(), self.task_env_config.docker_image
        if should_use_prebuilt_docker_image(folder, docker_image=reference, force_build=force_build):
            return ImageSource(reference=reference, timeout=BUILD_SECONDS)
        dockerfile = folder / "Dockerfile"
        source = main_source(compose) if compose and not dockerfile.exists() else None
        return source or ImageSource(dockerfile=dockerfile, context=folder, timeout=BUILD_SECONDS)

    def _compose(self) -> Compose | None:
        file = self.environment_dir.resolve() / "docker-compose.yaml"
        if not file.exists():
            return None
        bundle = next((folder for folder in file.parents[:4] if (folder / "task.toml").exists()), None)
        return Compose(file, {**os.environ, **self._startup_env()}, BUILD_SECONDS, bundle)

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        network = _network(network_policy)
        if self._hosted is None:
            raise SandboxError("The sandbox has not been started.")
        if network.mode != "no-network" and not self._hosted.access.ports:
            raise ValueError(
                "The sandbox was started for phases that have no network, and cannot get one now."
            )
        self._phase.close()
        self._phase.enter_context(self._hosted.access.phase(network))

    async def stop_service(self, service: str) -> None:
        """Harbor stops `main` before it collects from other services, so that the agent cannot interfere."""
        if self.is_main_service(service):
            await off_the_loop(self.sandbox.kill_agent)
        else:
            await super().stop_service(service)

    async def stop(self, delete: bool) -> None:
        self._phase.close()
        if self._hosted:
            await off_the_loop(self._hosted.end)


def _network(policy: NetworkPolicy) -> Network:
    return Network(policy.network_mode.value, tuple(policy.allowed_hosts))
