"""What both back ends find out about a compose file before they start it."""

from pathlib import Path

from runner.common.errors import InputError
from runner.sandbox.compose.documents import Model
from runner.sandbox.compose.privileges import privileges
from runner.sandbox.compose.reader import HOST_LOGS, MAIN, read_model
from runner.sandbox.compose.services import image_source
from runner.sandbox.protocol import BackendOptions, Compose, ImageSource, PrivilegesRefused, Resources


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


def _check_logs(file: Path, model: Model) -> None:
    """Refuse mounts that share or move a host log folder. Logs are fetched from `main`'s own /logs."""
    for name, service in model["services"].items():
        for mount in service.get("volumes", []):
            source = mount.get("source", "")
            in_its_place = name == MAIN and mount["target"] == source.replace(HOST_LOGS, "/logs")
            if source.startswith(HOST_LOGS) and not in_its_place:
                raise InputError(
                    f"{file}: services.{name} mounts a HOST_*_PATH log folder at {mount['target']}, "
                    "which is not supported. Use a named volume, or artifacts of that service."
                )
