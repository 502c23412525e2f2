"""Asking a fill's shell where its installers, their settings and their Python are."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from runner.grading.installs.opening import Statement

PROBE_FILE = "/logs/verifier/probe"
_PYTHON_PATH = (
    "import sys; print('PROBE_PYTHON=' + ':'.join([sys.executable, *filter(None, sys.path)]))"
    "; print('PROBE_PREFIX=' + sys.prefix)"
)
# uv has no command that lists its settings, so a file that has any counts as unsafe.
_UV_SETTINGS = r"""for file in /etc/uv/uv.toml "${XDG_CONFIG_HOME:-$HOME/.config}/uv/uv.toml"; do
    [ -e "$file" ] && echo "PROBE_UNSAFE=$file"
done
folder=$(pwd -P)/.
while [ -n "$folder" ]; do
    folder=${folder%/*}
    [ -e "$folder/uv.toml" ] && echo "PROBE_UNSAFE=$folder/uv.toml"
    grep -qs '^\[*tool\.uv' "$folder/pyproject.toml" && echo "PROBE_UNSAFE=$folder/pyproject.toml"
done"""
_IN_HOME = (
    *(".local", ".cargo", ".pip", ".netrc", ".curlrc", ".pydistutils.cfg"),
    *(f"{folder}/{tool}" for folder in (".config", ".cache") for tool in ("pip", "uv")),
)
# Beside a folder of programs.
_IN_PREFIX = ("lib", "lib64", "pyvenv.cfg", "pip.conf", "conda-meta")
# In the working directory or above it.
_UV_PROJECT = (".venv", "uv.toml", "pyproject.toml")
# Variables, and what `pip config list` prints.
_SETTING = re.compile(
    r"(PIP|UV|LD|APT|XDG|SSL|CURL|REQUESTS)_.*|PYTHON.*|VIRTUAL_ENV|CONDA_PREFIX|NETRC|BASH_ENV|\w+\.[\w-]+"
)
# Settings that lead on to further files or servers, which could be anybody's.
_UNSAFE = re.compile(r"(?i).*(constraint|requirement|editable|override|extra.index|env.file|bash_env).*")
_NAMES_A_PATH = re.compile(r"(?i).*(links|(?<!no.cache.)dir|target|prefix|root|file|path|project|home|base)")


def probe_of(statement: Statement) -> str:
    """Shell commands that describe the surroundings of a statement, to be run just before it."""
    program = shlex.quote(statement.program)
    lines = [
        'echo "PROBE_FOLDER=$(pwd -P)"',
        'echo "PROBE_HOME=$HOME"',
        'echo "PATH=$PATH"',
        *(f"echo {shlex.quote(f'PROBE_READS={path}')}" for path in statement.paths),
    ]
    if statement.tool:
        runs_python = "python" in posixpath.basename(statement.program)
        python = program if runs_python else "python3"
        lines += [
            "env",
            f'echo "PROBE_PROGRAM=$(command -v {program}):$(readlink -f "$(command -v {program})")"',
            f"{python} -B -c {shlex.quote(_PYTHON_PATH)}",
        ]
    if statement.tool == "pip":
        lines.append(f"{program}{' -m pip' if runs_python else ''} config list")
    if statement.tool == "uv":
        lines += ["echo PROBE_UV=1", _UV_SETTINGS]
    return f"( set +eux; {'; '.join(lines)}; : ) >> {PROBE_FILE} 2> /dev/null"


@dataclass
class Probed:
    """What the probes showed. The first two fields are those of a `Footprint`."""

    reads: set[str] = field(default_factory=set)
    import_folders: set[str] = field(default_factory=set)
    # A setting under which nobody can say what the installs read.
    unsafe: str = ""
    # The shell's working directory at the last probe.
    _folder: str = "/"

    def add(self, name: str, value: str) -> None:
        paths = list(map(self._absolute, value.split(":")))
        if name == "PROBE_FOLDER":
            self._folder = value
            self.import_folders.add(value)
        elif name == "PROBE_HOME":
            self._add_reads([value], _IN_HOME)
        elif name == "PROBE_READS":
            self.reads.add(self._absolute(value))
        elif name == "PROBE_PREFIX":
            self._add_reads([value], _IN_PREFIX)
        elif name in ("PATH", "PROBE_PROGRAM"):
            programs = [posixpath.dirname(one) for one in paths if one != self._folder]
            self._add_reads(paths if name == "PATH" else programs, [".", *(f"../{x}" for x in _IN_PREFIX)])
        elif name == "PROBE_PYTHON":
            libraries = [paths[0], *(path for path in paths if re.search(r"/lib\w*/|-packages", path))]
            self.reads.update(libraries)
            self.import_folders.update(set(paths) - set(libraries))
        elif name == "PYTHONPATH":
            self.import_folders.update(paths)
        elif name == "PROBE_UV":
            self._add_reads([f".{'/..' * up}" for up in range(self._folder.count("/") + 1)], _UV_PROJECT)
        elif name == "PROBE_UNSAFE":
            self.unsafe = value
        elif _SETTING.fullmatch(name) and (value := value.strip("'")):
            self.unsafe = name if _UNSAFE.fullmatch(name) else self.unsafe
            words = re.split(r"[\s:,]+|\\n", re.sub(r"https?://\S+|file:", "", value))
            is_path = _NAMES_A_PATH.fullmatch(name)
            self.reads.update(self._absolute(word) for word in words if "/" in word or (word and is_path))

    def _add_reads(self, folders: Sequence[str], names: Sequence[str]) -> None:
        self.reads.update(self._absolute(f"{folder}/{name}") for folder in folders for name in names)

    def _absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self._folder, path)).lstrip("/")


def read_probes(text: str) -> Probed:
    probed = Probed()
    for name, _, value in (line.partition("=") for line in text.splitlines()):
        probed.add(name, value)
    return probed
