"""From a spec to a running container."""

from collections.abc import Sequence
from typing import Any

from runner.common import limits
from runner.common.errors import MachineError
from runner.sandbox.archive import Member
from runner.sandbox.docker.containers import scripts
from runner.sandbox.docker.containers.container import IN_THE_WAY
from runner.sandbox.docker.containers.failed_start import NO_SUCH_USER
from runner.sandbox.docker.containers.sandbox import DockerSandbox
from runner.sandbox.docker.engine.client import Engine, Refused
from runner.sandbox.docker.engine.stream import Stream
from runner.sandbox.protocol import IDLE_COMMAND, Resources, SandboxWrecked

_HOSTS = Member(
    "/etc/hosts", b"127.0.0.1\tlocalhost sandbox\n::1\tlocalhost ip6-localhost ip6-loopback\n", 0o644
)
# How engines say that an image's own files keep it from starting.
_BROKEN_FILES = (scripts.SHELL, *NO_SUCH_USER, *IN_THE_WAY)


def launch(sandbox: DockerSandbox, files: Sequence[Member]) -> Stream:
    """Start it, and return the input of its first process, where a line starts the entrypoint."""
    spec = sandbox.spec
    sandbox.has_entrypoint = spec.run_entrypoint and bool(spec.image.entrypoint)
    try:
        sandbox.resources.create(sandbox.name, _config(sandbox))
        if files or sandbox.offline:
            sandbox.put_while_idle([_HOSTS, *files] if sandbox.offline else files)
        stdin = sandbox.resources.start(sandbox.name, output=False)
    except Refused as error:
        if spec.resources.gpus and any(word in error.reason.lower() for word in ("gpu", "nvidia")):
            raise MachineError(
                f"The task needs a GPU. {error} Install the NVIDIA Container Toolkit on the engine's machine."
            ) from None
        if sandbox.lineage.is_snapshot and any(words in error.reason for words in _BROKEN_FILES):
            raise SandboxWrecked(
                f"No container can start on the files that were left: {error.reason}"
            ) from None
        raise
    sandbox.on_end(stdin.close)
    return stdin


def keep_alive(entrypoint: Sequence[str], *, gated: bool = True) -> list[str]:
    gate = scripts.GATE if gated and entrypoint else ""
    return [scripts.SHELL, "-c", gate + scripts.KEEP_ALIVE, "sh", *entrypoint]


def cpus_allowed(engine: Engine, resources: Resources) -> float | None:
    """The CPU limit to ask for. Engines refuse one above what they have."""
    if not resources.cpus or not engine.info.get("CpuCfsQuota"):
        return None
    return float(max(0.01, min(resources.cpus, engine.info["NCPU"])))


def _config(sandbox: DockerSandbox) -> dict[str, Any]:
    spec, image = sandbox.spec, sandbox.spec.image
    # Commands get their variables one by one. Only an entrypoint needs them on the container.
    env = {**image.env, **(spec.env if sandbox.has_entrypoint else {})}
    # A name with no value unsets the variable.
    unset = sorted(sandbox.lineage.stray_variables.difference(env))
    network = {"none": "none", "open": "bridge", "host": "host"}[spec.network]
    own_offline = sandbox.offline and not spec.beside
    return {
        "Image": image.id,
        "Entrypoint": keep_alive([*image.entrypoint, *IDLE_COMMAND] if sandbox.has_entrypoint else []),
        "Cmd": [],
        "Env": [*(f"{name}={value}" for name, value in env.items()), *unset],
        "User": image.user,
        "WorkingDir": spec.workdir or image.workdir,
        # This halves the time to start: loopback is still there, but /etc/hosts is left to us.
        "NetworkDisabled": own_offline,
        "Hostname": "sandbox" if own_offline else "",
        "HostConfig": {
            "NetworkMode": f"container:{sandbox.network_holder}" if spec.beside else network,
            **_limits(sandbox.engine, spec.resources),
        },
    }


def _limits(engine: Engine, resources: Resources) -> dict[str, Any]:
    config: dict[str, Any] = {"PidsLimit": limits.PROCESSES.value}
    if cpus := cpus_allowed(engine, resources):
        config["NanoCpus"] = round(cpus * 1e9)
    if resources.memory_mb:
        config["Memory"] = config["MemorySwap"] = resources.memory_mb * limits.MIB
    if resources.gpus:
        config["DeviceRequests"] = [{"Count": resources.gpus, "Capabilities": [["gpu"]]}]
    return config
