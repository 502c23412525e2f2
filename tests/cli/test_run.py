import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from runner.cli.main import COMMANDS
from tests.support.bundles import OFFLINE, write_files, write_task
from tests.support.cli import RUNNER, runner, runner_json

pytestmark = pytest.mark.usefixtures("native")


def test_the_json_document_and_the_job_folder(tmp_path):
    write_task(tmp_path / "task")
    job = runner_json(
        "run", "task", "-a", "oracle", "-a", "nop", "--seeds", "3-4", "-k", 2, cwd=tmp_path, expect=0
    )
    rows = [(one["seed"], one["attempt"], one["agent"], one["score"]) for one in job["trials"]]
    assert rows == [(s, k, *agent) for s in (3, 4) for k in (1, 2) for agent in (("oracle", 1), ("nop", 0))]
    first = job["trials"][0]
    assert (
        " ".join(first)
        == "task seed attempt agent status score score_as_graded flags metrics error dir steps"
    )
    assert first["steps"] == [{"name": "main", "status": "graded", "rewards": {"reward": 1}}]
    folder = Path(first["dir"])
    assert folder.parent == Path(job["dir"]) and folder.parent.parent == tmp_path / "jobs"
    assert json.loads((folder / "reward.json").read_text()) == {"reward": 1}
    stored = json.loads((folder / "result.json").read_text())
    assert stored["verifier_result"] == {"rewards": {"reward": 1}}
    assert (stored["runner"]["format"], stored["runner"]["backend"]) == (1, "native")
    assert stored["runner"]["image"] and "processes" in stored["runner"]["limits"]
    assert json.loads((folder.parent / "result.json").read_text())["stats"]["n_completed_trials"] == 8


@pytest.mark.slow
def test_the_table_has_weights_gates_and_reasons_and_keeps_text_as_text(tmp_path):
    test = r"""
        echo '{"right": 0, "quick": 1}' > /logs/verifier/reward.json
        echo '{"reasons": ["[red]wrong\u001b[2J"]}' > /logs/verifier/details.json
        """
    record = "metrics: [{name: right, weight: 0.4, gate: {cap: 0.25}}, {name: quick, weight: 0.6}]"
    write_task(tmp_path / "task", {"tests/test.sh": test, "record.yaml": record})
    printed = runner("run", "task", "--min-score", 0.3, cwd=tmp_path, expect=1).stdout
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert {"right main failed (cap 0.25) 0.4 0.0", "score 0.25", "[red]wrong\\x1b[2J"} <= set(lines)
    runner("run", "task", "--min-score", 0.25, cwd=tmp_path, expect=0)


def test_on_a_terminal_progress_is_live_and_stays_off_standard_output(tmp_path):
    write_task(tmp_path / "task")
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    process = subprocess.Popen(
        [*RUNNER, "run", "task", "--json"], cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=theirs
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):
        while True:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"1 graded" in shown
    assert json.loads(process.communicate()[0])["trials"][0]["score"] == 1


@pytest.mark.slow
def test_a_broken_bundle_in_a_folder_stops_the_run_unless_it_is_left_out(tmp_path):
    write_task(tmp_path / "set/good")
    write_task(tmp_path / "set/bad", {"task.toml": '[agent]\ntimeout_sec = "soon"'})
    refusal = runner("run", "set", cwd=tmp_path, expect=2).stderr
    assert "bad/task.toml" in refusal and "agent.timeout_sec" in refusal
    assert not (tmp_path / "jobs").exists()
    assert [one["task"] for one in runner_json("run", "set", "-x", "b*", cwd=tmp_path)["trials"]] == ["good"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "filters", "code"),
    [
        ('[task]\nname = "org/wanted"\n[agent]\ntimeout_sec = "soon"', ["-i", "org/*"], 2),
        ('[task]\nname = "org/wanted"\n[agent]\ntimeout_sec = "soon"', ["-x", "org/wanted"], 0),
        ('[task]\nname = "other/one"\n[agent]\ntimeout_sec = "soon"', ["-i", "org/*"], 0),
        ('[task]\nname = "org/wanted', ["-i", "org/*"], 2),
        ('[task]\nname = "org/wanted', ["-i", "org/*", "-x", "bad"], 0),
    ],
)
def test_a_broken_bundle_is_filtered_by_its_name_too(tmp_path, config, filters, code):
    write_task(tmp_path / "set/good", {"task.toml": '[task]\nname = "org/good"'})
    write_task(tmp_path / "set/bad", {"task.toml": config})
    done = runner("run", "set", *filters, "--dry-run", cwd=tmp_path, expect=code)
    assert ("bad/task.toml" in done.stdout) is bool(code)


