"""The storage limit. No quota is open to an ordinary user, so the sandbox's files are measured."""

import os
import threading
import time

from runner.sandbox.native.store import SandboxStore

# Measuring may take this share of the time, unless the disk is filling fast enough to matter.
_SHARE = 0.05


class StorageMeter:
    def __init__(self, store: SandboxStore, uppers: list[str], limit: int) -> None:
        self._store, self._uppers, self._limit = store, uppers, limit
        self._lock = threading.Lock()
        self._size = 0
        self._free = self._free_space()
        self._due = 0.0

    def _free_space(self) -> int:
        disk = os.statvfs(self._store.folder)
        return disk.f_bfree * disk.f_frsize

    @property
    def is_due(self) -> bool:
        """Whether `exceeded` will measure afresh."""
        return time.monotonic() >= self._due

    def exceeded(self) -> bool:
        with self._lock:
            started, free = time.monotonic(), self._free_space()
            if self.is_due or self._size + self._free - free > self._limit:
                self._size, self._free = self._store.file_worker.call("measure", self._uppers), free
                self._due = started + (time.monotonic() - started) / _SHARE
            return self._size > self._limit
