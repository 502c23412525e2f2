"""What a code grader is given and gives back. Public: these classes only ever gain optional fields."""

from dataclasses import dataclass, field
from typing import Any

from runner.records.test_report import ToolInvocation

__all__ = ["GraderContext", "GraderResult", "PriorTurn", "ToolInvocation"]


@dataclass(frozen=True)
class PriorTurn:
    input: str
    response: str | None
    tool_invocations: tuple[ToolInvocation, ...] = ()


@dataclass(frozen=True)
class GraderContext:
    turn_input: str
    agent_response: str
    ground_truth: str | None = None
    tool_invocations: tuple[ToolInvocation, ...] = ()
    retrieval_context: tuple[str, ...] | None = None
    turn_index: int = 0
    test_case_name: str | None = None
    turn_config: dict[str, Any] = field(default_factory=dict)
    prior_turns: tuple[PriorTurn, ...] = ()


@dataclass(frozen=True)
class GraderResult:
    # From 0 to 1.
    score: float
    # Decides when given. Otherwise the score must reach the metric's threshold, or 0.5.
    passed: bool | None = None
    reason: str | None = None
    # Anything that JSON can hold.
    details: Any = None
