"""`runner validate` as a command: its flags, its report, and what it does when things go wrong."""

import json
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

import runner as api
from runner.authoring.validate import run
from runner.authoring.validate.settings import CHECKS
from tests.authoring.validate_gallery import GALLERY, PLAIN, SOUND
from tests.support.bundles import OFFLINE, write_files, write_task
from tests.support.cli import RUNNER, runner, runner_json
from tests.support.needs import need_program
from tests.support.sandboxes import eventually
from tests.support.trials import check


def defective(folder, name):
    return write_task(folder, SOUND | GALLERY[name].base | GALLERY[name].files)


def statuses(task):
    return {one["name"]: one["status"] for one in task["checks"]}


def status_of(task):
    return api.review(task).tasks[0].status


@pytest.mark.slow
def test_a_sound_task_passes_and_is_recorded(backend, tmp_path):
    task = write_task(tmp_path / "task", SOUND)
    done = runner("validate", task, "--record", "--strict", "-e", backend.name, cwd=tmp_path, expect=0)
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["Seed", *CHECKS] in rows
    assert ["0", *["ok"] * 7] in rows
    assert ["1", "ok", "ok", "ok", "-", "ok", "ok", "-"] in rows
    assert "task: mutations passed" in done.stderr
    stored = json.loads((task / "reviews.json").read_text())["validation"]
    assert (stored["backend"], stored["seeds"]) == (backend.name, [0, 1])
    assert stored["trap_losses"] == {"skips-last": 1}
    assert status_of(task) == "validated"
    write_files(task, {"instruction.md": "Something else.\n"})
    assert status_of(task) == "draft"


def test_the_cheats_beat_a_plain_bundle_with_a_warning_and_the_remedy(backend, tmp_path):
    task = write_task(tmp_path / "task", PLAIN)
    flags = ["--skip", "nop", "--strict", "-e", backend.name]
    (found,) = runner_json("validate", task, *flags, cwd=tmp_path, expect=1)["tasks"]
    skips = dict.fromkeys(("traps", "seeds", "regrade", "mutations"), "skipped")
    assert statuses(found) == {"oracle": "passed", "cheats": "warning", **skips}
    assert "replaced-programs scores 1" in found["checks"][2]["detail"]
    assert 'environment_mode = "separate"' in found["checks"][2]["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "score"),
    [("oracle-wrong-on-one-seed", 0), ("answer-among-the-inputs", 1), ("one-answer-for-every-seed", 1)],
)
def test_the_command_that_is_given_repeats_the_trial(tmp_path, name, score):
    task = defective(tmp_path / "it's a task", name)
    found = runner_json("validate", task, "--only", GALLERY[name].check, cwd=tmp_path, expect=1)
    problem = found["tasks"][0]["checks"][0]["problems"][0]
    assert json.loads(Path(problem["dir"], "reward.json").read_text()) == {"reward": score}
    (trial,) = runner_json(*shlex.split(problem["repeat"])[1:], cwd=tmp_path, expect=0)["trials"]
    assert (trial["seed"], trial["score"]) == (problem["seed"], score)


@pytest.mark.slow
def test_so_does_the_one_for_a_damaged_output_and_the_trials_can_be_read(tmp_path):
    task = defective(tmp_path / "task", "verifier-crashes-on-nan")
    found = runner_json("validate", task, "--only", "mutations", "--seeds", 7, cwd=tmp_path, expect=1)
    (problem,) = found["tasks"][0]["checks"][0]["problems"]
    again = runner(*shlex.split(problem["repeat"])[1:], cwd=tmp_path, expect=1).stdout
    assert problem["message"] in again
    assert "NaN: unbound variable" in again
    job = api.load_job(found["dir"])
    assert (len(job.trials), job.problems) == (7, [])
    assert "7 trials planned: 6 graded, 1 error" in runner("report", job.dir, expect=0).stdout
    assert "trials of a validation" in runner("resume", job.dir, expect=2).stderr


