"""How an init goes from one sandbox to the next, which saves a fork and a network namespace.

The next sandbox must find nothing of the last. Where that is not certain the init exits, and the runner
has the supervisor fork another, in new namespaces.
"""

import os
import socket
import time
from contextlib import suppress

from ...overlay import closing, walk
from . import linux, wire
from .wire import Channel

# What a sandbox could leave changed: its network's traffic and devices, and settings that commands inherit.
_LASTING = ("net/dev", "oom_score_adj", "coredump_filter")
_NET = "/proc/self/net"
_THREAD_SECONDS = 0.05


class Reuse:
    def __init__(self) -> None:
        """Note the state of a new init, before it has mounted a sandbox."""
        self._hub = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        with closing(os.open(_NET, os.O_PATH)) as net:
            self._net_files = [path for path, *_ in walk(net, ".")]
        self._new = self._lasting_state()

    def next_request(self, requests: socket.socket) -> Channel | None:
        """Leave a sandbox that has ended, and wait to be asked for another. None if this init must exit."""
        deadline = time.monotonic() + _THREAD_SECONDS
        while len(os.listdir("/proc/self/task")) > 1:
            if time.monotonic() > deadline:
                return None
            time.sleep(0.0001)
        with suppress(ChildProcessError):
            while True:
                os.wait()
        linux.setns(self._hub, linux.NEWNS)
        os.chdir("/store")
        # Process ids start again, or a pid file in an image would be stale in one trial and not in another.
        linux.write_file("/proc/sys/kernel/ns_last_pid", b"1")
        requests.send(wire.READY)
        channel = wire.accept(requests)
        # Only now has the runner closed its sockets in this network. The two that remain are `requests`.
        return channel if self._lasting_state() == self._new and _socket_count() == 2 else None

    def _lasting_state(self) -> list[object]:
        # The network's files belong to the sandbox's root, and a careless `chmod -R /` would reach them.
        with closing(os.open(_NET, os.O_PATH)) as net:
            files = [os.lstat(name, dir_fd=net) for name in self._net_files]
        rights = [(file.st_mode, file.st_uid, file.st_gid) for file in files]
        return [rights, *(linux.read_file(f"/proc/self/{name}") for name in _LASTING)]


def _socket_count() -> int:
    return int(linux.read_file("/proc/self/net/sockstat").split()[2])
