"""Vendors' own programs as agents. They run inside the sandbox, and the key stays outside.

`program` says what a description such as `claude_code` or `codex` holds, and `agent` runs any of them.
"""

import pkgutil

from runner.agents import PROGRAMS
from runner.agents.installed.agent import InstalledAgent
from runner.agents.installed.program import Program
from runner.agents.protocol import Agent
from runner.agents.spec import AgentSpec


def program_named(name: str) -> Program:
    program: Program = pkgutil.resolve_name(PROGRAMS[name])
    return program


def installed_agent(spec: AgentSpec) -> Agent:
    return InstalledAgent(program_named(spec.name), spec)
