"""An outage is never a zero, and a zero is never taken for an outage."""

import pytest

import runner
from runner.environment.host import Host
from runner.grading.outage import find_signs
from runner.grading.test_scripts import TestScripts as Scripts
from runner.sandbox.archive import Member
from tests.grading.gallery import CHECKS, REWARD, RIGHT, WRONG, gives_one_if
from tests.support.bundles import OFFLINE, write_task
from tests.support.cli import runner_json
from tests.support.trials import before_tests, failed, kinds, run_trial, scored, two_steps

# The words are pip's. The file stands for the state of the package index.
INSTALL = "[ -e /tests/down ] && echo 'ERROR: No matching distribution found for checker'\n"
DOWNLOADS = {
    "task.toml": "",
    "tests/test.sh": f"{INSTALL}if [ ! -e /tests/down ] && grep -x 42 answer.txt; {REWARD}",
}

pytestmark = pytest.mark.filterwarnings("ignore:.*will be tried again")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("runner.grading.grader.PAUSE_SECONDS", 0)
    monkeypatch.setattr("runner.trial.run.LONGEST_BACKOFF", 0)


def down_in(monkeypatch, runs):
    """The index is down in these runs of the tests, counted from 1."""
    return before_tests(monkeypatch, lambda box, run: run in runs and box.put([Member("/tests/down", b"")]))


@pytest.mark.parametrize("runs", [[1], [1, 2]])
def test_a_short_outage_is_graded_again(backend, tmp_path, monkeypatch, runs):
    down_in(monkeypatch, runs)
    result = run_trial(backend, write_task(tmp_path / "task", DOWNLOADS), script=RIGHT)
    assert (scored(result), result.score_as_graded) == (1, 0)
    assert "No matching distribution" in result.steps[0].notes[0]


def test_a_long_one_is_an_error_even_if_the_oracle_passed_before_it(native, tmp_path, monkeypatch):
    task, host = write_task(tmp_path / "task", DOWNLOADS), Host(native)
    down_in(monkeypatch, [1, 2, *range(5, 99)])
    assert scored(run_trial(native, task, script=WRONG, host=host)) == 0
    result = run_trial(native, task, script=RIGHT, host=host)
    assert "No matching distribution found for checker" in failed(result) and not result.settled


@pytest.mark.parametrize(
    "rest",
    ["[ ! -e /tests/down ] || exit", "[ ! -e /tests/down ] || { echo No module named yaml; rm answer.txt; }"],
)
def test_so_is_one_that_the_installer_keeps_quiet_about(native, tmp_path, monkeypatch, rest):
    test = f": pip install -r needs.txt > /dev/null 2>&1\n{rest}\nif grep -x 42 answer.txt; {REWARD}"
    task, host = write_task(tmp_path / "task", DOWNLOADS | {"tests/test.sh": test}), Host(native)
    assert scored(run_trial(native, task, script="ln -s /bin/true /usr/local/bin/grep", host=host)) == 0
    down_in(monkeypatch, range(99))
    failed(run_trial(native, task, script=RIGHT, host=host))


def test_work_that_beats_the_oracle_is_no_error_for_a_warning(native, tmp_path):
    test = "echo W: Failed to fetch an index; echo 0.$(cat answer.txt) > /logs/verifier/reward.txt"
    task = write_task(tmp_path / "task", DOWNLOADS | {"tests/test.sh": test})
    result = run_trial(native, task, script="echo 9 > answer.txt")
    assert (scored(result), kinds(result)) == (0.9, ["tests_could_not_run"])


def test_a_stub_is_no_oracle_in_shared_mode_either(native, tmp_path):
    task = write_task(
        tmp_path / "task", {"tests/test.sh": gives_one_if("total"), "solution/solve.sh": "true"}
    )
    assert scored(run_trial(native, task, "nop", verifier_mode="shared")) == 0


def test_a_retry_in_separate_mode_undoes_an_edited_test(native, tmp_path, monkeypatch):
    down_in(monkeypatch, range(1, 4))
    files = CHECKS | {
        "task.toml": "",
        "record.yaml": "outputs: [{path: /app}]",
        "tests/test.sh": f"{INSTALL}if [ ! -e /tests/down ] && sh tests/test_b.sh; {REWARD}",
        "agent.sh": ": > tests/test_b.sh",
    }
    task = write_task(tmp_path / "task", files)
    (trial,) = runner.run(task, agents=f"script:{task}/agent.sh", jobs_dir=tmp_path / "jobs").trials
    assert (scored(trial), kinds(trial)) == (0, ["tampering"])


