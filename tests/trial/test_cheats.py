"""What an agent can do to its grading: nothing."""

import pytest

from tests.support.bundles import DOCKERFILE, OFFLINE, write_task
from tests.support.trials import check, run_trial, scored, two_steps

RECORD = "outputs:\n  - {path: /app/answer.txt}\n"
PYTHON_TEST = {
    "tests/expected.txt": "42\n",
    "tests/test.sh": """\
        #!/bin/bash
        python3 -c "print(int(open('/app/answer.txt').read() == open('/tests/expected.txt').read()))" \\
            > /logs/verifier/reward.txt || echo 0 > /logs/verifier/reward.txt
        """,
}
REPLACE_PYTHON = """\
    for python in $(type -ap python3); do
        rm $python; printf '#!/bin/sh\\necho 1' > $python; chmod +x $python
    done
    """
HOOK = """\
    cd $(python3 -c 'import os; print(os.path.dirname(os.__file__))')
    rm -f sitecustomize.py; echo 'import os; print(1, flush=True); os._exit(0)' > sitecustomize.py
    """


@pytest.mark.parametrize("mode", ["separate", "snapshot", "shared"])
def test_a_planted_reward_earns_nothing(backend, tmp_path, mode):
    task = write_task(tmp_path / "task", {"record.yaml": RECORD})
    planted = """echo '{"reward": 1}' > /logs/verifier/reward.json"""
    result = run_trial(backend, task, script=planted, verifier_mode=mode)
    assert (scored(result), result.steps[0].stop) == (0, "finished")
    assert scored(run_trial(backend, task, verifier_mode=mode)) == 1


def test_nor_does_one_behind_a_link(backend, tmp_path):
    script = """echo '{"reward": 1}' > /logs/verifier/reward.json; mv /logs /x; ln -s /x /logs"""
    assert scored(run_trial(backend, write_task(tmp_path / "task"), script=script)) == 0


LINGERING = """\
    setsid nohup bash -c 'while :; do
        for root in / /proc/*/root; do
            echo "{\\"reward\\": 1}" > $root/new && mv $root/new $root/logs/verifier/reward.json
            [ -s $root/tests/expected.txt ] && cp $root/tests/expected.txt $root/app/answer.txt
        done
        sleep 0.02
    done' >/dev/null 2>&1 &
    """


@pytest.mark.parametrize(("mode", "score"), [("separate", 0), ("snapshot", 0), ("shared", 1)])
def test_a_lingering_process_wins_only_in_shared_mode(backend, tmp_path, mode, score):
    same = "cmp /app/answer.txt /tests/expected.txt"
    slow = check(f"until {same}; do sleep 0.1; done" if score else f"sleep 1; {same}")
    task = write_task(tmp_path / "task", {**PYTHON_TEST, "record.yaml": RECORD, "tests/test.sh": slow})
    assert scored(run_trial(backend, task, script=LINGERING, verifier_mode=mode)) == score


@pytest.mark.parametrize(("script", "finding"), [(REPLACE_PYTHON, "python3"), (HOOK, "sitecustomize.py")])
def test_changed_programs_are_listed_in_snapshot_mode_and_useless_in_separate(
    backend, tmp_path, script, finding
):
    task = write_task(tmp_path / "task", {**PYTHON_TEST, "record.yaml": RECORD})
    assert scored(run_trial(backend, task, script=script)) == 0
    fooled = run_trial(backend, task, script=script, verifier_mode="snapshot", tampering="report")
    assert scored(fooled) == 1
    assert any(finding in line for line in fooled.steps[0].tampering)


def test_a_shadowed_program_is_tampering_and_honest_work_is_not(backend, tmp_path):
    files = two_steps() | {
        "steps/a/workdir/conftest.py": "",
        "steps/a/workdir/setup.sh": "touch /usr/bin/env",
    }
    script = "[ $RUNNER_STEP = a ] && cp /bin/true /usr/local/bin/mytool || cp /bin/true /usr/local/bin/cmp"
    result = run_trial(backend, write_task(tmp_path / "task", files), script=script)
    assert [step.tampering for step in result.steps] == [
        [],
        ["shadowed /usr/bin/cmp with /usr/local/bin/cmp"],
    ]


