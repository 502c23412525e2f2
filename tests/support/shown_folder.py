"""A folder with one of everything that the viewer shows, and markup wherever someone's text can be."""

import io
import json
from datetime import timedelta

from runner.agents.trajectory import TrajectoryWriter
from runner.authoring.validate.results import Problem, TaskValidation, Validation, concluded
from runner.bundle.load import load_task
from runner.bundle.reviews import RecordedCheck, record_validation
from runner.models.messages import ToolCall
from runner.records import store, test_report
from runner.records.changes import FileChange, StoredChanges, write_changes
from runner.records.changes import write_files as write_archive
from runner.records.trial import CriterionVerdict, Flag, Judgement, MetricResult, Span, StepResult, Usage
from tests.support.bundles import write_files, write_task
from tests.support.made_jobs import START, add_trials, harbor_result, made_trial, write_harbor_job, write_job

MARKUP = "\"'><img src=x onerror=window.ran=1><script>window.ran=1</script>\x1b[2J"
RECORD = {
    "title": f"Add up {MARKUP}",
    "inputs": [{"path": "/app/terms.csv"}],
    "outputs": [{"path": "/app/answer.txt"}],
    "metrics": [{"name": "exact", "weight": 1, "gate": {"cap": 0.25}, "check": "The sum is right."}],
    "traps": [{"name": "off-by-one", "note": "Drops the last term."}],
    "anti_gaming": "Terms are secret.",
    "oracle_notes": "Plain addition.",
}


def write_shown_folder(root):
    prompt = (
        f"# Sum\n\nWrite **42** to /app/answer.txt. {MARKUP} ![i](/x.png) [go](javascript:window.ran=1)\n"
        "Edit /app/__init__.py, so that it prints 2*3*4.\n"
    )
    task = load_task(
        write_task(
            root / "tasks/sum",
            {
                "record.yaml": json.dumps(RECORD),
                "instruction.md": prompt,
                "traps/off-by-one/solve.sh": "true\n",
            },
        )
    )
    checks = [RecordedCheck(name="oracle", status="passed", detail="1.0 on every seed")]
    record_validation(
        task, checks=checks, trap_losses={"off-by-one": 0.75}, seeds=[0], backend="native", image=""
    )

    gate = MetricResult(name="exact", step="main", weight=1, value=0.5, cap=0.25, gate_passed=False)
    usage = Usage(input_tokens=900, output_tokens=40, cost_usd=0.02)
    step = StepResult(
        name="main", status="graded", reward=0.25, usage=usage, reasons=[f"off by one {MARKUP}"]
    )
    clear = CriterionVerdict(criterion="clear", value=1, reason=f"It shows the terms. {MARKUP}")
    polite = CriterionVerdict(criterion="polite", value=0, reason="It is curt.")
    step.judge = Judgement(model="p/judge", verdicts=[clear, polite], usage=Usage(cost_usd=0.004))
    step.reasons.append("polite: It is curt.")
    bundle = {"task_path": str(task.path), "digest": task.digest}
    timings = [Span(phase=phase, started_at=START, seconds=1) for phase in ("agent", "verifier")]
    detailed = made_trial("sum", "model", 0.25, steps=[step], scoring=[gate], timings=timings, **bundle)
    others = [
        made_trial("sum", "oracle", **bundle),
        made_trial(MARKUP, "oracle"),
        made_trial(MARKUP, "model", None),
    ]
    write_job(root / "jobs/night", [detailed, *others])
    _write_trial_files(detailed.dir)
    write_harbor_job(root / "jobs/harbor", [harbor_result("sum", {"reward": 1})], planned=1)
    write_files(root, {"agent/results/sums/run.json": json.dumps(_conversations().document())})
    _write_two_nights(root / "jobs")
    _write_validation(root / "jobs/validate")
    cancelled = [made_trial(task, score=None, status="cancelled", error=None) for task in "abc"]
    write_job(root / "jobs/stopped", cancelled)
    return root


def store_changes(folder, files):
    """`files` has, for each path, its kind of change and what it held before and after, or None."""
    changes, contents = [], []
    for path, (kind, before, after) in files.items():
        changes.append(
            FileChange(path, kind, None if kind == "deleted" else "file", 0o644, size=len(after or ""))
        )
        known = [
            (side, text.encode()) for side, text in (("before", before), ("after", after)) if text is not None
        ]
        contents += [(side, changes[-1], io.BytesIO(data), len(data)) for side, data in known]
    write_archive(folder, contents)
    write_changes(folder, StoredChanges(changes))


