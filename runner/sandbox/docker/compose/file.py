"""A compose file as Compose itself reads it, and what in it reaches for the host."""

import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from runner.common.errors import InputError, MachineError
from runner.common.files import read_text
from runner.sandbox.compose_privileges import service_privileges
from runner.sandbox.docker.engine.programs import compose_program, run_program
from runner.sandbox.protocol import Compose, ImageSource, Resources

MAIN = "main"
# What the file is told is the task's image, and the host's log folders. Neither exists.
MAIN_IMAGE = "runner-main-image"
HOST_LOGS = "/runner-host-logs"
READ_SECONDS = 60

Model = dict[str, Any]

_LOGS = {"VERIFIER_LOGS": "verifier", "AGENT_LOGS": "agent", "ARTIFACTS": "artifacts"}


def read_model(compose: Compose, resources: Resources) -> Model:
    """The file merged over our own `main`, with its variables filled in and each setting in its long form."""
    file = compose.file
    if not (program := compose_program()):
        raise MachineError(f"{file} needs Docker Compose 2 or later. Install Docker's compose plug-in.")
    read_text(file)
    folder = file.absolute().parent
    env = {**_own_variables(folder, resources), **harmless(compose.variables)}
    with tempfile.TemporaryDirectory() as scratch:
        base = Path(scratch, "main.json")
        base.write_text(json.dumps({"services": {MAIN: {"image": MAIN_IMAGE}}}))
        argv = [program, "--project-name=task", f"--project-directory={folder}", f"--file={base}"]
        argv += [f"--file={file.absolute()}", "config", "--format=json"]
        try:
            deadline = time.monotonic() + READ_SECONDS
            # Left unread, each env_file can be checked. Older versions have no such flag.
            code, output, errors = run_program([*argv, "--no-env-resolution"], env, deadline, lambda: None)
            if code and "unknown flag" in errors:
                code, output, errors = run_program(argv, env, deadline, lambda: None)
        except TimeoutError:
            raise InputError(f"{file} took Compose over {READ_SECONDS} s to read. Simplify it.") from None
    if code:
        cause = "\n".join(line for line in errors.strip().splitlines() if "level=warning" not in line)
        raise InputError(f"{file} is not a valid compose file: {cause[-1000:]}")
    model: Model = map_text(json.loads(output), lambda text: text.replace("$$", "$"))
    if MAIN not in model.get("services", {}):
        raise InputError(
            f"{file} leaves out the service {MAIN}, in which the agent runs. Remove its profiles."
        )
    return model


def harmless(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables, less those that would configure the Compose program itself."""
    orders = ("COMPOSE_", "DOCKER_", "OTEL_", "LD_", "DYLD_")
    return {name: value for name, value in variables.items() if not name.startswith(orders)}


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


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
    return ImageSource(dockerfile=dockerfile, context=context, build_args=arguments, timeout=timeout)


def check_logs(file: Path, model: Model) -> None:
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


def privileges(compose: Compose, model: Model) -> Iterator[str]:
    """Each setting that would give the task a hold on the host."""
    for name, service in model["services"].items():
        for setting in _service_privileges(compose, service):
            yield f"services.{name}.{setting}"
    for kind, usual in (("volumes", "local"), ("networks", "bridge")):
        for name, entry in (model.get(kind) or {}).items():
            entry = entry or {}
            options = entry.get("driver_opts") or {}
            if entry.get("external") or entry.get("driver", usual) != usual:
                yield f"{kind}.{name}: {'external' if entry.get('external') else entry['driver']}"
            elif options and (options.get("type") != "tmpfs" or "bind" in options.get("o", "")):
                yield f"{kind}.{name}.driver_opts"
    for kind in ("secrets", "configs"):
        for name, entry in (model.get(kind) or {}).items():
            if "file" in entry and not compose.holds(entry["file"]):
                yield f"{kind}.{name}.file: {entry['file']}"


def _service_privileges(compose: Compose, service: Model) -> Iterator[str]:
    for key, value in service_privileges(service):
        yield f"{key}: {value}" if value else key
    for key, path in _host_paths(service):
        if not compose.holds(path) and not os.path.normpath(path).startswith(f"{HOST_LOGS}/"):
            yield f"{key}: {path}"


def _host_paths(service: Model) -> Iterator[tuple[str, str]]:
    for mount in service.get("volumes") or []:
        if mount["type"] not in ("volume", "tmpfs", "image"):
            yield "volumes", mount.get("source", "")
    for key in ("env_file", "label_file"):
        for entry in service.get(key) or []:
            yield key, entry["path"] if isinstance(entry, dict) else entry
    if (build := service.get("build")) and os.path.isabs(build["context"]):
        yield "build.context", build["context"]
        yield "build.dockerfile", os.path.join(build["context"], build.get("dockerfile", "Dockerfile"))


def _own_variables(folder: Path, resources: Resources) -> dict[str, str]:
    """The variables that Harbor defines for compose files. To Compose, a limit of 0 is none."""
    return {
        "CONTEXT_DIR": str(folder),
        "MAIN_IMAGE_NAME": MAIN_IMAGE,
        "PREBUILT_IMAGE_NAME": MAIN_IMAGE,
        "CPUS": f"{resources.cpus or 0:g}",
        "MEMORY": f"{resources.memory_mb or 0}M",
        **{f"HOST_{name}_PATH": f"{HOST_LOGS}/{leaf}" for name, leaf in _LOGS.items()},
        **{f"ENV_{name}_PATH": f"/logs/{leaf}" for name, leaf in _LOGS.items()},
    }
