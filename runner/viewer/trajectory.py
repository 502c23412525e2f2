"""An ATIF trajectory as a page shows it. An agent may have written the file, so nothing in it is trusted."""

from typing import Any

from pydantic import BaseModel, ValidationError

from runner.common.errors import InputError
from runner.common.files import decode, parse_json

# A string, or a list of parts.
Content = str | list[dict[str, Any]] | None


def as_text(content: Content) -> str:
    if isinstance(content, list):
        return "\n".join(str(part.get("text") or f"[{part.get('type')}]") for part in content)
    return content or ""


class Call(BaseModel):
    tool_call_id: str = ""
    function_name: str
    arguments: dict[str, Any] = {}


class Result(BaseModel):
    source_call_id: str | None = None
    content: Content = None
    extra: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        return as_text(self.content)

    @property
    def failed(self) -> bool:
        return bool(self.extra and self.extra.get("is_error"))


class Observation(BaseModel):
    results: list[Result] = []


class Metrics(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cost_usd: float | None = None


class Message(BaseModel):
    source: str
    message: Content = None
    reasoning_content: str | None = None
    tool_calls: list[Call] | None = None
    observation: Observation | None = None
    metrics: Metrics | None = None
    is_copied_context: bool | None = None

    @property
    def text(self) -> str:
        return as_text(self.message)

    def exchanges(self) -> list[tuple[Call | None, list[Result]]]:
        """Each call with its results, then any results that answer no call."""
        results: dict[str | None, list[Result]] = {}
        for result in self.observation.results if self.observation else []:
            results.setdefault(result.source_call_id, []).append(result)
        pairs: list[tuple[Call | None, list[Result]]] = [
            (call, results.pop(call.tool_call_id, [])) for call in self.tool_calls or []
        ]
        return pairs + [(None, rest) for rest in results.values()]


class Trajectory(BaseModel):
    agent: dict[str, Any] = {}
    steps: list[Message]
    subagent_trajectories: list["Trajectory"] | None = None


def parse_trajectory(data: bytes, source: str) -> Trajectory:
    try:
        return Trajectory.model_validate(parse_json(decode(data, source), source))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{source} is not ATIF at {'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None
