"""The native back end's entry in the table of back ends. The rest can be imported only on Linux."""

import functools
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from runner.sandbox.plugin import Diagnosis, ListedImage, Plugin, Pruned
from runner.sandbox.protocol import BackendOptions, Progress

if TYPE_CHECKING:
    from runner.sandbox.native.backend import NativeBackend


class NativePlugin(Plugin):
    title = "The native back end"

    def is_usable(self) -> bool:
        return sys.platform == "linux"

    def open(self, options: BackendOptions) -> "NativeBackend":
        from runner.sandbox.native.backend import NativeBackend

        return NativeBackend(options)

    def diagnose(self) -> list[Diagnosis]:
        if not self.is_usable():
            return [Diagnosis("sandboxes", False, "The native back end needs Linux.", alternative="docker")]
        from runner.sandbox.native.doctor import examine

        return examine()

    def remove_leftovers(self, *, dry_run: bool) -> list[str]:
        if not self.is_usable():
            return []
        from runner.sandbox.native.leftovers import clean

        return clean(dry_run)

    def list_images(self) -> list[ListedImage]:
        with closing(self.open(BackendOptions())) as backend:
            size = functools.cache(backend.runtime.layer_size)
            return [
                ListedImage(each.name, each.image.id, sum(map(size, set(each.image.layers))))
                for each in backend.store.listing()
            ]

    def load_images(self, path: Path, progress: Progress) -> list[str]:
        with closing(self.open(BackendOptions())) as backend:
            return backend.load(path, progress)

    def prune_images(self, *, bases_too: bool) -> Pruned:
        with closing(self.open(BackendOptions())) as backend:
            return Pruned(freed_bytes=backend.store.prune(everything=bases_too))
