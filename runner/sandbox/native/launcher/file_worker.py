"""Work on the store, whose files belong to ids that the runner itself may be unable to read or delete.

Paths are relative to the store.
"""

import _thread
import errno
import itertools
import os
import stat
from _queue import SimpleQueue
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from ...overlay import FOLDER, OPAQUE, closing, list_changes
from . import linux, trees
from .transfer import Item, Unpacker, pack
from .wire import Channel

_MOST_MOVED = 256
# Several, so that one huge folder does not keep the others on the disk.
_REMOVERS = 4


class FileWorker:
    def __init__(self, single_id: bool) -> None:
        self._single_id = single_id
        self.handlers: dict[str, Callable[..., None]] = {
            "remove": self.remove,
            "remove_later": self.remove_later,
            "move": self.move,
            "take": self.take,
            "measure": self.measure,
            "changes": self.changes,
            "merge": self.merge,
            "unpack": self.unpack,
            "pack": self.pack,
            "publish": self.publish,
        }
        self._doomed: SimpleQueue[str] = SimpleQueue()
        for _ in range(_REMOVERS):
            _thread.start_new_thread(self._remove_doomed, ())

    def remove_later(self, _: Channel, path: str) -> None:
        """This has no answer."""
        self._doomed.put(path)

    def _remove_doomed(self) -> None:
        while True:
            with suppress(OSError):
                trees.remove(None, self._doomed.get())

    def remove(self, channel: Channel, path: str) -> None:
        trees.remove(None, path)
        channel.send(None)

    def move(self, channel: Channel, source: str, target: str) -> None:
        os.rename(source, target)
        channel.send(None)

    def take(self, channel: Channel, upper: str, target: str) -> None:
        """Move the upper layer of a sandbox that has ended.

        The kernel logs a warning if the folder itself is mounted again before its overlay has gone, which
        takes time for each file that was touched. So its entries are moved instead, unless they are many.
        """
        with os.scandir(upper) as entries:
            names = [entry.name for entry in itertools.islice(entries, _MOST_MOVED)]
        if len(names) == _MOST_MOVED:
            os.rename(upper, target)
        else:
            os.mkdir(target, 0o755)
            for name in names:
                os.rename(f"{upper}/{name}", f"{target}/{name}")
        channel.send(None)

    def measure(self, channel: Channel, layers: list[str]) -> None:
        channel.send(trees.disk_usage(layers))

    def changes(self, channel: Channel, uppers: list[str], lowers: list[str]) -> None:
        channel.send_stream(list_changes(uppers, lowers))

    def merge(self, channel: Channel, layers: list[str], target: str) -> None:
        """Copy layers, bottom first, into a new one that does all that they do."""
        os.mkdir(target, 0o755)
        with closing(os.open(target, FOLDER)) as new:
            for layer in layers:
                with closing(os.open(layer, FOLDER)) as old:
                    items = _clearing(new, pack(old, ".", attributes=True))
                    Unpacker(new, layer=True, single_id=self._single_id).unpack(items)
        channel.send(None)

    def unpack(self, channel: Channel, target: str) -> None:
        os.mkdir(target, 0o755)
        try:
            with closing(os.open(target, FOLDER)) as new:
                Unpacker(new, layer=True, single_id=self._single_id).unpack(channel.receive_stream())
        except BaseException:
            trees.remove(None, target)
            raise
        channel.send(None)

    def pack(self, channel: Channel, source: str) -> None:
        with closing(os.open(source, FOLDER)) as folder:
            channel.send_stream(pack(folder, ".", attributes=True))

    def publish(self, channel: Channel, source: str, target: str) -> None:
        """Give a finished layer its name, after its content is on disk. The first to finish wins."""
        os.chmod(source, 0o755)
        with closing(os.open(os.path.dirname(target), FOLDER)) as layers:
            linux.sync_filesystem(layers)
            try:
                if not os.path.exists(target):
                    os.rename(source, target)
            except OSError as error:
                if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                    raise
            os.fsync(layers)
        trees.remove(None, source)
        channel.send(None)


def _clearing(root: int, items: Iterable[Item]) -> Iterator[Item]:
    """The items of a layer. Before a whiteout or an opaque folder, what it hides under `root` is removed."""
    for item in items:
        if isinstance(item, tuple) and (stat.S_ISCHR(item[1]) or item[-1].get(OPAQUE) == b"y"):
            above, name = os.path.split(item[0])
            with closing(linux.open_inside(root, above, FOLDER)) as parent:
                trees.remove(parent, name)
        yield item
