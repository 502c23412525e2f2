"""Anthropic's Claude Code."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

from runner.agents.installed.npm import NpmPackage
from runner.agents.installed.program import (
    HOME_DIR,
    PROGRAM_DIR,
    Launch,
    LaunchSettings,
    NpmPlatform,
    Program,
)
from runner.bundle.config import McpServer
from runner.models.gateway.messages_api import MESSAGES
from runner.models.gateway.wire_format import MALFORMED

_NAME = "@anthropic-ai/claude-code-linux"
_FLAGS = {
    "reasoning_effort": "--effort",
    "append_system_prompt": "--append-system-prompt",
    # Not --allowedTools, which only skips permission prompts, and those are already off.
    "allowed_tools": "--tools",
    "disallowed_tools": "--disallowedTools",
}


def _package(version: str, platform: NpmPlatform) -> NpmPackage:
    return NpmPackage(f"{_NAME}-{platform.cpu}{'-musl' if platform.musl else ''}", version)


def _mcp_server(server: McpServer) -> dict[str, object]:
    if server.transport == "stdio":
        return {"type": "stdio", "command": server.command, "args": server.args}
    return {
        "type": "sse" if server.transport == "sse" else "http",
        "url": server.url,
        "headers": server.headers,
    }


def _launch(settings: LaunchSettings) -> Launch:
    argv = [
        f"{PROGRAM_DIR}/claude",
        "--print",
        "--verbose",
        "--output-format=stream-json",
        "--permission-mode=bypassPermissions",
        f"--mcp-config={HOME_DIR}/mcp.json",
        *(f"{_FLAGS[name]}={value}" for name, value in settings.options.items()),
        *([] if settings.web else ["--disallowedTools=WebSearch,WebFetch"]),
        *(["--continue"] if settings.resume else []),
    ]
    env = {
        "ANTHROPIC_BASE_URL": settings.gateway_url,
        "ANTHROPIC_API_KEY": settings.token,
        "ANTHROPIC_MODEL": settings.model,
        **{f"ANTHROPIC_DEFAULT_{tier}_MODEL": settings.model for tier in ("OPUS", "SONNET", "HAIKU")},
        "CLAUDE_CONFIG_DIR": HOME_DIR,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        # Without it, root may not skip the permission prompts.
        "IS_SANDBOX": "1",
    }
    servers = {server.name: _mcp_server(server) for server in settings.mcp_servers}
    # A prompt that starts with a slash would be taken for one of the program's own commands.
    heading = "Your task:\n\n" if settings.prompt.lstrip().startswith("/") else ""
    return Launch(argv, heading + settings.prompt, env, {"mcp.json": json.dumps({"mcpServers": servers})})


def _failed_servers(output: bytes) -> Sequence[str] | None:
    for line in output.splitlines():
        with suppress(*MALFORMED):
            if (event := json.loads(line))["subtype"] == "init":
                servers = [server for server in event["mcp_servers"] if server.get("source") == "dynamic"]
                return [server["name"] for server in servers if server["status"] in ("failed", "needs-auth")]
    return None


def _subagent_names(headers: Mapping[str, str]) -> Sequence[str]:
    return [name] if (name := headers.get("x-claude-code-agent-id")) else []


CLAUDE_CODE = Program(
    name="claude-code",
    version="2.1.358",
    digests={
        f"{_NAME}-x64@2.1.358": (
            "sha512-hJzq7K+oWwLZAe6VlpCAvk2WE3ZQKybzSveBE3a+9VD5ICQHkoc+J5wu1aiabJuTafMImHES9i9CQYI6LfF1KA=="
        ),
        f"{_NAME}-x64-musl@2.1.358": (
            "sha512-4tCEWyxuCRkLzTjMtkGpLcbHZPBKBbZ0Wv/EgXGQEln1CGYOmo1Vv6lJ50dzXUAMryX0qF7YQp/BMDDna7eqxA=="
        ),
        f"{_NAME}-arm64@2.1.358": (
            "sha512-Ygp6cwBQruDgABJMGuNqU9vzBke06TY2XnS6TWr+7LgQfiKSBwqrrTFmKCICdVQRZIw1+Z8OToxAMqvUq+caEg=="
        ),
        f"{_NAME}-arm64-musl@2.1.358": (
            "sha512-5Pep2fW9+VIUCm02ZZGPMealGtbLFRvCQQFboxEml0q3SxGb4UXFzBtRb5LKW27aqBVRjmW40K/06P6ADmOGdA=="
        ),
    },
    package=_package,
    provider="anthropic",
    api=MESSAGES,
    options=tuple(_FLAGS),
    mcp_transports=("stdio", "sse", "streamable-http"),
    launch=_launch,
    subagent_names=_subagent_names,
    spawn_tools=("Agent", "Task"),
    failed_servers=_failed_servers,
)
