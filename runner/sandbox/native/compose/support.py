"""The part of the compose format that the native back end runs."""

from collections.abc import Iterator, Mapping
from typing import Any

from runner.common.errors import InputError
from runner.common.text import listed
from runner.sandbox.compose.checks import check_model
from runner.sandbox.compose.documents import Model
from runner.sandbox.compose.long_form import HEALTH_TIMES
from runner.sandbox.compose.reader import HOST_LOGS, MAIN, read_model
from runner.sandbox.protocol import BackendOptions, Compose, NeedsDocker, Resources

# For each key, the keys that may lie under it. `*` stands for any name, and None for any content.
_SERVICE = {
    **dict.fromkeys(("image", "command", "entrypoint", "environment", "working_dir", "user", "expose")),
    # It changes nothing, since services are killed when the sandbox ends.
    "stop_grace_period": None,
    "build": dict.fromkeys(("context", "dockerfile", "args", "target")),
    "depends_on": {"*": dict.fromkeys(("condition", "required", "restart"))},
    "healthcheck": dict.fromkeys(("test", "retries", "disable", *HEALTH_TIMES)),
    "volumes": {
        **dict.fromkeys(("type", "source", "target", "read_only", "bind")),
        "volume": {"nocopy": None},
    },
    # Harbor's own definition of `main` has these, and many files repeat it.
    "deploy": {"resources": {"limits": dict.fromkeys(("cpus", "memory"))}},
}
_FILE = {"name": None, "services": {"*": _SERVICE}, "volumes": {"*": {"name": None}}}
_MOST_NAMED = 20


def supported_model(compose: Compose, options: BackendOptions, resources: Resources) -> Model:
    """Read the file, and raise whatever would keep it from running here."""
    model = read_model(compose, resources)
    if keys := list(dict.fromkeys([*_other_keys(model, _FILE, ""), *_other_mounts(model)])):
        raise NeedsDocker(
            f"{compose.file} has {listed(keys, _MOST_NAMED)}, which the native back end does not support."
        )
    check_model(compose, model, options)
    for name, service in model["services"].items():
        try:
            limits_of(service, resources)
        except ValueError:
            raise InputError(
                f"{compose.file}: services.{name}.deploy.resources.limits needs a number of cpus, "
                "and a memory such as 512M."
            ) from None
    return model


def limits_of(service: Model, default: Resources) -> Resources:
    """The service's own limits where it sets them. A limit of 0 is not set."""
    own = service.get("deploy", {}).get("resources", {}).get("limits", {})
    memory = str(own.get("memory") or 0).lower().removesuffix("b").removesuffix("i")
    size = float(memory.rstrip("kmgt")) * 1024 ** ("kmgt".find(memory[-1]) + 1)
    cpus = float(str(own.get("cpus") or 0))
    if not (0 <= cpus < 1e6 and 0 <= size < 1e18):
        raise ValueError
    megabytes = -(-int(size) // 1024**2)
    return Resources(cpus or default.cpus, megabytes or default.memory_mb, default.storage_mb, default.gpus)


def _other_keys(value: Any, known: Mapping[str, Any] | None, place: str) -> Iterator[str]:
    if known is None:
        return
    for entry in value if isinstance(value, list) else [value]:
        for key, item in entry.items():
            if key in known or "*" in known:
                yield from _other_keys(item, known.get(key, known.get("*")), f"{place}{key}.")
            else:
                yield f"{place}{key}"


def _other_mounts(model: Model) -> Iterator[str]:
    for name, service in model["services"].items():
        for mount in service.get("volumes", []):
            is_log_folder = name == MAIN and mount.get("source", "").startswith(HOST_LOGS)
            if mount["type"] != "volume" and not is_log_folder:
                yield f"services.{name}.volumes (a {mount['type']} mount at {mount['target']})"
