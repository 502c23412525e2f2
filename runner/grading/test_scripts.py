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
TOOLS = frozenset(
    [
        "apk",
        "apt",
        "apt-get",
        "bash",
        "bun",
        "cargo",
        "conda",
        "curl",
        "deno",
        "go",
        "jest",
        "mocha",
        "node",
        "nox",
        "npm",
        "npx",
        "pip",
        "pip3",
        "pipx",
        "pnpm",
        "poetry",
        "py.test",
        "pytest",
        "python",
        "python3",
        "sh",
        "tox",
        "uv",
        "uvx",
        "vitest",
        "wget",
        "yarn",
    ]
)
_IMPORT = re.compile(
    r"""(?:^|[;"'])[ \t]*(?:from (\w+)|import ([\w., ]+))|python[\d.]* .*?-m\s*(\w+)""", re.M
)
_INSTALL = re.compile(r"\b(?:(?:pip3?|uv|apt|apt-get|apk|npm|conda)\b.*\b(?:install|add)|uvx|npx)\b(.*)")
_TEST_RUNNER = re.compile(r"\b(pytest|unittest|jest|vitest|mocha|ctest|(go|cargo|npm) test|node --test)\b")


@dataclass(frozen=True)
class TestScripts:
    text: str

    @functools.cached_property
    def words(self) -> frozenset[str]:
        """Each name and path in them, and each part of those."""
        return frozenset([*re.findall(r"[\w./-]*\w", self.text), *re.findall(r"[\w.-]*\w", self.text)])

    @functools.cached_property
    def imports(self) -> frozenset[str]:
        """The top-level Python modules that they import or run."""
        lists = [next(filter(None, groups)) for groups in _IMPORT.findall(self.text)]
        return frozenset(re.split(r"[. ]", name.strip())[0] for one in lists for name in one.split(","))

    @functools.cached_property
    def installs(self) -> frozenset[str]:
        """The words of their install commands, which include the packages' names."""
        arguments = " ".join(_INSTALL.findall(self.text.replace("\\\n", " ")))
        return frozenset(word.lower() for word in re.findall(r"(?<![\w/.-])[A-Za-z][\w-]*", arguments))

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
