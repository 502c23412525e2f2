"""The kit for code tasks, in real sandboxes, and its reader of JUnit reports."""

import json
import re
from pathlib import Path

import pytest

from runner.authoring.new import new_task
from tests.support.bundles import OFFLINE, write_task
from tests.support.cli import runner
from tests.support.trials import check, run_trial, scored
from verifiers.code import junit

HERE = Path(__file__).parent
KIT = {
    "record.yaml": "uses: [verifiers/code]\n",
    "solution/subject.py": (HERE / "kit_subject.py").read_bytes(),
    # As a tool that saves through a temporary file leaves it.
    "solution/solve.sh": "install -m 600 /solution/subject.py /app/\n",
}


def output_of(result):
    return (result.dir / "verifier/test-stdout.txt").read_text()


@pytest.mark.slow
def test_the_kit(native, tmp_path):
    tests = {
        "tests/scenarios.py": (HERE / "kit_scenarios.py").read_bytes(),
        "tests/test.sh": check("python3 -I /tests/scenarios.py"),
    }
    result = run_trial(native, write_task(tmp_path / "task", KIT | tests))
    assert scored(result) == 1, output_of(result)
    assert "Ran 12 tests" in output_of(result)


def test_with_no_second_user_it_works_and_says_what_is_lost(native, tmp_path):
    program = "from verifiers.code import load; assert load('subject', '/app').use('/tests/test.sh', 'r')"
    files = {
        "task.toml": OFFLINE + '[verifier]\nuser = "nobody"\n',
        "solution/solve.sh": "cp /solution/subject.py /app/\n",
        "tests/test.sh": check(f'PYTHONPATH=/tests/lib python3 -c "{program}"'),
    }
    result = run_trial(native, write_task(tmp_path / "task", KIT | files))
    assert scored(result) == 1, output_of(result)
    assert "It can read /tests, write a reward and end the tests" in output_of(result)


@pytest.mark.slow
def test_the_exported_template_needs_nothing_of_ours(native, tmp_path):
    new_task(tmp_path / "task", template="code")
    runner("export", "task", "-o", "out", cwd=tmp_path, expect=0)
    bundle = tmp_path / "out/task"
    assert not (bundle / "record.yaml").exists()
    assert scored(run_trial(native, bundle)) == 1
    exits = "echo 'import os; os._exit(0)' > /app/repo/intervals/__init__.py"
    result = run_trial(native, bundle, script=exits, tampering="report")
    assert scored(result) == 0
    assert "import intervals exited with status 0" in result.steps[0].reasons[0]


def test_the_scoring_pages_example_pays_only_for_right_output(native, tmp_path):
    page = (HERE.parents[1] / "docs/reference/scoring.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    files = {"tests/verify.py": example, "tests/test.sh": "python3 -I /tests/verify.py\n"}
    task = write_task(tmp_path / "task", KIT | files)
    for source, score in {"": 0, "print(sum(map(int, input().split())))": 1}.items():
        assert scored(run_trial(native, task, script=f"echo '{source}' > /app/solution.py")) == score


REPORT = """<testsuites><testsuite>
<testcase classname="tests.test_a.Group" name="test_ok[a/b.py::c]"><system-out>FAILED</system-out></testcase>
<testcase classname="tests.test_a" name="test_ok"/>
<testcase classname="tests.test_a" name="test_failed"><failure message="1 != 2"/></testcase>
<testcase classname="tests.test_a" name="test_skipped"><skipped/></testcase>
<testcase classname="tests.test_a" name="test_twice"><error/></testcase>
<testcase classname="tests.test_a" name="test_twice"/>
<testcase classname="Suite" name="Disabled" status="notrun"/>
</testsuite></testsuites>"""
PASSED = "tests/test_a.py::test_ok"


def graded(folder, start, keep=b"", report=REPORT, name="start.txt"):
    for file, content in {name: start, "keep.txt": keep, "report.xml": report, "reward.txt": "1"}.items():
        if content is not None:
            (folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
    lists = ["--fail-to-pass", str(folder / name), "--pass-to-pass", str(folder / "keep.txt")]
    junit.main([str(folder / "report.xml"), *lists, "--logs", str(folder)])
    assert not (folder / "reward.txt").exists()
    rewards, details = (json.loads((folder / file).read_text()) for file in ("reward.json", "details.json"))
    return rewards, details["reasons"]


@pytest.mark.parametrize(
    ("test", "fault"),
    [
        ("tests/test_a.py::Group::test_ok[a/b.py::c]", None),
        ("tests.test_a.test_ok", None),
        ("test_ok", None),
        ("tests/test_a.py::test_failed", "failed: 1 != 2"),
        ("tests/test_a.py::test_skipped", "was skipped"),
        ("tests/test_a.py::test_twice", "failed"),
        ("Suite.Disabled", "was skipped"),
        ("tests/test_b.py::test_ok", "is not in the report"),
    ],
)
def test_only_a_test_that_ran_and_passed_counts(tmp_path, test, fault):
    reward, reasons = (0, [f"{test} {fault}"]) if fault else (1, [])
    assert graded(tmp_path, test) == ({"reward": reward, "fail_to_pass": reward, "pass_to_pass": 1}, reasons)
    assert graded(tmp_path, PASSED, test)[0] == {"reward": reward, "fail_to_pass": 1, "pass_to_pass": reward}


@pytest.mark.parametrize("report", [None, "", REPORT[:-5], '<?xml version="1.0" encoding="x"?><a/>'])
def test_a_report_that_is_missing_or_cut_short_earns_nothing(tmp_path, report):
    rewards, reasons = graded(tmp_path, PASSED, report=report)
    assert rewards["reward"] == 0
    assert "report.xml cannot be read" in reasons[0]


def test_a_list_is_read_however_it_was_saved(tmp_path):
    text = f"# To fix\r\n\r\n  {PASSED} \r\n{PASSED}\r\n"
    for encoding in ("utf-8-sig", "utf-16"):
        assert graded(tmp_path, text.encode(encoding))[0]["reward"] == 1
    assert graded(tmp_path, json.dumps([PASSED]), name="start.JSON")[0]["reward"] == 1


@pytest.mark.parametrize(("start", "cause"), [("\n", "lists no test"), (b"\xff", "cannot be read")])
def test_a_bad_list_is_the_tasks_fault_and_gives_no_reward(tmp_path, start, cause):
    with pytest.raises(SystemExit, match=f"start.txt {cause}"):
        graded(tmp_path, start)
    assert not list(tmp_path.glob("reward.*"))
