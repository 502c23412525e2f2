"""How much of a step was lost to the provider, which decides whose fault a timeout is."""

import math
import threading

LONGEST_SILENCE = 600.0


class Downtime:
    """The time in one step that went to a provider's outages and silence. Any thread may add to it."""

    def __init__(self, step_seconds: float | None = None) -> None:
        self._step_seconds = step_seconds
        self._spans: list[tuple[float, float]] = []
        self._cause = ""
        self._lock = threading.Lock()

    @property
    def seconds(self) -> float:
        with self._lock:
            return sum(end - start for start, end in self._spans)

    def silence_limit(self, share: float) -> float:
        """How long to wait for a silent provider: this share of the step, up to ten minutes."""
        return min(LONGEST_SILENCE, max(1.0, (self._step_seconds or math.inf) * share))

    def add(self, start: float, end: float, cause: str) -> None:
        """Count a span of `time.monotonic`. Spans that overlap, as parallel requests' do, count once."""
        with self._lock:
            apart = [span for span in self._spans if span[1] < start or span[0] > end]
            joined = [(start, end), *(span for span in self._spans if span[1] >= start and span[0] <= end)]
            self._spans = [*apart, (min(span[0] for span in joined), max(span[1] for span in joined))]
            self._cause = cause

    def outage(self) -> str | None:
        """For a step that ran out of time: what the provider did, if it took over half of it."""
        if not self._step_seconds or self.seconds <= self._step_seconds / 2:
            return None
        return (
            f"The provider was silent or failing for {self.seconds:.0f} of the "
            f"{self._step_seconds:.0f} seconds allowed: {self._cause}"
        )
