"""Writing an agent's trajectory in ATIF, the format that Harbor reads.

Harbor refuses unknown fields, so what is ours goes under `extra`.
"""

import json
import math
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.agents.protocol import Outcome
from runner.common.cancel import Cancel
from runner.common.files import write_atomic
from runner.common.text import MASK, secret_spellings
from runner.models.messages import ToolCall
from runner.records.trial import Usage, now, total_usage

FILE_NAME = "trajectory.json"
SCHEMA_VERSION = "ATIF-v1.7"
# Deeper than any real tool call, and shallow enough for every reader.
DEEPEST = 48


class Trajectory:
    """One conversation. With a `folder`, each change is saved there at once; any thread may make one."""

    def __init__(
        self,
        folder: Path | None,
        *,
        name: str,
        version: str,
        model: str | None = None,
        tools: Sequence[Mapping[str, Any]] = (),
        secrets: Iterable[str] = (),
    ) -> None:
        self.id = str(uuid.uuid4())
        self._folder = folder
        self._secrets = secret_spellings(secrets)
        agent = {"name": name, "version": version, "model_name": model, "tool_definitions": tools or None}
        self._agent = self._clean(_present(agent))
        self._steps: list[dict[str, Any]] = []
        self._usage: list[Usage] = []
        self._subagents: list[Trajectory] = []
        self._extra: dict[str, Any] = {}
        # The latest step to make each call: some servers give every call the same id.
        self._callers: dict[str, dict[str, Any]] = {}
        self._root = self
        self._lock = threading.RLock()
        self._held = False

    def system(self, text: str) -> None:
        self._add({"source": "system", "message": text})

    def user(self, text: str) -> None:
        self._add({"source": "user", "message": text})

    def reply(
        self,
        text: str,
        *,
        calls: Sequence[ToolCall] = (),
        reasoning: str | None = None,
        usage: Usage | None = None,
        model: str | None = None,
        prompt_token_ids: Sequence[int] | None = None,
        completion_token_ids: Sequence[int] | None = None,
        logprobs: Sequence[float] | None = None,
    ) -> None:
        """Add one reply of the model."""
        metrics = {
            "prompt_tokens": usage and usage.input_tokens,
            "completion_tokens": usage and usage.output_tokens,
            "cached_tokens": usage and usage.cached_tokens,
            "cost_usd": usage and usage.cost_usd,
            "prompt_token_ids": prompt_token_ids or None,
            "completion_token_ids": completion_token_ids or None,
            # JSON has no minus infinity; this is what servers send in its place.
            "logprobs": [value if math.isfinite(value) else -9999.0 for value in logprobs or ()] or None,
        }
        step = {
            "source": "agent",
            "message": text,
            "model_name": model,
            "reasoning_content": reasoning or None,
            "tool_calls": [_call(call) for call in calls] or None,
            "metrics": _present(metrics) or None,
        }
        with self.batch():
            self._add(step)
            self._callers.update({call.id: self._steps[-1] for call in calls})
            self._usage += [usage] if usage else []

    def result(
        self, call_id: str, content: str, *, failed: bool = False, subagent: "Trajectory | None" = None
    ) -> None:
        """Add what a tool gave back to the step that called it. With no such step, it is a system message."""
        result = {
            "source_call_id": call_id,
            "content": content,
            "extra": {"is_error": True} if failed else None,
        }
        with self.batch():
            if step := self._callers.get(call_id):
                results = step.setdefault("observation", {"results": []})["results"]
                results.append(self._clean(_present(result)))
            else:
                self.system(content)
            if subagent:
                self.link(call_id, subagent)

    def link(self, call_id: str, subagent: "Trajectory") -> None:
        """Point from a call's result to the subagent that the call started."""
        with self.batch():
            for result in self._callers.get(call_id, {}).get("observation", {}).get("results", ()):
                if result["source_call_id"] == call_id and subagent._steps:
                    result["subagent_trajectory_ref"] = [{"trajectory_id": subagent.id}]

    def subagent(self, name: str, *, model: str | None = None) -> "Trajectory":
        """A conversation that is saved inside this one, and counted in its totals."""
        child = Trajectory(
            None, name=name, version=self._agent["version"], model=model, secrets=self._secrets
        )
        child._root, child._lock = self._root, self._lock
        with self._lock:
            self._subagents.append(child)
        return child

    def finish(self, stop: str) -> None:
        """Record why it stopped: a `Stop`, or `error` or `cancelled`."""
        with self.batch():
            self._extra["stop_reason"] = stop

    def finish_with(self, step: Callable[[], Outcome], cancel: Cancel) -> Outcome:
        """Do the step, and record why it stopped, however that was."""
        stop = "error"
        try:
            outcome = step()
            stop = outcome.stop
            return outcome
        finally:
            # Cancelling ends the sandbox, which can surface as any error.
            self.finish("cancelled" if cancel.requested else stop)

    def continued(self, folder: Path) -> "Trajectory":
        """The same conversation in the next step. What came before is marked as copied, and not counted."""
        later = Trajectory(folder, name="", version="", secrets=self._secrets)
        with self._lock:
            later._agent = self._agent
            for step in self._steps:
                copy = {key: value for key, value in step.items() if key != "metrics"}
                if "observation" in copy:
                    results = copy["observation"]["results"]
                    unlinked = [_present({**result, "subagent_trajectory_ref": None}) for result in results]
                    copy["observation"] = {"results": unlinked}
                later._steps.append({**copy, "is_copied_context": True})
        return later

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Save once, after all the changes made in the block."""
        root = self._root
        with self._lock:
            nested, root._held = root._held, True
            try:
                yield
            finally:
                root._held = nested
            # ATIF wants at least one step.
            if not nested and root._folder is not None and root._steps:
                root._folder.mkdir(parents=True, exist_ok=True)
                write_atomic(root._folder / FILE_NAME, json.dumps(root.document(), allow_nan=False) + "\n")

    @property
    def usage(self) -> Usage | None:
        with self._lock:
            return total_usage([*self._usage, *(child.usage for child in self._subagents)])

    def document(self) -> dict[str, Any]:
        with self._lock:
            usage = self.usage
            totals = {
                "total_prompt_tokens": usage and usage.input_tokens,
                "total_completion_tokens": usage and usage.output_tokens,
                "total_cached_tokens": usage and usage.cached_tokens,
                "total_cost_usd": usage and usage.cost_usd,
                "total_steps": len(self._steps),
            }
            subagents = [child.document() for child in self._subagents if child._steps]
            document = {
                "schema_version": SCHEMA_VERSION,
                "session_id": self._root.id,
                "trajectory_id": self.id,
                "agent": self._agent,
                "steps": list(self._steps),
                "final_metrics": _present(totals),
                "subagent_trajectories": subagents or None,
                "extra": dict(self._extra) or None,
            }
        return _present(document)

    def _add(self, step: Mapping[str, Any]) -> None:
        with self.batch():
            head = {"step_id": len(self._steps) + 1, "timestamp": now().isoformat()}
            self._steps.append({**head, **self._clean(_present(step))})

    def _clean(self, value: Any, depth: int = 0) -> Any:
        """A copy that is strict JSON and holds no secret. Masking the JSON text would miss escaped ones."""
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if depth > DEEPEST:
            return "[nested too deep]"
        if isinstance(value, Mapping):
            return {self._clean(str(key)): self._clean(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._clean(item, depth + 1) for item in value]
        text = str(value).encode(errors="replace").decode()
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _call(call: ToolCall) -> dict[str, Any]:
    extra = None if call.malformed is None else {"raw_arguments": call.malformed}
    return _present(
        {"tool_call_id": call.id, "function_name": call.name, "arguments": call.arguments, "extra": extra}
    )
