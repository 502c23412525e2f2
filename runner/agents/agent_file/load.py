"""Loading an agent from `agent.yaml`. Its test cases are in `suite`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from runner.agents.agent_file.environment import read_environment
from runner.agents.agent_file.schema import (
    LEAST_THINKING_BUDGET,
    MODEL_ALIASES,
    ClaudeConfig,
    Instructions,
    ModelConfig,
    ToolEntry,
    TopLevel,
)
from runner.agents.agent_file.source import read_config_data
from runner.agents.agent_file.validation import ConfigError, LoadContext
from runner.agents.loop import DELEGATE, LoopAgent, Tool
from runner.agents.tools.functions import FunctionTool
from runner.agents.tools.user_code import UserCode
from runner.common.errors import InputError
from runner.common.masking import secrets_in
from runner.common.strict import describe
from runner.models.providers import find_connection
from runner.models.providers.base import Connection, secrets_in_url
from runner.models.providers.vendors import VENDORS

SDK_TOOLS = (
    "Read",
    "Write",
    "Edit",
    "Bash",
    "Glob",
    "Grep",
    "WebSearch",
    "WebFetch",
    "TodoWrite",
    "NotebookEdit",
)
# By `auth_provider`.
ANTHROPIC_KEYS = {
    "api_key": "ANTHROPIC_API_KEY",
    "custom": "ANTHROPIC_AUTH_TOKEN",
    "oauth_token": "CLAUDE_CODE_OAUTH_TOKEN",
}
DELEGATION_NAMES = (DELEGATE, "Task")
# The API has no short names. ANTHROPIC_DEFAULT_SONNET_MODEL and the like override these, as in Claude Code.
ALIASED_MODELS = {"sonnet": "claude-sonnet-4-6", "opus": "claude-opus-4-6", "haiku": "claude-haiku-4-5"}


@dataclass(frozen=True)
class LoadedAgent:
    """A valid `agent.yaml`, with its tools imported."""

    path: Path
    name: str
    model: ModelConfig
    instructions: str
    tools: Sequence[FunctionTool]
    claude: ClaudeConfig
    # The real environment with the `.env` files under it.
    environment: dict[str, str] = field(repr=False)
    warnings: list[str]

    @property
    def secrets(self) -> list[str]:
        vendor = VENDORS[self.model.provider]
        keys = [self.model.api_key or "", *(self.environment.get(name, "") for name in vendor.key_variables)]
        url = self.model.endpoint or self.environment.get(vendor.url_variable, "")
        return [*secrets_in(self.environment), *(key.strip() for key in keys), *secrets_in_url(url.strip())]

    def agent(self, extra_tools: Sequence[Tool] = (), document: Any = None) -> LoopAgent:
        """The agent for the loop. A subagent with no `tools` list gets `extra_tools` too."""
        banned = set(map(bare_name, self.claude.disallowed_tools))
        every = [*(tool.bind(document) for tool in self.tools), *extra_tools]
        tools = [tool for tool in every if bare_name(tool.name) not in banned]
        subagents = {
            name: LoopAgent(
                self.model_named(entry.model),
                entry.prompt,
                [
                    tool
                    for tool in tools
                    if entry.tools is None or bare_name(tool.name) in map(bare_name, entry.tools)
                ],
                description=entry.description,
            )
            for name, entry in self.claude.agents.items()
        }
        return LoopAgent(
            self.model.name,
            self.instructions,
            tools,
            subagents if banned.isdisjoint(DELEGATION_NAMES) else {},
        )

    def model_named(self, name: str | None) -> str:
        if name is None or name == "inherit" or self.model.provider != "anthropic":
            return self.model.name
        if name not in ALIASED_MODELS:
            return name
        return self.environment.get(f"ANTHROPIC_DEFAULT_{name.upper()}_MODEL") or ALIASED_MODELS[name]

    def connection(self, base_url: str | None = None) -> Connection:
        """How to reach the model's API. A `base_url` beats the file's, and makes the key optional."""
        connection = model_connection(self.model, self.environment, base_url)
        options = self.model.sampling
        if self.model.provider == "anthropic":
            options |= {"thinking": self.claude.thinking} if self.claude.thinking else {}
            options |= {"output_config": {"effort": self.claude.effort}} if self.claude.effort else {}
        return replace(connection, options=options)


def model_connection(
    model: ModelConfig, environment: dict[str, str], base_url: str | None = None
) -> Connection:
    anthropic = model.provider == "anthropic"
    auth = (model.auth_provider or "api_key") if anthropic else "api_key"
    vendor = VENDORS[model.provider]
    # Only the variable that `auth_provider` names may supply Anthropic's key.
    names = (ANTHROPIC_KEYS.get(auth, "ANTHROPIC_API_KEY"),) if anthropic else vendor.key_variables
    given = (model.api_key or "", *(environment.get(name, "") for name in names))
    key = next((value.strip() for value in given if value.strip()), None)
    if vendor.needs_key and not key and not base_url:
        raise ConfigError(f"{names[0]} is not set. Set it in the environment, or in .env beside agent.yaml.")
    others = {name: value for name, value in environment.items() if name not in vendor.key_variables}
    found = find_connection(model.provider, others, base_url=base_url or model.endpoint, key=key)
    return replace(found, bearer=auth != "api_key")


def bare_name(name: str) -> str:
    """`subtract` for `mcp__calc__subtract`."""
    return name.split("__", 2)[-1] if name.startswith("mcp__") else name


def load_agent(path: Path) -> LoadedAgent:
    """Load the agent and import its tools. No test case is read and no credential is needed."""
    return AgentFile(path).finish()


class AgentFile:
    """An `agent.yaml` being read. Faults collect in `context`, and `finish` raises them together."""

    def __init__(self, path: Path, *, testing: bool = False) -> None:
        self.path = path = (path / "agent.yaml" if path.is_dir() else path).absolute()
        self.context = context = LoadContext(path.parent, UserCode(path.parent))
        self.environment = read_environment(context)
        if testing:
            # Tools and graders look for their own settings there, often while they are imported.
            os.environ.update(self.environment)
        try:
            data, faults = read_config_data(path, self.environment)
        except InputError as error:
            raise ConfigError(str(error)) from None
        if not isinstance(data, dict):
            raise ConfigError(f"{path} must be a mapping with at least name, model and instructions.")
        self.data: dict[str, Any] = data
        self.case_faults = [(where[1:], cause) for where, cause in faults if where[0] == "test_cases"]
        context.errors += [describe(*fault) for fault in faults if fault[0][0] != "test_cases"]
        self.top = context.validate(TopLevel, self.data)
        self.model = self.section(ModelConfig, "model")
        if isinstance(self.data.get("instructions"), str):
            self.data["instructions"] = {"inline": self.data["instructions"]}
        self.instructions = self.section(Instructions, "instructions")
        self.tools = self._read_tools()
        self.claude = self.section(ClaudeConfig, "claude", {})
        if self.model and self.claude:
            self._check_claude(self.model, self.claude)

    def section(self, model: Any, key: str, default: object = None) -> Any:
        data = default if self.data.get(key) is None else self.data[key]
        return None if data is None else self.context.validate(model, data, (key,))

    def finish(self) -> LoadedAgent:
        written = self.data.get("model")
        key = str(written.get("api_key") or "") if isinstance(written, dict) else ""
        self.context.raise_errors(self.path, [*secrets_in(self.environment), key])
        assert self.top is not None
        return LoadedAgent(
            self.path,
            self.top.name,
            self.model,
            self.instructions.text,
            self.tools,
            self.claude,
            self.environment,
            self.context.warnings,
        )

    def _read_tools(self) -> list[FunctionTool]:
        entries = self.data.get("tools")
        tools, names = [], []
        for index, data in enumerate(entries if isinstance(entries, list) else []):
            name, kind = (data.get("name"), data.get("type")) if isinstance(data, dict) else (None, None)
            where = ("tools", name if isinstance(name, str) and name else index)
            if name and name in names:
                self.context.errors.append(describe(where, "two tools have this name. Rename one"))
            names.append(name)
            if kind not in (None, "function"):
                self.context.errors.append(
                    describe(where, f"tool type '{kind}' is not supported. Use 'function'")
                )
            elif (entry := self.context.validate(ToolEntry, data, where)) and entry.loaded:
                tools.append(entry.loaded)
        return tools

    def _check_claude(self, model: ModelConfig, claude: ClaudeConfig) -> None:
        warnings, own = self.context.warnings, [tool.name for tool in self.tools]
        if claude.agents and DELEGATE in own:
            self.context.errors.append(
                f"tools.{DELEGATE}: the tool that calls subagents has this name. Rename yours"
            )
        if model.auth_provider and model.provider != "anthropic":
            warnings.append(f"model.auth_provider is ignored with provider {model.provider}")
        thinking = claude.extended_thinking
        if thinking and thinking.enabled and thinking.budget_tokens < LEAST_THINKING_BUDGET:
            warnings.append(f"claude.extended_thinking.budget_tokens is raised to {LEAST_THINKING_BUDGET}")
        if claude.thinking and claude.effort:
            warnings.append("claude.extended_thinking and claude.effort both steer thinking. Keep one")
        for name, entry in claude.agents.items():
            if entry.model in MODEL_ALIASES and model.provider != "anthropic":
                warnings.append(
                    f"claude.agents.{name}.model: {entry.model} means {model.name} with this provider"
                )
            warnings += [
                f"claude.agents.{name}.tools: '{tool}' is not a function tool of this agent, "
                f"a name that starts with mcp__, or a built-in tool "
                f"({', '.join((*SDK_TOOLS, *DELEGATION_NAMES))})"
                for tool in entry.tools or []
                if tool not in (*own, *SDK_TOOLS, *DELEGATION_NAMES) and not tool.startswith("mcp__")
            ]
