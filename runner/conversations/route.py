"""Whether a test run uses our own loop or the Claude Agent SDK."""

import importlib.util
from typing import Literal

from runner.agents.agent_file.load import SDK_TOOLS, model_connection
from runner.agents.agent_file.schema import ClaudeConfig, ModelConfig
from runner.agents.agent_file.validation import LoadContext
from runner.common.errors import InputError
from runner.conversations.budget import cost
from runner.records.trial import Usage

Route = Literal["api", "sdk", "scripted"]
CLOUDS = ("bedrock", "vertex", "foundry")
_ANTHROPIC_ONLY = ("fallback_model", "max_budget_usd", "effort", "extended_thinking")


def sdk_tools(claude: ClaudeConfig) -> list[str]:
    """The SDK's own tools that the configuration names. `Bash(git log:*)` names `Bash`."""
    named = [*claude.allowed_tools, *(tool for entry in claude.agents.values() for tool in entry.tools or [])]
    named += ["WebSearch"] if claude.web_search else []
    return [tool for tool in SDK_TOOLS if tool in (name.partition("(")[0] for name in named)]


def choose_route(
    model: ModelConfig, claude: ClaudeConfig, environment: dict[str, str], context: LoadContext
) -> Route:
    needs = ["claude.web_search"] if claude.web_search else []
    needs += [
        f"the tool {tool}" for tool in sdk_tools(claude) if not (tool == "WebSearch" and claude.web_search)
    ]
    needs += ["claude.permission_mode"] if claude.permission_mode != "manual" else []
    needs += ["claude.backend: sdk"] if claude.backend == "sdk" else []
    anthropic = model.provider == "anthropic"
    if not anthropic:
        needs += [f"claude.{key}" for key in _ANTHROPIC_ONLY if getattr(claude, key)]
        context.warnings += [f"{need} is ignored with provider {model.provider}" for need in needs]
    elif model.auth_provider in ("oauth_token", *CLOUDS):
        needs.append(f"model.auth_provider: {model.auth_provider}")
    try:
        if not (anthropic and model.auth_provider in CLOUDS):
            model_connection(model, environment)
    except InputError as error:
        context.errors.append(f"model: {error}")
    if anthropic and needs:
        _check_sdk(model, claude, ", ".join(needs), context)
        return "sdk"
    if anthropic and claude.max_budget_usd and cost(model.name, Usage()) is None:
        context.errors.append(
            f"claude.max_budget_usd: the price of {model.name} is not known. Remove the budget"
        )
    return "api"


def _check_sdk(model: ModelConfig, claude: ClaudeConfig, needs: str, context: LoadContext) -> None:
    if claude.backend == "api":
        context.errors.append(f"claude.backend: 'api' cannot provide {needs}. Use 'auto' or 'sdk'")
    elif importlib.util.find_spec("claude_agent_sdk") is None:
        context.errors.append(
            f"the Claude Agent SDK is needed for {needs}. Run: pip install 'task-bundle-runner[claude]'"
        )
    if model.sampling:
        context.warnings.append(
            f"the Claude Agent SDK has no sampling options. Unused: {', '.join(model.sampling)}"
        )
