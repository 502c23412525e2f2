"""Writing an agent's trajectory as it goes, with secrets masked."""

import copy
import json
import math
import operator
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, takewhile
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from runner.agents import trajectory_text
from runner.agents.protocol import Outcome
from runner.common.cancel import Cancel
from runner.common.files import write_atomic
from runner.common.masking import Masker
from runner.common.patched_file import PatchedFile
from runner.common.text import without_thinking
from runner.models.messages import ToolCall
from runner.records.trajectory import (
    FILE_NAME,
    REPLY_FILE_NAME,
    AtifCall,
    AtifMetrics,
    AtifObservation,
    AtifResult,
    AtifStep,
    Trajectory,
)
from runner.records.trial import Usage, now, total_usage

# Deeper than any real tool call, and shallow enough for every reader.
DEEPEST = 46

Part = TypeVar("Part", bound=BaseModel)


class TrajectoryWriter:
    """One conversation. Any thread may add to it.

    With a `folder`, each change is saved there at once, or unless `live`, all of them by `finish`.
    """

    def __init__(
        self,
        folder: Path | None,
        *,
        name: str,
        version: str,
        model: str | None = None,
        tools: Sequence[Mapping[str, Any]] = (),
        secrets: Iterable[str] = (),
        live: bool = True,
    ) -> None:
        self.id = str(uuid.uuid4())
        # What verifiers get as reply.txt: the last reply that called no tool. None writes no file.
        self.final_reply: str | None = ""
        self._folder, self._live = folder, live
        self._file = PatchedFile(folder / FILE_NAME) if folder else None
        self._masker = Masker(secrets)
        agent = {"name": name, "version": version, "model_name": model, "tool_definitions": tools or None}
        self._agent = self._clean(_present(agent))
        self._steps: list[AtifStep] = []
        # Each step as JSON, so that none is encoded twice.
        self._step_pieces: list[list[bytes]] = []
        self._usage: Usage | None = None
        self._subagents: list[TrajectoryWriter] = []
        self._extra: dict[str, Any] = {}
        # The index of the latest step to make each call: some servers give every call the same id.
        self._callers: dict[str, int] = {}
        # What the model saw at the last reply that said so.
        self._seen: list[Any] = []
        self._root = self
        self._lock = threading.RLock()
        self._in_batch = False

    def system(self, text: str) -> None:
        self._add(source="system", message=text)

    def user(self, text: str) -> None:
        self._add(source="user", message=text)

    def compacted(self, text: str) -> None:
        """Mark that from here on the model sees `text` in the place of all the messages before."""
        extra = {"context_management": {"type": "compaction", "boundary": "replace"}}
        observation = AtifObservation(results=[self._make(AtifResult, content=text)])
        self._add(
            source="system", message="The conversation was compacted.", observation=observation, extra=extra
        )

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
        messages: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Add one reply of the model, and perhaps the `messages` that it was given."""
        metrics: dict[str, Any] = {
            "prompt_tokens": usage and usage.input_tokens,
            "completion_tokens": usage and usage.output_tokens,
            "cached_tokens": usage and usage.cached_tokens,
            "cost_usd": usage and usage.cost_usd,
            "prompt_token_ids": list(prompt_token_ids or ()) or None,
            "completion_token_ids": list(completion_token_ids or ()) or None,
            # JSON has no minus infinity; this is what servers send in its place.
            "logprobs": [value if math.isfinite(value) else -9999.0 for value in logprobs or ()] or None,
        }
        tool_calls = [
            self._make(
                AtifCall,
                tool_call_id=call.id,
                function_name=call.name,
                arguments=call.arguments,
                extra=None if call.malformed is None else {"raw_arguments": call.malformed},
            )
            for call in calls
        ]
        with self.batch():
            self._add(
                source="agent",
                message=text,
                model_name=model,
                reasoning_content=reasoning or None,
                tool_calls=tool_calls or None,
                metrics=AtifMetrics.model_construct(**metrics) if _present(metrics) else None,
                extra=None if messages is None else self._what_is_new(messages),
            )
            self._callers.update({call.id: len(self._steps) - 1 for call in calls})
            self._usage = total_usage([self._usage, usage])
            if not calls:
                self.final_reply = text

    def _what_is_new(self, messages: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Each reply's messages mostly repeat the last one's, and storing them all would be quadratic."""
        kept = sum(1 for _ in takewhile(bool, map(operator.eq, self._seen, messages)))
        self._seen = [*self._seen[:kept], *map(copy.deepcopy, messages[kept:])]
        return {"messages_kept": kept, "messages": messages[kept:]}

    def offer(self, tools: Sequence[Mapping[str, Any]]) -> None:
        """Set the definitions of the tools that the model has."""
        with self._lock:
            self._agent = {**self._agent, "tool_definitions": self._clean(tools)}

    def result(
        self, call_id: str, content: str, *, failed: bool = False, subagent: "TrajectoryWriter | None" = None
    ) -> None:
        """Add what a tool gave back to the step that called it. With no such step, it is a system message."""
        extra = {"is_error": True} if failed else None
        result = self._make(AtifResult, source_call_id=call_id, content=content, extra=extra)
        with self.batch():
            if (index := self._callers.get(call_id)) is not None:
                step, pieces = self._steps[index], self._step_pieces[index]
                step.observation = step.observation or AtifObservation()
                step.observation.results.append(result)
                pieces[1:] = trajectory_text.step_end(step, known=pieces[1:-1])
            else:
                self.system(content)
            if subagent:
                self.link(call_id, subagent)

    def link(self, call_id: str, subagent: "TrajectoryWriter") -> None:
        """Point from a call's result to the subagent that the call started."""
        with self.batch():
            if (index := self._callers.get(call_id)) is None:
                return
            step = self._steps[index]
            for result in step.observation.results if step.observation else ():
                if result.source_call_id == call_id and subagent._steps:
                    result.subagent_trajectory_ref = [{"trajectory_id": subagent.id}]
            self._step_pieces[index][1:] = trajectory_text.step_end(step)

    def subagent(self, name: str, *, model: str | None = None) -> "TrajectoryWriter":
        """A conversation that is saved inside this one, and counted in its totals."""
        child = TrajectoryWriter(
            None, name=name, version=self._agent["version"], model=model, secrets=self._masker.spellings
        )
        child._root, child._lock = self._root, self._lock
        with self._lock:
            self._subagents.append(child)
        return child

    def finish(self, stop: str) -> None:
        """Record why it stopped: a `Stop`, or `error` or `cancelled`. Save the final reply too."""
        with self.batch():
            self._extra["stop_reason"] = stop
        if self._folder and self._steps and self.final_reply is not None:
            write_atomic(self._folder / REPLY_FILE_NAME, self._clean(without_thinking(self.final_reply)))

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

    def continued(self, folder: Path) -> "TrajectoryWriter":
        """The same conversation in the next step. What came before is marked as copied, and not counted."""
        later = TrajectoryWriter(folder, name="", version="", secrets=self._masker.spellings)
        with self._lock:
            later._agent = self._agent
            for step in self._steps:
                copied = step.model_copy(update={"metrics": None, "is_copied_context": True})
                copied.observation = step.observation and step.observation.model_copy(deep=True)
                for result in copied.observation.results if copied.observation else ():
                    result.subagent_trajectory_ref = None
                later._append(copied)
        return later

    def fork(self, folder: Path) -> "TrajectoryWriter":
        """A conversation that begins as this one is now. It must have no open call and no subagent."""
        with self._lock:
            twin = copy.copy(self)
            twin._steps, twin._step_pieces = list(self._steps), list(self._step_pieces)
        twin.id, twin._root, twin._lock = str(uuid.uuid4()), twin, threading.RLock()
        twin._folder, twin._file = folder, PatchedFile(folder / FILE_NAME)
        twin._extra, twin._callers, twin._subagents = dict(self._extra), {}, []
        return twin

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Save once, after all the changes made in the block."""
        root = self._root
        with self._lock:
            nested, root._in_batch = root._in_batch, True
            try:
                yield
            finally:
                root._in_batch = nested
            finished = "stop_reason" in root._extra
            # ATIF wants at least one step.
            if not nested and root._file and root._steps and (root._live or finished):
                pieces = root._pieces(room_to_grow=bool(root._subagents) and not finished)
                root._file.save([*pieces, b"\n"], last=finished)

    @property
    def usage(self) -> Usage | None:
        with self._lock:
            return total_usage([self._usage, *(child.usage for child in self._subagents)])

    def document(self) -> dict[str, Any]:
        """The trajectory as it is saved."""
        with self._lock:
            saved: dict[str, Any] = json.loads(b"".join(self._pieces(room_to_grow=False)))
        return saved

    def _pieces(self, *, room_to_grow: bool) -> list[bytes]:
        usage = self.usage
        totals = {
            "total_prompt_tokens": usage and usage.input_tokens,
            "total_completion_tokens": usage and usage.output_tokens,
            "total_cached_tokens": usage and usage.cached_tokens,
            "total_cost_usd": usage and usage.cost_usd,
            "total_steps": len(self._steps),
        }
        rest = Trajectory(
            session_id=self._root.id,
            trajectory_id=self.id,
            agent=self._agent,
            steps=[],
            final_metrics=_present(totals),
            extra=self._extra or None,
        )
        steps = list(chain.from_iterable(self._step_pieces))
        subagents = [child._pieces(room_to_grow=room_to_grow) for child in self._subagents if child._steps]
        return trajectory_text.document(rest, steps, subagents, room_to_grow=room_to_grow)

    def _add(self, **fields: Any) -> None:
        with self.batch():
            number = len(self._steps) + 1
            self._append(self._make(AtifStep, step_id=number, timestamp=now().isoformat(), **fields))

    def _append(self, step: AtifStep) -> None:
        start = trajectory_text.step_start(step, first=not self._steps)
        self._step_pieces.append([start, *trajectory_text.step_end(step)])
        self._steps.append(step)

    def _make(self, kind: type[Part], **fields: Any) -> Part:
        """A part of the trajectory, cleaned but not validated: an odd value must not end a trial."""
        return kind.model_construct(**{name: self._clean(value, 1) for name, value in fields.items()})

    def _clean(self, value: Any, depth: int = 0) -> Any:
        """A copy that is strict JSON and holds no secret. Masking the JSON text would miss escaped ones."""
        if isinstance(value, AtifCall | AtifMetrics | AtifObservation):
            return value  # It has been cleaned, or holds only numbers.
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if depth > DEEPEST:
            return "[nested too deep]"
        if isinstance(value, Mapping):
            return {self._clean(str(key)): self._clean(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._clean(item, depth + 1) for item in value]
        return self._masker.text(str(value).encode(errors="replace").decode())


def _present(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}
