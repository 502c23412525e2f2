"""The JSON report of `runner test`. Fields may be added within a format, and readers ignore unknown ones."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from runner.common import limits
from runner.common.errors import InputError
from runner.common.files import read_json, refuse_newer
from runner.common.strict import damage

FORMAT = 1
SCRIPTED_NOTICE = (
    "Scripted model: the replies come from a file, so these results say nothing about any real model."
)


class TokenUsage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cache_creation_tokens: int = 0
    cache_read_tokens: int = 0


class ToolInvocation(BaseModel):
    """One tool call and what came of it."""

    model_config = ConfigDict(frozen=True)

    name: str
    args: dict[str, Any] = {}
    result: Any = None
    # The size of the result as JSON.
    bytes: int = 0
    duration_ms: int | None = None
    error: str | None = None
    # The subagent that made the call.
    agent: str | None = None


class ArgMatch(BaseModel):
    expected_tool: str
    args_asserted: dict[str, Any]
    matched_call_index: int
    unmatched_reason: str | None = None


class MetricScore(BaseModel):
    metric_name: str
    kind: Literal["standard", "code"]
    score: float
    threshold: float | None = None
    passed: bool
    scale: str = "0-1"
    error: str | None = None
    reasoning: str | None = None
    evaluation_time_ms: int = 0
    retry_count: int = 0
    model_used: str | None = None


class _Checked(BaseModel):
    """What a turn and a whole case both record."""

    passed: bool
    ground_truth: str | None = None
    expected_tools: list[str | dict[str, Any]] | None = None
    tool_calls: list[str] = []
    tool_invocations: list[ToolInvocation] = []
    tools_matched: bool | None = None
    arg_match_details: list[ArgMatch] | None = None
    metric_results: list[MetricScore] = []
    grader_details: dict[str, Any] | None = None
    execution_time_ms: int = 0
    token_usage: TokenUsage | None = None
    errors: list[str] = []


class TurnResult(_Checked):
    turn_index: int
    input: str
    response: str | None = None
    skipped: bool = False

    @property
    def number(self) -> int:
        """What people call the turn: counted from 1, where the JSON counts from 0."""
        return self.turn_index + 1

    @property
    def unchecked(self) -> bool:
        """Whether it passed only by getting a reply: no assertion and no metric looked at it."""
        return self.passed and self.tools_matched is None and not self.metric_results

    @property
    def reasons(self) -> list[str]:
        """Why the turn did not pass."""
        failed = [metric for metric in self.metric_results if not metric.passed]
        return self.errors + [
            f"{metric.metric_name}: {metric.error or metric.reasoning or f'scored {metric.score:g}'}"
            for metric in failed
        ]


class CaseResult(_Checked):
    test_name: str | None = None
    test_input: str
    agent_response: str | None = None
    processed_files: list[str] = []
    timestamp: str
    # None, and left out of the file, for a single-turn case.
    turns: list[TurnResult] | None = None

    @property
    def all_turns(self) -> list[TurnResult]:
        """The turns, with a single-turn case seen as one."""
        if self.turns is not None:
            return self.turns
        shared = {name: getattr(self, name) for name in _Checked.model_fields}
        return [TurnResult(turn_index=0, input=self.test_input, response=self.agent_response, **shared)]

    def title(self, index: int) -> str:
        return self.test_name or f"test_cases[{index}]"


class SuiteSummary(BaseModel):
    total_tests: int
    passed: int
    failed: int
    pass_rate: float
    total_duration_ms: int
    metrics_evaluated: dict[str, int]
    average_scores: dict[str, float]
    turns_passed: int
    turns_failed: int
    turns_skipped: int
    # Of those that passed.
    turns_unchecked: int = 0


class SuiteReport(BaseModel):
    format: int = FORMAT
    agent_name: str
    agent_config_path: str
    timestamp: str
    runner_version: str
    # Holds `provider`, `model` and `backend`.
    environment: dict[str, str]
    # Set when the run was interrupted, so `results` holds only the cases that had ended.
    interrupted: bool = False
    results: list[CaseResult]
    summary: SuiteSummary

    @property
    def scripted(self) -> bool:
        """Whether the replies came from a script. Whatever shows these results must say so."""
        return self.environment.get("provider") == "scripted"

    def document(self) -> dict[str, Any]:
        document = self.model_dump()
        for result in document["results"]:
            if result["turns"] is None:
                del result["turns"]
        return document


def load_report(path: Path) -> SuiteReport:
    document = read_json(path, limits.ARTIFACT_BYTES)
    if not (isinstance(document, dict) and {"agent_name", "results", "summary"} <= document.keys()):
        raise InputError(f"{path} is not a report of `runner test`.")
    refuse_newer(document, FORMAT, path)
    try:
        return SuiteReport.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{path} is damaged at {damage(error)}. Run the tests again.") from None
