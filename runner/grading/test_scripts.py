"""What can be read from the text of a step's tests, without running them."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from runner.bundle.contents import list_files
from runner.bundle.task import Step, Task
from runner.common.limits import MIB

MOST_BYTES = 8 * MIB
# Programs that tests use to install and to run, and that no task asks an agent to write.
TOOLS = frozenset([
    "apk", "apt", "apt-get", "bash", "bun", "cargo", "conda", "curl", "deno", "go", "jest", "mocha", "node",
    "nox", "npm", "npx", "pip", "pip3", "pipx", "pnpm", "poetry", "py.test", "pytest", "python", "python3",
    "sh", "tox", "uv", "uvx", "vitest", "wget", "yarn",
])  # fmt: skip
_IMPORT = re.compile(
    r"""(?:^|[;"'])[ \t]*(?:from (\w+)|import ([\w., ]+))|python[\d.]* .{0,100}?-m\s*(\w+)""", re.M
)
_INSTALL = re.compile(r"\b(?:(?:pip3?|uv|apt|apk|npm|conda)\b.{0,200}\b(?:install|add)|uvx|npx)\b(.*)")
_TEST_RUNNER = re.compile(r"\b(pytest|unittest|jest|vitest|mocha|ctest|(go|cargo|npm) test|node --test)\b")


def is_tool(program: str) -> bool:
    return program in TOOLS or program.startswith("python")


@dataclass(frozen=True)
class TestScripts:
    text: str

    @functools.cached_property
    def words(self) -> frozenset[str]:
        """Each name and path in them, and each part of those."""
        paths = {word.rstrip("./-") for word in set(re.findall(r"[\w./-]+", self.text))}
        return frozenset(paths.union(*(path.split("/") for path in paths)) - {""})

    @functools.cached_property
    def imports(self) -> frozenset[str]:
        """The top-level Python modules that they import or run."""
        lists = [next(filter(None, groups)) for groups in _IMPORT.findall(self.text)]
        names = (re.split(r"[. ]", name.strip())[0] for one in lists for name in one.split(","))
        return frozenset(filter(None, names))

    @functools.cached_property
    def _install_arguments(self) -> str:
        return " ".join(_INSTALL.findall(self.text.replace("\\\n", " ")))

    @functools.cached_property
    def installs(self) -> frozenset[str]:
        """The words of their install commands, which include the packages' names."""
        return frozenset(re.findall(r"(?<![\w/.-])[a-z][\w-]*", self._install_arguments.lower()))

    @functools.cached_property
    def download(self) -> bool:
        return bool(self._install_arguments or re.search(r"\b(curl|wget)\b.{0,200}https://", self.text))

    @functools.cached_property
    def hide_installs(self) -> bool:
        """Whether an installer's errors may be thrown away."""
        return "/dev/null" in self._install_arguments

    @functools.cached_property
    def use_a_test_runner(self) -> bool:
        return bool(_TEST_RUNNER.search(self.text))


def scripts_of(task: Task, step: Step) -> TestScripts:
    libraries = [folder for name, folder in task.uses.items() if name not in task.oracle_uses]
    return _read((*step.tests, *libraries), task.digest)


@functools.lru_cache(256)
def _read(folders: tuple[Path, ...], digest: str) -> TestScripts:
    """`digest` is there to end the caching when the task is edited."""
    files = [file for folder in folders for file in list_files(folder).values() if file.is_file()]
    texts, room = [], MOST_BYTES
    for file in sorted(files, key=lambda file: file.suffix not in (".sh", ".py")):
        if (size := file.stat().st_size) <= min(room, MIB):
            texts.append(file.read_bytes().decode(errors="replace"))
            room -= size
    return TestScripts("\n".join(texts))
