"""Changes to a compose model that make it one trial's own: its names, its network and its files."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.common import limits
from runner.sandbox.compose.documents import Model
from runner.sandbox.compose.reader import HOST_LOGS, MAIN
from runner.sandbox.compose.services import main_argv
from runner.sandbox.compose.variables import read_env_file
from runner.sandbox.docker.containers.launch import keep_alive
from runner.sandbox.protocol import Compose, Image, SandboxSpec

# With no address of its own on the bridge, the host cannot be reached over it either.
_NO_GATEWAY = {"com.docker.network.bridge.inhibit_ipv4": "true"}


@dataclass
class Copies:
    """What was to be mounted from the bundle. It is copied instead, so no trial can change it."""

    # By service: where each file goes.
    files: dict[str, list[tuple[Path, str]]] = field(default_factory=dict)
    # The volume that stands for each folder. Services that mounted the same folder still share it.
    volumes: dict[Path, str] = field(default_factory=dict)


def read_env_files(model: Model, variables: Mapping[str, str]) -> None:
    """Move what each `env_file` defines into `environment`, whose own values win."""
    for service in model["services"].values():
        own, found = service.get("environment", {}), dict[str, str]()
        known = {name: value for name, value in own.items() if value is not None} | dict(variables)
        for entry in service.pop("env_file", []):
            if entry.get("required", True) or Path(entry["path"]).exists():
                found |= read_env_file(Path(entry["path"]), found | known, raw=entry.get("format") == "raw")
        service["environment"] = {**found, **own}


def join_default_network(model: Model) -> None:
    """Spell out the network that Compose would add by itself, so that the edits below reach it too."""
    for service in model["services"].values():
        if not service.get("network_mode"):
            service["networks"] = service.get("networks") or {"default": {}}
        if "default" in service.get("networks", {}):
            model.setdefault("networks", {}).setdefault("default", {})


def make_private(model: Model, project: str, labels: Mapping[str, str]) -> None:
    """Leave nothing that two trials of the task could both claim, and label everything."""
    model["name"] = project
    for service in model["services"].values():
        for key in ("ports", "logging", "develop", "platform"):
            service.pop(key, None)
        if name := service.pop("container_name", None):
            for network, entry in service.get("networks", {}).items():
                entry = entry or {}
                service["networks"][network] = {**entry, "aliases": [*entry.get("aliases", []), name]}
        service["labels"] = {**service.get("labels", {}), **labels}
    model["services"][MAIN]["container_name"] = project
    for kind in ("networks", "volumes"):
        for name, entry in model.get(kind, {}).items():
            if not entry.get("external"):
                model[kind][name] = {**entry, "name": f"{project}_{name}", "labels": dict(labels)}


def make_offline(model: Model, *, podman: bool) -> None:
    """Let the services reach each other and nothing else, whatever networks they declare."""
    networks = model.setdefault("networks", {})
    for service in model["services"].values():
        mode = service.get("network_mode", "")
        if mode == "none" or mode.startswith("service:"):
            continue
        if service.pop("network_mode", None):
            service["networks"] = {"default": None}
            networks.setdefault("default", {})
        # The engine's resolver answers for the services, and would pass any other name on.
        service["dns"] = ["127.0.0.1"]
    for name, entry in networks.items():
        addresses = {"ipam": entry["ipam"]} if entry.get("ipam") else {}
        networks[name] = {
            "internal": True,
            "enable_ipv6": False,
            "driver_opts": {} if podman else _NO_GATEWAY,
            **addresses,
        }


def replace_mounts(model: Model, compose: Compose) -> Copies:
    copies = Copies()
    for name, service in model["services"].items():
        kept, files = [], copies.files.setdefault(name, [])
        for mount in service.get("volumes", []):
            source = Path(mount.get("source", ""))
            if mount["type"] == "bind" and source.is_relative_to(HOST_LOGS):
                continue
            if mount["type"] != "bind" or not compose.holds(str(source)):
                kept.append(mount)
            elif source.is_file():
                files.append((source, mount["target"]))
            else:
                volume = copies.volumes.setdefault(source, f"runner-folder-{len(copies.volumes)}")
                model.setdefault("volumes", {})[volume] = {}
                access = {"read_only": bool(mount.get("read_only")), "volume": {"nocopy": True}}
                kept.append({"type": "volume", "source": volume, "target": mount["target"], **access})
        service["volumes"] = kept
        files += _take_files(model, service, "secrets", "/run/secrets")
        files += _take_files(model, service, "configs", "/")
    return copies


def _take_files(model: Model, service: Model, kind: str, folder: str) -> list[tuple[Path, str]]:
    """The secrets or configs that come from files, which Compose would mount."""
    kept, files = [], []
    for use in service.get(kind, []):
        if path := model[kind][use["source"]].get("file"):
            files.append((Path(path), str(Path(folder, use.get("target") or use["source"]))))
        else:
            kept.append(use)
    service[kind] = kept
    return files


def adapt_main(service: Model, spec: SandboxSpec, image: Image, cpus: float | None) -> bool:
    """Make `main` a sandbox. Returns whether it has an entrypoint or a command to run."""
    argv = main_argv(service, image) if spec.run_entrypoint else []
    service.update(
        entrypoint=keep_alive(argv, gated=False),
        command=[],
        environment={**service.get("environment", {}), **spec.env},
        stdin_open=True,
        tty=False,
        init=False,
        restart="no",
    )
    if spec.workdir:
        service["working_dir"] = spec.workdir
    _limit(service, spec, cpus)
    return bool(argv)


def _limit(service: Model, spec: SandboxSpec, cpus: float | None) -> None:
    """Add the task's limits where the file sets none, in whichever of Compose's two spellings it uses."""
    resources = service.get("deploy", {}).get("resources", {})
    own = resources.pop("limits", {})
    memory = spec.resources.memory_mb and spec.resources.memory_mb * limits.MIB
    for key, other_key, default in (
        ("cpus", "cpus", cpus),
        ("mem_limit", "memory", memory),
        ("pids_limit", "pids", limits.PROCESSES.value),
    ):
        # `${CPUS}` and `${MEMORY}` are 0 and 0M for a task with no limits.
        given = [
            each for each in (service.pop(key, 0), own.get(other_key, 0)) if str(each).lower().strip("0.kmgb")
        ]
        if value := next(iter(given), default):
            service[key] = value
    if "mem_limit" in service:
        service.setdefault("memswap_limit", service["mem_limit"])
    if spec.resources.gpus and not resources.get("reservations", {}).get("devices"):
        device = {"count": spec.resources.gpus, "capabilities": ["gpu"]}
        resources.setdefault("reservations", {})["devices"] = [device]
        service.setdefault("deploy", {})["resources"] = resources