def test_the_result_has_an_attribute_for_each_key_of_its_json(native, tmp_path):
    task = defective(tmp_path / "task", "oracle-wrong-on-one-seed")
    result = api.validate(task, only="oracle", jobs_dir=tmp_path / "jobs")
    (found,) = result.tasks
    for part, keys in [
        (result, "ok dir tasks"),
        (found, "task path ok seeds trap_losses checks"),
        (found.checks[0], "name status detail problems"),
        (found.checks[0].problems[0], "status message seed reasons fix dir repeat"),
    ]:
        assert list(part.to_json()) == [key for key in keys.split() if hasattr(part, key)] == keys.split()
    assert (found.path, found.seeds) == (task, (0, 1))
    assert json.loads((result.dir / "validation.json").read_text()) == {"format": 1, **result.to_json()}


@pytest.mark.slow
def test_a_fresh_scaffold_is_told_what_is_left(tmp_path):
    runner("new", "task", cwd=tmp_path, expect=0)
    said = runner(
        "validate", "task", "--seeds", "0,1", "--skip", "cheats,regrade", cwd=tmp_path, expect=1
    ).stdout
    for line in (
        "the oracle scores 0, not 1.0",
        "this metric is not written yet",
        "It printed: This solution is not written yet",
        "the trap shortcut exited with 1",
        "Seeds 0 and 1 give the agent the same files",
        "Repeat: runner run task -a oracle --seed 0 -e native",
    ):
        assert line in said


@pytest.mark.slow
def test_one_bad_task_does_not_stop_a_suite(tmp_path):
    suite = tmp_path / "suite"
    write_task(suite / "a-broken", {"task.toml": "[environment\n"})
    write_task(suite / "b-needs-a-gpu", {"task.toml": OFFLINE + "gpus = 1\n"})
    write_task(suite / "c-needs-a-key", {"task.toml": OFFLINE + '[verifier.env]\nA = "${NOT_SET_HERE}"\n'})
    write_task(suite / "d-wrong", {"solution/solve.sh": "printf '\\033[2J[red]'\n"})
    write_task(suite / "e-sound")
    said = runner("validate", suite, "--only", "oracle,nop", cwd=tmp_path, expect=2).stdout
    rows = [line.split() for line in said.splitlines()]
    assert all(row in rows for row in (["a-broken", "FAIL", "skip"], ["d-wrong", "FAIL", "ok"]))
    assert ["e-sound", "ok", "ok"] in rows
    for cause in ("a-broken/task.toml", "needs a GPU", "needs NOT_SET_HERE", "\\x1b[2J[red]", "1 of 5 tasks"):
        assert cause in said
    runner("validate", suite / "b-needs-a-gpu", cwd=tmp_path, expect=3)


def test_an_oracle_that_hangs_with_no_deadline_fails(native, tmp_path, monkeypatch):
    monkeypatch.setitem(run.TRIAL_SETTINGS, "fallback_agent_timeout", 0.5)
    task = write_task(tmp_path / "task", {"solution/solve.sh": "sleep 600\n"})
    (problem,) = api.validate(task, only="oracle", jobs_dir=tmp_path / "jobs").tasks[0].checks[0].problems
    assert problem.message == "The oracle ran out of time and scores 0, not 1.0."
    assert problem.repeat.startswith("runner validate ")


def test_when_nothing_can_be_graded_no_more_trials_are_spent(native, tmp_path):
    task = write_task(tmp_path / "task", {"tests/test.sh": "exit 1\n", "record.yaml": "title: Ours\n"})
    result = api.validate(task, record=True, jobs_dir=tmp_path / "jobs")
    assert list(result.to_dataframe()["status"]) == ["failed", *["skipped"] * 6]
    assert len(api.load_job(result.dir).trials) == 1
    assert status_of(task) == "draft"
    assert str(tmp_path) not in (task / "reviews.json").read_text()


@pytest.mark.slow
def test_a_reward_key_that_the_verifier_lacks_is_no_zero(tmp_path):
    flags = ["--only", "nop", "--reward-key", "acuracy"]
    done = runner("validate", write_task(tmp_path / "task"), *flags, cwd=tmp_path, expect=2)
    assert "--reward-key is acuracy, and the verifier gave no such key" in done.stdout


