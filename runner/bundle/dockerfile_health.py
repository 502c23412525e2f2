"""HEALTHCHECK lines, read into the form that an image's configuration has. Bad syntax is a ValueError."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

_DURATIONS = {
    "interval": "Interval",
    "timeout": "Timeout",
    "start-period": "StartPeriod",
    "start-interval": "StartInterval",
}
_NANOSECONDS = {"ns": 1, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9, "m": 60e9, "h": 3600e9}
_PART = re.compile(rf"(\d{{1,19}}+(?:\.\d*+)?|\.\d++)({'|'.join(_NANOSECONDS)})")


def nanoseconds(duration: str) -> int:
    """The length of a duration as Go writes it, such as `1m30s`."""
    if not re.fullmatch(rf"\+?(?:0|(?:{_PART.pattern})+)", duration):
        raise ValueError(f"{duration[:40]!r} is not a duration. Write it like 500ms, 30s or 1m30s")
    return round(sum(float(number) * _NANOSECONDS[unit] for number, unit in _PART.findall(duration)))


def health_config(test: Sequence[str], flags: Mapping[str, str]) -> dict[str, Any]:
    """`test` starts with NONE, CMD or CMD-SHELL. The flags' values have no quotes."""
    config: dict[str, Any] = {"Test": list(test)}
    for name, value in flags.items():
        if not value:
            continue
        if name in _DURATIONS:
            config[_DURATIONS[name]] = nanoseconds(value)
        elif re.fullmatch(r"\+?[0-9]{1,9}", value):
            config["Retries"] = int(value)
        else:
            raise ValueError(f"--retries={value[:40]} is not a count. Write it like --retries=3")
    return config
