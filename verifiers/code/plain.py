"""Plain data to JSON and back. Decoding builds only the types listed here, and runs no code of the sender.

A value is a JSON scalar, or a pair of a tag and its content.
"""

from __future__ import annotations

import numbers
from collections import deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any

_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
# By tag: the type, how it is written and how it is read. A subtype comes before its base.
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    # Python refuses to read a long decimal number.
    "int": (numbers.Integral, lambda value: hex(int(value)), lambda text: int(text, 16)),
    "fraction": (
        Fraction,
        lambda value: [hex(value.numerator), hex(value.denominator)],
        lambda pair: Fraction(int(pair[0], 16), int(pair[1], 16)),
    ),
    "float": (numbers.Real, float, float),
    "complex": (complex, lambda value: [value.real, value.imag], lambda pair: complex(*pair)),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "bytearray": (bytearray, bytearray.hex, bytearray.fromhex),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "timedelta": (
        timedelta,
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda parts: timedelta(*parts),
    ),
    "path": (PurePath, str, Path),
}


def encode(value: object, other: Callable[[Any], Any]) -> Any:
    """A subtype is written as its plain base. `other` gives the pair for anything that is not plain data."""
    if value is None or isinstance(value, (bool, str, float)):
        return value
    if type(value) is int and value.bit_length() < 64:
        return value
    if isinstance(value, dict):
        return ["dict", [[encode(key, other), encode(item, other)] for key, item in value.items()]]
    for tag, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return [tag, [encode(item, other) for item in value]]
    for tag, (kind, write, _) in _SCALARS.items():
        if isinstance(value, kind):
            return [tag, write(value)]
    return other(value)


def decode(data: Any, other: Callable[[str, Any], Any]) -> Any:
    """`other` gives the value of a pair whose tag is unknown here."""
    if data is None or isinstance(data, (bool, str, float, int)):
        return data
    tag, content = data
    if tag == "dict":
        return {decode(key, other): decode(item, other) for key, item in content}
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](decode(item, other) for item in content)
    return _SCALARS[tag][2](content) if tag in _SCALARS else other(tag, content)
