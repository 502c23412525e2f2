"""Reading what a request holds, in the ways that all wire formats share."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from runner.models.gateway.wire_format import Json


def since_last_reply(history: Sequence[Json], by_model: Callable[[Json], bool]) -> list[Json]:
    """The items of a request's history that come after the model's last."""
    return list(itertools.takewhile(lambda item: not by_model(item), reversed(history)))[::-1]


def text_of(content: Any) -> str:
    """Text, or a list of parts. One with no text, such as an image, is shown by its type."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        return json.dumps(content)
    return "\n".join(str(part["text"]) if "text" in part else f"[{part.get('type')}]" for part in content)


def objects_in(value: Any, opaque: Sequence[str]) -> Iterator[Mapping[str, Any]]:
    """Every object at any depth, except under the `opaque` keys, which hold users' own data."""
    if isinstance(value, dict):
        yield value
        value = [item for key, item in value.items() if key not in opaque]
    if isinstance(value, list):
        for item in value:
            yield from objects_in(item, opaque)


def web_refusal(what: object) -> str:
    return f"the task's network is restricted, so the provider may not act for the agent ({str(what)[:80]})"
