"""Keeping other people's text harmless, and secrets out of ours."""

import re
from collections.abc import Iterable
from urllib.parse import quote

MASK = "[masked]"
# Masking a shorter value, such as "1", would garble a log and hide nothing worth hiding.
SHORTEST_SECRET = 6

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Spell out control characters, so that the text cannot drive a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text).replace("\r\n", "\n"))


def secret_spellings(secrets: Iterable[str]) -> list[str]:
    """Each secret as it is and as it looks in a URL, longest first."""
    long_enough = [secret for secret in secrets if len(secret) >= SHORTEST_SECRET]
    spellings = {*long_enough, *(quote(secret, safe="", errors="replace") for secret in long_enough)}
    return sorted(spellings, key=len, reverse=True)


def mask(text: str, secrets: Iterable[str]) -> str:
    for spelling in secret_spellings(secrets):
        text = text.replace(spelling, MASK)
    return text


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
