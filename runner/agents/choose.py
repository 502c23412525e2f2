"""From `-a` to an agent. Each kind is imported only when it is used."""

from runner.agents.protocol import Agent
from runner.agents.spec import AgentSpec
from runner.common.errors import InputError

INSTALLED = ("claude-code", "codex")


def is_script(name: str) -> bool:
    """Whether the agent is one of those that take no model."""
    return name in ("oracle", "nop") or name.startswith(("trap:", "script:"))


def is_agent_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml")) and not is_script(name)


def make_agent(spec: AgentSpec) -> Agent:
    if is_script(spec.name):
        from runner.agents.scripts import script_agent

        return script_agent(spec.name)
    if spec.name == "model" or is_agent_file(spec.name):
        from runner.agents.model import ModelAgent

        return ModelAgent(spec)
    if spec.name in INSTALLED:
        from runner.agents.installed import installed_agent

        return installed_agent(spec)
    if ":" in spec.name:
        from runner.agents.custom import CustomAgent

        return CustomAgent(spec)
    raise InputError(
        f"There is no agent {spec.name!r}. Use oracle, nop, trap:NAME, script:PATH, claude-code, codex, "
        "module:Class or the path of an agent.yaml; or give -m alone."
    )
