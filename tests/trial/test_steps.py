"""What carries from step to step, and what each verifier is given."""

import json
import os

import pytest

from runner.environment.scope import Scope
from tests.support.bundles import BASE, DOCKERFILE, OFFLINE, write_task
from tests.support.trials import check, failed, run_trial, scored, two_steps

WRITE_STEP = "echo $RUNNER_STEP >> /app/answer.txt\n"


@pytest.mark.parametrize("mode", ["separate", "snapshot", "shared"])
def test_files_carry_over_and_tests_do_not(backend, tmp_path, mode):
    files = two_steps() | {
        "record.yaml": "outputs:\n  - {path: /app/answer.txt, step: a}\n",
        "solution/solve.sh": "find /tests /logs/verifier -type f >> answer.txt; " + WRITE_STEP,
        "tests/common.txt": "root",
        "steps/b/tests/common.txt": "step",
        "steps/a/tests/test.sh": check('[ "$(cat answer.txt /tests/common.txt | xargs)" = "a root" ]'),
        "steps/b/tests/test.sh": check('[ "$(cat answer.txt /tests/common.txt | xargs)" = "a b step" ]'),
    }
    assert scored(run_trial(backend, write_task(tmp_path / "task", files), verifier_mode=mode)) == 1


@pytest.mark.parametrize("mode", ["separate", "snapshot"])
def test_history_is_what_was_collected_then(backend, tmp_path, mode):
    files = two_steps(top='artifacts = ["answer.txt"]') | {
        "solution/solve.sh": WRITE_STEP + "mkdir -p /history/a/app; echo forged > /history/a/app/answer.txt",
        "steps/a/tests/test.sh": check("[ ! -e /history/a ]"),
        "steps/b/tests/test.sh": check('[ "$(cat /history/a/app/answer.txt) $RUNNER_STEP" = "a b" ]'),
    }
    assert scored(run_trial(backend, write_task(tmp_path / "task", files), verifier_mode=mode)) == 1


@pytest.mark.parametrize(("strategy", "score"), [("mean", 0.2), ("final", 0)])
def test_a_missed_min_reward_skips_the_rest_which_counts_zero(native, tmp_path, strategy, score):
    files = two_steps("min_reward = 0.5", top=f'multi_step_reward_strategy = "{strategy}"')
    files["tests/test.sh"] = "echo 0.4 > /logs/verifier/reward.txt"
    result = run_trial(native, write_task(tmp_path / "task", files))
    assert (scored(result), [step.status for step in result.steps]) == (score, ["graded", "skipped"])


def test_a_server_lives_on_for_the_tests_and_the_next_step(backend, tmp_path):
    reach = "(exec 3<>/dev/tcp/127.0.0.1/8000) 2>/dev/null"
    files = two_steps() | {
        "steps/a/solution/solve.sh": f"python3 -m http.server 8000 & until {reach}; do sleep 0.1; done",
        "steps/b/solution/solve.sh": "true",
        "tests/test.sh": check(reach),
    }
    assert scored(run_trial(backend, write_task(tmp_path / "task", files))) == 1


@pytest.mark.parametrize(
    "settings", ["", '[environment]\nnetwork_mode = "no-network"'], ids=["public", "offline"]
)
@pytest.mark.parametrize("then", ["sleep 600 &", ""], ids=["running", "idle"])
def test_the_tests_know_a_host_by_the_name_that_the_agent_gave_it(backend, tmp_path, settings, then):
    files = {
        "task.toml": settings,
        "solution/solve.sh": f"echo 127.0.0.1 shop.test >> /etc/hosts; {then}",
        "tests/test.sh": check("grep shop.test /etc/hosts"),
    }
    task = write_task(tmp_path / "task", files)
    assert scored(run_trial(backend, task)) == 1
    if backend.name == "native":
        assert scored(run_trial(backend, task, host_network=True)) == 1


@pytest.mark.parametrize("mode", ["separate", "snapshot"])
def test_what_no_snapshot_holds_reaches_the_next_step(backend, tmp_path, mode):
    files = two_steps(top='artifacts = ["answer.txt"]') | {
        "steps/a/solution/solve.sh": "echo 127.0.0.1 shop.test >> /etc/hosts; echo 42 > /dev/shm/kept",
        "steps/b/solution/solve.sh": "grep shop.test /etc/hosts && cp /dev/shm/kept answer.txt",
    }
    result = run_trial(backend, write_task(tmp_path / "task", files), verifier_mode=mode)
    assert [step.reward for step in result.steps] == [0, 1]


