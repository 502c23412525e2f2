"""Which changes could make an install do anything else."""

import pytest

from runner.grading.installs.footprint import SYSTEM, Footprint
from runner.grading.installs.probe import read_probes
from runner.records.changes import FileChange

PROBED = read_probes(
    "PROBE_FOLDER=/app\nPROBE_HOME=/root\nPATH=/opt/env/bin:/usr/bin\nPYTHONPATH=src\nPROBE_UV=1\n"
    "PIP_NO_CACHE_DIR=1\nPIP_INDEX_URL=https://example.com/app\nglobal.find-links='wheels'\n"
)
WRITES = [
    FileChange("/tmp", "modified", "folder", 0o1777),
    FileChange("/tmp/env", "added", "folder", 0o755),
    FileChange("/root/.bashrc", "modified", "file"),
]
FOOTPRINT = Footprint([*SYSTEM, *PROBED.reads], list(PROBED.import_folders), WRITES)


def added(path, kind="file"):
    return FileChange(path, "added", kind, 0o755)


@pytest.mark.parametrize(
    "change",
    [
        added("/usr/local/lib/python3.11/site-packages/pytest/__init__.py"),
        added("/usr/local/bin/pip"),
        added("/etc/apt/sources.list.d/mine.list"),
        added("/root/.config/pip/pip.conf"),
        added("/root/.cache/uv/archive-v0/a.py"),
        added("/root/.config", "link"),
        added("/root/.bashrc"),
        added("/opt/env/lib/python3.11/site-packages/a.pth"),
        added("/opt/env/pyvenv.cfg"),
        added("/app/.venv", "folder"),
        added("/app/pyproject.toml"),
        added("/app/pip/__init__.py"),
        added("/app/src/json.py"),
        added("/app/mine.egg-info/PKG-INFO"),
        added("/app/wheels/a-9-py3-none-any.whl"),
        added("/tmp/env", "folder"),
        added("/tmp/env/anything"),
        added("/usr/lib/python3.11/__pycache__", "link"),
        FileChange("/app", "deleted"),
        FileChange("/opt", "deleted"),
        FileChange("/tmp", "modified", "folder", 0o700),
        FileChange("/usr/lib", "modified", "folder", 0o700),
    ],
    ids=lambda change: change.path,
)
def test_a_change_to_what_the_installs_read_or_write_conflicts(change):
    assert FOOTPRINT.first_conflict([change]) == change.path


def test_ordinary_work_does_not():
    files = ["/app/main.py", "/app/src/shop/json.py", "/app/json/a.txt", "/tmp/x", "/root/.bash_history"]
    changes = [*map(added, files), added("/usr/lib/python3.11/__pycache__/os.cpython-311.pyc"), WRITES[0]]
    changes += [
        FileChange("/root", "modified", "folder", 0o700),
        FileChange("/usr", "modified", "folder", 0o755),
    ]
    assert FOOTPRINT.first_conflict(changes) is None


@pytest.mark.parametrize("name", ["PIP_CONSTRAINT", "UV_OVERRIDE", "BASH_ENV", "global.extra-index-url"])
def test_a_setting_that_leads_to_further_files_is_unsafe(name):
    assert (PROBED.unsafe, read_probes(f"{name}=/opt/x\n").unsafe) == ("", name)
