"""Inspect's sandbox `runner`: `Task(..., sandbox=("runner", "Dockerfile"))`. An entry point leads here."""

import errno
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from runner.bundle.config import NetworkMode
from runner.bundle.task import Network
from runner.common.errors import InputError
from runner.environment.network import NetworkAccess
from runner.environment.support import is_root
from runner.integrations.hosted import HostedSandbox, native_backend, off_the_loop
from runner.sandbox.protocol import (
    Command,
    Exit,
    Image,
    ImageSource,
    Resources,
    Sandbox,
    SandboxError,
    SandboxSpec,
    SandboxWrecked,
)

logger = logging.getLogger(__name__)
DEFAULT_IMAGE = "python:3.11-slim-bookworm"
BUILD_SECONDS = 3600
FILE_SECONDS = 600
# Files are read and written by a shell, so that the user's permissions hold. The image's PATH is not trusted.
_FILE_ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_READ = 'exec head -c "$2" -- "$1"'
_WRITE = 'mkdir -p -- "$(dirname -- "$1")" && exec tee -- "$1" > /dev/null'
_FILE_ERRORS = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR)


class RunnerConfig(BaseModel):
    """For more than a Dockerfile: `sandbox=SandboxEnvironmentSpec("runner", RunnerConfig(...))`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # Its folder is the build context. Without one, the sandbox starts from `image`.
    dockerfile: str | None = None
    image: str = DEFAULT_IMAGE
    network_mode: NetworkMode = "no-network"
    allowed_hosts: tuple[str, ...] = ()
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None


@sandboxenv(name="runner")
class RunnerSandbox(SandboxEnvironment):
    def __init__(self, hosted: HostedSandbox, sandbox: Sandbox) -> None:
        super().__init__()
        self._hosted, self._sandbox = hosted, sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        return ["Dockerfile"]

    @classmethod
    def is_docker_compatible(cls) -> bool:
        """So that `--sandbox runner` keeps a task's Dockerfile, and its compose file is refused, not lost."""
        return True

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return RunnerConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: BaseModel | str | None) -> None:
        await off_the_loop(lambda: _build(_settings(config)))

    @classmethod
    async def sample_init(
        cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = _settings(config)
        network = Network(settings.network_mode, settings.allowed_hosts)
        hosted = HostedSandbox(NetworkAccess(network, (), native_backend().abilities, False, logger.debug))
        resources = Resources(settings.cpus, settings.memory_mb)
        try:
            sandbox = await off_the_loop(
                lambda: hosted.start(SandboxSpec(_build(settings), resources=resources))
            )
        except BaseException:
            hosted.end()
            raise
        return {"default": cls(hosted, sandbox)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: BaseModel | str | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                await off_the_loop(environment.as_type(cls)._hosted.end)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        command = Command(cmd, cwd, user, env or {}, _as_bytes(input or b""), timeout)
        ended, output, errors = await self._run(command, SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE)
        stdout, stderr = output.decode(errors="replace"), errors.decode(errors="replace")
        # Not what a shell says of a file that its own script names: that is the command's result.
        if ended.code == 126 and stdout + stderr == f"{cmd[0]}: {os.strerror(errno.EACCES)}\n":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(success=ended.code == 0, returncode=ended.code, stdout=stdout, stderr=stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._on_file(_WRITE, file, user, stdin=_as_bytes(contents))

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        content = await self._on_file(_READ, file, user, most=most + 1)
        if len(content) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    async def _on_file(
        self, script: str, file: str, user: str | None, *, stdin: bytes = b"", most: int = 4096
    ) -> bytes:
        argv = ["/bin/sh", "-c", script, "sh", "./-" if file == "-" else file, str(most)]
        ended, output, errors = await self._run(
            Command(argv, None, user, _FILE_ENV, stdin, FILE_SECONDS), most
        )
        if ended.code == 0:
            return output
        said = errors.decode(errors="replace").strip()
        for number in _FILE_ERRORS:
            if said.endswith(os.strerror(number)):
                raise OSError(number, os.strerror(number), file)
        raise OSError(f"{file}: {said or f'exit code {ended.code}'}")

    async def _run(self, command: Command, most: int) -> tuple[Exit, bytes, bytes]:
        """How it ended, and the last `most` bytes of each output stream."""
        if not is_root(command.user) and not native_backend().abilities.second_user:
            raise SandboxUserUnsupportedError("Sandboxes here have only root. `runner doctor` says why.")
        output, errors = bytearray(), bytearray()
        command = replace(
            command, output=_keeping(output, most), error_output=_keeping(errors, max(most, 4096))
        )
        try:
            ended = await off_the_loop(lambda: self._sandbox.run(command))
        except (SandboxError, SandboxWrecked) as error:
            raise SandboxUnavailableError(str(error)) from error
        if ended.timed_out:
            raise SandboxTimeoutError(
                f"Command timed out after {command.timeout} seconds",
                (output + errors).decode(errors="replace") or None,
                reason="command",
            )
        return ended, bytes(output), bytes(errors)


def _settings(config: BaseModel | str | None) -> RunnerConfig:
    if isinstance(config, RunnerConfig):
        return config
    if isinstance(config, BaseModel) or (config or "").lower().endswith((".yaml", ".yml")):
        raise InputError(
            "The sandbox `runner` reads no compose file of Inspect's. Give it a Dockerfile, "
            "or a runner.integrations.inspect.RunnerConfig."
        )
    return RunnerConfig(dockerfile=config)


def _build(settings: RunnerConfig) -> Image:
    if settings.dockerfile is None:
        source = ImageSource(reference=settings.image, timeout=BUILD_SECONDS)
    elif (file := Path(settings.dockerfile).resolve()).is_file():
        source = ImageSource(dockerfile=file, context=file.parent, timeout=BUILD_SECONDS)
    else:
        raise InputError(f"The sandbox's Dockerfile {file} does not exist. Correct its path.")
    return native_backend().build(source, logger.info)


def _keeping(tail: bytearray, most: int) -> Callable[[bytes], None]:
    def write(chunk: bytes) -> None:
        tail.extend(chunk)
        del tail[:-most]

    return write


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content
