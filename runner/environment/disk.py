"""Noticing that the disk under the sandboxes was full, even if it has room again.

A write that fails inside a sandbox looks from outside like an agent's or a test's own mistake.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.common.errors import MachineError
from runner.common.limits import MIB
from runner.sandbox.protocol import StoragePassed

POLL_SECONDS = 0.1
# File systems begin to refuse writes a little before they report no room at all.
FULL_BYTES = 4 * MIB


class DiskWatch:
    """One thread serves all trials, and runs only while there are any."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._watchers = self._times_full = 0
        self._polling = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """If the disk was full inside the block, MachineError takes the place of whatever that came to."""
        with self._lock:
            before = self._times_full
            if self._folder and not self._polling:
                threading.Thread(target=self._poll, args=(self._folder,), name="disk", daemon=True).start()
                self._polling = True
            self._watchers += 1
        try:
            yield
        except StoragePassed:  # Or an agent could escape its zero by writing still more.
            raise
        except Exception:
            self._check(before)
            raise
        else:
            self._check(before)
        finally:
            with self._lock:
                self._watchers -= 1

    def _check(self, before: int) -> None:
        if self._times_full > before or (self._folder and _is_full(self._folder)):
            raise MachineError(
                f"The disk that holds {self._folder} was full during the trial, so writes may have failed. "
                "Make room (`runner image prune` may help), or run fewer trials at once."
            )

    def _poll(self, folder: Path) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            full = _is_full(folder)
            with self._lock:
                self._times_full += full
                if not self._watchers:
                    self._polling = False
                    return


def _is_full(folder: Path) -> bool:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    # One that reports no blocks, or no inodes, has no such limit.
    no_room = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < FULL_BYTES
    return no_room or (disk.f_files > 0 and disk.f_favail == 0)
