"""Exported bundles, under Harbor."""

from pathlib import Path

from tests.authoring.exportable import SPY, write_relay
from tests.support.cli import runner
from tests.support.harbor import TUNED, results, run_harbor, step_rewards, without_registry

FLAGSHIP = Path(__file__).parents[2] / "tasks/pf-e2e-change-request"


def test_the_flagship_earns_full_marks_in_each_step(docker, tmp_path):
    runner("export", FLAGSHIP, "--seeds", 3, "-e", "docker", "-o", tmp_path / "exported", expect=0)
    dockerfile = FLAGSHIP / "environment/Dockerfile"
    copy = without_registry(docker, tmp_path / "exported", tmp_path / "copy", dockerfile)
    (result,) = results(run_harbor(copy, tmp_path / "job", override=TUNED))
    assert step_rewards(result) == [
        {"reward": 1, "step1_plan": 1},
        {"reward": 1, "exclusion_honoured": 1, "bands_v2": 1, "minimal_delta": 1},
    ]


def test_history_and_private_data_reach_the_tests_and_not_the_agent(docker, tmp_path):
    for mode in ("implied", "separate"):
        task = write_relay(tmp_path / mode, separate=mode == "separate", also=SPY)
        runner("export", task, "--seeds", 7, "-e", "docker", "-o", tmp_path / "exported", expect=0)
    copy = without_registry(docker, tmp_path / "exported", tmp_path / "copy")
    job = run_harbor(copy, tmp_path / "job", override=TUNED)
    wanted = [{"reward": 1, "first": 1}, {"reward": 0.75, "second": 1, "half": 0.5}]
    assert [step_rewards(result) for result in results(job)] == [wanted, wanted]
    for trial in job.glob("*/steps"):
        assert (trial / "a/agent/found").read_text() == "/app/today\n"
        assert (trial / "b/agent/found").read_text() == "/app/today\n/app/tomorrow\n"


def test_the_code_template_pays_for_the_fix_and_not_for_a_forged_reward(docker, tmp_path):
    forges = """echo 'open("/logs/verifier/reward.json", "w").write("{}")' > intervals/__init__.py\n"""
    for name in ("fixed", "forged"):
        runner("new", tmp_path / name, "--template", "code", expect=0)
        if name == "forged":
            (tmp_path / name / "solution/solve.sh").write_text(forges)
        runner("export", tmp_path / name, "-e", "docker", "-o", tmp_path / "exported", expect=0)
    dockerfile = tmp_path / "fixed/environment/Dockerfile"
    copy = without_registry(docker, tmp_path / "exported", tmp_path / "copy", dockerfile)
    job = run_harbor(copy, tmp_path / "job", override=TUNED)
    assert sorted(step_rewards(result)[0]["reward"] for result in results(job)) == [0, 1]
    (details,) = job.glob("forged*/verifier/details.json")
    assert "PermissionError" in details.read_text()
