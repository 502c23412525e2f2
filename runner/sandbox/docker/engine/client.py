"""Calls to the engine. Each has a deadline, and each failure is a SandboxError that names its cause."""

import json
import shutil
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import docker
import requests
import urllib3
from docker.errors import DockerException
from docker.utils.json_stream import json_stream

from runner.common import limits
from runner.common.errors import MachineError
from runner.sandbox.docker.engine.endpoint import Endpoint, find_endpoint
from runner.sandbox.docker.engine.ssh import SshTunnel
from runner.sandbox.docker.engine.stream import CHUNK, Stream, shut_down
from runner.sandbox.protocol import NoEngine, SandboxError

ENGINE_SECONDS = limits.Limit("RUNNER_MAX_ENGINE_SECONDS", 60, "seconds")
# Calls that move or measure files get this many times as long.
SLOW = 10
CONNECTION_ERRORS = (OSError, urllib3.exceptions.HTTPError)
FULL_DISK = "no space left on device"


class Refused(SandboxError):
    """The engine answered a call with an error."""

    def __init__(self, doing: str, status: int, reason: str) -> None:
        super().__init__(f"The Docker engine could not {doing}: {reason.rstrip('.')}.")
        self.engine_disk_full = FULL_DISK in reason.lower()
        self.status, self.reason = status, reason


class FailedMidway(Refused):
    """The engine began a build, pull or load, and then reported an error among its messages."""


class Engine:
    """A connection to an engine. The SDK only connects, since some of its methods have no deadline."""

    def __init__(self, endpoint: Endpoint | None = None, timeout: float | None = None) -> None:
        self.endpoint = endpoint or find_endpoint()
        self.timeout = timeout or ENGINE_SECONDS.value
        self._lock = threading.Lock()
        self._streams: set[socket.socket] = set()
        over_ssh = self.endpoint.address.startswith("ssh://")
        self._tunnel = SshTunnel(self.endpoint.address, self.timeout) if over_ssh else None
        # Where connections go: the tunnel's local socket, or the engine itself.
        self.effective_endpoint = self._tunnel.endpoint if self._tunnel else self.endpoint
        self.client = _client(self.effective_endpoint)
        self._prefix = self.client.base_url
        try:
            self.version: dict[str, Any] = self.call("GET", "/version", "give its version")
            self._prefix += f"/v{self.version['ApiVersion']}"
        except (SandboxError, KeyError, TypeError) as error:
            self.close()
            raise NoEngine(_no_engine(self.endpoint, error)) from None
        if self.version.get("Os", "linux") != "linux":
            self.close()
            raise MachineError("The Docker engine runs Windows containers. Switch it to Linux containers.")

    @cached_property
    def info(self) -> dict[str, Any]:
        info = dict(self.call("GET", "/info", "describe itself"))
        # Podman reports what the kernel has, though on cgroup v1 it gives a rootless container no limit.
        if info.get("Rootless") and info.get("CgroupVersion") == "1":
            info |= dict.fromkeys(("MemoryLimit", "CpuCfsQuota", "PidsLimit"), False)
        return info

    @cached_property
    def has_bridge(self) -> bool:
        return self.is_podman or self.find("/networks/bridge", "describe its bridge") is not None

    @property
    def has_gpu_hook(self) -> bool:
        """Whether a local engine has NVIDIA's hook, and so passes GPUs though it lists no runtime."""
        return self.endpoint.is_local and bool(shutil.which("nvidia-container-runtime-hook"))

    @property
    def is_podman(self) -> bool:
        return any("Podman" in part["Name"] for part in self.version.get("Components") or [])

    def request(
        self, method: str, path: str, doing: str, *, wait: float | None = None, **options: Any
    ) -> requests.Response:
        """Make a call. `doing` completes "The engine could not ...", and `wait` bounds each silence."""
        wait = wait or self.timeout
        with self.failures(doing, wait):
            response = self.client.request(method, self._prefix + path, timeout=wait, **options)
            if response.status_code >= 400:
                raise Refused(doing, response.status_code, _reason(response))
            return response

    def call(self, method: str, path: str, doing: str, *, slow: bool = False, **options: Any) -> Any:
        """The JSON of the answer, if there is any."""
        response = self.request(method, path, doing, wait=self.timeout * (SLOW if slow else 1), **options)
        try:
            return response.json() if response.content.strip() else None
        except ValueError:
            raise SandboxError(
                f"Asked to {doing}, {self.endpoint.address} did not answer as Docker does."
            ) from None

    def find(self, path: str, doing: str) -> Any:
        """What is at `path`, or None."""
        try:
            return self.call("GET", path, doing)
        except Refused as error:
            if error.status != 404:
                raise
            return None

    def labelled(self, kind: str, label: str, **params: Any) -> list[dict[str, Any]]:
        """The "containers", "images", "networks" or "volumes" with a label, given as NAME or NAME=VALUE."""
        path = f"/{kind}/json" if kind in ("containers", "images") else f"/{kind}"
        params["filters"] = json.dumps({"label": [label]})
        found = self.call("GET", path, f"list its {kind}", params=params)
        return (found["Volumes"] if kind == "volumes" else found) or []

    def remove(self, kind: str, name: str) -> None:
        """Remove one of the same kinds, if it is still there."""
        params = {"containers": {"force": 1, "v": 1}, "images": {"noprune": 1}}.get(kind)
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                self.call("DELETE", f"/{kind}/{name}", f"remove {name[:40]}", params=params)
                return
            except Refused as error:
                if error.status == 404:
                    return
                if "already in progress" not in error.reason or time.monotonic() > deadline:
                    raise
            time.sleep(0.05)

    def attach(self, path: str, doing: str, **options: Any) -> Stream:
        headers = {"Connection": "Upgrade", "Upgrade": "tcp"}
        response = self.request("POST", path, doing, headers=headers, stream=True, **options)
        reader, connection = _raw_connection(response)
        # Output that came on the heels of the HTTP headers was read with them.
        connection.setblocking(False)
        early = b""
        with suppress(OSError):
            early = reader.read1(CHUNK)
        return Stream(connection, early, response)

    def stream_json(self, path: str, doing: str, deadline: float, **options: Any) -> Iterator[Any]:
        """The messages of a build, pull or load. Raises TimeoutError; hanging up makes the engine stop."""
        wait = max(deadline - time.monotonic(), 0.001)
        try:
            response = self.request("POST", path, doing, wait=wait, stream=True, **options)
            with response, self._cut_off(response, deadline), self.failures(doing, wait):
                for message in json_stream(response.iter_content(CHUNK)):  # type: ignore[arg-type]
                    if error := _error_in(message):
                        raise FailedMidway(doing, 500, error)
                    yield message
        except (SandboxError, docker.errors.StreamParseError):
            if time.monotonic() < deadline:
                raise
        if time.monotonic() >= deadline:
            raise TimeoutError

    def upload(self, path: str, doing: str, tar: IO[bytes], seconds: float, **params: Any) -> list[Any]:
        """Send a tar of one image or more, and return the engine's messages."""
        try:
            return list(self.stream_json(path, doing, time.monotonic() + seconds, params=params, data=tar))
        except TimeoutError:
            raise SandboxError(f"The Docker engine took too long to {doing}. Restart it.") from None

    def import_rootfs(self, tar: Path, name: str, labels: Mapping[str, str], env: Mapping[str, str]) -> str:
        """Make an image of one layer, and return its id."""
        changes = [
            f"{keyword} {key}={json.dumps(value, ensure_ascii=False)}"
            for keyword, pairs in (("LABEL", labels), ("ENV", env))
            for key, value in pairs.items()
        ]
        params = {"fromSrc": "-", "repo": name, "changes": changes}
        with tar.open("rb") as file:
            messages = self.upload("/images/create", "import an image", file, self.timeout * SLOW, **params)
        return next((each["status"] for each in reversed(messages) if each.get("status")), "")

    def abort_streams(self) -> None:
        with self._lock:
            for connection in self._streams:
                shut_down(connection)

    def close(self) -> None:
        self.client.close()
        if self._tunnel:
            self._tunnel.close()

    @contextmanager
    def failures(self, doing: str, wait: float) -> Iterator[None]:
        try:
            yield
        except CONNECTION_ERRORS as error:
            cause = _first_cause(error)
            if isinstance(cause, TimeoutError):
                raise SandboxError(
                    f"The Docker engine did not answer within {wait:g} s when asked to {doing}. "
                    f"Restart it, or if it is only busy, raise {ENGINE_SECONDS.variable}."
                ) from cause
            raise SandboxError(
                f"The connection to the Docker engine broke when it was asked to {doing}: {cause}. "
                f"Check that it is running at {self.endpoint.address}."
            ) from cause

    @contextmanager
    def _cut_off(self, response: requests.Response, deadline: float) -> Iterator[None]:
        connection = _raw_connection(response)[1]
        timer = threading.Timer(deadline - time.monotonic(), shut_down, [connection])
        timer.daemon = True
        timer.start()
        with self._lock:
            self._streams.add(connection)
        try:
            yield
        finally:
            timer.cancel()
            with self._lock:
                self._streams.discard(connection)


