"""Harbor's `BaseEnvironment` over a sandbox of ours. It behaves as Harbor's Docker environment does."""

import errno
import posixpath
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from harbor.environments.base import BaseEnvironment, ExecResult

from runner.agents.shell import HeadAndTail
from runner.common import limits
from runner.environment.fetch import CopyLimit, fetch
from runner.integrations.hosted import off_the_loop
from runner.sandbox.archive import Member, host_file, host_tree
from runner.sandbox.protocol import Command, Container, Exit, Sandbox

T = TypeVar("T")
User = str | int | None
MOST_OUTPUT = 64 * limits.MIB
MOST_LINKS = 8


class SandboxEnvironment(BaseEnvironment):
    """Commands and files. A subclass says where the sandbox comes from."""

    @property
    @abstractmethod
    def sandbox(self) -> Sandbox: ...

    @abstractmethod
    def network_env(self) -> Mapping[str, str]:
        """The proxy settings that a command needs now."""

    def run_command(self, container: Container, command: Command) -> Exit:
        return container.run(command)

    def put(self, files: Sequence[Member]) -> None:
        self.sandbox.put(files)

    async def call(self, work: Callable[[], T]) -> T:
        """Do anything that uses the sandbox."""
        return await off_the_loop(work)

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: User = None,
    ) -> ExecResult:
        variables = {**self.network_env(), **(self._merge_env(env) or {})}
        argv = ["bash", "-c", command]
        return await self._exec(None, argv, cwd, variables, timeout_sec, self._resolve_user(user))

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: User = None,
    ) -> ExecResult:
        if self.is_main_service(service):
            return await self.exec(command, cwd, env, timeout_sec, user)
        return await self._exec(service, ["sh", "-c", command], cwd, env or {}, timeout_sec, user)

    async def _exec(
        self,
        service: str | None,
        argv: Sequence[str],
        cwd: str | None,
        env: Mapping[str, str],
        timeout: float | None,
        user: User,
    ) -> ExecResult:
        output, name = HeadAndTail(MOST_OUTPUT), None if user is None else str(user)
        command = Command(argv, cwd, name, env, timeout=timeout or None, output=output.write, by_agent=True)
        ended = await self.call(lambda: self.run_command(self._container(service), command))
        text = output.text()
        if text and (callback := self._output_callback()):
            await callback(text, "stdout")
        if ended.timed_out:
            raise RuntimeError(f"Command timed out after {timeout} seconds")
        return ExecResult(stdout=text or None, return_code=ended.code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        source = Path(source_path)
        if target_path.endswith("/") or await self.is_dir(target_path, user="0"):
            target_path = posixpath.join(target_path, source.name)
        await self.call(lambda: self.put([host_file(source, target_path)]))

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        if files := list(host_tree(Path(source_dir), target_dir)):
            await self.call(lambda: self.put(files))
        else:
            await self._exec(None, ["mkdir", "-p", "--", target_dir], "/", {}, None, 0)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        target = Path(target_path)
        if target.is_dir():
            target /= posixpath.basename(source_path)
        await self.call(lambda: _download(self._container(service), source_path, target))

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        await self.call(lambda: _download(self._container(service), source_dir, Path(target_dir)))

    def _container(self, service: str | None) -> Container:
        if service is None or self.is_main_service(service):
            return self.sandbox
        if service not in self.sandbox.services:
            raise RuntimeError(f"The task has no compose service {service!r}.")
        return self.sandbox.services[service]


def _download(container: Container, path: str, target: Path) -> None:
    """Copy a file or a folder's contents over what the host has. A link is followed only at `path` itself."""
    replaced: set[str] = set()

    def place(name: str) -> Path:
        file = target / name
        if name not in replaced and (file.is_symlink() or file.is_file()):
            file.unlink()
        replaced.add(name)
        return file

    for _ in range(MOST_LINKS):
        fetched = fetch(container, path, place, CopyLimit())
        if "" not in fetched.links:
            break
        path = posixpath.join(posixpath.dirname(path.rstrip("/")), fetched.links[""])
    if fetched.kind not in ("file", "directory"):
        raise FileNotFoundError(errno.ENOENT, "No such file or folder in the sandbox", path)
