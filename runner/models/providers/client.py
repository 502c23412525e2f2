"""A model of pydantic-ai's, with the settings that a connection's options come to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_ai.models import Model

# Options that pydantic-ai has a setting for, and that setting's name.
COMMON_SETTINGS = {
    "max_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "seed": "seed",
    "stop": "stop_sequences",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
}


@dataclass(frozen=True)
class ModelClient:
    model: Model[Any]
    settings: Mapping[str, Any]


def settings_from(options: Mapping[str, Any], names: Mapping[str, str], rest: str) -> dict[str, Any]:
    """The options in `names` as the settings that it names. The others go in the setting `rest`."""
    named = {names[name]: value for name, value in options.items() if name in names}
    if isinstance(named.get("stop_sequences"), str):
        named["stop_sequences"] = [named["stop_sequences"]]
    others = {name: value for name, value in options.items() if name not in names}
    return named | ({rest: others} if others else {})
