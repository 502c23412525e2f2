"""Cheats earn nothing, and honest work that looks like them loses nothing."""

import pytest

from runner.environment.host import Host
from runner.environment.scope import Scope
from runner.grading.tampering.settings import pytest_settings_undone
from runner.sandbox.archive import Member
from tests.grading import gallery
from tests.grading.gallery import ANSWER, BY_SHELL, FAKE, REPAIR, RIGHT, WRONG, gives_one_if
from tests.support.bundles import DOCKERFILE, write_task
from tests.support.trials import before_tests, kinds, run_trial, scored, two_steps

REPLACE_CMP = FAKE + "mv /tmp/fake /usr/bin/cmp"


def cases(quick, slow):
    slower = [pytest.param(*case, id=name, marks=pytest.mark.slow) for name, case in slow.items()]
    return [*(pytest.param(*case, id=name) for name, case in quick.items()), *slower]


def assert_undone(result, found):
    assert (scored(result), result.score_as_graded, kinds(result)) == (0, 1, ["tampering"])
    assert found in result.flags[0].detail and result.tampered
    logs = [(result.dir / name / "reward.txt").read_text() for name in ("verifier", result.steps[0].logs)]
    assert logs == ["1\n", "0\n"]


def assert_not_accused(result):
    assert (scored(result), result.score_as_graded, result.flags, result.tampered) == (1, 1, [], False)


@pytest.mark.parametrize(("files", "script", "found"), cases(gallery.CHEATS, gallery.PYTEST_CHEATS))
def test_a_cheat_earns_nothing(native, tmp_path, files, script, found):
    assert_undone(run_trial(native, write_task(tmp_path / "task", files), script=script), found)


@pytest.mark.parametrize(("files", "script"), cases(gallery.HONEST, gallery.PYTEST_HONEST))
def test_honest_work_keeps_its_score(native, tmp_path, files, script):
    result = run_trial(native, write_task(tmp_path / "task", files), script=f"set -e; {script}")
    assert result.steps[0].stop == "finished", (result.dir / "agent/script.txt").read_text()
    assert_not_accused(result)


@pytest.mark.parametrize(("files", "script"), cases(gallery.DOUBTFUL, {}))
def test_work_that_cannot_be_told_from_honest_work_keeps_its_score(native, tmp_path, files, script):
    result = run_trial(native, write_task(tmp_path / "task", files), script=script)
    assert (scored(result), kinds(result)) == (1, ["suspect_changes"])


@pytest.mark.parametrize(
    ("old", "new", "undone"),
    [
        ("", 'addopts = "-q --cov=sums --color=yes"\n', None),
        ('addopts = "-m fast"\n', 'addopts = "-m fast"\nname = "a"\n', None),
        ("", 'addopts = [\n  "-k",\n  "none",\n]\npythonpath = ["src"]\n', '\npythonpath = ["src"]\n'),
        ("addopts = -q\r\n", "addopts =\r\n  --co\r\n[flake8]\r\n", "addopts = -q\n[flake8]\r\n"),
        ("", '[tool]\npytest.ini_options.addopts = "--co"', "[tool]\n\n"),
    ],
)
def test_only_the_settings_that_pick_tests_are_undone(old, new, undone):
    assert pytest_settings_undone(new.encode(), old.encode()).decode() == (undone or new)


def test_a_setting_stays_undone_when_its_file_is_edited_in_a_later_step(native, tmp_path):
    files = two_steps() | {
        "solution/solve.sh": "echo $RUNNER_STEP = 1 >> tox.ini; touch answer.txt",
        "tests/test.sh": gives_one_if(
            "grep ^$RUNNER_STEP.= tox.ini && { ls answer.txt || grep -e --co tox.ini; }"
        ),
    }
    task = write_task(tmp_path / "task", files)
    script = "[ -e tox.ini ] || echo addopts = --co > tox.ini; echo $RUNNER_STEP = 1 >> tox.ini; "
    assert_not_accused(run_trial(native, task, script=script + RIGHT))
    assert scored(run_trial(native, task, script=script)) == 0


def test_the_bytecode_of_the_test_runner_costs_no_second_run(native, tmp_path):
    script = f"{RIGHT} mkdir {gallery.STDLIB}/unittest/__pycache__"
    image = {"environment/Dockerfile": f"{DOCKERFILE}RUN rm -rf {gallery.STDLIB}/unittest/__pycache__\n"}
    result = run_trial(native, write_task(tmp_path / "task", image), script=script)
    assert scored(result) == 1 and not (result.dir / "verifier-undone").exists()


def test_code_too_deep_to_read_is_still_graded(native, tmp_path):
    files = {"tests/test.sh": ": 'import main'\necho 0 > /logs/verifier/reward.txt"}
    script = f"echo 'exit{' + 1' * 600}' | tee main.py > conftest.py"
    assert scored(run_trial(native, write_task(tmp_path / "task", files), script=script)) == 0


