"""A sandbox's first process. It sets a sandbox up, serves it, and where that is safe goes on to another."""

from __future__ import annotations

import os
import signal
import socket

from ...overlay import closing
from . import linux, rootfs, sockets, wire
from .reuse import Reuse
from .server import Server
from .wire import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Init:
    def __init__(self, single_id: bool) -> None:
        self._single_id = single_id

    def run(self, channel: Channel, plan: dict[str, Any]) -> None:
        """Serve the sandbox that the supervisor was asked for, then those that the runner asks this for."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
        linux.unshare(linux.NEWNS)
        rootfs.prepare()
        reuse, (requests, runners_end) = Reuse(), wire.control_pair()
        self._serve(channel, plan, runners_end.detach())
        while plan["own_network"] and (request := reuse.next_request(requests)):
            try:
                _, (plan,) = request.receive()
                self._serve(request, plan)
            except Exception as error:
                request.fail(error)
                return

    def _serve(self, channel: Channel, plan: dict[str, Any], *for_runner: int) -> None:
        """The request brings the cgroups to join, and then those of init's own that it can go back to.

        Before those, for a sandbox that is `beside` another, comes that one's mount namespace.
        """
        fds = channel.take_fds()
        self._enter(plan, fds.pop(0) if plan["beside"] else None)
        limits = {**plan["limits"], "cgroups": fds[: plan["cgroups"]], "own_cgroups": fds[plan["cgroups"] :]}
        server = Server(limits, plan["lent"], self._single_id)
        control, theirs = wire.control_pair()
        given = [theirs.detach(), linux.pidfd_open(os.getpid()), *for_runner]
        with control:
            with channel:
                channel.send(None, given)
            for fd in given:
                os.close(fd)
            server.serve(control)
        for fd in fds:
            os.close(fd)

    def _enter(self, plan: dict[str, Any], beside: int | None) -> None:
        linux.unshare(linux.NEWNS | linux.NEWIPC | linux.NEWUTS)
        socket.sethostname(plan["hostname"])
        borrowed = {}
        if beside is not None:
            # It is not PID 1, so it has to ask for orphans and for deafness to signals.
            linux.prctl(linux.SET_SUBREAPER, 1)
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            with closing(beside):
                borrowed = sockets.borrow(beside, plan["sockets"])
        rootfs.enter(
            plan["folder"], plan["lowers"], plan["scaffold"], plan["lent"], plan["volumes"], self._single_id
        )
        if borrowed:
            with closing(os.open("/", os.O_PATH)) as root:
                sockets.link(root, borrowed)
