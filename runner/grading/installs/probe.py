"""Asking a fill's shell where its installers, their settings and their Python are."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field

from runner.grading.installs.opening import Statement

PROBE_FILE = "/logs/verifier/probe"
_PYTHON_PATH = (
    "import sys; print('PROBE_PYTHON=' + ':'.join([sys.executable, *filter(None, sys.path)]))"
    "; print('PROBE_PREFIX=' + sys.prefix)"
)
_UV_SETTINGS = (
    'd=$PWD; while [ -n "$d" ]; do grep -qs "^\\[*tool\\.uv" "$d/pyproject.toml" && echo "PROBE_UNSAFE=$d/'
    'pyproject.toml"; set -- "$@" "$d"; d=${d%/*}; done; for d in "$@" /etc/uv "${XDG_CONFIG_HOME:-$HOME/.config}'
    '/uv"; do [ -e "$d/uv.toml" ] && echo "PROBE_UNSAFE=$d/uv.toml"; done'
)
_IN_HOME = (".local", ".cargo", ".pip", ".netrc", ".curlrc", ".pydistutils.cfg")
_IN_HOME += tuple(f"{folder}/{tool}" for folder in (".config", ".cache") for tool in ("pip", "uv"))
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


@dataclass
class Probed:
    reads: set[str] = field(default_factory=set)
    import_folders: set[str] = field(default_factory=set)
    # A setting under which nobody can say what the installs read.
    unsafe: str = ""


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


def read_probes(text: str) -> Probed:
    found, folder = Probed(), "/"

    def absolute(path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")

    for name, _, value in (line.partition("=") for line in text.splitlines()):
        paths = list(map(absolute, value.split(":")))
        if name == "PROBE_FOLDER":
            folder = value
            found.import_folders.add(folder)
        elif name in ("PROBE_HOME", "HOME"):
            found.reads.update(absolute(f"{value}/{one}") for one in _IN_HOME)
        elif name == "PROBE_READS":
            found.reads.add(absolute(value))
        elif name == "PROBE_PREFIX":
            found.reads.update(absolute(f"{value}/{one}") for one in _IN_PREFIX)
        elif name in ("PATH", "PROBE_PROGRAM"):
            folders = paths if name == "PATH" else [posixpath.dirname(one) for one in paths if one != folder]
            found.reads.update(folders)
            found.reads.update(absolute(f"{path}/../{one}") for path in folders for one in _IN_PREFIX)
        elif name == "PROBE_PYTHON":
            libraries = [paths[0], *(path for path in paths if re.search(r"/lib\w*/|-packages", path))]
            found.reads.update(libraries)
            found.import_folders.update(set(paths) - set(libraries))
        elif name == "PYTHONPATH":
            found.import_folders.update(paths)
        elif name == "PROBE_UV":
            ups = range(folder.count("/") + 1)
            found.reads.update(absolute("../" * up + one) for up in ups for one in _UV_PROJECT)
        elif name == "PROBE_UNSAFE":
            found.unsafe = value
        elif _SETTING.fullmatch(name) and (value := value.strip("'")):
            found.unsafe = name if _UNSAFE.fullmatch(name) else found.unsafe
            words = re.split(r"[\s:,]+|\\n", re.sub(r"https?://\S+|file:", "", value))
            is_path = _NAMES_A_PATH.fullmatch(name)
            found.reads.update(absolute(word) for word in words if "/" in word or (word and is_path))
    return found