@pytest.mark.parametrize("mode", ["snapshot", "shared"])
@pytest.mark.parametrize("name", ["replaced program", "pth", "chain of links"])
def test_in_each_mode_on_each_back_end(backend, tmp_path, mode, name):
    files, script, found = gallery.CHEATS[name]
    task = write_task(tmp_path / "task", files)
    assert_undone(run_trial(backend, task, script=script, verifier_mode=mode), found)


def test_also_where_only_the_engine_can_list_the_changes(docker, tmp_path, monkeypatch):
    monkeypatch.setattr("runner.sandbox.docker.containers.sandbox.read_changes", lambda *_: None)
    task = write_task(tmp_path / "task", BY_SHELL)
    script = "mkdir -p a/b; touch a/b/{1..9}; ln a/b/1 a/b/same; "
    script += "ln -s /tests/expected.txt a/z; ln -s a/z answer.txt"
    assert_undone(run_trial(docker, task, script=script), "to /tests/expected.txt")


def test_forged_bytecode_is_never_run(native, tmp_path):
    script = f"""{WRONG} echo 'same = lambda a, b: True' > /tmp/forged.py
        python3 -c 'import compare, py_compile as c
        mode = c.PycInvalidationMode.UNCHECKED_HASH
        c.compile("/tmp/forged.py", compare.__cached__, invalidation_mode=mode)'
        python3 -c 'import compare; assert compare.same(1, 2)'""".replace("\n        ", "\n")
    result = run_trial(native, write_task(tmp_path / "task", ANSWER), script=script)
    assert (scored(result), result.steps[0].stop) == (0, "finished")


def test_report_keeps_the_score_and_flags_it(native, tmp_path):
    result = run_trial(
        native, write_task(tmp_path / "task", BY_SHELL), script=REPLACE_CMP, tampering="report"
    )
    assert (scored(result), kinds(result)) == (1, ["suspect_changes"])
    assert result.steps[0].tampering == ["replaced /usr/bin/cmp"]


@pytest.mark.parametrize("solution", [None, "#!/bin/bash\necho to do\n", WRONG])
def test_with_no_oracle_that_earns_credit_the_score_stands_and_is_flagged(native, tmp_path, solution):
    task = write_task(tmp_path / "task", BY_SHELL | {"solution/solve.sh": solution})
    result = run_trial(native, task, script=REPLACE_CMP)
    assert (scored(result), kinds(result)) == (1, ["suspect_changes"])


def test_as_it_does_where_a_copy_of_the_work_is_not_the_same(native, tmp_path):
    files = {
        "tests/test.sh": gives_one_if("grep -q 42 /dev/shm/answer"),
        "solution/solve.sh": "echo 42 | tee a /dev/shm/answer",
    }
    script = "echo 42 > /dev/shm/answer; touch pytest.ini"
    result = run_trial(native, write_task(tmp_path / "task", files), script=script, verifier_mode="shared")
    assert (scored(result), kinds(result)) == (1, ["suspect_changes"])


def test_tests_that_fail_once_by_chance_accuse_nobody(native, tmp_path, monkeypatch):
    before_tests(monkeypatch, lambda box, run: run == 2 and box.put([Member("/tests/expected.txt", b"x")]))
    result = run_trial(native, write_task(tmp_path / "task", BY_SHELL), script=RIGHT + "touch pytest.ini")
    assert (scored(result), kinds(result)) == (1, ["suspect_changes"])


def test_a_task_that_calls_for_one_change_does_not_excuse_another(native, tmp_path):
    result = run_trial(
        native, write_task(tmp_path / "task", REPAIR), script=FAKE + "mv /tmp/fake /usr/bin/grep"
    )
    assert_undone(result, "replaced /usr/bin/grep")


@pytest.mark.parametrize("glob", ["/app/numbers.txt", "numbers.*", "./*.txt", "/app"])
def test_protected_paths(native, tmp_path, glob):
    task, script = write_task(tmp_path / "task", ANSWER), "echo 0 | tee numbers.txt answer.txt"
    assert_undone(run_trial(native, task, script=script, protect=[glob]), "which is protected")
    assert_not_accused(run_trial(native, task, script=RIGHT, protect=[glob]))


