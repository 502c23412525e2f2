"""What an init does for the runner while a sandbox is running."""

from __future__ import annotations

import errno
import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress

from ... import overlay
from ...overlay import closing
from . import linux, sockets, trees, wire
from .commands import Commands
from .processes import Processes
from .transfer import Item, Unpacker, pack
from .wire import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MEMORY_CHECK_SECONDS = 0.05
_HOSTS, _SHARED_MEMORY = "/etc/hosts", "/dev/shm"


class Server:
    def __init__(self, limits: dict[str, Any], lent: dict[str, bytes], single_id: bool) -> None:
        self._root = os.open("/", overlay.FOLDER)
        self._memory, self._hosts = limits["memory"], lent[_HOSTS]
        self._processes = Processes()
        self._unpacker = Unpacker(self._root, layer=False, single_id=single_id)
        commands = Commands(self._processes, limits, single_id)
        self._spare = commands.spare
        self._handlers: dict[str, Callable[..., None]] = {
            "run": commands.run,
            "terminal": commands.terminal,
            "put": self._put,
            "get": self._get,
            "listen": self._listen,
            "kill_agent": self._kill_agent,
            "busy": self._busy,
            "unsaved": self._unsaved,
            "pause": self._pause,
            "sockets": self._sockets,
            "network": self._network,
            "end_all": self._end_all,
        }

    def serve(self, control: socket.socket) -> None:
        """Answer until the runner lets go, then end every process."""
        children = linux.child_signals()
        next_check = time.monotonic() + _MEMORY_CHECK_SECONDS
        while True:
            wait = next_check - time.monotonic() if self._memory else None
            ready = linux.readable([control.fileno(), children], wait)
            if children in ready:
                os.read(children, 4096)
                self._processes.reap()
            if control.fileno() in ready:
                if (channel := wire.accept(control)) is None:
                    break
                wire.answer_on_a_thread(channel, self._handlers)
            if self._memory and (now := time.monotonic()) >= next_check:
                self._processes.hold_memory_to(self._memory)
                next_check = now + max(_MEMORY_CHECK_SECONDS, 10 * (time.monotonic() - now))
        self._processes.close()
        control.send(wire.ALL_ENDED)
        self._spare.dismiss()
        for fd in (children, self._root):
            os.close(fd)

    def _put(self, channel: Channel, folder: str) -> None:
        """Take in files, then make `folder` if it is missing."""
        # A process that kept writing into a folder would keep it from being replaced.
        with self._processes.paused() if self._processes.busy() else nullcontext():
            self._unpacker.unpack(channel.receive_stream())
        os.close(trees.make_folders(self._root, folder))
        channel.send(None)

    def _get(self, channel: Channel, path: str) -> None:
        channel.send_stream(self._items_at(path))

    def _items_at(self, path: str) -> Iterator[Item]:
        """There are none if nothing is at `path`."""
        above, name = os.path.split(path)
        try:
            parent = linux.open_inside(self._root, above, os.O_PATH | os.O_DIRECTORY)
        except OSError as error:
            if error.errno in (*overlay.CHANGED, errno.EXDEV, errno.EACCES):
                return
            raise
        with closing(parent):
            # What init reads in /proc is not what the sandbox's programs may.
            if (status := overlay.look(parent, name or ".")) and status.st_dev != os.stat("/proc").st_dev:
                yield from pack(parent, name or ".", attributes=False)

    def _listen(self, channel: Channel, port: int) -> None:
        with socket.socket() as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((b"127.0.0.1", port))  # As text, the address would need the `idna` codec.
            listener.listen(512)
            channel.send(None, [listener.fileno()])

    def _kill_agent(self, channel: Channel) -> None:
        self._processes.end_agent()
        channel.send(None)

    def _end_all(self, channel: Channel) -> None:
        self._processes.end(lambda _: True)
        channel.send(None)

    def _network(self, channel: Channel) -> None:
        with closing(os.open("/proc/self/ns/net", os.O_RDONLY)) as namespace:
            channel.send(None, [namespace])

    def _busy(self, channel: Channel) -> None:
        channel.send(self._processes.busy())

    def _unsaved(self, channel: Channel) -> None:
        found = []
        reading = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
        with suppress(OSError), closing(linux.open_inside(self._root, _HOSTS, reading)) as file:
            if os.pread(file, len(self._hosts) + 1, 0) != self._hosts:
                found.append(_HOSTS)
        with (
            suppress(OSError),
            closing(linux.open_inside(self._root, _SHARED_MEMORY, overlay.FOLDER)) as folder,
        ):
            if os.listdir(folder):
                found.append(_SHARED_MEMORY)
        channel.send(found)

    def _pause(self, channel: Channel) -> None:
        """Keep every process stopped until the runner speaks again or hangs up."""
        with self._processes.paused():
            channel.send(None)
            channel.receive()
        channel.send(None)

    def _sockets(self, channel: Channel) -> None:
        self._spare.dismiss()
        with closing(os.open("/proc/self/ns/mnt", os.O_RDONLY)) as namespace:
            channel.send(sockets.bound_paths(list(self._processes.living())), [namespace])