def test_a_loss_is_noted_only_if_the_tests_could_not_see_everything(backend, tmp_path):
    task = write_task(tmp_path / "task", {"tests/test.sh": check("test -e /dev/shm/answer")})
    assert run_trial(backend, task, script="true").steps[0].notes == []
    (note,) = run_trial(backend, task, script="touch /dev/shm/answer").steps[0].notes
    assert "/dev/shm" in note and "--verifier-mode shared" in note


def test_tests_that_look_for_a_process(backend, tmp_path):
    files = {
        "solution/solve.sh": "cp /bin/sleep /daemon; /daemon 600 & "
        "until grep -qx daemon /proc/$!/comm; do sleep 0.05; done",
        "tests/test.sh": check("grep -qx daemon /proc/*/comm"),
    }
    result = run_trial(backend, write_task(tmp_path / "task", files))
    if backend.abilities.shares_processes:
        assert scored(result) == 1
    else:
        assert scored(result) == 0
        assert "--verifier-mode shared" in result.steps[0].notes[0]


def test_setup_healthcheck_users_and_variables(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "s3cret-value")
    files = two_steps(
        '[steps.healthcheck]\ncommand = "test -e /tmp/ready"\ninterval_sec = 0.2\nretries = 1000',
        top='[agent]\nuser = "nobody"\n[verifier.env]\nV = "${TOKEN}"\n[solution.env]\nS = "${UNSET:-plain}"',
    ) | {
        "steps/a/workdir/setup.sh": "id -un > /tmp/who; (sleep 0.3; touch /tmp/ready) &",
        "solution/solve.sh": 'echo "$(id -un) $S$V $(cat /tmp/who /tmp/ready $RUNNER_INSTRUCTION | xargs)"',
        "tests/test.sh": "echo $V | tee /logs/verifier/copy\n"
        + check('[ "$(id -u) $V$S" = "0 s3cret-value" ]'),
    }
    result = run_trial(backend, write_task(tmp_path / "task", files), host_variable_names=["TOKEN"])
    assert scored(result) == 1
    assert (result.dir / "steps/b/agent/oracle.txt").read_text() == "nobody plain nobody Second.\n"
    assert [path.read_text() for path in (result.dir / "steps/a/verifier").glob("[ct]*")] == [
        "[masked]\n"
    ] * 2


def test_artifacts(backend, tmp_path):
    declared = (
        '["/data", {source = "/etc/out", destination = "kept", exclude = ["*.tmp", "cache"]}, "/nowhere"]'
    )
    script = """\
        mkdir -p /data /etc/out/deep/cache
        echo 1 | tee /data/a /logs/artifacts/b /logs/agent/c /etc/out/deep/{d,e.tmp,cache/f}
        ln /data/a /data/hard; ln -s /etc/passwd /data/link
        chmod 4777 /data/a; touch /data/$'odd\\xff\\nname'
        """
    task = write_task(tmp_path / "task", {"task.toml": f"artifacts = {declared}\n{OFFLINE}"})
    result = run_trial(backend, task, script=script)
    saved = result.dir / "artifacts"
    names = {os.fsencode(path.relative_to(saved)) for path in saved.rglob("*") if not path.is_dir()}
    assert names == {
        b"data/a",
        b"data/hard",
        b"data/odd\xff\nname",
        b"kept/deep/d",
        b"logs/artifacts/b",
        b"manifest.json",
    }
    assert (saved / "data/a").stat().st_mode & 0o7777 == 0o775
    assert (result.dir / "agent/c").read_text() == (saved / "data/hard").read_text() == "1\n"
    assert [entry["status"] for entry in json.loads((saved / "manifest.json").read_text())] == ["ok"] * 3 + [
        "failed"
    ]


@pytest.mark.parametrize("mode", ["separate", "snapshot"])
def test_the_tests_see_modes_times_and_the_agents_log(backend, tmp_path, mode):
    files = {
        "task.toml": f'artifacts = ["/app/key", "/logs/agent/oracle.txt"]\n{OFFLINE}',
        "solution/solve.sh": "touch -d @1000 key; chmod 600 key; echo said",
        "tests/test.sh": check('[ "$(stat -c %a,%Y key) $(cat /logs/agent/oracle.txt)" = "600,1000 said" ]'),
    }
    assert scored(run_trial(backend, write_task(tmp_path / "task", files), verifier_mode=mode)) == 1


