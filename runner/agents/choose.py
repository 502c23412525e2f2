"""From a spec to an agent. Each kind is imported only when it is used."""

import pkgutil

from runner.agents.protocol import Agent
from runner.agents.spec import AgentKind, AgentSpec

# What makes each kind of agent from its spec.
FACTORIES: dict[AgentKind, str] = {
    "oracle": "runner.agents.scripts:script_agent",
    "nop": "runner.agents.scripts:script_agent",
    "trap": "runner.agents.scripts:script_agent",
    "script": "runner.agents.scripts:script_agent",
    "model": "runner.agents.model:ModelAgent",
    "file": "runner.agents.model:ModelAgent",
    "installed": "runner.agents.installed:installed_agent",
    "class": "runner.agents.custom:CustomAgent",
}


def make_agent(spec: AgentSpec) -> Agent:
    agent: Agent = pkgutil.resolve_name(FACTORIES[spec.kind])(spec)
    return agent
