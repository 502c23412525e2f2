"""Text for messages: control characters, colours, cuts, counts and lists."""

import re
from collections.abc import Sequence

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Spell out control characters, so that the text cannot drive a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text).replace("\r\n", "\n"))


def without_colour(output: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", output)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def without_thinking(reply: str) -> str:
    """A model's reply less its `<think>` blocks.

    A block that is never closed runs to the end. One that was never opened, because the chat template
    did that, runs from the start.
    """
    kept: list[str] = []
    thinking = False
    parts = re.split(r"(</?think(?:ing)?>)", reply, flags=re.I)
    for index, part in enumerate(parts):
        if index % 2:
            closes = part[1] == "/"
            if closes and not thinking:
                kept.clear()
            thinking = not closes
        elif not thinking:
            kept.append(part)
    return reply if len(parts) == 1 else "".join(kept).strip()


def listed(names: Sequence[object], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