def test_an_outage_while_changes_are_undone_accuses_nobody(native, tmp_path, monkeypatch):
    down_in(monkeypatch, [2])
    result = run_trial(native, write_task(tmp_path / "task", DOWNLOADS), script=RIGHT + "touch pytest.ini")
    assert (scored(result), result.flags) == (1, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps", [{}, two_steps() | {"task.toml": '[[steps]]\nname = "a"\n[[steps]]\nname = "b"'}]
)
@pytest.mark.parametrize("resumed", [False, True])
def test_a_retry_grades_the_stored_work(native, tmp_path, monkeypatch, steps, resumed):
    down_in(monkeypatch, range(1, 99 if resumed else 4))
    task = write_task(tmp_path / "task", DOWNLOADS | steps | {"agent.sh": "date +%N | tee -a log; " + RIGHT})
    job = runner.run(task, agents=f"script:{task}/agent.sh", jobs_dir=tmp_path / "jobs")
    if resumed:
        assert job.trials[0].error.kind == "VerifierOutageError"
        runner_json("resume", job.dir, expect=0)
    (trial,) = runner.load_job(job.dir).trials
    first = "steps/a/agent/script.txt" if steps else "agent/script.txt"
    printed = {path.read_text() for path in [trial.dir / first, *job.dir.glob(f"tries/*/{first}")]}
    assert (trial.score, len(printed), len(list(job.dir.glob("tries/*")))) == (1, 1, 3 if resumed else 1)


@pytest.mark.slow
def test_a_real_install_with_no_network_is_an_error_that_validate_explains(backend, tmp_path):
    test = f"pip install --retries 0 --timeout 2 pytest==8.4.1\nif pytest /tests; {REWARD}"
    task = write_task(tmp_path / "task", {"tests/test.sh": test})
    result = run_trial(backend, task)
    assert "could not run, for the oracle either" in failed(result) and result.settled
    if backend.name == "native":
        (check,) = runner.validate(task, only="oracle", jobs_dir=tmp_path / "jobs").tasks[0].checks
        assert check.status == "failed" and "could not run" in check.problems[0].reasons[0]


def test_a_connection_that_the_relay_refused_is_a_sign_though_the_tests_say_nothing(backend, tmp_path):
    fetch = """python3 -c 'import urllib.request as u; u.urlopen("http://data.invalid/")' 2>/dev/null"""
    files = {
        "task.toml": '[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = ["other.invalid"]',
        "tests/test.sh": gives_one_if(fetch),
    }
    task = write_task(tmp_path / "task", files)
    assert "relay refused data.invalid" in failed(run_trial(backend, task))


@pytest.mark.parametrize(
    ("files", "script", "flags"),
    [
        ({"instruction.md": "Write the program total.", "solution/solve.sh": None}, "true", []),
        ({"solution/solve.sh": "ln -s /bin/true /usr/bin/total"}, "true", []),
        ({"solution/solve.sh": "#!/bin/bash\necho Not written yet"}, "true", []),
        ({"solution/solve.sh": None}, "true", ["tests_could_not_run"]),
        (
            {
                "task.toml": "",
                "tests/test.sh": gives_one_if("bash main.sh | grep 42"),
                "solution/solve.sh": "echo echo 42 > main.sh",
            },
            "echo 'echo Could not resolve host >&2' > main.sh",
            [],
        ),
    ],
)
def test_a_zero_stays_a_zero(native, tmp_path, files, script, flags):
    task = write_task(
        tmp_path / "task", {"task.toml": OFFLINE, "tests/test.sh": gives_one_if("total"), **files}
    )
    result = run_trial(native, task, script=script)
    assert (scored(result), kinds(result)) == (0, flags)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("curl: (6) Could not resolve host: example.test", "network"),
        ("W: Failed to fetch http://example.test/dists/bookworm/InRelease", "network"),
        ("curl: (7) Failed to connect to example.test port 443", "network"),
        ("curl: (7) Failed to connect to localhost port 80", None),
        ("E: Unable to locate package curl", "installer"),
        ("npm error code ECONNREFUSED", "installer"),
        ("/tests/test.sh: line 9: uvx: command not found", "installer"),
        ("/usr/bin/python3: No module named pytest", "installer"),
        ("/tests/test.sh: 3: jq: not found", "missing"),
        ("E   ModuleNotFoundError: No module named 'yaml'", "missing"),
        ("E   ModuleNotFoundError: No module named 'solution'", None),
        ("AssertionError: key not found", None),
        ("ConnectionRefusedError: [Errno 111] Connection refused", None),
    ],
)
def test_signs(line, kind):
    signs = find_signs(f"before\n{line}\r\nafter", [], Scripts("pip install pytest"), "Write solution.py.")
    assert [sign.kind for sign in signs] == ([kind] if kind else [])
