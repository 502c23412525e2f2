"""A stand-in for a model that reads its replies from a file. It needs no key and no network."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from runner.agents.agent_file.source import read_config_data
from runner.agents.agent_file.validation import LoadContext
from runner.common import limits
from runner.common.deadline import Deadline
from runner.common.errors import InputError
from runner.common.strict import Fault, NonBlank, Section, describe
from runner.models.failures import BadRequest
from runner.models.messages import Reply, ToolResult, UserMessage, read_call
from runner.models.providers.base import Request

FORMAT = 1


class _ScriptedCall(Section):
    name: NonBlank
    args: dict[str, Any] = Field(default_factory=dict)


class _ScriptedTurn(Section):
    # Without it, the line serves every case.
    case: NonBlank | None = None
    # Without it, the line answers whatever no other line does.
    input: NonBlank | None = None
    calls: list[_ScriptedCall] = Field(default_factory=list)
    reply: str


class ReplyScript(Section):
    format: int = FORMAT
    replies: list[_ScriptedTurn]

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
        if data.get("format", FORMAT) != FORMAT:
            yield ("format",), f"this runner reads format {FORMAT}, not {data['format']}. Upgrade runner"

    @cached_property
    def by_case(self) -> dict[str | None, list[_ScriptedTurn]]:
        found = defaultdict(list)
        for line in self.replies:
            found[line.case].append(line)
        return dict(found)


def read_script(path: Path, environment: Mapping[str, str], context: LoadContext) -> ReplyScript | None:
    try:
        data, faults = read_config_data(path, environment, limits.CASE_FILE_BYTES)
    except InputError as error:
        context.errors.append(str(error))
        return None
    context.errors += [f"{path}: {describe(*fault)}" for fault in faults]
    return context.validate(ReplyScript, data, label=f"{path}: ")


class ScriptedProvider:
    """Plays one case: a line's calls one at a time, and then its reply."""

    def __init__(self, script: ReplyScript, case: str | None) -> None:
        self._groups = [script.by_case.get(name, []) for name in (case, None)]
        self._asked: Counter[str] = Counter()
        self._playing: dict[int, _ScriptedTurn] = {}

    def complete(self, request: Request, deadline: Deadline) -> Reply:
        start, asked = [item for item in enumerate(request.messages) if isinstance(item[1], UserMessage)][-1]
        assert isinstance(asked, UserMessage)
        if start == len(request.messages) - 1:
            self._playing[id(asked)] = self._choose(asked.text.strip())
        line = self._playing[id(asked)]
        made = sum(isinstance(message, ToolResult) for message in request.messages[start:])
        if made == len(line.calls):
            return Reply(line.reply, model="scripted")
        call = read_call(f"call_{len(request.messages)}", line.calls[made].name, line.calls[made].args)
        return Reply(calls=(call,), model="scripted")

    def _choose(self, text: str) -> _ScriptedTurn:
        """Lines with the same input are used in order, and the last of them is repeated."""
        # A document or a file comes before the input, with a blank line between.
        padded = f"\n\n{text}"
        exact = [
            [line for line in group if line.input and padded.endswith(f"\n\n{line.input.strip()}")]
            for group in self._groups
        ]
        for lines in [*exact, *([line for line in group if not line.input] for group in self._groups)]:
            if lines:
                key = lines[0].input or ""
                self._asked[key] += 1
                return lines[min(self._asked[key], len(lines)) - 1]
        raise BadRequest("the script has no reply to this input. Add one, or a line with no 'input'")

    def close(self) -> None:
        pass
