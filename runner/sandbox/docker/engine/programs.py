"""Docker's own programs, for the two jobs that its API cannot do: compose and BuildKit."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from runner.common.errors import MachineError
from runner.common.paths import docker_config
from runner.sandbox.docker.engine.endpoint import Endpoint

_PLUGIN_FOLDERS = ("/usr/local/lib", "/usr/local/libexec", "/usr/lib", "/usr/libexec", "/opt/homebrew/lib")


def plugin(name: str) -> str | None:
    """The path of a plug-in, found as the docker program would find it."""
    folders = [docker_config(), *(Path(folder, "docker") for folder in _PLUGIN_FOLDERS)]
    return shutil.which(f"docker-{name}", path=os.pathsep.join(str(each / "cli-plugins") for each in folders))


def compose_program() -> str | None:
    """The path of Compose 2 or later. It runs by itself, so Podman needs no docker program."""
    if found := plugin("compose"):
        return found
    if found := shutil.which("docker-compose"):
        with suppress(OSError), open(found, "rb") as file:
            # Version 1 is a Python script, and cannot print a model as JSON.
            return None if b"python" in file.readline(200) else found
    return None


def engine_variables(endpoint: Endpoint) -> dict[str, str]:
    """What points one of Docker's programs at the engine."""
    variables = {"DOCKER_HOST": endpoint.address}
    if endpoint.certificates:
        variables["DOCKER_CERT_PATH"] = str(endpoint.certificates)
        variables["DOCKER_TLS_VERIFY" if endpoint.verify else "DOCKER_TLS"] = "1"
    return variables


def run_program(
    argv: Sequence[str], env: Mapping[str, str], deadline: float, check: Callable[[], object]
) -> tuple[int, str, str]:
    """Its exit code, output and errors. It is killed if `check` raises, or with TimeoutError."""
    try:
        process = subprocess.Popen(
            argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            text=True, errors="replace", start_new_session=True,
        )  # fmt: skip
    except OSError as error:
        raise MachineError(f"{argv[0]} cannot be run: {error.strerror}. Install it again.") from None
    with process:
        try:
            while time.monotonic() < deadline:
                check()
                with suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=0.2)
                    return process.returncode, output, errors
            raise TimeoutError
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def run_if_killed(argv: Sequence[str], env: Mapping[str, str]) -> Callable[[], object]:
    """Have a program run when this process dies, however it does. Returns the way to call that off."""
    watcher = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "sh", *argv], env=env, cwd="/", stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True,
    )  # fmt: skip
    return lambda: watcher.communicate(b"\n")
