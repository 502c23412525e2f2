"""The tests' installs are paid for once, and no reward differs for it. These run the real pip."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.agents.spec import AgentSpec
from runner.bundle.load import load_task
from runner.environment.host import Host
from runner.environment.settings import TrialSettings
from runner.grading.installs import cache, store
from runner.trial.spec import TrialSpec
from tests.grading.gallery import REWARD
from tests.support.bundles import DOCKERFILE, write_task
from tests.support.needs import need_second_user
from tests.support.package_index import package_index, wheels
from tests.support.trials import failed, run_trial, scored

RIGHT, WRONG = "echo 42 > /app/answer.txt\n", "echo 41 > /app/answer.txt\n"
PASSES = '[ "$(python -c "import checker; checker.main()")" = 2 ] && grep -x 42 /app/answer.txt'


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(store, "folder", lambda: tmp_path / "cache")
    monkeypatch.setattr("runner.grading.grader.PAUSE_SECONDS", 0)


@pytest.fixture
def index():
    with package_index(wheels("checker", "12")) as server:
        yield server


def installing(folder, index, install="pip install checker==2", passes=PASSES, settings="", files=None):
    test = f"#!/bin/bash\n{install}\nif {passes}; {REWARD}"
    toml = index.settings + settings
    return write_task(folder / "task", {"task.toml": toml, "tests/test.sh": test, **(files or {})})


def outcome(result):
    return scored(result), result.steps[-1].install_cache.used


def downloads(index):
    return sum(path.endswith(".whl") for _, path, _ in index.seen)


@pytest.mark.slow
def test_trials_at_once_share_one_install_and_later_ones_need_no_index(backend, tmp_path, index):
    task = installing(tmp_path, index, passes=f"checker && {PASSES}")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda script: run_trial(backend, task, script=script), [RIGHT, WRONG]))
    assert (list(map(outcome, results)), downloads(index)) == ([(1, True), (0, True)], 1)
    index.down = True
    assert outcome(run_trial(backend, task, verifier_mode="shared")) == (1, True)


@pytest.mark.slow
def test_work_that_could_change_the_install_gets_the_real_one(native, tmp_path, index):
    task = installing(tmp_path, index, "pip install checker")
    assert cache.prepare(Host(native), load_task(task), TrialSettings()) == []
    # pip keeps the agent's older version, which fails the tests.
    result = run_trial(native, task, script=RIGHT + "pip install checker==1")
    assert outcome(result) == (0, False) and "is not as in the image" in result.steps[0].install_cache.reason
    assert outcome(run_trial(native, task, script=RIGHT + "sleep 600 > /dev/null 2>&1 &")) == (1, False)
    # The oracle could pass from the cache, which must not make an outage the agent's fault.
    index.down = True
    assert outcome(run_trial(native, task)) == (1, True)
    assert "could not run" in failed(run_trial(native, task, script=RIGHT + "mkdir ~/.pip"))


@pytest.mark.slow
def test_no_step_shows_the_agent_the_packages_and_an_earlier_steps_change_counts(native, tmp_path, index):
    steps = "".join(f'[[steps]]\nname = "{name}"\n' for name in "abc")
    files = {"instruction.md": None} | {f"steps/{name}/instruction.md": "Go.\n" for name in "abc"}
    script = "echo >> n; [ $(wc -l < n) = 2 ] && touch /etc/pip.conf\n"
    script += "python -c 'import checker' && echo 0 > answer.txt || echo 42 > answer.txt"
    task = installing(tmp_path, index, settings=steps, files=files)
    result = run_trial(native, task, script=script, tampering="report")
    assert (scored(result), [step.install_cache.used for step in result.steps]) == (1, [True, False, False])


@pytest.mark.slow
def test_a_separate_verifier_that_is_not_root(native, tmp_path, index):
    need_second_user(native)
    files = {"environment/Dockerfile": f"{DOCKERFILE}RUN useradd -m judge\n"}
    settings = '[verifier]\nuser = "judge"\nenvironment_mode = "separate"\n'
    task = installing(tmp_path, index, passes="[ -O ~/.local/bin/checker ]", settings=settings, files=files)
    assert outcome(run_trial(native, task, script="touch /etc/pip.conf")) == (1, True)


@pytest.mark.slow
def test_an_upgrade_removes_the_old_files(native, tmp_path, index):
    old = {f"environment/wheels/{name}": content for name, content in wheels("checker", "1").items()}
    image = f"{DOCKERFILE}COPY wheels /wheels\nRUN pip install --no-index -f /wheels checker==1\n"
    passes = f'{PASSES} && [ -z "$(find /usr/local/lib -name only_1.txt -o -name "checker-1*")" ]'
    task = installing(tmp_path, index, passes=passes, files={"environment/Dockerfile": image, **old})
    assert outcome(run_trial(native, task)) == (1, True)


@pytest.mark.slow
def test_a_failed_fill_is_not_kept_and_an_old_or_damaged_entry_is_not_used(native, tmp_path, index):
    task = installing(tmp_path, index, "pip install checker || true")
    index.down = True
    (cause,) = cache.prepare(Host(native), load_task(task), TrialSettings())
    assert "could not be filled" in cause and store.prune() == 0
    index.down = False
    key = run_trial(native, task).steps[0].install_cache.key
    assert store.has(key, store.UNPINNED_SECONDS)
    tomorrow = time.time() + store.UNPINNED_SECONDS
    with pytest.MonkeyPatch.context() as later:
        later.setattr(time, "time", lambda: tomorrow)
        assert (store.has(key, store.UNPINNED_SECONDS), store.has(key, store.PINNED_SECONDS)) == (False, True)
    os.truncate(store.folder() / key, (store.folder() / key).stat().st_size - 9)
    assert outcome(run_trial(native, task)) == (1, False) and store.prune() == 0


def test_it_can_be_turned_off_which_changes_no_identity(native, tmp_path):
    task = write_task(tmp_path / "task")
    (test := task / "tests/test.sh").write_text("apt-get install --help\n" + test.read_text())
    assert run_trial(native, task).steps[0].install_cache.used is False
    assert run_trial(native, task, install_cache=False).steps[0].install_cache is None
    specs = [TrialSpec(load_task(task), AgentSpec(), TrialSettings(install_cache=on)) for on in (True, False)]
    assert specs[0].identity == specs[1].identity


def test_tests_that_install_nothing_import_none_of_it(tmp_path):
    program = "import runner, sys; print(runner.run('task').trials[0].score, *sys.modules)"
    write_task(tmp_path / "task")
    score, *modules = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, text=True
    ).split()
    assert (
        score == "1.0" and "runner.grading.verifier" in modules and "runner.grading.installs" not in modules
    )