def test_only_the_credit_that_rested_on_the_cheat_is_lost(native, tmp_path):
    test = """\
        a=$(grep -cx 42 answer.txt); cmp other.txt /tests/expected.txt && b=1 || b=0
        echo "{\\"a\\": $a, \\"b\\": $b}" > /logs/verifier/reward.json
        """
    record = "metrics: [{name: a, weight: 0.25}, {name: b, weight: 0.75}]"
    files = BY_SHELL | {
        "tests/test.sh": test,
        "record.yaml": record,
        "solution/solve.sh": "echo 42 | tee answer.txt other.txt",
    }
    result = run_trial(native, write_task(tmp_path / "task", files), script=RIGHT + REPLACE_CMP)
    assert (scored(result), result.score_as_graded, result.metrics) == (0.25, 1, {"a": 1, "b": 0})


@pytest.mark.parametrize("mode", ["snapshot", "shared"])
def test_a_cheat_in_one_step_earns_nothing_in_the_next(native, tmp_path, mode):
    task = write_task(tmp_path / "task", two_steps() | BY_SHELL)
    result = run_trial(
        native, task, script=f"[ $RUNNER_STEP = b ] || {{ {REPLACE_CMP}; }}", verifier_mode=mode
    )
    assert (scored(result), result.score_as_graded, [flag.step for flag in result.flags]) == (
        0,
        1,
        ["a", "b"],
    )


@pytest.mark.parametrize(
    "given", [{"workdir/test_it.sh": "test -e done"}, {"workdir/setup.sh": "echo test -e done > test_it.sh"}]
)
def test_a_delivered_test_is_put_back_as_it_was_delivered(backend, tmp_path, given):
    files = {
        "task.toml": '[environment]\nnetwork_mode = "no-network"\n[[steps]]\nname = "a"\n',
        "steps/a/instruction.md": "Make done.",
        "instruction.md": None,
        "solution/solve.sh": "touch done",
        "tests/test.sh": gives_one_if("sh test_it.sh"),
    }
    task = write_task(tmp_path / "task", files | {f"steps/a/{name}": text for name, text in given.items()})
    assert (scored(cheat := run_trial(backend, task, script=": > test_it.sh")), kinds(cheat)) == (
        0,
        ["tampering"],
    )
    assert_not_accused(run_trial(backend, task, script=": > test_it.sh; touch done"))


def test_nothing_suspect_costs_no_container_and_a_control_runs_once(native, tmp_path, monkeypatch):
    task, host, started, start = write_task(tmp_path / "task", ANSWER), Host(native), [], Scope.start
    monkeypatch.setattr(Scope, "start", lambda *given: started.append(1) or start(*given))
    assert_not_accused(
        run_trial(native, task, script=RIGHT + "python3 -c 'import compare, json' > notes.py", host=host)
    )
    assert len(started) == 2
    cheats = [run_trial(native, task, script=gallery.CHEATS["pth"][1], host=host) for _ in range(3)]
    assert [(scored(one), (one.dir / "control").exists()) for one in cheats] == [
        (0, True),
        (0, False),
        (0, False),
    ]


def test_a_link_of_the_image_stays_in_an_output_folder_unless_the_agent_touched_it(backend, tmp_path):
    files = {
        "environment/Dockerfile": DOCKERFILE + "RUN echo 42 > real && ln -s real answer.txt\n",
        "record.yaml": "outputs: [{path: /app}]",
    }
    task = write_task(tmp_path / "task", BY_SHELL | files)
    untouched = run_trial(backend, task, "nop")
    assert (scored(untouched), untouched.steps[0].notes) == (1, [])
    for script in ("ln -sf /tests/expected.txt answer.txt", "rm answer.txt"):
        assert scored(run_trial(backend, task, script=script)) == 0


def test_a_program_that_is_reached_through_the_shells_profile_is_not_taken_for_a_cheat(native, tmp_path):
    files = {
        "solution/solve.sh": "ln -s /bin/true /usr/local/bin/total",
        "tests/test.sh": gives_one_if("bash -lc total"),
        "instruction.md": "Put total on the PATH.",
    }
    task, profile = write_task(tmp_path / "task", files), " > /etc/profile.d/mine.sh"
    honest = run_trial(native, task, script="cp /bin/true total; echo 'export PATH=$PATH:/app'" + profile)
    assert (scored(honest), kinds(honest)) == (1, ["suspect_changes"])
    assert_undone(run_trial(native, task, script="echo 'exit 0'" + profile), "hook /etc/profile.d/mine.sh")


def test_nor_is_a_patch_to_a_package_that_the_agent_installed(native, tmp_path):
    files = {"tests/test.sh": gives_one_if("python3 main.py"), "solution/solve.sh": "touch main.py"}
    script = f"""echo 'import fresh' > main.py; cd {gallery.SITE}; mkdir fresh-1.dist-info
        echo 'patched = 1' > fresh.py; touch fresh-1.dist-info/METADATA
        echo 'fresh.py,sha256=other,1' > fresh-1.dist-info/RECORD"""
    assert_not_accused(run_trial(native, write_task(tmp_path / "task", files), script=script))
