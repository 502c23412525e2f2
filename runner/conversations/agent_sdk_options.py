"""An `agent.yaml` as the Claude Agent SDK's options."""

from typing import Any

from claude_agent_sdk import AgentDefinition, ClaudeAgentOptions

from runner.agents.agent_file.load import ANTHROPIC_KEYS, LoadedAgent, bare_name, model_connection
from runner.agents.loop import DELEGATE
from runner.conversations.route import CLOUDS, sdk_tools

SERVER = "agent"
TOOL_PREFIX = f"mcp__{SERVER}__"
_PERMISSION_MODES: dict[str, Any] = {
    "manual": "default",
    "acceptEdits": "acceptEdits",
    "acceptAll": "bypassPermissions",
}


def build_options(config: LoadedAgent, home: str) -> ClaudeAgentOptions:
    """The SDK's options. `home` is an empty folder for the process's files, to keep it from the user's."""
    claude, own = config.claude, [tool.name for tool in config.tools]

    def qualified(names: list[str]) -> list[str]:
        return [TOOL_PREFIX + bare_name(name) if bare_name(name) in own else name for name in names]

    delegation = [DELEGATE] if claude.agents else []
    agents = {
        name: AgentDefinition(
            description=entry.description,
            prompt=entry.prompt,
            tools=None if entry.tools is None else qualified(entry.tools),
            model=entry.model,
        )
        for name, entry in claude.agents.items()
    }
    thinking: Any = claude.thinking
    return ClaudeAgentOptions(
        model=config.model.name,
        system_prompt=config.instructions,
        tools=[*sdk_tools(claude), *delegation],
        allowed_tools=qualified(
            [*own, *claude.allowed_tools, *delegation, *["WebSearch"] * claude.web_search]
        ),
        disallowed_tools=qualified(claude.disallowed_tools),
        agents=agents or None,
        permission_mode=_PERMISSION_MODES[claude.permission_mode],
        max_turns=claude.max_turns,
        max_budget_usd=claude.max_budget_usd,
        fallback_model=claude.fallback_model,
        effort=claude.effort,
        thinking=thinking,
        cwd=config.path.parent,
        env=_environment(config, home),
        setting_sources=[],
        strict_mcp_config=True,
        verbatim_prompts=True,
        wait_for_background_agents=True,
    )


def _environment(config: LoadedAgent, home: str) -> dict[str, str]:
    auth = config.model.auth_provider or "api_key"
    # The process inherits our environment, so every credential but the chosen one is blanked.
    found = {
        **dict.fromkeys(ANTHROPIC_KEYS.values(), ""),
        **{f"CLAUDE_CODE_USE_{cloud.upper()}": "1" if cloud == auth else "" for cloud in CLOUDS},
        "CLAUDE_CONFIG_DIR": home,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        # So that a delegation returns the subagent's answer, as in our loop, and a timeout ends it.
        "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
        "CLAUDE_AGENT_SDK_DISABLE_BUILTIN_AGENTS": "1",
        "CLAUDE_CODE_MAX_RETRIES": config.environment.get("CLAUDE_CODE_MAX_RETRIES", "4"),
    }
    if auth in CLOUDS:
        return found | ({"ANTHROPIC_BASE_URL": config.model.endpoint} if config.model.endpoint else {})
    connection = model_connection(config.model, config.environment)
    url = (connection.base_url or "").rstrip("/").removesuffix("/v1")
    return found | {ANTHROPIC_KEYS[auth]: connection.key or "", "ANTHROPIC_BASE_URL": url}
