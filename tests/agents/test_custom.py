import json
from pathlib import Path

import pytest

from tests.support.bundles import OFFLINE, write_files, write_task
from tests.support.cli import runner, runner_json
from tests.support.model_server import ModelServer, Say, in_order
from tests.support.model_trials import run_class
from tests.support.trials import check, two_steps, without_bash

EXAMPLES = Path(__file__).parents[2] / "examples"
AGENT = """\
    import time
    import runner

    class Agent:
        def __init__(self, then="pass"):
            self.then = then

        async def run(self, instruction, sandbox):
            await sandbox.write_file("answer.txt", await sandbox.read_file("/etc/hostname") and "42")
            exec(self.then)

    class Blocking:
        def run(self, instruction, sandbox): ...
    """

pytestmark = pytest.mark.usefixtures("native")


@pytest.mark.slow
def test_the_example(tmp_path):
    task = write_task(tmp_path / "task")
    with ModelServer(in_order(Say("echo 42 > answer.txt"))) as server:
        options = ["-m", "any", "--base-url", server.base_url("openai"), "-o", tmp_path]
        (trial,) = runner_json("run", task, "-a", "own_agent:OneShot", *options, cwd=EXAMPLES)["trials"]
    assert trial["score"] == 1
    steps = json.loads(Path(trial["dir"], "agent/trajectory.json").read_text())["steps"]
    assert steps[-1]["tool_calls"][0]["arguments"] == {"command": "echo 42 > answer.txt"}
    assert steps[-2]["metrics"]["prompt_tokens"] == 10


def test_token_ids_may_be_arrays(tmp_path):
    write_task(write_files(tmp_path, {"mine.py": AGENT}) / "task")
    arrays = "completion_token_ids=array('i', [5, 6]), logprobs=array('f', [-0.5, -1])"
    then = f"then=from array import array; sandbox.record('hm', {arrays})"
    (trial,) = runner_json("run", "task", "-a", "mine:Agent", "--ak", then, cwd=tmp_path)["trials"]
    metrics = json.loads(Path(trial["dir"], "agent/trajectory.json").read_text())["steps"][-1]["metrics"]
    assert (metrics["completion_token_ids"], metrics["logprobs"]) == ([5, 6], [-0.5, -1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("then", "score", "said"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("import asyncio; raise asyncio.CancelledError", 1, "CancelledError"),
        ("raise ExceptionGroup('', [runner.ProviderDown('It is down.')])", "none", "It is down."),
        ("time.sleep(600)", 1, "ran out of time"),
        ("sandbox.record('hm', cost_usd=2)", 1, "ran out of money"),
        ("raise runner.ProviderDown('It is down.')", "none", "It is down."),
    ],
)
def test_how_it_can_end(tmp_path, then, score, said):
    # On a slow machine the deadline can come before the answer is written.
    hurried = {"task.toml": OFFLINE + "[agent]\ntimeout_sec = 2", "tests/test.sh": check("true")}
    write_task(write_files(tmp_path, {"mine.py": AGENT}) / "task", hurried if "sleep" in then else None)
    options = ["--ak", f"then={then}", "--max-trial-cost", 1, "-r", 0]
    printed = " ".join(runner("run", "task", "-a", "mine:Agent", *options, cwd=tmp_path).stdout.split())
    assert said in printed and f"score {score}" in printed


def test_an_image_without_bash_is_an_error_and_not_a_zero(tmp_path):
    write_task(write_files(tmp_path, {"mine.py": AGENT}) / "task", without_bash())
    assert "need bash" in runner("run", "task", "-a", "mine:Agent", cwd=tmp_path, expect=1).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mine:Other"], "cannot be imported"),
        (["mine:Blocking"], "async def run"),
        (["mine:Agent", "--ak", "x=1"], "'x'"),
    ],
)
def test_a_class_that_cannot_work_is_refused(tmp_path, arguments, cause):
    write_task(write_files(tmp_path, {"mine.py": AGENT}) / "task")
    assert cause in runner("run", "task", "-a", *arguments, cwd=tmp_path, expect=2).stderr


@pytest.mark.parametrize(("acts_in", "status"), [(None, "error"), ("a", "graded")])
def test_raising_before_any_command_in_the_trial_is_an_error(native, tmp_path, acts_in, status):
    class Raises:
        async def run(self, instruction, sandbox):
            if sandbox.step != acts_in:
                raise KeyError("MY_KEY")
            await sandbox.exec("true")

    task = write_task(tmp_path / "task", two_steps())
    trial = run_class(native, task, Raises())
    assert trial.status == status and "MY_KEY" in (
        trial.error.cause if trial.error else trial.steps[1].notes[0]
    )
