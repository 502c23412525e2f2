"""What both back ends settle about a compose file before they start it: its images, and its refusals."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from runner.common.errors import InputError
from runner.sandbox.compose.documents import Model
from runner.sandbox.compose.privileges import privileges
from runner.sandbox.compose.reader import HOST_LOGS, MAIN, MAIN_IMAGE, read_model
from runner.sandbox.protocol import BackendOptions, Compose, Image, ImageSource, PrivilegesRefused, Resources


def main_source(compose: Compose) -> ImageSource | None:
    """The image that the file itself gives `main`, if it gives one."""
    service = read_model(compose, Resources())["services"][MAIN]
    return image_source(compose.file, MAIN, service, ImageSource.timeout)


def check_model(compose: Compose, model: Model, options: BackendOptions) -> None:
    """Raise whatever would keep the file from running on any back end."""
    file = compose.file
    if not options.allow_privileged and (asked := list(privileges(compose, model))):
        raise PrivilegesRefused(f"{file} asks for a hold on this machine ({'; '.join(asked)}).")
    _check_logs(file, model)
    for name, service in model["services"].items():
        source = image_source(file, name, service, 0)
        if source and source.dockerfile and not source.dockerfile.is_file():
            raise InputError(
                f"{file}: services.{name} is built from {source.dockerfile}, which does not exist."
            )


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
    arguments = tuple((key, value) for key, value in (build.get("args") or {}).items() if value is not None)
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


def past_the_proxy(env: Mapping[str, str], services: Collection[str]) -> dict[str, str]:
    """The variables, with the services added to the hosts that are reached without a proxy."""
    direct = {name: ",".join([env[name], *services]) for name in ("no_proxy", "NO_PROXY") if name in env}
    return {**env, **direct}


def _check_logs(file: Path, model: Model) -> None:
    """Refuse mounts that share or move a host log folder. Logs are fetched from `main`'s own /logs."""
    for name, service in model["services"].items():
        for mount in service.get("volumes") or []:
            source = mount.get("source", "")
            if source.startswith(HOST_LOGS) and (name, mount["target"]) != (
                MAIN,
                source.replace(HOST_LOGS, "/logs"),
            ):
                raise InputError(
                    f"{file}: services.{name} mounts a HOST_*_PATH log folder at {mount['target']}, "
                    "which is not supported. Use a named volume, or artifacts of that service."
                )
