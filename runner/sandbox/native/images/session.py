"""What all parts of one build share: its deadline, its progress, and the making of cached layers."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Literal

from runner.common.cancel import Cancel
from runner.common.locks import exclusive
from runner.sandbox.native.images.store import ImageStore, StoredImage
from runner.sandbox.native.runtime import NativeSandbox
from runner.sandbox.protocol import BuildTimeout, Progress, SandboxSpec


class BuildSession:
    def __init__(self, store: ImageStore, progress: Progress, cancel: Cancel, timeout: float) -> None:
        self.store = store
        self.runtime = store.runtime
        self.progress = progress
        self.cancel = cancel
        self.timeout = timeout
        self._deadline = time.monotonic() + timeout

    @property
    def remaining(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def timeout_error(self) -> BuildTimeout:
        return BuildTimeout(f"the build passed its limit of {self.timeout:g} seconds.")

    def check(self) -> None:
        self.cancel.check()
        if self.remaining <= 0:
            raise self.timeout_error

    @contextmanager
    def deadline_paused(self) -> Iterator[None]:
        remaining, self._deadline = self.remaining, math.inf
        try:
            yield
        finally:
            self._deadline = time.monotonic() + remaining

    def temporary_file(self) -> IO[bytes]:
        """A nameless file beside the images, since /tmp may be small."""
        return tempfile.TemporaryFile(dir=self.store.folder)

    def copy_stream(self, source: IO[bytes], target: IO[bytes]) -> None:
        while chunk := source.read(1 << 20):
            self.check()
            target.write(chunk)

    def ensure_layer(self, name: str, title: str, make: Callable[[], object]) -> None:
        """Call `make` unless the layer is cached, or someone else is making it."""
        if self.runtime.has_layer(name):
            return
        self.check()
        self.progress(title)
        with exclusive(name, self.check):
            if not self.runtime.has_layer(name):
                make()

    @contextmanager
    def sandbox(
        self,
        image: StoredImage,
        network: Literal["none", "host"] = "none",
        build_files: Mapping[str, bytes] | None = None,
    ) -> Iterator[NativeSandbox]:
        """A sandbox whose changes are lost unless they are committed."""
        spec = SandboxSpec(replace(image, user="").public, network)
        sandbox = self.runtime.start(image.layers, spec, build_files=build_files)
        try:
            with self.cancel.calling(sandbox.end):
                yield sandbox
        finally:
            sandbox.end()
