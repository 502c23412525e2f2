"""Noticing that a step's deadline ended a server, which the tests may have needed."""

import re
import threading
import time
from contextlib import suppress

from runner.common.errors import RunnerError
from runner.sandbox.protocol import Command, Sandbox

# How long before the deadline to look: at the deadline the servers are already gone.
LEAD_SECONDS = 1
_LIST = 'for table in tcp tcp6; do while read -r line; do echo "$line"; done < /proc/net/$table; done'
_LISTENING = re.compile(rb"^\d+: \w+:(\w{4}) \w+:0000 0A ", re.M)


class ListenerWatch:
    def __init__(self, sandbox: Sandbox, deadline: float) -> None:
        self._sandbox, self._ports = sandbox, set[int]()
        left = deadline - time.monotonic()
        wait = min(max(left - LEAD_SECONDS, 0.8 * left), threading.TIMEOUT_MAX)
        self._timer = threading.Timer(wait, lambda: self._ports.update(self._listening()))
        self._timer.daemon = True
        self._timer.start()

    def close(self) -> None:
        self._timer.cancel()

    def notes(self) -> list[str]:
        """Call it once the agent's processes have been ended."""
        if not self._ports or not (ended := sorted(self._ports - self._listening())):
            return []
        ports = ", ".join(map(str, ended))
        return [f"The deadline ended a server that was listening on port {ports}, which the tests may need."]

    def _listening(self) -> set[int]:
        output = bytearray()
        with suppress(RunnerError):
            self._sandbox.run(Command(["/bin/sh", "-c", _LIST], timeout=10, output=output.extend))
        return {int(port, 16) for port in _LISTENING.findall(output)}
