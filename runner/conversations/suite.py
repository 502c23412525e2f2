"""Loading everything that `runner test` needs, and checking all that can be checked without a model."""

import gc
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.agents.agent_file.load import AgentFile, LoadedAgent
from runner.agents.agent_file.source import read_config_data
from runner.common import limits
from runner.common.errors import InputError
from runner.common.masking import mask
from runner.common.strict import Fault, describe
from runner.conversations.cases import Case, Evaluations, ExecutionConfig, MetricConfig, Turn, metrics_for
from runner.conversations.route import Route, choose_route
from runner.conversations.scripted import ReplyScript, read_script
from runner.conversations.suspect_checks import suspect_checks

_VARIABLES = {"parallel_test_cases": "RUNNER_PARALLEL_TEST_CASES", "llm_timeout": "RUNNER_LLM_TIMEOUT"}


@dataclass(frozen=True)
class Suite:
    config: LoadedAgent
    cases: Sequence[Case]
    metrics: Sequence[MetricConfig]
    execution: ExecutionConfig
    route: Route
    script: ReplyScript | None
    # agent.yaml, the case file and the script.
    sources: Sequence[Path]

    @property
    def warnings(self) -> list[str]:
        return [mask(warning, self.config.secrets) for warning in self.config.warnings]

    def metrics_for(self, case: Case, turn: Turn) -> list[MetricConfig]:
        return metrics_for(self.metrics, case, turn)


def load_suite(path: Path, flags: Mapping[str, Any] | None = None, script: Path | None = None) -> Suite:
    """Load an agent and its cases.

    `flags` are `execution` values from the command line. The `.env` files join `os.environ`.
    """
    file = AgentFile(path, testing=True)
    evaluations = file.section(Evaluations, "evaluations")
    execution = _read_execution(file, flags or {})
    route: Route = "scripted"
    if script is None and file.model and file.claude:
        route = choose_route(file.model, file.claude, file.environment, file.context)
    replies = None if script is None else read_script(script, file.environment, file.context)
    with _collector_paused():
        cases = _read_cases(file)
    config, case_file = file.finish(), _case_file(file)
    sources = list(filter(None, (config.path, case_file, script)))
    metrics = evaluations.metrics if evaluations else []
    config.warnings.extend(suspect_checks(metrics, cases, config.tools))
    return Suite(config, cases, metrics, execution, route, replies, sources)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause garbage collection, which is slow and frees nothing while a large file's objects pile up."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _read_execution(file: AgentFile, flags: Mapping[str, Any]) -> ExecutionConfig:
    written = file.section(ExecutionConfig, "execution", {})
    values = written.model_dump(exclude_unset=True) if written else {}
    given = {key: (value, "the command line") for key, value in flags.items() if value is not None}
    for key, variable in _VARIABLES.items():
        if key not in values and (text := file.environment.get(variable, "").strip()):
            given.setdefault(key, (text, variable))
    for key, (value, source) in given.items():
        if file.context.validate(ExecutionConfig, {key: value}, label=f"{source}: "):
            values[key] = value
    return ExecutionConfig.model_validate(values, context=file.context)


def _case_file(file: AgentFile) -> Path | None:
    name = file.data.get("test_cases_file")
    return file.context.folder / os.path.expanduser(name) if isinstance(name, str) and name.strip() else None


def _read_cases(file: AgentFile) -> list[Case]:
    context, name = file.context, file.data.get("test_cases_file")
    entries, faults, source = file.data.get("test_cases"), file.case_faults, ""
    if path := _case_file(file):
        try:
            entries, faults = _read_case_file(path, file.environment)
        except InputError as error:
            context.errors.append(str(error))
            return []
        source = f"{name}: "
    if not entries or not isinstance(entries, list):
        context.errors.append(
            "there are no test cases. List them under 'test_cases', or in 'test_cases_file'"
        )
        return []

    def label(index: Any) -> str:
        name = entries[index].get("name") if isinstance(entries[index], dict) else None
        return f"{source}case '{name}': " if name else source

    context.errors += [label(where[0]) + describe(("test_cases", *where), cause) for where, cause in faults]
    cases = [
        context.validate(Case, entry, ("test_cases", index), label(index))
        for index, entry in enumerate(entries)
    ]
    return [case for case in cases if case]


def _read_case_file(path: Path, environment: Mapping[str, str]) -> tuple[list[Any], list[Fault]]:
    if not path.exists():
        raise InputError(f"test_cases_file not found at {path}")
    entries, faults = read_config_data(path, environment, limits.CASE_FILE_BYTES)
    if isinstance(entries, dict) and "test_cases" in entries:
        if others := [key for key in entries if key != "test_cases"]:
            raise InputError(f"{path}: unknown key '{others[0]}'. This file holds only 'test_cases'")
        entries, faults = entries["test_cases"], [(where[1:], cause) for where, cause in faults]
    if not isinstance(entries, list):
        raise InputError(f"{path} must hold a list of test cases, bare or under 'test_cases'")
    return entries, faults