def test_a_verifier_with_an_image_of_its_own(backend, tmp_path):
    files = {
        "task.toml": f'artifacts = ["/app/answer.txt"]\n{OFFLINE}[verifier]\nenvironment_mode = "separate"\n',
        "tests/Dockerfile": f"FROM {BASE}\nCOPY test.sh /tests/\nENV OWN=42\n",
        "tests/test.sh": check('[ "$(cat /app/answer.txt)" = "$OWN" ] && [ ! -e /tests/Dockerfile ]'),
    }
    assert scored(run_trial(backend, write_task(tmp_path / "task", files))) == 1


def test_a_prebuilt_image_gets_the_environment_folder_and_tests_obey_harborignore(backend, tmp_path):
    files = {
        "task.toml": OFFLINE + f'docker_image = "{BASE}"\nworkdir = "/app"\n',
        "environment/Dockerfile": None,
        "environment/given.txt": "42\n",
        "tests/.harborignore": "*.draft\n",
        "tests/old.draft": "",
        "tests/test.sh": check("cmp given.txt answer.txt && [ ! -e /tests/old.draft ]"),
    }
    assert scored(run_trial(backend, write_task(tmp_path / "task", files))) == 1


def test_the_entrypoint_runs_once_and_never_for_the_tests(backend, tmp_path):
    entrypoint = """ENTRYPOINT ["sh", "-c", "echo x >> /starts; exec \\"$@\\"", "--"]\n"""
    files = two_steps() | {
        "environment/Dockerfile": DOCKERFILE + entrypoint,
        "solution/solve.sh": "until [ -s /starts ]; do sleep 0.1; done; sleep 0.2",
        "tests/test.sh": check('[ "$(cat /starts)" = x ]'),
    }
    assert scored(run_trial(backend, write_task(tmp_path / "task", files))) == 1


SEEDED = {
    "seed/generate.sh": """\
        mkdir -p /out/root/app /out/root/tmp /out/private
        echo $((RUNNER_SEED + 10)) | tee /out/root/app/question /out/private/answer /out/root/tmp/secret
        chmod 600 /out/root/tmp/secret
        """,
    "solution/solve.sh": "cp question answer.txt",
    "tests/test.sh": check(
        'cmp answer.txt /tests/private/answer && [ "$(cat answer.txt)" = $((RUNNER_SEED + 10)) ] '
        '&& [ "$(stat -c %a /tmp /tmp/secret | xargs)" = "1777 600" ]'
    ),
}


def test_seed_data_is_made_once_for_each_seed(backend, tmp_path):
    task = write_task(tmp_path / "task", SEEDED | {"README.md": os.urandom(8).hex()})
    results = [run_trial(backend, task, seed=seed) for seed in (3, 4, 3)]
    assert list(map(scored, results)) == [1, 1, 1]
    assert results[0].seed_digest == results[2].seed_digest != results[1].seed_digest
    assert [(result.dir / "seed.log").exists() for result in results] == [True, True, False]


def test_a_seeded_bundle_is_refused_in_shared_mode(native, tmp_path):
    assert "shared" in failed(
        run_trial(native, write_task(tmp_path / "task", SEEDED), verifier_mode="shared")
    )


def test_a_dockerfile_that_declares_the_argument_gets_the_seed(backend, tmp_path):
    files = {
        "environment/Dockerfile": DOCKERFILE + "ARG SEED\nRUN echo $SEED > /built\n",
        "tests/test.sh": check('[ "$(cat /built) $RUNNER_SEED" = "7 7" ]'),
    }
    assert scored(run_trial(backend, write_task(tmp_path / "task", files), seed=7)) == 1


def test_a_long_history_is_whole_and_is_not_copied_in_at_each_step(backend, tmp_path, monkeypatch):
    names = [f"s{number}" for number in range(8)]
    files = {
        "task.toml": 'artifacts = ["answer.txt"]\n'
        + "".join(f'[[steps]]\nname = "{name}"\n' for name in names),
        "instruction.md": None,
        "solution/solve.sh": "echo $RUNNER_STEP > answer.txt",
        "tests/test.sh": check(
            '[ "$(cat /history/*/app/answer.txt answer.txt)" = "$(seq -f s%g 0 ${RUNNER_STEP#s})" ]'
        ),
        **{f"steps/{name}/instruction.md": "Write the step's name." for name in names},
    }
    copied, start = [], Scope.start

    def count(scope, spec, members):
        copied.extend(member.path for member in members if member.path == "/history/s0")
        return start(scope, spec, members)

    monkeypatch.setattr(Scope, "start", count)
    assert scored(run_trial(backend, write_task(tmp_path / "task", files), verifier_mode="separate")) == 1
    assert len(copied) == 3
