"""What was released is still there. Adding is free; do not edit a name out of these lists."""

from dataclasses import fields, is_dataclass

import pytest

import runner
from runner.records.trial import Fault, StepResult, Usage
from tests.compatibility.surface import released, surface

ATTRIBUTES = {
    runner.Job: "dir planned trials problems to_json to_dataframe",
    runner.TrialResult: "task seed attempt agent model status score metrics error dir steps usage to_json",
    StepResult: "name status reward rewards stop reasons notes tampering usage",
    Fault: "phase step cause kind retryable",
    Usage: "input_tokens cached_tokens output_tokens cost_usd",
    runner.Rollout: "score rewards trajectories result",
    runner.Validation: "ok dir tasks to_json to_dataframe",
    runner.Review: "ok tasks to_json to_dataframe",
    runner.Workbench: "step seconds_left",
    runner.ToolInvocation: "name args result bytes duration_ms error agent",
}


def test_no_name_argument_flag_or_key_has_gone(native, tmp_path):
    today = surface(tmp_path / "suite", tmp_path / "scratch")
    assert not {heading: gone for heading, words in released().items() if (gone := words - today[heading])}


@pytest.mark.parametrize("kind", ATTRIBUTES, ids=lambda kind: kind.__name__)
def test_no_attribute_has_gone(kind):
    declared = [field.name for field in fields(kind)] if is_dataclass(kind) else kind.__annotations__
    assert set(ATTRIBUTES[kind].split()) <= {*dir(kind), *declared}


def test_every_error_is_a_runner_error_with_its_exit_code():
    kinds = (runner.RunnerError, runner.InputError, runner.MachineError)
    assert [kind.exit_code for kind in kinds if issubclass(kind, runner.RunnerError)] == [1, 2, 3]