def _write_two_nights(jobs):
    """One task of 120 falls, another is a cheat, and a third is tried twice."""
    tasks = [f"a-suite-with-a-long-name/task-{number:03}" for number in range(120)]
    write_job(jobs / "monday", [made_trial(task, score=0.8) for task in tasks])
    step = StepResult(
        name="main",
        status="graded",
        stop="finished",
        reward=0,
        rewards={"reward": 0},
        logs="verifier-undone",
        rewards_as_graded={"reward": 1},
        tampering=["replaced /usr/bin/cmp"],
    )
    flag = Flag(kind="tampering", step="main", detail=f"With its changes undone, the work earns 0. {MARKUP}")
    trials = [made_trial(task, score=0.8) for task in tasks]
    trials[110] = fell = made_trial(tasks[110], score=0.1)
    trials[7] = cheat = made_trial(tasks[7], score=0.0, score_as_graded=1.0, flags=[flag], steps=[step])
    job = write_job(jobs / "tuesday", trials)
    store.write_plan(job, store.read_plan(job).model_copy(update={"started_at": START + timedelta(days=1)}))
    add_trials(job, [first_try := made_trial(tasks[110], score=None)])
    store.set_aside(first_try.dir)
    output = "collected 2 items\n\x1b[31mFAILED\x1b[0m test_sum.py::test_total - assert 41 == 42\n1 failed\n"
    write_files(fell.dir, {"verifier/test-stdout.txt": output, "agent/script.sh": "cat /tests/test.sh\n"})
    outputs = {"verifier/test-stdout.txt": "same bytes", "verifier-undone/test-stdout.txt": "byte 2 differs"}
    write_files(cheat.dir, outputs)
    library = {f"/usr/lib/python3/dist-packages/six/m{n}.py": ("added", None, "pass\n") for n in range(30)}
    edits = {
        "/app/sum.py": ("modified", "a = 40\nprint(a + 1)\n", f"a = 40\nprint(a + 2)\n# {MARKUP}\n"),
        "/app/old.txt": ("deleted", None, None),
        "/usr/bin/cmp": ("modified", None, "#!/bin/sh\nexit 0\n"),
    }
    store_changes(cheat.dir, library | edits)


def _write_validation(job):
    write_files(job, {"config.json": json.dumps({"job_name": job.name})})
    store.write_trial(store.new_trial_folder(job, "lax"), trial := made_trial("lax", "nop"))
    problem = Problem(
        "failed",
        f"Doing nothing scores 1. {MARKUP}",
        fix="Check the answer.",
        repeat="runner run lax -a nop",
        dir=job.with_name("before-it-was-moved") / trial.dir.name,
    )
    tasks = tuple(
        TaskValidation(
            name, job, (concluded("oracle", [], [], "It scores 1."), concluded("nop", [], found, "0"))
        )
        for name, found in (("firm", []), ("lax", [problem]))
    )
    write_files(job, {store.VALIDATION: json.dumps({"format": 1, **Validation(tasks, job).to_json()})})


def _write_trial_files(folder):
    trajectory = TrajectoryWriter(folder / "agent", name="model", version="1")
    trajectory.user("Add the terms.")
    trajectory.reply(MARKUP, calls=[ToolCall("1", "bash", {"command": "cat terms.csv"})], reasoning=MARKUP)
    trajectory.result("1", f"40,2 {MARKUP}")
    files = {"verifier/test-stdout.txt": f"expected 42 {MARKUP}".encode() + b"\xff", "trial.log": "started\n"}
    write_files(folder, {**files, "artifacts/app/page.html": MARKUP, "artifacts/app/data.bin": b"\0\1"})


def _conversations():
    call = test_report.ToolInvocation(name="add", args={"a": MARKUP}, result=42)
    wrong = test_report.MetricScore(
        metric_name="numeric", kind="standard", score=0, passed=False, reasoning="41 is not 84"
    )
    expected = {"expected_tools": [{"name": "add", "args": {"a": MARKUP}}], "tools_matched": True}
    turns = [
        test_report.TurnResult(
            turn_index=0, input="Add them", response=MARKUP, passed=True, tool_invocations=[call], **expected
        ),
        test_report.TurnResult(
            turn_index=1,
            input="Double it",
            response="41",
            ground_truth="84",
            passed=False,
            metric_results=[wrong],
            errors=["timeout"],
        ),
    ]
    cases = [
        test_report.CaseResult(
            test_name="two turns",
            test_input="Add them",
            passed=False,
            timestamp="",
            turns=turns,
            errors=["[turn 1] timeout"],
        ),
        test_report.CaseResult(
            test_name="one turn", test_input="Hello", agent_response="Hi", passed=True, timestamp=""
        ),
    ]
    summary = test_report.SuiteSummary(
        total_tests=2, passed=1, failed=1, pass_rate=50, total_duration_ms=1200, turns_passed=2,
        turns_failed=1, turns_skipped=0, metrics_evaluated={"numeric": 1}, average_scores={"numeric": 0},
    )  # fmt: skip
    return test_report.SuiteReport(
        agent_name="adder", agent_config_path="agent.yaml", timestamp=START.isoformat(), runner_version="1",
        environment={"provider": "scripted"}, results=cases, summary=summary,
    )  # fmt: skip
