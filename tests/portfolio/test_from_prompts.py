"""The prompts are complete: solutions that a model wrote from them alone earn full marks."""

from pathlib import Path

import pytest

from tests.support.cli import runner_json

pytestmark = pytest.mark.slow

SOLUTIONS = Path(__file__).parent / "from_prompts"
TASKS = Path(__file__).parents[2] / "tasks"


@pytest.mark.parametrize(
    "task", ["pf-basic-rebalance", "pf-cash-raise", "pf-drift-report", "pf-e2e-change-request"]
)
def test_a_solution_written_from_the_prompt_earns_full_marks(native, tmp_path, task):
    job = runner_json(
        "run", TASKS / task, "-a", f"script:{SOLUTIONS / task}", "--seeds", "0-2", "-o", tmp_path
    )
    assert {trial["seed"]: trial["score"] for trial in job["trials"]} == {0: 1.0, 1: 1.0, 2: 1.0}
