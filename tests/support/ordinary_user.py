"""Run a program as an ordinary user, from tests that run as root, without touching the host's accounts.

The user exists only in a private mount namespace, which has its own /etc/passwd and /etc/subuid.

    user = OrdinaryUser("single")
    done = user.run([sys.executable, "-m", "runner", "doctor"])
"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from runner.common import paths
from runner.sandbox.native.launcher import linux

# With `newuidmap` and a range of ids, and without.
MODES = ("subordinate", "single")
UID, FIRST_SUBORDINATE = 54321, 1_900_000_000
PROJECT = Path(__file__).resolve().parents[2]


class OrdinaryUser:
    """Its `home` is kept between runs, and its cache starts with the stand-in base if ours has it."""

    def __init__(self, mode):
        import pytest

        from tests.support.needs import need_program

        if os.geteuid() != 0:
            pytest.skip("only root can become another user; these tests already run as an ordinary one")
        if mode == "subordinate":
            need_program("newuidmap")
        self.mode = mode
        self.home = paths.home() / f"user-{mode}"
        self.cache = self.home / "cache"
        for folder in (self.home, self.cache, self.cache / "stand-in", self.home / "tmp"):
            folder.mkdir(parents=True, exist_ok=True)
            os.chown(folder, UID, UID)
        for tar in (paths.home() / "stand-in").glob("*.tar"):
            tar.chmod(0o644)
            with suppress(FileExistsError):
                os.link(tar, self.cache / "stand-in" / tar.name)

    def new_folder(self):
        """A folder that the user can write to, which `tmp_path` is not."""
        folder = Path(tempfile.mkdtemp(dir=self.home / "tmp"))
        os.chown(folder, UID, UID)
        return folder

    def run(self, argv, *, cwd=PROJECT, env=None):
        own = {"HOME": self.home, "TMPDIR": self.home / "tmp", "USER": "tester", "LOGNAME": "tester"}
        own |= {"RUNNER_HOME": self.cache, "RUNNER_TEST_HOME": self.cache}
        becoming = [sys.executable, "-m", "tests.support.ordinary_user", self.mode, self.home, cwd]
        return subprocess.run(
            [str(word) for word in (*becoming, *argv)],
            cwd=PROJECT,
            env={**os.environ, **{name: str(value) for name, value in own.items()}, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )


def _reveal(folders):
    """Cover each closed folder on the way to these, such as /root, with an open one that holds only them."""
    handles = {folder: os.open(folder, os.O_PATH) for folder in sorted(set(folders))}
    for folder, handle in handles.items():
        for parent in reversed(folder.parents):
            if parent.exists() and parent.stat().st_uid != UID and not parent.stat().st_mode & 0o001:
                linux.mount("tmpfs", str(parent), options="mode=755")
        if not folder.exists():
            folder.mkdir(parents=True)
            linux.bind(f"/proc/self/fd/{handle}", str(folder))


def _become(mode, home, cwd, *argv):
    linux.unshare(linux.NEWNS)
    linux.make_mounts_private()
    os.umask(0o022)
    ranges = f"tester:{FIRST_SUBORDINATE}:65536\n" if mode == "subordinate" else ""
    accounts = {
        "passwd": f"root:x:0:0::/root:/bin/sh\ntester:x:{UID}:{UID}::{home}:/bin/sh\n",
        "group": f"root:x:0:\ntester:x:{UID}:\n",
        "subuid": ranges,
        "subgid": ranges,
    }
    for name, text in accounts.items():
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(text)
            file.flush()
            os.chmod(file.name, 0o644)
            linux.bind(file.name, f"/etc/{name}")
    _reveal(Path(each).resolve() for each in (sys.base_prefix, sys.prefix, PROJECT, home))
    os.setgroups([])
    os.setgid(UID)
    os.setuid(UID)
    os.chdir(cwd)
    os.execvp(argv[0], argv)


if __name__ == "__main__":
    _become(*sys.argv[1:])
