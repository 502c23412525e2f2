"""The financial assistant. Set CONVFINQA_DIR to check the converter on real records too."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from runner.agents.agent_file.validation import ConfigError
from runner.agents.tools import builtin
from runner.conversations.suite import load_suite
from runner.conversations.suite_run import run_suite
from tests.support.model_server import ModelServer, Say

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "sample/financial-assistant/claude"
REPLIES = yaml.safe_load((SAMPLE / "data/replies.yaml").read_text())["replies"]
lookup = runpy.run_path(SAMPLE / "tools/financial_tools.py")["lookup"]


@pytest.fixture
def sample(project):
    shutil.copytree(SAMPLE, project.folder, ignore=shutil.ignore_patterns("results", ".env"))
    return project


def convert(sample, source, *flags):
    script, data = sample.folder / "scripts/convert_convfinqa.py", sample.folder / "data"
    outputs = ["--out", data / "cases.yaml", "--script-out", data / "replies.yaml"]
    command = [sys.executable, script, "--source", source, *outputs, *flags]
    return subprocess.run(command, capture_output=True, text=True)


def run_script(sample, name="data/replies.yaml"):
    return run_suite(load_suite(sample.path, script=sample.folder / name))


def run_served(sample, changes=None):
    lines = {line["input"]: {**line, **(changes or {}).get(line["input"], {})} for line in REPLIES}

    def model(asked):
        line = lines[asked.inputs[-1].rpartition("\n\n")[2]]
        waiting = line.get("calls", [])[len(asked.results) :]
        return Say(calls=[(waiting[0]["name"], waiting[0]["args"])]) if waiting else line["reply"]

    with ModelServer(model) as server:
        os.environ.update(server.env())
        suite = load_suite(sample.path)
        assert not suite.warnings
        return run_suite(suite)


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_a_model_that_is_right_passes_everything(sample, provider):
    sample.path.write_text(sample.path.read_text().replace("provider: anthropic", f"provider: {provider}"))
    if provider != "anthropic":
        sample.path.write_text(sample.path.read_text().replace("  auth_provider: api_key\n", ""))
    report = run_served(sample)
    turns = [turn for case in report.results for turn in case.turns]
    assert report.summary.passed == 10 and min(len(case.turns) for case in report.results) >= 3
    assert all(turn.metric_results[0].metric_name == "numeric" for turn in turns)
    assert any(turn.arg_match_details for turn in turns)
    assert any(metric.kind == "code" for turn in turns for metric in turn.metric_results)


def calls(*steps):
    return {"calls": [{"name": name, "args": {"a": a, "b": b}} for name, a, b in steps]}


def test_each_kind_of_mistake_fails_its_own_turn(sample):
    mistakes = {
        "And in 2021?": ({"reply": "74766"}, "expected 74765.0, got 74766"),
        "What was total revenue then?": ({"reply": "2340 or 2260"}, "ambiguous answer"),
        "How much debt falls due in 2025?": ({"reply": "I cannot say."}, "no number found"),
        "What return is that?": ({"reply": "31.65"}, "outside relative_tolerance"),
        "And relative to the earlier year?": ({"reply": "6.935%"}, "expected -0.06935, got 6.935%"),
        "What fraction of total debt falls due in 2025?": (calls(), "no call to 'divide' found"),
        "What is left after the cost of sales?": (calls(("subtract", 593, 912)), "arg 'a' mismatch"),
        "What did they cost in all?": (calls(("add", 78500, 43.8)), "no call does multiply(78500, 43.8)"),
        "What was the gross margin in 2022?": (
            calls(("divide", 269, 840)),
            "no call does subtract(840, 571)",
        ),
    }
    harmless = {
        "What is the total for 2023 and 2022?": calls(("add", 44.1, 48.3)),
        "What percentage change is that?": {**calls(("divide", 11980, 74765)), "reply": "It rose by 16.02%."},
    }
    report = run_served(sample, {question: change for question, (change, _) in mistakes.items()} | harmless)
    failed = {
        turn.input: turn.reasons[0] for case in report.results for turn in case.turns if not turn.passed
    }
    assert failed.keys() == mistakes.keys()
    assert all(reason in failed[question] for question, (_, reason) in mistakes.items()), failed


def assert_zero_passes_only_zeros(sample):
    sample.file("zero.yaml", "replies: [{reply: 0}]")
    turns = [turn for case in run_script(sample, "zero.yaml").results for turn in case.turns]
    assert [turn.passed for turn in turns] == [turn.ground_truth in ("0", "0.0") for turn in turns]


def test_the_data_is_what_the_converter_makes(sample):
    done = convert(sample, sample.folder / "data/synthetic.json", "--min-turns", "3", "--augment")
    assert done.stdout.startswith("Converted 10 dialogues → ")
    for name in ("data/cases.yaml", "data/replies.yaml"):
        assert (sample.folder / name).read_text() == (SAMPLE / name).read_text()
    assert_zero_passes_only_zeros(sample)


def test_the_samples_lookup_agrees_with_the_built_in_one():
    cases = yaml.safe_load((SAMPLE / "data/cases.yaml").read_text())["test_cases"]
    asked = [(case["document"], turn["input"]) for case in cases for turn in case["turns"]]
    printed = {"table": [["", "2023", "2022"], ["Sales", "$ 1,200", "-913 ( 913 )"], ["margin", "5%", "n/a"]]}
    asked += [(printed, text) for text in ("2023 sales", "SALES in 2022", "2023 margin", "zebra", "")]
    found = [lookup(*question) for question in asked]
    assert found == [builtin.lookup(*question) for question in asked]
    assert found[-5:] == [1200, -913, 0.05, None, None]


def test_what_users_copy_imports_only_public_names():
    pages = [
        *SAMPLE.rglob("*.py"),
        *(ROOT / "examples").glob("*.py"),
        *(ROOT / "docs").rglob("*conversation*.md"),
    ]
    assert not [path for path in pages if re.search(r"(from|import) runner\.", path.read_text())]


def test_the_original_shape_and_yes_or_no(sample):
    annotation = {
        "dialogue_break": ["more?"],
        "turn_program": ["greater(5%, const_m1)"],
        "exe_ans_list": ["yes"],
    }
    record = {
        "id": "x",
        "pre_text": ["A.", "B."],
        "table": [["", "2023"], ["a", "$ 5"]],
        "annotation": annotation,
    }
    convert(sample, sample.file("original.json", json.dumps([record])), "--augment")
    (turn,) = run_script(sample).results[0].turns
    assert turn.passed and [metric.metric_name for metric in turn.metric_results] == ["equality"]
    assert turn.expected_tools[0]["args"] == {"a": {"fuzzy": "0.05"}, "b": {"fuzzy": "-1"}}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "cannot read"),
        ('{"train": []}', "no split 'dev'"),
        ('[{"id": "x"}]', "no answers"),
        ("<", "not JSON"),
    ],
)
def test_a_bad_source_is_one_line_and_overwrites_nothing(sample, text, said):
    done = convert(sample, sample.file("s.json", text) if text else "absent.json")
    assert done.returncode == 2 and said in done.stderr and done.stderr.count("\n") == 1
    assert (sample.folder / "data/cases.yaml").read_text() == (SAMPLE / "data/cases.yaml").read_text()


def test_a_misspelt_grader_names_its_turn(sample):
    cases = sample.folder / "data/cases.yaml"
    cases.write_text(cases.read_text().replace("graders.turn", "graders.trun", 1))
    with pytest.raises(ConfigError, match=r"cash-flow.*turns\[3\].*graders.trun_program_equivalence:turn_"):
        run_script(sample)


def test_real_records(sample):
    if "CONVFINQA_DIR" not in os.environ:
        pytest.skip("CONVFINQA_DIR is not set")
    folder = Path(os.environ["CONVFINQA_DIR"])
    cleaned, original = folder / "convfinqa_dataset.json", folder / "original_train.json"
    convert(sample, cleaned, "--n", "10", "--min-turns", "3", "--augment")
    report = run_script(sample)
    assert (report.summary.passed, report.summary.turns_passed) == (10, 44)
    assert sum(bool(case.expected_tools) for case in report.results) >= 2
    for source, split in ((cleaned, "dev"), (cleaned, "train"), (original, "train")):
        assert convert(sample, source, "--split", split, "--n", "500", "--augment").returncode == 0
        assert run_script(sample).summary.failed == 0
        assert_zero_passes_only_zeros(sample)
        if split == "train":
            document = yaml.safe_load((sample.folder / "data/cases.yaml").read_text())["test_cases"][0][
                "document"
            ]
            assert lookup(document, "2009 net cash from operating activities") == 206588


def test_the_tutorial_works_as_written(project):
    page = (ROOT / "docs/guide/test-a-conversation.md").read_text()
    stages = []
    for action, name, text in re.findall(
        r"(Save this as|Add this to the end of) `(\S+)`[^`]*```\w+\n(.*?)```", page, re.S
    ):
        before = (project.folder / name).read_text() if action.startswith("Add") else ""
        project.file(name, before + text)
        if name == "replies.yaml":
            summary = run_script(project, name).summary
            stages.append(
                (summary.passed, summary.turns_passed, summary.failed, sorted(summary.average_scores))
            )
    assert stages == [(1, 4, 0, ["numeric"]), (2, 5, 0, ["numeric", "used_last_operation"])]
