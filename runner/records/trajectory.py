"""A trajectory in ATIF, the format that Harbor reads. Fields that are None are left out of the file.

Harbor refuses unknown fields, so what is ours goes under `extra`. Any agent may have written a file that we
read, so the fields that we use are checked, and the others (`Unchecked`) cannot make it unreadable.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic import SkipValidation as Unchecked

from runner.common.errors import InputError
from runner.common.files import decode, parse_json
from runner.common.strict import damage

FILE_NAME = "trajectory.json"
# Beside it: the agent's final reply, for verifiers.
REPLY_FILE_NAME = "reply.txt"
SCHEMA_VERSION = "ATIF-v1.7"
# A string, or a list of parts.
Content = str | list[dict[str, Any]] | None


def as_text(content: Content) -> str:
    if isinstance(content, list):
        return "\n".join(str(part.get("text") or f"[{part.get('type')}]") for part in content)
    return content or ""


class _Atif(BaseModel):
    model_config = ConfigDict(defer_build=True, protected_namespaces=())


class AtifCall(_Atif):
    tool_call_id: str = ""
    function_name: str
    arguments: dict[str, Any] = {}
    extra: Unchecked[dict[str, Any] | None] = None


class AtifResult(_Atif):
    source_call_id: str | None = None
    content: Content = None
    extra: dict[str, Any] | None = None
    subagent_trajectory_ref: Unchecked[list[dict[str, str]] | None] = None

    @property
    def text(self) -> str:
        return as_text(self.content)

    @property
    def failed(self) -> bool:
        return bool(self.extra and self.extra.get("is_error"))


class AtifObservation(_Atif):
    results: list[AtifResult] = []


class AtifMetrics(_Atif):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: Unchecked[int | None] = None
    cost_usd: float | None = None
    prompt_token_ids: Unchecked[list[int] | None] = None
    completion_token_ids: Unchecked[list[int] | None] = None
    logprobs: Unchecked[list[float] | None] = None


class AtifStep(_Atif):
    step_id: Unchecked[int | None] = None
    timestamp: Unchecked[str | None] = None
    source: str
    message: Content = None
    model_name: Unchecked[str | None] = None
    reasoning_content: str | None = None
    tool_calls: list[AtifCall] | None = None
    metrics: AtifMetrics | None = None
    observation: AtifObservation | None = None
    is_copied_context: bool | None = None
    extra: Unchecked[dict[str, Any] | None] = None

    @property
    def text(self) -> str:
        return as_text(self.message)

    @property
    def seen_messages(self) -> tuple[int, list[dict[str, Any]]] | None:
        """If recorded, what the model saw: how many messages are as at its last such reply, and the rest."""
        extra = self.extra if isinstance(self.extra, dict) else {}
        kept, new = extra.get("messages_kept"), extra.get("messages")
        if isinstance(kept, int) and isinstance(new, list) and all(isinstance(one, dict) for one in new):
            return kept, new
        return None

    def exchanges(self) -> list[tuple[AtifCall | None, list[AtifResult]]]:
        """Each call with its results, then any results that answer no call."""
        results: dict[str | None, list[AtifResult]] = {}
        for result in self.observation.results if self.observation else []:
            results.setdefault(result.source_call_id, []).append(result)
        pairs: list[tuple[AtifCall | None, list[AtifResult]]] = [
            (call, results.pop(call.tool_call_id, [])) for call in self.tool_calls or []
        ]
        return pairs + [(None, rest) for rest in results.values()]


class Trajectory(_Atif):
    schema_version: Unchecked[str] = SCHEMA_VERSION
    session_id: Unchecked[str | None] = None
    trajectory_id: Unchecked[str | None] = None
    agent: dict[str, Any] = {}
    steps: list[AtifStep]
    final_metrics: Unchecked[dict[str, Any] | None] = None
    subagent_trajectories: list["Trajectory"] | None = None
    extra: Unchecked[dict[str, Any] | None] = None


def parse_trajectory(data: bytes, source: str) -> Trajectory:
    try:
        return Trajectory.model_validate(parse_json(decode(data, source), source))
    except ValidationError as error:
        raise InputError(f"{source} is not ATIF at {damage(error)}.") from None
