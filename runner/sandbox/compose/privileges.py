"""The settings of a compose file that give it power over the host."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from runner.sandbox.compose.documents import Model
from runner.sandbox.compose.long_form import listed
from runner.sandbox.compose.reader import HOST_LOGS
from runner.sandbox.protocol import Compose

_KEYS = (
    "privileged", "cap_add", "devices", "device_cgroup_rules", "cgroup_parent", "runtime", "use_api_socket",
    "provider", "models",
)  # fmt: skip
_NAMESPACES = ("network_mode", "pid", "ipc", "uts", "userns_mode", "cgroup")
_OWN_NAMESPACE = re.compile(r"|none|bridge|default|private|shareable|service:.*")


def service_privileges(service: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each such key but the mounts, with the value at fault if not all are. The service need not be valid."""
    given = {key: value for key, value in service.items() if value}
    yield from ((key, "") for key in _KEYS if key in given)
    for key in _NAMESPACES:
        if not _OWN_NAMESPACE.fullmatch(value := str(given.get(key, ""))):
            yield key, value
    for option in map(str, listed(given.get("security_opt"))):
        if not option.startswith("no-new-privileges"):
            yield "security_opt", option
    for source in map(str, listed(given.get("volumes_from"))):
        if "container:" in source:
            yield "volumes_from", source
    for key in ("pre_start", "post_start", "pre_stop"):
        if any(isinstance(hook, dict) and hook.get("privileged") for hook in listed(given.get(key))):
            yield key, "privileged"


def privileges(compose: Compose, model: Model) -> Iterator[str]:
    """Each setting that would give the task power over the host."""
    for name, service in model["services"].items():
        for setting in _settings_at_fault(compose, service):
            yield f"services.{name}.{setting}"
    for kind, usual in (("volumes", "local"), ("networks", "bridge")):
        for name, entry in (model.get(kind) or {}).items():
            options = entry.get("driver_opts") or {}
            if entry.get("external") or entry.get("driver", usual) != usual:
                yield f"{kind}.{name}: {'external' if entry.get('external') else entry['driver']}"
            elif options and (options.get("type") != "tmpfs" or "bind" in options.get("o", "")):
                yield f"{kind}.{name}.driver_opts"
    for kind in ("secrets", "configs"):
        for name, entry in (model.get(kind) or {}).items():
            if "file" in entry and not compose.holds(entry["file"]):
                yield f"{kind}.{name}.file: {entry['file']}"


def _settings_at_fault(compose: Compose, service: Model) -> Iterator[str]:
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
