"""The description of a vendor's program: where to get it, how to launch it, and which API it speaks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from runner.agents.installed.npm import NpmPackage
from runner.bundle.config import McpServer
from runner.models.gateway.wire_format import WireFormat

# In the sandbox: the cached layer, and the program's settings and memory, with skills under `skills/`.
PROGRAM_DIR = "/installed-agent/program"
HOME_DIR = "/installed-agent/home"


@dataclass(frozen=True)
class NpmPlatform:
    # As npm spells it: x64 or arm64.
    cpu: str
    musl: bool


@dataclass(frozen=True)
class LaunchSettings:
    """All that one run of a program depends on."""

    prompt: str
    model: str
    gateway_url: str
    # Stands in for the key. It opens this trial's gateway and nothing else.
    token: str
    options: Mapping[str, str]
    # With the templates in their headers filled in.
    mcp_servers: Sequence[McpServer]
    # The names of the variables that the task gives its agent.
    variables: Sequence[str]
    web: bool
    resume: bool


@dataclass(frozen=True)
class Launch:
    argv: Sequence[str]
    stdin: str
    env: Mapping[str, str]
    # By name, in HOME_DIR.
    files: Mapping[str, str]


@dataclass(frozen=True)
class Program:
    name: str
    version: str
    # Of the packages of `version`, by `NpmPackage.label`.
    digests: Mapping[str, str]
    package: Callable[[str, NpmPlatform], NpmPackage]
    provider: str
    api: WireFormat
    # What --ak takes, besides `version`.
    options: Sequence[str]
    mcp_transports: Sequence[str]
    launch: Callable[[LaunchSettings], Launch]
    # From a request's headers: the names by which its subagent is known, or none in the main conversation.
    subagent_names: Callable[[Mapping[str, str]], Sequence[str]]
    # The tools that start a subagent. Their result holds one of its names.
    spawn_tools: Sequence[str]
    # For a program that goes on without them: the MCP servers that it says did not start. Given its output so
    # far, it returns None until that tells.
    failed_servers: Callable[[bytes], Sequence[str] | None] = lambda output: ()
