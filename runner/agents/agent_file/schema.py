"""The parts of `agent.yaml` that describe the agent."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from runner.agents.agent_file.validation import LoadContext
from runner.agents.tools.functions import FunctionTool, find_tool
from runner.common.strict import Fault, Fraction, Integer, NonBlank, Number, Positive, Section
from runner.models.providers.vendors import VENDORS

MODEL_ALIASES = ("sonnet", "opus", "haiku")
LEAST_THINKING_BUDGET = 1024


class ModelConfig(Section):
    provider: str
    name: NonBlank
    temperature: Annotated[Number, Field(ge=0, le=2)] | None = None
    top_p: Fraction | None = None
    max_tokens: Annotated[Integer, Field(gt=0)] | None = None
    endpoint: str | None = Field(None, repr=False)
    api_key: str | None = Field(None, repr=False)
    auth_provider: Literal["api_key", "custom", "oauth_token", "bedrock", "vertex", "foundry"] | None = None

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
        if isinstance(provider := data.get("provider"), str) and provider not in VENDORS:
            yield ("provider",), f"'{provider}' is not supported. Use one of {', '.join(VENDORS)}"

    @property
    def sampling(self) -> dict[str, Any]:
        return self.model_dump(include={"temperature", "top_p", "max_tokens"}, exclude_none=True)


class Instructions(Section):
    derived = ("text",)

    inline: NonBlank | None = None
    file: NonBlank | None = None
    text: str = ""

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
        if ("inline" in data) == ("file" in data):
            yield (), "give exactly one of 'inline' and 'file'"
        elif isinstance(data.get("inline"), str):
            data["text"] = data["inline"]
        elif isinstance(data.get("file"), str):
            try:
                data["text"] = context.read(data["file"])
                if not data["text"].strip():
                    yield ("file",), f"{data['file']} is blank"
            except ValueError as error:
                yield ("file",), str(error)


def _tool_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]+", name):
        raise ValueError("may hold only letters, digits and _")
    return name


class ToolEntry(Section):
    derived = ("loaded",)
    unsupported = ("parameters", "defer_loading")

    name: Annotated[str, AfterValidator(_tool_name)]
    type: Literal["function"] = "function"
    description: str | None = None
    file: NonBlank | None = None
    function: NonBlank | None = None
    loaded: FunctionTool | None = None

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
        given = [data.get(key) for key in ("function", "file", "description")]
        if isinstance(data.get("name"), str) and all(isinstance(value, str | None) for value in given):
            try:
                data["loaded"] = find_tool(context.code, data["name"], *given)
            except ValueError as error:
                yield (), str(error)


class Subagent(Section):
    description: str = ""
    prompt: str = ""
    # Read into `prompt` at load, and None from then on.
    prompt_file: str | None = None
    tools: list[NonBlank] | None = None
    model: Literal["sonnet", "opus", "haiku", "inherit"] | None = None

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
        if not str(data.get("description", "")).strip():
            yield ("description",), "subagent requires description"
        if "prompt" in data and "prompt_file" in data:
            yield (), "prompt and prompt_file are mutually exclusive"
        elif "prompt" not in data and "prompt_file" not in data:
            yield (), "subagent requires either prompt or prompt_file"
        else:
            try:
                if "prompt_file" in data:
                    data["prompt"] = context.read(str(data.pop("prompt_file")), "prompt_file not found")
                if not str(data["prompt"]).strip():
                    yield ("prompt",), "subagent prompt must be non-empty"
            except ValueError as error:
                yield ("prompt_file",), str(error)
        if data.get("model", "inherit") not in (*MODEL_ALIASES, "inherit"):
            yield ("model",), "model must be one of sonnet, opus, haiku, inherit"


class Thinking(Section):
    enabled: bool = False
    budget_tokens: Annotated[Integer, Field(ge=1000, le=100_000)] = 10_000


class ClaudeConfig(Section):
    unsupported = ("bash", "file_system", "working_directory", "hooks", "setting_sources")

    agents: dict[NonBlank, Subagent] = Field(default_factory=dict)
    backend: Literal["auto", "api", "sdk"] = "auto"
    max_turns: Annotated[Integer, Field(ge=1)] = 20
    web_search: bool = False
    allowed_tools: list[NonBlank] = Field(default_factory=list)
    disallowed_tools: list[NonBlank] = Field(default_factory=list)
    fallback_model: NonBlank | None = None
    max_budget_usd: Positive | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    extended_thinking: Thinking | None = None
    permission_mode: Literal["manual", "acceptEdits", "acceptAll"] = "manual"
    i_understand_this_is_unsafe: bool = False

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterable[Fault]:
        # So that `_consent` runs, and its fault has this key, even where the file lacks it.
        data.setdefault("i_understand_this_is_unsafe", False)
        return ()

    @classmethod
    def explain_unknown(cls, key: str) -> str:
        if key != "subagents":
            return super().explain_unknown(key)
        return (
            "claude.subagents is no longer supported; remove this block. Subagent forwarding is gated solely "
            "by the presence of claude.agents. To cap runner-side test concurrency, set "
            "execution.parallel_test_cases instead."
        )

    @field_validator("i_understand_this_is_unsafe")
    @classmethod
    def _consent(cls, given: bool, info: Any) -> bool:
        if info.data.get("permission_mode") == "acceptAll" and not given:
            raise ValueError(
                "must be true: permission_mode acceptAll lets the model run anything on this machine"
            )
        return given

    @property
    def thinking(self) -> dict[str, Any] | None:
        """The thinking option, as both the API and the Agent SDK take it."""
        if self.extended_thinking and self.extended_thinking.enabled:
            budget = max(self.extended_thinking.budget_tokens, LEAST_THINKING_BUDGET)
            return {"type": "enabled", "budget_tokens": budget}
        return None


class TopLevel(Section):
    """The top level. Its sections are validated one by one, so that a fault in one hides none in another."""

    unsupported = ("observability", "deployment", "response_format", "embedding_provider")

    name: NonBlank
    description: str | None = None
    author: str | None = None
    model: Any
    instructions: Any
    tools: list[Any] = Field(default_factory=list)
    claude: Any = None
    evaluations: Any = None
    execution: Any = None
    test_cases: list[Any] | None = None
    test_cases_file: NonBlank | None = None

    @classmethod
    def prepare(cls, data: dict[str, Any], context: LoadContext) -> Iterator[Fault]:
        if "test_cases" in data and "test_cases_file" in data:
            yield (), "Cannot specify both 'test_cases' and 'test_cases_file'"
