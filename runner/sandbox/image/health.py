"""An image's HEALTHCHECK, and waiting for it as `docker compose up --wait` does."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from runner.sandbox.image.stages import DEFAULT_SHELL
from runner.sandbox.protocol import Command, Exit, HealthProbe

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2


def health_probe(config: Mapping[str, Any] | None, shell: Sequence[str]) -> HealthProbe | None:
    """The probe for the `Healthcheck` of an image's configuration. There, zero means the default."""
    config = config or {}
    kind, *words = config.get("Test") or ["NONE"]
    if kind not in ("CMD", "CMD-SHELL") or not words:
        return None
    return HealthProbe(
        tuple(words) if kind == "CMD" else (*(shell or DEFAULT_SHELL), *words),
        interval=(config.get("Interval") or 0) / 1e9 or HealthProbe.interval,
        timeout=(config.get("Timeout") or 0) / 1e9 or HealthProbe.timeout,
        start_period=(config.get("StartPeriod") or 0) / 1e9,
        retries=config.get("Retries") or HealthProbe.retries,
        start_interval=(config.get("StartInterval") or 0) / 1e9 or HealthProbe.start_interval,
    )


def await_healthy(
    probe: HealthProbe,
    run: Callable[[Command], Exit],
    sleep: Callable[[float], object],
    limit: float = math.inf,
) -> Exit | None:
    """Probe until it passes, and return None; or return the last failure, after `limit` seconds at most.

    Docker waits a whole interval before each probe. This probes sooner and more often, but counts a failure
    only when Docker's probe would be due, so a service has at least as long to come up.
    """
    began = time.monotonic()
    due, end = began + probe.start_period + probe.interval, began + limit
    failures, pause = 0, _FIRST_PAUSE
    while True:
        started = time.monotonic()
        ended = run(Command(probe.argv, timeout=min(probe.timeout, max(end - started, 1))))
        if ended.code == 0 and not ended.timed_out:
            return None
        now = time.monotonic()
        if started >= due:
            failures, due = failures + 1, now + probe.interval
        if failures >= probe.retries or now >= end:
            return ended
        sleep(max(0, min(pause, due - now, end - now)))
        pause = min(pause * 2, _LONGEST_PAUSE)
