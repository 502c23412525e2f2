"""Which agent to run, as plain data: it is saved with a job, and sent to other machines."""

import os
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, NonNegativeFloat, PositiveFloat, PositiveInt

from runner.agents import PROGRAMS
from runner.common.errors import InputError

AgentKind = Literal["oracle", "nop", "trap", "script", "model", "file", "installed", "class", "harbor"]
_BY_NAME: dict[str, AgentKind] = {"oracle": "oracle", "nop": "nop", "model": "model"}
_BY_PREFIX: dict[str, AgentKind] = {"trap:": "trap", "script:": "script", "harbor:": "harbor"}


def parse_agent(name: str) -> tuple[AgentKind, str]:
    """The kind of agent that `-a` names, and its argument: a trap, program, class or path."""
    for prefix, kind in _BY_PREFIX.items():
        if name.startswith(prefix):
            return kind, name.removeprefix(prefix)
    if name in _BY_NAME:
        return _BY_NAME[name], name
    if name in PROGRAMS:
        return "installed", name
    if name.lower().endswith((".yaml", ".yml")):
        return "file", name
    if ":" in name:
        return "class", name
    raise InputError(
        f"There is no agent {name!r}. Use oracle, nop, trap:NAME, script:PATH, {', '.join(PROGRAMS)}, "
        "harbor:NAME, module:Class or the path of an agent.yaml; or give -m alone."
    )


class AgentSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    # As `-a` takes it.
    name: str = "oracle"
    # provider/model
    model: str | None = None
    base_url: str | None = None
    # From --ak: sampling options for a model, options of a program, or a class's keyword arguments.
    options: dict[str, JsonValue] = {}
    max_turns: PositiveInt | None = None
    max_trial_cost: PositiveFloat | None = None
    # Dollars for a million tokens: input, output, and optionally cached input.
    price: tuple[NonNegativeFloat, ...] | None = Field(None, min_length=2, max_length=3)
    resume_trajectory: bool = False
    # The built-in loop summarises a conversation that outgrows the context.
    compact: bool = False
    # One of Harbor's agents may take the host's keys into the sandbox.
    allow_key_in_sandbox: bool = False
    # An object of the named class that the Python API was given. It is the one thing here that is not saved.
    instance: Any = Field(None, exclude=True, repr=False)

    @property
    def label(self) -> str:
        if self.model is None:
            return self.name
        return self.model if self.name == "model" else f"{self.name} {self.model}"

    @property
    def kind(self) -> AgentKind:
        return parse_agent(self.name)[0]

    @property
    def argument(self) -> str:
        return parse_agent(self.name)[1]

    @property
    def is_script(self) -> bool:
        """Whether it is one of the agents that take no model."""
        return self.kind in ("oracle", "nop", "trap", "script")

    @property
    def runs_solution(self) -> bool:
        """Whether it gets the variables under `[solution.env]`."""
        return self.kind in ("oracle", "trap")

    def at(self, path: str | os.PathLike[str]) -> Self:
        """The same script or agent.yaml, found at another path."""
        return self.model_copy(update={"name": f"{'script:' if self.kind == 'script' else ''}{path}"})
