"""What was released is still there. Adding is free; do not edit a name out of these lists."""

from dataclasses import fields, is_dataclass
from typing import get_args, get_type_hints

import pytest

import runner
from runner.integrations.trl import TrlTasks
from runner.records.trial import Fault, Flag, StepResult, Usage
from tests.compatibility.surface import released, surface


def returned(method):
    return get_type_hints(method)["return"]


ATTRIBUTES = {
    runner.Job: "dir planned trials problems to_json to_dataframe",
    runner.TrialResult: (
        "task seed attempt agent model status score metrics error dir steps usage to_json "
        "score_as_graded flags"
    ),
    Flag: "kind step detail",
    StepResult: "name status reward rewards stop reasons notes tampering usage",
    Fault: "phase step cause kind retryable",
    Usage: "input_tokens cached_tokens output_tokens cost_usd",
    runner.Rollout: "score rewards trajectories result",
    runner.Validation: "ok dir tasks to_json to_dataframe",
    runner.Review: "ok tasks to_json to_dataframe",
    runner.Workbench: "step seconds_left",
    returned(runner.Workbench.exec): "exit_code output timed_out out_of_memory",
    returned(runner.Workbench.call_tool): "text is_error structured",
    get_args(returned(runner.Workbench.list_tools))[0]: "name description parameters server",
    runner.Episode: "instruction step seconds_left done rollout",
    TrlTasks: "dataset environment_factory",
    runner.ToolInvocation: "name args result bytes duration_ms error agent",
}


def test_no_name_argument_flag_or_key_has_gone(native, tmp_path):
    today = surface(tmp_path)
    assert not {heading: gone for heading, words in released().items() if (gone := words - today[heading])}


@pytest.mark.parametrize("kind", ATTRIBUTES, ids=lambda kind: kind.__name__)
def test_no_attribute_has_gone(kind):
    declared = [field.name for field in fields(kind)] if is_dataclass(kind) else kind.__annotations__
    assert set(ATTRIBUTES[kind].split()) <= {*dir(kind), *declared}


def test_every_error_is_a_runner_error_with_its_exit_code():
    kinds = (runner.RunnerError, runner.InputError, runner.MachineError)
    assert [kind.exit_code for kind in kinds if issubclass(kind, runner.RunnerError)] == [1, 2, 3]