def test_ak_adds_to_the_options_of_a_job_file(tmp_path):
    write_task(tmp_path / "task")
    agent = """\
        class Own:
            def __init__(self, model, tens, ones):
                self.answer = 10 * tens + ones

            async def run(self, instruction, sandbox):
                await sandbox.exec(f"echo {self.answer} > answer.txt")
        """
    job = "agents: [{import_path: 'own:Own', model_name: p/m, kwargs: {tens: 4, ones: 0}}]"
    write_files(tmp_path, {"own.py": agent, "job.yaml": job})
    (trial,) = runner_json("run", "task", "-c", "job.yaml", "--ak", "ones=2", cwd=tmp_path)["trials"]
    assert trial["score"] == 1


@pytest.mark.slow
def test_a_dry_run_lists_what_would_be_refused(tmp_path):
    write_task(tmp_path / "set/plain")
    write_task(tmp_path / "set/gpu", {"task.toml": OFFLINE + "gpus = 1"})
    write_task(tmp_path / "set/compose", {"environment/docker-compose.yaml": "services: {main: {tty: true}}"})
    printed = runner("run", "set", "-k", 4, "--dry-run", cwd=tmp_path, expect=3).stdout
    assert "12 trials" in printed and "needs a GPU" in printed and "docker-compose.yaml" in printed
    runner("run", "set", cwd=tmp_path, expect=3)
    runner("run", "set", "-i", "plain", "--dry-run", cwd=tmp_path, expect=0)
    assert not (tmp_path / "jobs").exists()


@pytest.mark.slow
def test_a_host_variable_needs_consent_and_is_never_saved(tmp_path):
    files = {
        "task.toml": OFFLINE + 'env = {KEY = "${MY_KEY}"}',
        "solution/solve.sh": "echo $KEY | tee /logs/artifacts/x",
    }
    write_task(tmp_path / "task", files)
    assert "MY_KEY" in runner("run", "task", "-y", cwd=tmp_path, expect=2).stderr
    env = {"MY_KEY": "very-private"}
    assert "-y" in runner("run", "task", cwd=tmp_path, env=env, expect=2).stderr
    runner("run", "task", "-y", cwd=tmp_path, env=env, expect=0)
    saved = "".join(path.read_text() for path in (tmp_path / "jobs").rglob("*") if path.is_file())
    assert "very-private" not in saved and saved.count("[masked]") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere"], "nowhere"),
        ([], "No task"),
        (["task", "-a", "orcale"], "no agent 'orcale'"),
        (["task", "-a", "trap:x"], "traps/x/solve.sh"),
        (["task", "-a", "script:crlf.sh"], "CRLF"),
        (["task", "-k", 1_000_001], "RUNNER_MAX_TRIALS"),
        (["task", "-n", 0], "--n-concurrent"),
        (["task", "--verifier-mode", "apart"], "--verifier-mode"),
        (["task", "--shard", "3/2"], "--shard"),
        (["task", "-e", "podman"], "native or docker"),
        (["task", "-o", "crlf.sh"], "crlf.sh"),
        (["task", "-o", ".", "--job-name", "task"], "Move it away"),
        (["task", "--ak", "a=1"], "no use for --ak"),
        (["task", "-m", "openai/m", "--price", "1"], "--price: Give two or three numbers"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(tmp_path, arguments, cause):
    write_task(tmp_path / "task")
    (tmp_path / "crlf.sh").write_bytes(b"true\r\n")
    assert cause in runner("run", *arguments, cwd=tmp_path, expect=2).stderr


def test_doctor_says_what_works_and_how_to_fix_the_rest(tmp_path):
    no_engine = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock", "RUNNER_BACKEND": ""}
    report = runner_json("doctor", env=no_engine, expect=0)
    assert (report["ok"], report["default"]) == (True, "native")
    assert report["backends"]["docker"][0]["ok"] is False and report["backends"]["docker"][0]["fix"]
    assert "Fix: " in runner("doctor", env=no_engine | {"RUNNER_BACKEND": "docker"}, expect=3).stdout


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_every_commands_help_has_an_example_and_no_python_types(command):
    shown = runner(command, "--help", expect=0).stdout
    assert f"Example: runner {command}" in shown
    assert not re.search(r"<(bool|path|list)", shown)


def test_the_trials_modules_load_before_it_and_the_closing_tables_beside_it(tmp_path):
    write_task(tmp_path / "task")
    done = runner("run", "task", "-e", "native", cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}, expect=0)
    before, after = done.stderr.split("1 trial on the native back end")
    assert "runner.grading.grader" in before and "rich." not in before and "rich.box" in after
