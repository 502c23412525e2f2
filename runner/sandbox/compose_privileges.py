"""The settings of a compose service that give it power over the host. Mounts are judged elsewhere."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_KEYS = (
    "privileged", "cap_add", "devices", "device_cgroup_rules", "cgroup_parent", "runtime", "use_api_socket",
    "provider", "models",
)  # fmt: skip
_NAMESPACES = ("network_mode", "pid", "ipc", "uts", "userns_mode", "cgroup")
_OWN_NAMESPACE = re.compile(r"|none|bridge|default|private|shareable|service:.*")


def service_privileges(service: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each such key, with the value at fault if not every value is. The service need not be valid."""

    def listed(key: str) -> list[Any]:
        value = service.get(key) or []
        return value if isinstance(value, list) else [value]

    yield from ((key, "") for key in _KEYS if service.get(key))
    for key in _NAMESPACES:
        if not _OWN_NAMESPACE.fullmatch(value := str(service.get(key) or "")):
            yield key, value
    for option in map(str, listed("security_opt")):
        if not option.startswith("no-new-privileges"):
            yield "security_opt", option
    yield from (("volumes_from", each) for each in map(str, listed("volumes_from")) if "container:" in each)
    for key in ("pre_start", "post_start", "pre_stop"):
        if any(isinstance(hook, dict) and hook.get("privileged") for hook in listed(key)):
            yield key, "privileged"
