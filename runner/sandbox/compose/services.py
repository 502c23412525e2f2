"""What a service's definition means, on either back end: its image, its settings and its command."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from runner.common.errors import InputError
from runner.sandbox.compose.documents import Model
from runner.sandbox.compose.reader import MAIN_IMAGE
from runner.sandbox.protocol import IDLE_COMMAND, Image, ImageSource


def image_source(file: Path, name: str, service: Model, timeout: float) -> ImageSource | None:
    """Where a service's image comes from, or None if it runs the task's own."""
    if not (build := service.get("build")):
        return None if service["image"] == MAIN_IMAGE else ImageSource(service["image"], timeout=timeout)
    unsupported = [
        key for key in ("dockerfile_inline", "additional_contexts", "secrets", "ssh") if build.get(key)
    ]
    if unsupported or not os.path.isabs(build["context"]):
        raise InputError(
            f"{file}: services.{name}.build.{[*unsupported, 'context'][0]} is not supported. "
            "Build from a folder and a Dockerfile in the bundle."
        )
    context = Path(build["context"])
    arguments = tuple((key, value) for key, value in build.get("args", {}).items() if value is not None)
    dockerfile = context / build.get("dockerfile", "Dockerfile")
    return ImageSource(
        dockerfile=dockerfile,
        context=context,
        build_args=arguments,
        timeout=timeout,
        target=build.get("target"),
    )


def with_settings(image: Image, service: Model) -> Image:
    """The image with the service's variables, working directory and user over its own."""
    env = {**image.env, **service.get("environment", {})}
    return replace(
        image,
        env={name: value for name, value in env.items() if value is not None},
        workdir=service.get("working_dir") or image.workdir,
        user=service.get("user") or image.user,
    )


def with_no_proxy(env: Mapping[str, str], services: Collection[str]) -> dict[str, str]:
    """The variables, with the services added to the hosts that are reached without a proxy."""
    direct = {name: ",".join([env[name], *services]) for name in ("no_proxy", "NO_PROXY") if name in env}
    return {**env, **direct}


def main_argv(service: Model, image: Image) -> list[str]:
    """What `main` runs beside the agent, if anything. The image's own command is never used."""
    entrypoint, command = service.get("entrypoint", image.entrypoint), service.get("command")
    return [*entrypoint, *(command or IDLE_COMMAND)] if entrypoint or command else []
