"""One compose service while it starts: its command, its health, and what it printed."""

import threading
import time
from collections.abc import Sequence

from runner.common.errors import RunnerError
from runner.sandbox.native.sandbox import NativeSandbox
from runner.sandbox.protocol import Command, HealthProbe

# With no health check, a service has started once it has run this long: time to listen, or to crash.
SETTLING_SECONDS = 0.5
_KEPT_BYTES = 8192
_SHOWN_LINES = 10


class Service:
    def __init__(
        self, name: str, sandbox: NativeSandbox, argv: Sequence[str], probe: HealthProbe | None
    ) -> None:
        self.name, self.sandbox, self.argv, self.probe = name, sandbox, argv, probe
        self.started_at: float | None = None
        self.exit_code: int | None = None
        # None until its health check has passed, or has failed too often.
        self.healthy: bool | None = None
        # Why its sandbox could not run a command.
        self.error: RunnerError | None = None
        self._output = self._probe_output = b""
        self._ended = threading.Event()
        sandbox.on_end(self._ended.set)

    def start(self, *, is_main: bool) -> None:
        """Start its command and its health check. `main` outlives its command; the others end with theirs."""
        self.started_at = time.monotonic()
        if not is_main:
            threading.Thread(target=self._run, name="service", daemon=True).start()
        elif self.argv:
            self.sandbox.start_entrypoint(self.argv)
        if self.probe:
            threading.Thread(target=self._await_health, args=[self.probe], name="health", daemon=True).start()

    @property
    def has_settled(self) -> bool:
        if self.started_at is None:
            return False
        if not self.argv or self.healthy or self.exit_code is not None:
            return True
        return time.monotonic() - self.started_at >= SETTLING_SECONDS

    def last_lines(self) -> list[str]:
        """The end of its output, then of its last health check's."""
        return [
            f"{label} | {line[:300]}"
            for label, output in ((self.name, self._output), (f"{self.name} (health)", self._probe_output))
            for line in output.decode(errors="replace").splitlines()[-_SHOWN_LINES:]
        ]

    def _run(self) -> None:
        def keep(chunk: bytes) -> None:
            self._output = (self._output + chunk)[-_KEPT_BYTES:]

        try:
            self.exit_code = self.sandbox.run_to_the_end(Command(self.argv, output=keep)).code
        except RunnerError as error:
            self.error = error

    def _await_health(self, probe: HealthProbe) -> None:
        """Probe on Docker's schedule. Asking sooner could catch a database in the middle of its set-up."""

        def keep(chunk: bytes) -> None:
            self._probe_output = (self._probe_output + chunk)[-_KEPT_BYTES:]

        grace_ends, failures = time.monotonic() + probe.start_period, 0
        try:
            while failures < probe.retries:
                pause = probe.start_interval if time.monotonic() < grace_ends else probe.interval
                if self._ended.wait(min(pause, threading.TIMEOUT_MAX)) or self.exit_code is not None:
                    return
                counts, self._probe_output = time.monotonic() >= grace_ends, b""
                if self.sandbox.run(Command(probe.argv, timeout=probe.timeout, output=keep)).code == 0:
                    self.healthy = True
                    return
                failures += counts
            self.healthy = False
        except RunnerError as error:
            self.error = error
