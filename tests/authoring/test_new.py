import ast
import json
import tomllib
from pathlib import Path

import pytest
import yaml

from runner.authoring.new import new_task
from runner.authoring.review import review_tasks
from runner.bundle.load import load_task
from runner.common.errors import InputError
from tests.support.cli import runner, runner_json

FLAGSHIP = Path(__file__).parents[2] / "tasks/pf-e2e-change-request"
TWO_STEPS = """\
# Why this task exists.
title: Sum, then double
instructions:
  sum: Write the sum to /app/out/sum.txt.
  double: |
    Write its double to /app/out/double.txt.
# One file a step.
outputs:
  - {path: /app/out/sum.txt, step: sum}
  - {path: /app/out/double.txt}
inputs: [{path: /app/numbers}, {path: /app/numbers/a.csv}, {path: /app/b.csv, step: double}]
metrics:
  - {name: summed, weight: 0.5, step: sum}
  - {name: doubled, weight: 0.5}  # the rest
traps: [{name: off-by-one}]
"""


def from_record(tmp_path, text):
    (tmp_path / "record.yaml").write_bytes(text.encode())
    new_task(tmp_path / "task", tmp_path / "record.yaml")
    return tmp_path / "task"


def finding_ids(folder):
    return {finding.id for finding in review_tasks(folder).tasks[0].findings}


def test_a_bare_scaffold_scores_0_and_review_lists_only_what_is_left(tmp_path, native):
    assert "tests/verify.py" in runner("new", "My task", cwd=tmp_path, expect=0).stdout
    (trial,) = runner_json("run", "My task", cwd=tmp_path, expect=0)["trials"]
    assert (trial["status"], trial["score"], trial["metrics"]) == ("graded", 0, {"correct": 0})
    details = json.loads(Path(trial["dir"], "verifier/details.json").read_text())
    assert details == {"reasons": [{"metric": "correct", "message": "this metric is not written yet"}]}
    assert finding_ids(tmp_path / "My task") == {"template-leftover"}


def test_a_scaffold_from_a_record_runs_every_step_and_scores_0(tmp_path, native):
    (trial,) = runner_json("run", from_record(tmp_path, TWO_STEPS), cwd=tmp_path, expect=0)["trials"]
    assert trial["score"] == 0
    assert [step["rewards"] for step in trial["steps"]] == [{"summed": 0}, {"doubled": 0}]


@pytest.mark.parametrize("saved", [TWO_STEPS, "\ufeff" + TWO_STEPS.replace("\n", "\r\n")], ids=["LF", "CRLF"])
def test_instructions_move_to_their_files_and_comments_stay(tmp_path, saved):
    folder = from_record(tmp_path, saved)
    task = load_task(folder)
    assert [(step.name, step.prompt) for step in task.steps] == [
        ("sum", "Write the sum to /app/out/sum.txt.\n"),
        ("double", "Write its double to /app/out/double.txt.\n"),
    ]
    assert list(task.traps) == ["off-by-one"]
    assert (folder / "record.yaml").read_text().count("#") == 3
    assert finding_ids(folder) == {"template-leftover"}


@pytest.mark.parametrize("form", [str, tomllib.loads], ids=["text", "table"])
def test_the_flagships_record_and_settings_regenerate_it(tmp_path, form):
    flagship, settings = load_task(FLAGSHIP), (FLAGSHIP / "task.toml").read_text()
    instructions = {step.name: step.instruction.read_text() for step in flagship.steps}
    moved = yaml.safe_dump({"task": form(settings), "instructions": instructions})
    folder = from_record(tmp_path, (FLAGSHIP / "record.yaml").read_text() + moved)
    assert form((folder / "task.toml").read_text()) == form(settings)
    assert (folder / "record.yaml").read_text() == (FLAGSHIP / "record.yaml").read_text()
    assert {step.name: step.instruction.read_text() for step in load_task(folder).steps} == instructions


def test_a_records_text_never_becomes_code(tmp_path):
    text = '"""\'\\\nraise SystemExit {{ 1 }} é'
    record = {
        "title": text,
        "instructions": "Do it.",
        "metrics": [{"name": name, "weight": 0.25, "check": text} for name in (text, "a-b", "a b", "A_b")],
        "outputs": [{"path": f"/app/{text}"}],
        "traps": [{"name": "a", "note": text}],
    }
    folder = from_record(tmp_path, json.dumps(record))
    assert load_task(folder).config.task.description == text
    tree = ast.parse((folder / "tests/verify.py").read_text())
    assert not any(isinstance(node, ast.Raise) for node in ast.walk(tree))
    assert len({node.name for node in tree.body if getattr(node, "name", "").startswith("check_")}) == 4
    assert "\nraise" not in (folder / "traps/a/solve.sh").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("metric: []", "record.yaml:1: metric: this key is unknown. Did you mean metrics"),
        ("metrics: [{name: a, weight: 0.5}]", "weights sum to 0.5"),
        ("uses: [verifiers/absent]", "verifiers/absent is neither in"),
        ("traps: [{name: ../up}]", "cannot name a folder"),
        ("instructions: {../up: text}", "cannot name a folder"),
        ("instructions: [a]", "not text by step"),
        ("task: {steps: [{name: a}]}\ninstructions: {b: text}", "no step named 'b'"),
        ("task: {environment: {netwrok_mode: none}}", "Did you mean network_mode"),
        ("task: {source: null}", "TOML cannot hold"),
        ("task: {environment: {os: windows}}", "test.bat"),
        ("- a", "Make it a table"),
    ],
)
def test_a_bad_record_writes_nothing(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        from_record(tmp_path, text)
    assert [path.name for path in tmp_path.iterdir()] == ["record.yaml"]


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "task.toml").write_text("# mine")
    assert "already exists" in runner("new", tmp_path, expect=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["# mine"]


def test_a_folder_that_cannot_be_made_is_bad_usage(tmp_path):
    (tmp_path / "file").touch()
    assert "file/task cannot be made" in runner("new", "file/task", cwd=tmp_path, expect=2).stderr


def test_an_unknown_template_is_refused_with_the_choices(tmp_path):
    with pytest.raises(InputError, match=r"no template named 'essay'\. Name one of: answer"):
        new_task(tmp_path / "task", template="essay")
    assert not (tmp_path / "task").exists()