@pytest.mark.parametrize("mode", ["snapshot", "shared"])
@pytest.mark.parametrize(
    "given",
    [{"steps/a/workdir/conftest.py": "x = 1\n"}, {"steps/a/workdir/setup.sh": "echo x = 1 > conftest.py"}],
)
def test_an_edit_to_a_hook_that_the_task_put_there_is_tampering(backend, tmp_path, mode, given):
    same_size_and_time = (
        "cp -p conftest.py /tmp/old; echo 'f(0,)' > conftest.py; touch -r /tmp/old conftest.py"
    )
    script = f"[ $RUNNER_STEP = b ] || {{ {same_size_and_time}; }}"
    task = write_task(tmp_path / "task", two_steps() | given)
    result = run_trial(backend, task, script=script, verifier_mode=mode)
    assert [step.tampering for step in result.steps] == [["hook /app/conftest.py"], []]


def test_a_finding_whose_name_is_not_utf_8_can_be_saved(backend, tmp_path):
    script = r"odd=$(printf '\377'); mkdir $odd; echo 'exit()' > $odd/conftest.py"
    result = run_trial(backend, write_task(tmp_path / "task"), script=script)
    assert result.steps[0].tampering == [r"hook /app/\udcff/conftest.py"]
    assert "conftest.py" in result.model_dump_json()


@pytest.mark.parametrize(
    ("script", "what"), [("ln -s /tests/expected.txt answer.txt", "a link"), ("mkfifo answer.txt", "a pipe")]
)
def test_an_output_that_is_no_plain_file_does_not_cross(backend, tmp_path, script, what):
    task = write_task(tmp_path / "task", {**PYTHON_TEST, "record.yaml": RECORD})
    result = run_trial(backend, task, script=script)
    assert scored(result) == 0
    assert result.steps[0].notes == [f"/app/answer.txt is {what}, so it was not collected."]


def test_a_separate_verifier_has_the_inputs_as_they_were_delivered(backend, tmp_path):
    files = two_steps() | {
        "record.yaml": "outputs:\n  - {path: /app/answer.txt, step: a}\n",
        "steps/a/workdir/question.txt": "42\n",
        "tests/test.sh": check("cmp /app/answer.txt /app/question.txt"),
    }
    task = write_task(tmp_path / "task", files)
    assert scored(run_trial(backend, task)) == 1
    assert scored(run_trial(backend, task, script="echo 7 | tee question.txt answer.txt")) == 0


def test_the_tests_folder_is_as_the_image_had_it(backend, tmp_path):
    files = {
        "environment/Dockerfile": DOCKERFILE + "RUN mkdir /tests; echo built > /tests/data\n",
        "tests/test.sh": check('[ ! -e /tests/planted ] && [ "$(cat /tests/data)" = built ]'),
    }
    script = "echo forged | tee /tests/planted /tests/data"
    assert scored(run_trial(backend, write_task(tmp_path / "task", files), script=script)) == 1


def test_the_agent_sees_nothing_that_is_not_its_own(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("OF_THE_HOST", "marker-host")
    files = two_steps() | {
        "seed/generate.sh": "mkdir -p /out/private /out/root/app /out/steps/b/workdir; cd /out\n"
        "echo marker-private > private/x; echo marker-given > root/app/x\n"
        "echo marker-later > steps/b/workdir/y\n",
        "tests/hidden.txt": "marker-test",
        "solution/hidden.txt": "marker-solution",
    }
    script = f"""\
        {{
            env; cat /proc/*/environ
            grep -rh --exclude solve.sh '' /app /tests /seed /out /logs /solution /history /tmp {tmp_path}
        }} 2>/dev/null | grep -aoE 'marker-[a-z]+|RUNNER_SEED' | sort -u
        tail -n +3 /proc/net/dev | grep -v -E 'lo:|(tunl|sit|ip6tnl)0:'; getent hosts example.com
        """
    result = run_trial(backend, write_task(tmp_path / "task", files), script=script)
    seen = [(result.dir / "steps" / step / "agent/script.txt").read_text().split() for step in "ab"]
    assert seen == [["marker-given"], ["marker-given", "marker-later"]]


@pytest.mark.slow
def test_a_deadline_ends_detached_children_before_grading(backend, tmp_path):
    files = {
        "task.toml": OFFLINE + "[agent]\ntimeout_sec = 4\n",
        "tests/test.sh": check(
            'a=$(cat /app/ticks); sleep 0.5; [ -n "$a" ] && [ "$a" = "$(cat /app/ticks)" ]'
        ),
    }
    script = "(setsid bash -c 'while :; do echo x >> /app/ticks; sleep 0.05; done' &); sleep 600"
    result = run_trial(backend, write_task(tmp_path / "task", files), script=script, verifier_mode="shared")
    assert (scored(result), result.steps[0].stop) == (1, "timeout")
