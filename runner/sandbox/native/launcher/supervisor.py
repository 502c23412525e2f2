"""The launcher forks supervisors, and a supervisor forks an init when its last cannot be used again."""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from ...overlay import closing
from . import bridge, linux, wire
from .confine import build_filter, drop_capabilities, filter_calls
from .init import Init
from .transfer import ID_COUNT
from .wire import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_SET_INTERFACE_FLAGS, _UP = 0x8914, 0x1


def _serve(control: socket.socket, handlers: dict[str, Callable[..., None]]) -> None:
    while (channel := wire.accept(control)) is not None:
        wire.answer(channel, handlers)


def _run_as_child(channel: Channel, life: Callable[[], None]) -> NoReturn:
    """The child answers the request, and its parent closes the channel."""
    try:
        life()
    except Exception as error:
        channel.fail(error)
    finally:
        os._exit(0)


class Launcher:
    def __init__(self, control: socket.socket, single_id: bool) -> None:
        self._control = control
        self._single_id = single_id
        self._filter = build_filter(fake_chown=single_id)

    def serve(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps them.
        _serve(self._control, {"supervisor": self._fork_supervisor, "connect": self._connect})

    def _connect(self, channel: Channel, addresses: list[bytes]) -> None:
        """Connect the network namespaces that came with the request. No supervisor has power over all."""

        def connect() -> None:
            bridge.connect(channel.take_fds(), addresses)
            channel.send(None)

        if os.fork() == 0:
            _run_as_child(channel, connect)
        channel.close()

    def _fork_supervisor(self, channel: Channel) -> None:
        """Fork one, in a user namespace inside the launcher's, so that `newuidmap` runs once for all."""
        with closing(os.eventfd(0)) as mapped:
            pid = linux.clone(linux.NEWUSER | linux.NEWPID)
            if pid == 0:
                _run_as_child(channel, lambda: self._supervise(channel, mapped))
            try:
                for name in ("uid_map", "gid_map"):
                    linux.write_file(f"/proc/{pid}/{name}", b"0 0 %d" % (1 if self._single_id else ID_COUNT))
            except OSError:
                os.kill(pid, signal.SIGKILL)
                raise
            os.eventfd_write(mapped, 1)
        channel.close()

    def _supervise(self, channel: Channel, mapped: int) -> None:
        self._control.close()
        with closing(mapped):
            os.eventfd_read(mapped)
        # From here on nothing in a sandbox can open this process's files or memory, or its init's.
        linux.prctl(linux.SET_DUMPABLE, 0)
        drop_capabilities()
        filter_calls(self._filter)
        self._control, theirs = wire.control_pair()
        with channel, theirs:
            channel.send(None, [theirs.fileno()])
        signal.signal(signal.SIGCHLD, _reap_children)
        _serve(self._control, {"init": self._fork_init})

    def _fork_init(self, channel: Channel, plan: dict[str, Any]) -> None:
        if plan["own_network"]:
            _make_network()
        if not plan["beside"]:
            linux.unshare(linux.NEWPID)
        if os.fork() == 0:
            self._control.close()
            _run_as_child(channel, lambda: Init(self._single_id).run(channel, plan))
        # Later children stay in this outer namespace, where they see the first one's processes unseen.
        with closing(linux.pidfd_open(os.getpid())) as myself:
            linux.setns(myself, linux.NEWPID)
        channel.close()


def _reap_children(*_: object) -> None:
    """Reap them, and wake any that was stopped: a stopped init would enforce no deadline."""
    with suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if os.WIFSTOPPED(found[1]):
                os.kill(found[0], signal.SIGCONT)


def _make_network() -> None:
    linux.unshare(linux.NEWNET)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    with suppress(OSError):  # As in Docker, any user may listen on any port.
        linux.write_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", b"0")
