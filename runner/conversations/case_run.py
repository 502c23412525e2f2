"""Running one test case: each turn is asked, recorded and then judged."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from runner.agents.loop import Event, TurnEnd
from runner.agents.tools.user_code import describe_exception
from runner.common.cancel import Cancel
from runner.common.deadline import Deadline
from runner.common.errors import Cancelled
from runner.common.text import without_thinking
from runner.conversations import documents
from runner.conversations.cases import Case, MetricConfig, Turn
from runner.conversations.grader import GraderContext, PriorTurn
from runner.conversations.matchers import check_calls
from runner.conversations.metrics import evaluate
from runner.conversations.recorder import Recorder
from runner.conversations.suite import Suite
from runner.models.failures import ProviderError, Unreachable
from runner.records.test_report import TurnResult
from runner.records.trial import Stop

_EARLY_STOPS: dict[Stop, str] = {
    "timeout": "timeout",
    "turns": "no final reply after {limit} model requests (claude.max_turns)",
    "context": "the conversation no longer fits the model's context",
    "token_limit": "the reply was cut off at the token limit (model.max_tokens)",
    "refusal": "the model refused to reply",
    "budget": "the case has spent its budget (claude.max_budget_usd)",
}


class Chat(Protocol):
    """Our loop's `Conversation`, or the Agent SDK made to look like one."""

    def send(self, text: str, *, max_requests: int, deadline: Deadline) -> TurnEnd: ...


OpenChat = Callable[[Case, Callable[[Event], None]], AbstractContextManager[Chat]]


class CaseRun:
    def __init__(self, suite: Suite, case: Case, cancel: Cancel) -> None:
        self._suite, self._case, self._cancel = suite, case, cancel
        self._results: list[TurnResult] = []
        self._recorder = self._new_recorder()
        self._connections_lost = 0
        self._skip_reason: str | None = None

    def run(self, open_chat: OpenChat) -> list[TurnResult]:
        with open_chat(self._case, lambda event: self._recorder.observe(event)) as chat:
            for index, turn in enumerate(self._case.all_turns):
                result = TurnResult(
                    turn_index=index,
                    input=turn.input,
                    ground_truth=turn.ground_truth,
                    expected_tools=[entry.written for entry in turn.expected_tools or []] or None,
                    passed=False,
                )
                if self._skip_reason:
                    result.skipped, result.errors = True, [f"skipped: {self._skip_reason}"]
                else:
                    self._ask(chat, turn, result)
                    self._judge(turn, result)
                self._results.append(result)
        return self._results

    def _new_recorder(self) -> Recorder:
        config = self._suite.config
        hiding = [tool.name for tool in config.tools if tool.hides_document(self._case.document)]
        return Recorder(hiding, cache_is_apart=config.model.provider == "anthropic")

    def _deadline(self) -> Deadline:
        return Deadline(time.monotonic() + self._suite.execution.llm_timeout, self._cancel)

    def _ask(self, chat: Chat, turn: Turn, result: TurnResult) -> None:
        document = self._case.document if result.turn_index == 0 else None
        parts = [documents.render(document)] if document else []
        parts += [f"File: {file.path}\n{file.content}" for file in turn.files]
        limit = self._suite.config.claude.max_turns
        self._recorder, started, lost = self._new_recorder(), time.monotonic(), False
        try:
            outcome = chat.send(
                "\n\n".join([*parts, turn.input]), max_requests=limit, deadline=self._deadline()
            )
            result.response = outcome.text
            if outcome.stop != "finished":
                result.errors.append(_EARLY_STOPS[outcome.stop].format(limit=limit))
                result.errors += [outcome.cause] if outcome.cause else []
        except ProviderError as error:
            result.errors.append(str(error))
            lost = isinstance(error, Unreachable)
        except Cancelled:
            raise
        except Exception as error:
            # Whatever it is, the other turns and cases have been paid for and must not be lost.
            result.errors.append(f"the turn broke: {describe_exception(error)}")
        result.execution_time_ms = round((time.monotonic() - started) * 1000)
        result.tool_invocations = self._recorder.invocations()
        result.tool_calls = [call.name for call in result.tool_invocations]
        result.token_usage = self._recorder.usage()
        self._connections_lost = self._connections_lost + 1 if lost else 0
        if self._connections_lost == 2:
            self._skip_reason = "the connection to the model was lost on two turns in a row"

    def _judge(self, turn: Turn, result: TurnResult) -> None:
        if turn.expected_tools:
            substring = self._suite.execution.tool_name_match == "substring"
            verdict = check_calls(turn.expected_tools, result.tool_invocations, substring)
            result.tools_matched, result.arg_match_details = not verdict.errors, verdict.details or None
            result.errors += verdict.errors
        if result.response is not None:
            self._grade(turn, result, self._suite.metrics_for(self._case, turn))
        verdicts = [metric.passed for metric in result.metric_results]
        # A model may recover from a tool that raises, but only a graded reply can show that it did.
        if not (verdicts and all(verdicts)):
            result.errors += [
                f"tool '{crash.call.name}' raised {crash.error}" for crash in self._recorder.crashes()
            ]
        result.passed = not result.errors and all(verdicts)

    def _grade(self, turn: Turn, result: TurnResult, metrics: list[MetricConfig]) -> None:
        context = GraderContext(
            turn_input=turn.input,
            agent_response=without_thinking(result.response or ""),
            ground_truth=turn.ground_truth,
            tool_invocations=tuple(result.tool_invocations),
            retrieval_context=None if turn.retrieval_context is None else tuple(turn.retrieval_context),
            turn_index=result.turn_index,
            test_case_name=self._case.name,
            turn_config=turn.turn_config,
            prior_turns=tuple(
                PriorTurn(t.input, t.response and without_thinking(t.response), tuple(t.tool_invocations))
                for t in self._results
            ),
        )
        all_details: dict[str, Any] = {}
        for metric in metrics:
            scored, details = evaluate(metric, context, self._deadline())
            result.metric_results.append(scored)
            if details is not None:
                all_details[metric.name] = details
            if scored.error and metric.fail_on_error:
                self._skip_reason = (
                    f"the grader '{metric.name}' failed on turn {result.number} (fail_on_error)"
                )
        result.grader_details = all_details or None
