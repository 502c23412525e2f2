"""A task under review, with its files read once for all the checks."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from runner.authoring.review.findings import Finding
from runner.bundle.contents import NOT_THE_TASK, list_files, walk
from runner.bundle.dockerfile import Dockerfile, Instruction, read_dockerfile
from runner.bundle.task import Environment, Task
from runner.bundle.toml_lines import toml_line
from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import decode
from runner.common.shell_syntax import ShellCommand, commands
from runner.common.strict import KeyPath
from runner.common.yaml_files import yaml_line

_CODE = (".sh", ".bash", ".py", ".js", ".mjs", ".ts", ".rb", ".pl", ".r", ".go", ".rs", ".bat")


@dataclass
class TextFile:
    path: Path
    text: str

    @property
    def is_shell(self) -> bool:
        return self.path.suffix in (".sh", ".bash")

    @property
    def is_code(self) -> bool:
        return self.path.suffix.lower() in _CODE

    @cached_property
    def commands(self) -> list[ShellCommand]:
        return commands(self.text) if self.is_shell else []

    @cached_property
    def code(self) -> str:
        """The text with its comment lines blanked."""
        return re.sub(r"(?m)^[ \t]*(#|//).*", "", self.text)


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def commands_of(instruction: Instruction) -> list[ShellCommand]:
    """What a RUN runs. Any other instruction has no commands."""
    if instruction.keyword != "RUN":
        return []
    return commands(" ".join(instruction.json) if instruction.json else instruction.script)


def read_text_file(path: Path) -> TextFile | None:
    """Read a text file. None for one that is too big, unreadable or not text."""
    try:
        if not path.is_file() or path.stat().st_size > limits.FILE_BYTES.value:
            return None
        return TextFile(path, decode(path.read_bytes(), path))
    except (OSError, InputError):
        return None


class Subject:
    def __init__(self, task: Task, shared: dict[Path, list[TextFile]]) -> None:
        """`shared` keeps the files of `uses` folders from one task to the next."""
        self.task = task
        self._shared = shared
        self._sources: dict[Path, TextFile | None] = {}
        self._folders: dict[Path, list[TextFile]] = {}

    def source(self, path: Path) -> TextFile | None:
        if path not in self._sources:
            self._sources[path] = read_text_file(path)
        return self._sources[path]

    def text(self, path: Path) -> str:
        source = self.source(path)
        return source.text if source else ""

    def sources_in(self, folders: Iterable[Path | None]) -> list[TextFile]:
        """The text files that these folders send to a sandbox."""
        wanted = dict.fromkeys(filter(None, folders))
        for folder in wanted.keys() - self._folders.keys():
            self._folders[folder] = list(filter(None, map(self.source, list_files(folder).values())))
        return [source for folder in wanted for source in self._folders[folder]]

    @cached_property
    def everything(self) -> list[TextFile]:
        files = [entry for _, entry in walk(self.task.path, NOT_THE_TASK) if not entry.is_symlink()]
        return list(filter(None, (self.source(Path(entry.path)) for entry in files)))

    @cached_property
    def tests(self) -> list[TextFile]:
        return self.sources_in(folder for step in self.task.steps for folder in step.tests)

    @cached_property
    def solutions(self) -> list[TextFile]:
        return self.sources_in(step.solution for step in self.task.steps)

    @cached_property
    def traps(self) -> list[TextFile]:
        return self.sources_in(self.task.traps.values())

    @cached_property
    def setups(self) -> list[TextFile]:
        return list(filter(None, (self.source(step.setup) for step in self.task.steps if step.setup)))

    @property
    def libraries(self) -> list[TextFile]:
        for folder in self.task.uses.values():
            if folder not in self._shared:
                self._shared[folder] = self.sources_in([folder])
        return [source for folder in self.task.uses.values() for source in self._shared[folder]]

    @cached_property
    def image_code(self) -> list[TextFile]:
        folder = f"{self.task.path / 'environment'}{os.sep}"
        return [each for each in self.everything if str(each.path).startswith(folder) and each.is_code]

    @cached_property
    def environments(self) -> list[Environment]:
        """The agent's, then those of separate verifiers."""
        found = [self.task.environment]
        for verifier in (step.verifier for step in self.task.steps if step.verifier.mode == "separate"):
            if verifier.separate.environment not in found:
                found.append(verifier.separate.environment)
        return found

    @cached_property
    def dockerfiles(self) -> dict[Path, Dockerfile]:
        """The Dockerfiles that parse. The loader reports the others."""
        parsed = {}
        for path in filter(None, (environment.dockerfile for environment in self.environments)):
            try:
                parsed[path] = read_dockerfile(path)
            except InputError:
                continue
        return parsed

    @property
    def agent_dockerfile(self) -> Dockerfile | None:
        path = self.task.environment.dockerfile
        return self.dockerfiles.get(path) if path else None

    def name_of(self, path: Path) -> str:
        return os.path.relpath(path, self.task.path).replace(os.sep, "/")

    def finding(self, id: str, file: Path, line: int | None, message: str, fix: str) -> Finding:
        return Finding(id, self.name_of(file), line or 1, message, fix)

    def in_config(self, id: str, key: KeyPath, message: str, fix: str) -> Finding:
        file = self.task.path / "task.toml"
        return self.finding(id, file, toml_line(self.text(file), key), message, fix)

    def in_record(self, id: str, key: KeyPath, message: str, fix: str) -> Finding:
        file = self.task.path / "record.yaml"
        return self.finding(id, file, yaml_line(self.text(file), key), message, fix)
