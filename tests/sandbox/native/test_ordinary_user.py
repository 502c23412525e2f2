import json
import shutil
import sys

import pytest

from tests.support.bundles import DOCKERFILE, write_task
from tests.support.cli import RUNNER
from tests.support.ordinary_user import MODES, OrdinaryUser


@pytest.fixture(params=MODES)
def user(request, image):
    """Asks for `image` so that the stand-in base is made once, by root."""
    return OrdinaryUser(request.param)


@pytest.fixture
def folder(user):
    folder = user.new_folder()
    yield folder
    shutil.rmtree(folder)


@pytest.mark.slow
def test_conformance_and_hardening(user, folder):
    suites = ["tests/sandbox/conformance", "tests/sandbox/native/test_hardening.py"]
    options = ["-q", "-k", "not docker", "-p", "no:cacheprovider", f"--basetemp={folder}/tests"]
    done = user.run([sys.executable, "-m", "pytest", *suites, *options])
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("skipped" in done.stdout) == (user.mode == "single")


OWN_INTERPRETER = """
import os, shutil, sys
from runner.sandbox.native.runtime import Runtime
sys.executable = shutil.copy(sys.executable, sys.argv[1])
runtime = Runtime()
print(bool(os.statvfs(f"/proc/{runtime.store._process.pid}/exe").f_flag & os.ST_RDONLY))
runtime.close()
"""


@pytest.mark.parametrize("user", ["single"], indirect=True)
def test_an_interpreter_that_the_user_owns_is_read_only_to_sandboxes(user, folder):
    (folder / "pyvenv.cfg").write_text(f"home = {sys.base_prefix}/bin\n")
    done = user.run([sys.executable, "-c", OWN_INTERPRETER, folder])
    assert done.stdout == "True\n", done.stderr


@pytest.mark.slow
def test_a_whole_run(user, folder):
    task = write_task(
        folder / "task", {"environment/Dockerfile": DOCKERFILE + "RUN touch f && chown 7:7 f\n"}
    )
    done = user.run([*RUNNER, "run", task, "-o", folder / "jobs", "--json"], cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [trial["score"] for trial in json.loads(done.stdout)["trials"]] == [1]


@pytest.mark.slow
def test_a_code_task_says_when_it_has_no_second_user(user, folder):
    user.run([*RUNNER, "new", "task", "--template", "code"], cwd=folder)
    ran = user.run([*RUNNER, "run", "task"], cwd=folder)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert ("can read the tests" in ran.stderr) == (user.mode == "single")
    if user.mode == "single":
        checked = user.run([*RUNNER, "validate", "task", "--only", "cheats", "--json"], cwd=folder)
        assert "The kit needs a second user" in checked.stdout, checked.stdout + checked.stderr