@pytest.mark.parametrize("name", ["cheats", "regrade", "mutations"])
def test_a_check_that_could_show_nothing_does_not_pass(native, tmp_path, name):
    task = write_task(tmp_path / "task", SOUND | {"tests/test.sh": "exit 1\n"})
    assert not api.validate(task, only=name, seeds=0, jobs_dir=tmp_path / "jobs").ok


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("[ -e /dev/shm/done ]", "in shared mode it scores 1.0"),
        ("false", "snapshot mode is not the cause"),
    ],
)
def test_a_plain_bundle_that_fails_is_tried_in_shared_mode(native, tmp_path, test, said):
    # What is in memory is in no snapshot.
    files = {"solution/solve.sh": "touch /dev/shm/done\n", "tests/test.sh": check(test)}
    task = write_task(tmp_path / "task", files)
    (found,) = api.validate(task, only="oracle", jobs_dir=tmp_path / "jobs").tasks[0].checks
    assert found.status == "failed"
    assert said in found.detail


def test_outside_separate_mode_another_seeds_answer_is_still_tried(native, tmp_path):
    files = GALLERY["one-answer-for-every-seed"].files | {"record.yaml": "seeds: [0, 1]\n"}
    task = write_task(tmp_path / "task", SOUND | files)
    (found,) = api.validate(task, only="seeds", jobs_dir=tmp_path / "jobs").tasks[0].checks
    assert "the answer to seed 0 earns 1.0" in found.detail
    write_files(task, {"seed/generate.sh": SOUND["seed/generate.sh"]})
    assert api.validate(task, only="seeds", jobs_dir=tmp_path / "jobs").ok


@pytest.mark.slow
def test_changed_since_follows_all_that_the_digest_covers(native, tmp_path):
    need_program("git")

    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True)

    def changed(files):
        write_files(tmp_path, files)
        result = api.validate(
            tmp_path / "tasks", only="traps", changed_since="HEAD", jobs_dir=tmp_path / "jobs"
        )
        git("add", "-A")
        git("commit", "--allow-empty", "-m", "Edit")
        return [task.task for task in result.tasks]

    write_task(tmp_path / "tasks/a")
    write_task(tmp_path / "tasks/ab", {"record.yaml": "uses: [verifiers/shared]\n"})
    write_files(tmp_path, {"verifiers/shared/grade.py": ""})
    assert (
        "must be in a git repository" in runner("validate", "tasks", "--changed-since=x", cwd=tmp_path).stderr
    )
    git("init")
    git("commit", "--allow-empty", "-m", "Begin")
    assert changed({}) == ["a", "ab"]
    assert changed({"README.md": "", "tasks/a/reviews.json": "{}"}) == []
    assert changed({"tasks/a/tests/naïve file": ""}) == ["a"]
    assert changed({"verifiers/shared/grade.py": "# edited"}) == ["ab"]
    assert changed({"tasks/CONVENTIONS.md": "Be brief."}) == ["a", "ab"]
    assert "No task has changed" in runner("validate", "tasks", "--changed-since=HEAD", cwd=tmp_path).stdout
    assert (
        "must be a commit" in runner("validate", "tasks", "--changed-since=x", cwd=tmp_path, expect=2).stderr
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"only": "oracle,orakel"}, "'orakel', which is no check"),
        ({"only": "nop", "skip": ["nop"]}, "leave no check"),
        ({"record": True, "skip": "cheats"}, "Leave out --only or --skip"),
        ({"record": True, "seeds": 0}, "Leave out --seeds"),
        ({"verifier_mode": "apart"}, "--verifier-mode"),
    ],
)
def test_bad_settings_are_refused(tmp_path, settings, message):
    with pytest.raises(api.InputError, match=message):
        api.validate(write_task(tmp_path / "task"), jobs_dir=tmp_path / "jobs", **settings)
    assert not (tmp_path / "jobs").exists()


def test_an_interrupt_records_nothing(tmp_path):
    task = write_task(tmp_path / "task", {"solution/solve.sh": "sleep 600\n"})
    command = [*RUNNER, "validate", task, "--record"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: list(tmp_path.glob("jobs/*/*/agent/oracle.txt")))
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == 130
    assert not (task / "reviews.json").exists()
