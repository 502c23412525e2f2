"""The real `inspect eval`, which finds the sandbox by its entry point."""

import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from runner.common.errors import InputError
from tests.support.bundles import DOCKERFILE, write_files
from tests.support.hosts import check_nothing_is_left, long_command

logs = pytest.importorskip("inspect_ai.log")
pytestmark = pytest.mark.usefixtures("native")
EVAL = [Path(sys.executable).with_name("inspect"), "eval", "evals/task.py", "--display", "none"]
TASK = """\
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

@scorer(metrics=[accuracy()])
def seen():
    async def score(state, target):
        return Score(value=1, answer=await sandbox().read_file("seen"))
    return score

@task
def sums():
    replies = [
        ModelOutput.for_tool_call("mockllm/model", "bash", {{"command": {command!r}}}),
        ModelOutput.from_content("mockllm/model", "Done."),
    ]
    for reply in replies:  # Or else Inspect downloads a tokenizer to count them.
        reply.usage = ModelUsage()
    return Task(
        dataset=[Sample("Go.", files={{"data/given": "forty"}}, setup="echo ' two' > made")],
        solver=[use_tools(bash()), generate()],
        scorer=seen(),
        model=get_model("mockllm/model", custom_outputs=replies),
        sandbox=("runner", "Dockerfile"),
    )
"""


def write_eval(folder, command):
    files = {"task.py": TASK.format(command=command), "Dockerfile": f"{DOCKERFILE}RUN echo built > built\n"}
    write_files(folder / "evals", files)


def test_a_sample_has_its_files_its_set_up_and_no_network(tmp_path):
    look = "cat built data/given made; tail -n +3 /proc/net/dev | cut -d: -f1 | xargs; env | grep -ic proxy"
    write_eval(tmp_path, f"({look}) > seen")
    subprocess.run(EVAL, cwd=tmp_path, check=True)
    (file,) = (tmp_path / "logs").glob("*.eval")
    log = logs.read_eval_log(file)
    assert log.status == "success", log.error
    assert log.samples[0].scores["seen"].answer == "built\nforty two\nlo\n0\n"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_when_inspect_is_stopped(tmp_path, number):
    write_eval(tmp_path, command := long_command())
    check_nothing_is_left(EVAL, command, number, tmp_path)


@pytest.mark.parametrize(
    ("config", "said"), [("compose.yaml", "no compose file"), ("Gone", "does not exist")]
)
def test_a_config_that_cannot_work_is_refused(config, said):
    from runner.integrations.inspect import RunnerSandbox

    with pytest.raises(InputError, match=said):
        anyio.run(RunnerSandbox.task_init, "task", config)


def test_a_config_object_sets_the_network():
    from runner.integrations.inspect import RunnerConfig, RunnerSandbox

    async def proxy():
        config = RunnerSandbox.config_deserialize(RunnerConfig(network_mode="public").model_dump())
        sandboxes = await RunnerSandbox.sample_init("task", config, {})
        try:
            return await sandboxes["default"].exec(["printenv", "https_proxy"])
        finally:
            await RunnerSandbox.sample_cleanup("task", config, sandboxes, False)

    assert anyio.run(proxy).stdout.startswith("http://127.0.0.1:")
