"""Where the engine is, by the `docker` program's own rules."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from runner.common.errors import InputError, MachineError
from runner.common.files import read_json
from runner.common.paths import docker_config

DEFAULT_SOCKET = "/var/run/docker.sock"


@dataclass(frozen=True)
class Endpoint:
    address: str
    # For TLS: the folder with ca.pem, cert.pem and key.pem.
    certificates: Path | None = None
    verify: bool = True

    @property
    def is_local(self) -> bool:
        return self.address.startswith("unix:")

    @property
    def is_missing(self) -> bool:
        return self.address.startswith("unix://") and not os.path.exists(self.address.removeprefix("unix://"))


def find_endpoint() -> Endpoint:
    """DOCKER_HOST, else the current context, else the first of the usual sockets that is there."""
    if address := os.environ.get("DOCKER_HOST", "").strip():
        verify = bool(os.environ.get("DOCKER_TLS_VERIFY"))
        if address.startswith(("unix:", "ssh:")) or not (verify or os.environ.get("DOCKER_TLS")):
            return Endpoint(address)
        return Endpoint(address, Path(os.environ.get("DOCKER_CERT_PATH") or docker_config()), verify)
    name = os.environ.get("DOCKER_CONTEXT") or _current_context()
    if name and name != "default":
        return _from_context(name)
    sockets = [DEFAULT_SOCKET]
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        sockets += [f"{runtime}/docker.sock", f"{runtime}/podman/podman.sock"]
    return Endpoint(f"unix://{next(filter(os.path.exists, sockets), DEFAULT_SOCKET)}")


def _current_context() -> str:
    path = docker_config() / "config.json"
    try:
        config = read_json(path) if os.path.exists(path) else {}
    except InputError:
        # The docker program, too, carries on without settings that it cannot read.
        return ""
    return str(config.get("currentContext") or "") if isinstance(config, dict) else ""


def _from_context(name: str) -> Endpoint:
    contexts, key = docker_config() / "contexts", hashlib.sha256(os.fsencode(name)).hexdigest()
    try:
        settings = read_json(contexts / "meta" / key / "meta.json")["Endpoints"]["docker"]
        address, verify = str(settings["Host"]), not settings.get("SkipTLSVerify")
    except (InputError, KeyError, TypeError):
        raise MachineError(
            f"The Docker context {name!r} is missing or damaged in {contexts}. "
            "Choose another with `docker context use`, or set DOCKER_HOST."
        ) from None
    certificates = contexts / "tls" / key / "docker"
    return Endpoint(address, certificates if certificates.is_dir() else None, verify)
