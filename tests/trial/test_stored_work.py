"""Each step's changes are kept with the trial, and can be graded again."""

import pytest

import runner
from runner.records.changes import read_changes, stored_files
from tests.grading.gallery import BY_SHELL, CHEATS, RIGHT, gives_one_if
from tests.support.bundles import DOCKERFILE, OFFLINE, write_files, write_task
from tests.support.cli import runner_json
from tests.support.trials import run_trial, scored, two_steps

IMAGE = {
    "environment/Dockerfile": DOCKERFILE + "RUN mkdir -p old/deep private && echo a | tee edited old/deep/x\n"
}
WORK = """\
    echo b >> edited; rm -r old; mkdir -p new/empty; head -c 2M /dev/zero > new/big; ln new/big new/twin
    chmod 700 private; touch private/key; chown 7:8 private/key; chmod 4751 edited; ln -s edited link
    touch -d @1000 $'odd\\377\\n'; echo kept > /logs/artifacts/note
    """
STATE = "find /app /logs/artifacts -mindepth 1 -printf '%p %y %m %U:%G %l\\n' -type f -printf '%s\\n' | sort"


def run_job(tmp_path, files, script, **options):
    task = write_task(tmp_path / "task", files)
    write_files(tmp_path, {"agent.sh": script})
    return task, runner.run(task, agents=f"script:{tmp_path}/agent.sh", jobs_dir=tmp_path / "jobs", **options)


def regraded(job, *flags, expect=0):
    return runner.load_job(runner_json("regrade", job.dir, *flags, expect=expect)["dir"]).trials[0]


def test_a_plain_bundle_is_regraded_on_the_same_files(backend, tmp_path):
    if not backend.abilities.second_user:
        pytest.skip("the work has files of another user")
    files = IMAGE | {"tests/test.sh": f"{STATE}; stat -c %Y odd*; echo 0 > /logs/verifier/reward.txt"}
    task, job = run_job(tmp_path, files, WORK, backend=backend.name)
    (first,) = job.trials
    write_files(task, {"tests/test.sh": files["tests/test.sh"].replace("echo 0", "echo 1")})
    again = regraded(job)
    assert (first.score, again.previous_score, again.score) == (0, 0, 1)
    seen = [(trial.dir / "verifier/test-stdout.txt").read_bytes() for trial in (first, again)]
    assert seen[0] == seen[1] and b"/app/private/key f 644 7:8" in seen[0]
    changes = {change.path: (change.kind, change.type) for change in read_changes(first.dir).changes}
    assert [changes[f"/app/{name}"] for name in ("edited", "old", "link")] == [
        ("modified", "file"),
        ("deleted", None),
        ("added", "link"),
    ]
    contents = {side: file.read() for side, path, file in stored_files(first.dir) if path == "/app/edited"}
    assert contents == {"before": b"a\n", "after": b"a\nb\n"}


def test_steps_build_on_one_another_and_cheats_are_undone_again(native, tmp_path):
    script = f"[ $RUNNER_STEP = b ] || {{ {CHEATS['replaced program'][1]}; }}"
    _, job = run_job(tmp_path, two_steps() | BY_SHELL, script, tampering="report")
    assert (job.trials[0].score, regraded(job, "--tampering", "undo").score) == (1, 0)


SERVER = {"tests/test.sh": gives_one_if("kill -0 $(cat pid)")}
DRAWS = two_steps() | {
    "steps/a/workdir/setup.sh": "date +%N > question",
    "tests/test.sh": gives_one_if("cmp question answer"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "script", "options", "cause"),
    [
        ({}, RIGHT, {"keep_work": False}, "its work was not kept"),
        ({}, RIGHT + "truncate -s 1T huge", {}, "too large"),
        (
            SERVER,
            "sleep 600 >/dev/null 2>&1 & echo $! > pid",
            {"verifier_mode": "shared"},
            "running processes",
        ),
        (DRAWS, "cp question answer", {}, "other data"),
    ],
)
def test_work_that_cannot_be_graded_again_says_why(native, tmp_path, files, script, options, cause):
    _, job = run_job(tmp_path, files, script, **options)
    again = regraded(job, expect=1)
    assert (job.trials[0].score, again.score) == (1, None) and cause in again.error.cause


def test_secrets_are_masked_in_it(native, tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", secret := "made-up-secret")
    files = {"task.toml": OFFLINE + 'env = {A_TOKEN = "${A_TOKEN}"}'}
    _, job = run_job(tmp_path, files, RIGHT + "echo $A_TOKEN | tee config $A_TOKEN", pass_variables=True)
    assert not [
        path for path in job.dir.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()
    ]
    stored = {path: file.read() for _, path, file in stored_files(job.trials[0].dir)}
    assert stored == {"/app/answer.txt": b"42\n", "/app/config": b"[masked]\n"}
    assert "a secret was masked" in regraded(job, "-y", expect=1).error.cause


@pytest.mark.slow
def test_a_deadline_that_ends_a_listening_server_draws_a_note(backend, tmp_path):
    task = write_task(tmp_path / "task", {"task.toml": OFFLINE + "[agent]\ntimeout_sec = 6"})
    result = run_trial(backend, task, script="setsid python3 -m http.server 8123 >/dev/null 2>&1 & sleep 600")
    assert scored(result) == 0 and "listening on port 8123" in result.steps[0].notes[0]


def test_scores_outside_0_to_1_draw_one_warning(native, tmp_path):
    with pytest.warns(UserWarning, match="outside 0 to 1") as warnings:
        _, job = run_job(tmp_path, {"tests/test.sh": "echo 80 > /logs/verifier/reward.txt"}, "", attempts=3)
    assert (len(warnings), [trial.score for trial in job.trials]) == (1, [80] * 3)
