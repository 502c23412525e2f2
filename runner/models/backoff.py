"""Whether to try a failed request again, and after how long. The providers and the gateway share it."""

import random
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from runner.models.failures import ProviderDown, ProviderError, Unreachable, classify_failure

# A server that asks for a longer pause is down.
LONGEST_PAUSE = 600.0
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]+)?"


class Backoff:
    """The retries of one request. A server that cannot be reached gets only the first `reconnects`."""

    def __init__(self, pauses: Sequence[float], reconnects: int) -> None:
        self._pauses, self._reconnects, self._retries = pauses, reconnects, 0

    def pause_after(self, failure: ProviderError) -> float | None:
        """The seconds to wait, which are at least those that the server asked for. None means give up."""
        asked = failure.retry_after
        allowed = self._pauses[: self._reconnects] if isinstance(failure, Unreachable) else self._pauses
        if not isinstance(failure, ProviderDown) or self._retries >= len(allowed) or asked > LONGEST_PAUSE:
            return None
        self._retries += 1
        return max(asked, allowed[self._retries - 1] * random.uniform(0.75, 1.25))


def read_failure(status: int, headers: Mapping[str, str], body: str, host: str) -> ProviderError:
    """The failure that an HTTP answer stands for, with the pause that it asks for. Mask `body` first."""
    failure = classify_failure(status, body, host)
    failure.retry_after = retry_after(headers, body)
    return failure


def retry_after(headers: Mapping[str, str], body: str) -> float:
    """The pause that a server asks for, in seconds. It is 0 if it names none, or none that can be read."""
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(_NUMBER, milliseconds := headers.get("retry-after-ms", "").strip()):
        return float(milliseconds) / 1000
    if re.fullmatch(_NUMBER, value):
        return float(value)
    if (until := _timestamp(value)) is not None:
        # By the server's own clock, which may differ from ours.
        return max(0.0, until - (_timestamp(headers.get("date", "")) or time.time()))
    # Gemini says it in the body.
    found = re.search(rf'"retryDelay":\s*"({_NUMBER})s"', body)
    return float(found[1]) if found else 0.0


def _timestamp(http_date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(http_date):
            return mktime_tz(parts)
    return None
