"""Stopping a program that hosts our sandbox, and seeing what it left."""

import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

from runner.common import paths
from tests.support.processes import command_lines, descendants, processes


def long_command():
    """A command that can be told from every other on this machine."""
    return f"sleep 600.{uuid.uuid4().int % 10**9}"


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def _run_folders(pids):
    """The back end's folders that these processes hold open."""
    found = set()
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").glob("*")):
        target = Path(os.path.realpath(link))
        found |= {one for one in (target, *target.parents) if one.parent.name == "runs"}
    return {folder for folder in found if folder.is_relative_to(paths.home())}


def check_nothing_is_left(argv, command, number, cwd):
    """Start `argv`, send it the signal once `command` runs in its sandbox, and wait for all to be gone."""
    wanted = command.replace(" ", "\0").encode() + b"\0"

    def restore_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        list(map(str, argv)), cwd=cwd, stdin=subprocess.DEVNULL, preexec_fn=restore_interrupts
    ) as host:
        try:
            until(lambda: wanted in command_lines() or host.poll() is not None)
            assert host.poll() is None
            family = descendants(host.pid)
            folders = _run_folders([host.pid])
            assert folders
            host.send_signal(number)
            host.wait(120)
        finally:
            host.kill()
    until(lambda: wanted not in command_lines() and not set(family) & set(processes()), 30)
    until(lambda: not any(folder.exists() for folder in folders), 30)
