"""Our records in the shape that Harbor's own models load."""

import math
import uuid
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from runner.records.plan import Plan
from runner.records.trial import FORMAT, Phase, StepResult, TrialResult, Usage, now, total_usage

Document = dict[str, Any]


def trial_document(result: TrialResult, folder: Path) -> Document:
    single = [step.name for step in result.steps] == ["main"]
    provider, _, model = (result.model or "").partition("/")
    mode = next((step.verifier_mode for step in result.steps if step.verifier_mode), None)
    ran = [step for step in result.steps if step.status != "skipped"]
    return {
        "schema_version": 1,
        "id": str(uuid.uuid4()),
        "task_name": result.task,
        "trial_name": folder.name,
        "trial_uri": folder.absolute().as_uri(),
        "task_id": {"path": result.task_path},
        "task_checksum": result.digest,
        "config": {
            "task": {"path": result.task_path},
            "trial_name": folder.name,
            "trials_dir": str(folder.parent),
            "job_id": result.job_id,
            "agent": {"name": result.agent_name, "model_name": result.model},
        },
        "agent_info": {
            "name": result.agent_name,
            "version": result.agent_version,
            "model_info": {"name": model or provider, "provider": provider} if result.model else None,
        },
        "agent_result": _usage(result.usage) if single else None,
        "verifier_result": {"rewards": rewards} if (rewards := aggregate(result)) else None,
        "verifier_environment_mode": mode and ("separate" if mode == "separate" else "shared"),
        "exception_info": _exception(result),
        "started_at": result.started_at and result.started_at.isoformat(),
        "finished_at": result.finished_at and result.finished_at.isoformat(),
        "environment_setup": _timing(result, "build", None),
        "agent_execution": _timing(result, "agent", "main") if single else None,
        "verifier": _timing(result, "verifier", "main") if single else None,
        "step_results": None if single else [_step(result, step) for step in ran],
    }


def aggregate(result: TrialResult) -> dict[str, float]:
    """The rewards as Harbor would combine them: it leaves out skipped steps, and knows no weights."""
    graded = [step.rewards for step in result.steps if step.status == "graded"]
    if result.status != "graded" or not graded:
        return {}
    if result.strategy == "final":
        return graded[-1]
    keys = dict.fromkeys(key for rewards in graded for key in rewards)
    return {key: math.fsum(rewards.get(key, 0) for rewards in graded) / len(graded) for key in keys}


def _step(result: TrialResult, step: StepResult) -> Document:
    return {
        "step_name": step.name,
        "agent_result": _usage(step.usage),
        "verifier_result": {"rewards": step.rewards} if step.status == "graded" else None,
        "exception_info": None if step.status == "graded" else _exception(result),
        "agent_execution": _timing(result, "agent", step.name),
        "verifier": _timing(result, "verifier", step.name),
    }


def _usage(usage: Usage | None) -> Document:
    return {
        "n_input_tokens": usage and usage.input_tokens,
        "n_cache_tokens": usage and usage.cached_tokens,
        "n_output_tokens": usage and usage.output_tokens,
        "cost_usd": usage and usage.cost_usd,
    }


def _exception(result: TrialResult) -> Document | None:
    if result.status == "graded":
        return None
    return {
        "exception_type": result.error.kind if result.error else "CancelledError",
        "exception_message": result.error.cause if result.error else "The job was stopped.",
        "exception_traceback": "",
        "occurred_at": (result.finished_at or now()).isoformat(),
    }


def _timing(result: TrialResult, phase: Phase, step: str | None) -> Document | None:
    for span in result.timings:
        if (span.phase, span.step) == (phase, step):
            finished = span.started_at + timedelta(seconds=span.seconds)
            return {"started_at": span.started_at.isoformat(), "finished_at": finished.isoformat()}
    return None


def job_config(plan: Plan, folder: Path) -> Document:
    agents: Sequence[Document] = plan.settings.get("agents", [])
    return {
        "job_name": folder.name,
        "jobs_dir": str(folder.parent),
        "n_attempts": plan.attempts,
        "agents": [{"name": agent["name"], "model_name": agent["model"]} for agent in agents],
        "tasks": [{"path": path} for path in dict.fromkeys(task.path for task in plan.tasks)],
    }


class JobTotals:
    """The job's `result.json`, added up as trials finish so that none need be kept in memory."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.statuses: Counter[str] = Counter()
        self.retries = 0
        self._usage: Usage | None = None
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, result: TrialResult) -> None:
        name = "__".join(filter(None, (result.agent_name, (result.model or "").partition("/")[2], "adhoc")))
        self.statuses[result.status] += 1
        self._counts[name][result.status] += 1
        self._usage = total_usage((self._usage, result.usage))
        for key, value in aggregate(result).items():
            self._sums[name][key] += value

    def document(self, *, finished: bool) -> Document:
        done = self.statuses.total()
        return {
            "schema_version": 1,
            "id": self._plan.id,
            "started_at": self._plan.started_at.isoformat(),
            "updated_at": now().isoformat(),
            "finished_at": now().isoformat() if finished else None,
            "n_total_trials": self._plan.size(),
            "stats": {
                "n_completed_trials": done,
                "n_errored_trials": self.statuses["error"],
                "n_cancelled_trials": self.statuses["cancelled"],
                "n_running_trials": 0,
                "n_pending_trials": self._plan.size() - done,
                "n_retries": self.retries,
                **_usage(self._usage),
                "evals": {name: self._eval(name) for name in self._counts},
            },
            "runner": {"format": FORMAT},
        }

    def _eval(self, name: str) -> Document:
        graded = self._counts[name]["graded"]
        means = {key: total / graded for key, total in self._sums[name].items()}
        metrics = {"mean": next(iter(means.values()))} if len(means) == 1 else means
        return {
            "n_trials": graded,
            "n_errors": self._counts[name]["error"],
            "metrics": [metrics] if metrics else [],
        }
