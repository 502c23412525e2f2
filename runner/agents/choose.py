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
    "installed": "runner.agents.installed.agent:InstalledAgent",
    "class": "runner.agents.custom:CustomAgent",
    "harbor": "runner.integrations.harbor.agent:HarborAgent",
}


def make_agent(spec: AgentSpec) -> Agent:
    kind = spec.kind
    if kind == "class" and spec.instance is None:
        from runner.agents.custom import is_harbor_agent

        kind = "harbor" if is_harbor_agent(spec.name) else kind
    agent: Agent = pkgutil.resolve_name(FACTORIES[kind])(spec)
    return agent
