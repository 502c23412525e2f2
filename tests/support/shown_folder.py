"""A folder with one of everything that the viewer shows, and markup wherever someone's text can be."""

import json

from runner.agents.trajectory import TrajectoryWriter
from runner.bundle.load import load_task
from runner.bundle.reviews import RecordedCheck, record_validation
from runner.models.messages import ToolCall
from runner.records import test_report
from runner.records.trial import MetricResult, Span, StepResult, Usage
from tests.support.bundles import write_files, write_task
from tests.support.made_jobs import START, harbor_result, made_trial, write_harbor_job, write_job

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
    return root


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
        ),
    ]
    cases = [
        test_report.CaseResult(
            test_name="two turns", test_input="Add them", passed=False, timestamp="", turns=turns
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
