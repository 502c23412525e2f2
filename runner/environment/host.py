"""This machine as the trials of one process share it."""

import os
import threading
from pathlib import Path
from typing import Self

from runner.environment.disk import DiskWatch
from runner.environment.images import Images
from runner.environment.seed_cache import SeedCache
from runner.environment.settings import TrialSettings
from runner.sandbox.backends import open_backend
from runner.sandbox.protocol import Backend, Progress


class Host:
    """A back end with its caches. Leaving the `with` block closes the back end."""

    def __init__(self, backend: Backend, progress: Progress = lambda line: None) -> None:
        self.backend = backend
        self.progress = progress
        self.disk = DiskWatch(backend.abilities.disk)
        self.images = Images(backend, progress, self.disk)
        self.seeds = SeedCache()
        # Where trials put temporary files. None is the system's folder for them.
        self.scratch: Path | None = None
        # Many trials may wait on a model at once, but starting them all together would swamp an engine.
        self.starting = threading.Semaphore(max(4, 2 * (os.cpu_count() or 1)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.backend.close()


def open_host(backend: str | None, settings: TrialSettings, progress: Progress = lambda line: None) -> Host:
    return Host(open_backend(backend, settings.backend_options()), progress)