def _client(endpoint: Endpoint) -> docker.APIClient:
    try:
        tls: docker.TLSConfig | bool = False
        if folder := endpoint.certificates:
            pair, authority = (str(folder / "cert.pem"), str(folder / "key.pem")), folder / "ca.pem"
            tls = docker.TLSConfig(
                client_cert=pair if (folder / "cert.pem").exists() else None,
                ca_cert=str(authority) if authority.exists() else None,
                verify=endpoint.verify,
            )
        # Given a version, the SDK makes no call of its own.
        client = docker.APIClient(endpoint.address, version="1.41", tls=tls)
    except (DockerException, ValueError) as error:
        raise MachineError(f"{endpoint.address} cannot be used: {error}. Check DOCKER_HOST.") from None
    # The host's proxy and certificate variables are for the internet, not for the engine.
    client.trust_env = False
    return client


def _raw_connection(response: requests.Response) -> tuple[Any, socket.socket]:
    """The buffered reader and the socket under a streamed response, reached as the SDK reaches them.

    No public call of urllib3 gives the bytes that were buffered after the headers of an upgrade.
    """
    reader = response.raw._fp.fp
    return reader, reader.raw._sock


def _reason(response: requests.Response) -> str:
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return response.text.strip()[:500] or f"status {response.status_code}"


def _error_in(message: Any) -> str:
    return str(message.get("error") or (message.get("errorDetail") or {}).get("message") or "")


def _first_cause(error: BaseException) -> BaseException:
    while isinstance(earlier := error.__cause__ or error.__context__, CONNECTION_ERRORS):
        error = earlier
    return error


def _no_engine(endpoint: Endpoint, error: Exception) -> str:
    cause, fix = error.__cause__ or error, "Start Docker or Podman's socket, or set DOCKER_HOST"
    if isinstance(cause, PermissionError):
        fix = "Join the group that owns the socket, and log in again"
    elif isinstance(cause, TimeoutError):
        fix = "It seems to hang, so restart it"
    reason = "there is no such socket" if endpoint.is_missing else getattr(cause, "strerror", None) or cause
    return f"No Docker engine answers at {endpoint.address} ({str(reason).rstrip('.')}). {fix}."
