"""The contract with TRL's GRPOTrainer, without torch. `make test-trl` runs the real trainer."""

import asyncio
import inspect

import pytest

import runner
from runner.common.errors import RunnerWarning
from runner.integrations.trl import TrlTasks
from tests.support.bundles import write_task
from tests.support.trials import two_steps


def tools_of(environment):
    """As the trainer finds them."""
    names = [name for name, _ in inspect.getmembers(type(environment), inspect.isfunction)]
    assert {"reset", "get_reward"} <= set(names)
    return {
        name: getattr(environment, name)
        for name in names
        if name not in ("reset", "get_reward") and not name.startswith("_")
    }


def test_an_environment_serves_one_rollout_after_another(tmp_path):
    with TrlTasks(write_task(tmp_path / "task", two_steps()), most_output=20) as tasks:
        (row,), environment = tasks.rows, tasks.environment_factory()
        tools = tools_of(environment)
        assert list(tools) == ["bash", "read_file", "submit", "write_file"]
        for tool in tools.values():
            # Transformers makes each schema from the annotations and the docstring's Args.
            for name, parameter in inspect.signature(tool).parameters.items():
                assert parameter.annotation is str and f"\n    {name}: " in inspect.getdoc(tool)

        assert environment.reset(**row).strip() == "First."
        assert asyncio.run(tools["submit"]()).strip() == "Second."
        asyncio.run(tools["write_file"](path="answer.txt", content="42"))
        assert asyncio.run(tools["bash"](command="cat answer.txt; exit 3")) == "42\n[exit code 3]"
        assert "left out" in asyncio.run(tools["bash"](command="seq 100"))
        assert environment.get_reward() == 0.5

        environment.reset(**row, another_column=1)
        with pytest.raises(OSError, match="No such file"):
            asyncio.run(tools["read_file"](path="answer.txt"))
        assert environment.get_reward() == 0


def test_a_task_that_grades_the_reply_asks_for_it_in_a_file(tmp_path):
    test = "grep -cx 42 /logs/agent/reply.txt > /logs/verifier/reward.txt; true"
    with TrlTasks(write_task(tmp_path / "task", {"tests/test.sh": test})) as tasks:
        environment = tasks.environment_factory()
        assert environment.reset(**tasks.rows[0]).endswith("write your reply to /logs/agent/reply.txt.")
        asyncio.run(environment.write_file("/logs/agent/reply.txt", "42"))
        assert environment.get_reward() == 1


def test_a_row_for_each_seed_of_a_seeded_task():
    rows = TrlTasks("examples/largest-number", seeds=range(3)).rows
    assert [(row["seed"], row["prompt"][-1]["role"]) for row in rows] == [
        (0, "user"),
        (1, "user"),
        (2, "user"),
    ]


@pytest.mark.parametrize(
    "files",
    [
        {"tests/test.sh": "exit 1", "solution/solve.sh": None},
        {**two_steps(), "steps/a/workdir/setup.sh": "exit 1"},
    ],
)
def test_an_error_is_never_a_zero(tmp_path, files):
    def reward(**options):
        with TrlTasks(write_task(tmp_path / "task", files), **options) as tasks:
            environment = tasks.environment_factory()
            environment.reset(**tasks.rows[0])
            return environment.get_reward()

    with pytest.warns(RunnerWarning, match="no reward"):
        assert reward() is None
    with pytest.raises(runner.RunnerError, match="exited with 1"):
        reward(on_error="raise")
