"""OpenAI's Codex."""

import json
from collections.abc import Mapping, Sequence

import tomli_w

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
from runner.models.gateway.responses_api import RESPONSES


def _package(version: str, platform: NpmPlatform) -> NpmPackage:
    # It is linked statically, so one build serves both C libraries.
    target = f"{'x86_64' if platform.cpu == 'x64' else 'aarch64'}-unknown-linux-musl"
    return NpmPackage(
        "@openai/codex", f"{version}-linux-{platform.cpu}", f"vendor/{target}", ("codex-resources/voice",)
    )


def _mcp_server(server: McpServer, settings: LaunchSettings) -> dict[str, object]:
    if server.transport == "stdio":
        # Codex hands a server only the variables that are named.
        return {
            "command": server.command,
            "args": server.args,
            "env_vars": settings.variables,
            "required": True,
        }
    return {"url": server.url, "http_headers": server.headers, "required": True}


def _launch(settings: LaunchSettings) -> Launch:
    provider = {
        "name": "runner",
        "base_url": f"{settings.gateway_url}/v1",
        "wire_api": "responses",
        "env_key": "RUNNER_GATEWAY_TOKEN",
    }
    config = {
        "model": settings.model,
        **{f"model_{name}": value for name, value in settings.options.items()},
        "model_provider": "runner",
        "model_providers": {"runner": provider},
        "web_search": "live" if settings.web else "disabled",
        "mcp_servers": {server.name: _mcp_server(server, settings) for server in settings.mcp_servers},
        # Commands get the task's variables as they are: a login shell would reset PATH.
        "allow_login_shell": False,
        "shell_environment_policy": {"inherit": "all", "ignore_default_excludes": True},
        # Each of these calls a host other than the model's.
        "check_for_update_on_startup": False,
        "analytics": {"enabled": False},
        "features": {"apps": False, "plugins": False},
    }
    argv = [
        f"{PROGRAM_DIR}/bin/codex",
        "exec",
        "--json",
        "--skip-git-repo-check",
        "--dangerously-bypass-approvals-and-sandbox",
        *(["resume", "--last"] if settings.resume else []),
        "-",
    ]
    env = {"CODEX_HOME": HOME_DIR, "RUNNER_GATEWAY_TOKEN": settings.token}
    return Launch(argv, settings.prompt, env, {"config.toml": tomli_w.dumps(config)})


def _subagent_names(headers: Mapping[str, str]) -> Sequence[str]:
    if "x-openai-subagent" not in headers:
        return []
    thread = headers.get("thread-id", "subagent")
    try:
        # Newer models know a subagent by its path, such as /root/reviewer.
        path = json.loads(headers["x-codex-turn-metadata"])["agent_name"]
    except (ValueError, LookupError, TypeError):
        return [thread]
    return [thread] if path == "/root" else [thread, f'"{path}"']


CODEX = Program(
    name="codex",
    version="0.177.3",
    digests={
        "@openai/codex@0.177.3-linux-x64": (
            "sha512-l6avzBA53njl5CfebGNa2PN/sYb7QrNMgb598P9SRgpGmemNGVrt3IeW8Ov4ZCsZdMzkoZvl897mBzR+RjzRmg=="
        ),
        "@openai/codex@0.177.3-linux-arm64": (
            "sha512-UKpOueFYuSQzb9g004tLHgrGbTTBSQ9NVU5AOLxI+urQkaXayKKrEUj5SJtnmdmm8ADSboSICNIT3EUplwoXPA=="
        ),
    },
    package=_package,
    provider="openai",
    api=RESPONSES,
    options=("reasoning_effort", "reasoning_summary"),
    mcp_transports=("stdio", "streamable-http"),
    launch=_launch,
    subagent_names=_subagent_names,
    spawn_tools=("spawn_agent",),
)
