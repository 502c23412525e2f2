"""Job folders with made-up results, written without running anything."""

import json
import uuid
from datetime import UTC, datetime, timedelta

from runner.records import store
from runner.records.plan import Plan, PlannedTask
from runner.records.trial import Fault, StepResult, TrialResult

START = datetime(2026, 1, 1, tzinfo=UTC)


def made_trial(task="a", agent="x", score=1.0, **fields):
    """A graded trial, or with a score of None one whose verifier timed out."""
    graded = score is not None
    usual = {
        "status": "graded" if graded else "error",
        "digest": f"sha256:{task.encode().hex()}",
        "metrics": {"reward": score} if graded else {},
        "error": None if graded else Fault(phase="verifier", kind="VerifierTimeoutError", cause="too slow"),
        "steps": [StepResult(name="main", status="graded" if graded else "error", reward=score)],
        "started_at": START,
        "finished_at": START + timedelta(seconds=2),
    }
    trial = TrialResult(task=task, agent=agent, score=score, **usual | fields)
    trial.identity = trial.identity or repr((trial.digest, agent, trial.seed, trial.attempt))
    return trial


def write_job(folder, trials, *, planned=None, shard=(1, 1), settings=None):
    """The plan covers every task, seed, attempt and agent among `planned`, else among the trials."""
    planned, tasks = planned or trials, {}
    for trial in planned:
        new = PlannedTask(name=trial.task, path=trial.task_path, digest=trial.digest, seeds=[])
        if trial.seed not in tasks.setdefault(trial.task, new).seeds:
            tasks[trial.task].seeds.append(trial.seed)
    plan = Plan(
        id=str(uuid.uuid4()),
        started_at=START,
        tasks=list(tasks.values()),
        agents=list(dict.fromkeys(trial.agent for trial in planned)),
        attempts=max(trial.attempt for trial in planned),
        shard=shard,
        settings=settings or {},
    )
    plan.agent_fingerprints = [""] * len(plan.agents)
    folder.mkdir(parents=True)
    store.write_plan(folder, plan)
    add_trials(folder, trials)
    return folder


def add_trials(job, trials):
    plan = store.read_plan(job)
    for trial in trials:
        trial.job_id = plan.id
        store.write_trial(store.new_trial_folder(job, trial.task), trial)


def harbor_result(task="a", rewards=None, raised=None, **fields):
    """The parts of a Harbor trial's `result.json` that a report reads."""
    exception = raised and {"exception_type": raised, "exception_message": "it broke"}
    return {
        "id": str(uuid.uuid4()),
        "task_name": task,
        "trial_name": f"{task}__{uuid.uuid4().hex[:7]}",
        "task_checksum": "c0ffee",
        "config": {"task": {"path": f"tasks/{task}"}},
        "agent_info": {"name": "terminus-2", "version": "2", "model_info": {"name": "m", "provider": "p"}},
        "verifier_result": None if rewards is None else {"rewards": rewards},
        "exception_info": exception,
        **fields,
    }


def write_harbor_job(folder, results, planned):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps({"job_name": folder.name}))
    (folder / "result.json").write_text(json.dumps({"n_total_trials": planned}))
    for result in results:
        (folder / result["trial_name"]).mkdir()
        (folder / result["trial_name"] / "result.json").write_text(json.dumps(result))
    return folder
