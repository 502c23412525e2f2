"""The cache of layers, which many runners share. A layer appears whole or not at all, and never changes.

When the store is not in RUNNER_HOME, each layer is also kept there as a tar, which any file system can
hold. A machine unpacks it into its own store on first use.
"""

import os
import re
import tarfile
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from runner.common import locks
from runner.common.errors import MachineError
from runner.sandbox.native.archives import layer_blocks, tar_items
from runner.sandbox.native.launcher.wire import LauncherError
from runner.sandbox.native.store import SandboxStore, home_place, store_folder, translated
from runner.sandbox.overlay import FOLDER, closing
from runner.sandbox.protocol import BuildError, SandboxError

_NAME = re.compile(r"[A-Za-z0-9][\w.:-]{0,200}", re.ASCII)


def _path(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot name a layer")
    return f"layers/{name}"


class Layers:
    def __init__(self, store: SandboxStore) -> None:
        self._store = store
        self._keeps_tars = store.place != home_place()
        self._tars = store_folder(home_place(), store.ids) / "tars"
        self._lock = threading.Lock()
        self._unpacking = threading.Lock()
        # For each layer in use: a descriptor with a shared lock, which forbids removal, and a count.
        self._held: dict[str, tuple[int, int]] = {}

    def _tar(self, name: str) -> Path:
        return self._tars / f"{name}.tar"

    def _folder(self, name: str) -> str:
        return f"{self._store.folder}/{_path(name)}"

    def _unpacked(self, name: str) -> bool:
        return os.path.isdir(self._folder(name))

    def has(self, name: str) -> bool:
        return self._unpacked(name) or os.path.isfile(self._tar(name))

    def names(self) -> list[str]:
        tars = (tar.stem for tar in self._tars.glob("*.tar"))
        return sorted({*os.listdir(self._store.folder / "layers"), *tars})

    def size(self, name: str) -> int:
        if not self._unpacked(name):
            return self._tar(name).stat().st_size if self.has(name) else 0
        with translated(f"measure the layer {name}"):
            return int(self._store.file_worker.call("measure", [_path(name)]))

    def add(self, name: str, archive: IO[bytes]) -> None:
        _path(name)
        self.publish(self._unpack(name, archive), name)

    def _unpack(self, name: str, archive: IO[bytes]) -> str:
        draft = self._store.new_path()
        with translated(f"store the layer {name}"):
            try:
                self._store.file_worker.call("unpack", draft, items=tar_items(archive, layer=True))
            except (tarfile.TarError, LauncherError) as error:
                raise BuildError(f"The layer {name} cannot be unpacked: {error}.") from None
        return draft

    def publish(self, draft: str, name: str) -> None:
        with translated(f"store the layer {name}"):
            if self._keeps_tars and not os.path.isfile(self._tar(name)):
                self._save_tar(draft, name)
            self._store.file_worker.call("publish", draft, _path(name))

    def _save_tar(self, draft: str, name: str) -> None:
        try:
            self._tars.mkdir(parents=True, exist_ok=True)
            with (
                tempfile.TemporaryDirectory(prefix=".draft-", dir=self._tars) as folder,
                open(f"{folder}/layer", "wb") as file,
            ):
                file.writelines(layer_blocks(self._store.file_worker.stream("pack", draft)))
                file.flush()
                os.fsync(file.fileno())
                os.replace(file.name, self._tar(name))
        except OSError as error:
            raise MachineError(
                f"Cannot save a layer in {self._tars}: {error.strerror}. Free some space or set RUNNER_HOME."
            ) from None

    def remove(self, name: str) -> None:
        if self._unpacked(name):
            doomed = self._store.new_path()
            with (
                translated(f"remove the layer {name}"),
                closing(os.open(self._folder(name), FOLDER)) as fd,
            ):
                if not locks.try_lock(fd):
                    raise LayerInUse(f"A running sandbox uses the layer {name}. Try again later.")
                self._store.file_worker.call("move", _path(name), doomed)
                self._store.file_worker.call("remove", doomed)
        self._tar(name).unlink(missing_ok=True)

    def hold(self, names: Sequence[str]) -> None:
        """Make these layers ready to mount, and keep anyone from removing them until `release`."""
        for count, name in enumerate(names):
            try:
                self._fetch(name)
                with self._lock:
                    fd, users = self._held.get(name) or (self._share(name), 0)
                    self._held[name] = fd, users + 1
            except BaseException:
                self.release(names[:count])
                raise

    def _fetch(self, name: str) -> None:
        if name not in self._held and not self._unpacked(name) and self.has(name):
            with self._unpacking, self._tar(name).open("rb") as archive:
                if not self._unpacked(name):
                    self.add(name, archive)

    def _share(self, name: str) -> int:
        missing = SandboxError(f"The layer {name} was removed from the cache. Run again to rebuild it.")
        try:
            fd = os.open(self._folder(name), FOLDER)
        except FileNotFoundError:
            raise missing from None
        locks.share(fd)
        if not self._unpacked(name):
            os.close(fd)
            raise missing
        return fd

    def release(self, names: Sequence[str]) -> None:
        with self._lock:
            for name in names:
                fd, users = self._held.pop(name)
                if users > 1:
                    self._held[name] = fd, users - 1
                else:
                    os.close(fd)


class LayerInUse(SandboxError):
    """The layer was not removed."""
