"""Running a suite's cases side by side, into one report with no secret in it."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from runner import __version__
from runner.agents.loop import Conversation, Event
from runner.common.cancel import Cancel
from runner.common.errors import Cancelled
from runner.common.masking import Masker
from runner.conversations.budget import CaseBudget, FallbackProvider
from runner.conversations.case_run import CaseRun, Chat, OpenChat
from runner.conversations.cases import Case
from runner.conversations.report.totals import roll_up, summarise
from runner.conversations.scripted import ScriptedProvider
from runner.conversations.suite import Suite
from runner.models.providers import open_provider
from runner.models.providers.base import Provider
from runner.records.test_report import CaseResult, SuiteReport

# Shorter than a trial's, since someone is waiting. A server's own Retry-After is still honoured.
BACKOFF = (0.5, 1, 2, 4, 8)


def run_suite(
    suite: Suite, on_result: Callable[[int, CaseResult], None] = lambda *_: None, cancel: Cancel | None = None
) -> SuiteReport:
    """Run every case.

    `on_result` is called on this thread as each case ends. A cancelled run reports the cases that had.
    """
    cancel, started = cancel or Cancel(), _now()
    # A key is also looked for as `repr` and JSON would spell it, which is how reasons quote text.
    masker = Masker(text for secret in suite.config.secrets for text in (secret, repr(secret)[1:-1]))
    results: dict[int, CaseResult] = {}

    def run_case(case: Case) -> CaseResult:
        cancel.check()
        began = _now()
        turns = CaseRun(suite, case, cancel).run(open_chat)
        files = [file.path for turn in case.all_turns for file in turn.files]
        result = roll_up(case.name, turns, files, began, multi_turn=case.turns is not None)
        masked: CaseResult = _masked(result, masker)
        return masked

    with _chats(suite) as open_chat, ThreadPoolExecutor(suite.execution.parallel_test_cases) as pool:
        futures = {pool.submit(run_case, case): index for index, case in enumerate(suite.cases)}
        try:
            for future in as_completed(futures):
                if not isinstance(future.exception(), Cancelled):
                    results[futures[future]] = future.result()
                    on_result(futures[future], future.result())
        except BaseException:
            cancel.request("The run broke.")
            raise
    ordered = [results[index] for index in sorted(results)]
    model, scripted = suite.config.model, suite.route == "scripted"
    return SuiteReport(
        agent_name=suite.config.name,
        agent_config_path=str(suite.config.path),
        timestamp=started,
        runner_version=__version__,
        environment={
            "provider": "scripted" if scripted else model.provider,
            "model": "scripted" if scripted else model.name,
            "backend": suite.route,
        },
        interrupted=len(ordered) < len(suite.cases),
        results=ordered,
        summary=summarise(ordered),
    )


@contextmanager
def _chats(suite: Suite) -> Iterator[OpenChat]:
    config, claude = suite.config, suite.config.claude
    if suite.route == "sdk":
        from runner.conversations.agent_sdk import SdkChat

        yield lambda case, observe: closing(SdkChat(config, case.document, observe))
        return
    anthropic = suite.route == "api" and config.model.provider == "anthropic"

    @contextmanager
    def open_chat(case: Case, record: Callable[[Event], None]) -> Iterator[Chat]:
        budget = (
            CaseBudget(claude.max_budget_usd, config.model.name)
            if anthropic and claude.max_budget_usd
            else None
        )

        def observe(event: Event) -> None:
            record(event)
            if budget:
                budget.observe(event)

        provider = ScriptedProvider(suite.script, case.name) if suite.script else shared
        yield Conversation(provider, config.agent(document=case.document), observe)

    with ExitStack() as stack:
        if suite.route == "api":
            connection = replace(config.connection(), backoff=BACKOFF, reconnects=2)
            shared: Provider = stack.enter_context(closing(open_provider(connection, config.model.name)))
            if anthropic and claude.fallback_model:
                shared = FallbackProvider(shared, config.model_named(claude.fallback_model))
        yield open_chat


def _masked(value: Any, masker: Masker) -> Any:
    """A copy of a result, or of any part of one, with every string masked."""
    if isinstance(value, str):
        return masker.text(value)
    if isinstance(value, BaseModel):
        fields = {name: _masked(item, masker) for name, item in value.__dict__.items() if name != "kind"}
        return value.model_copy(update=fields)
    if isinstance(value, dict):
        return {_masked(key, masker): _masked(item, masker) for key, item in value.items()}
    return [_masked(item, masker) for item in value] if isinstance(value, list) else value


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
