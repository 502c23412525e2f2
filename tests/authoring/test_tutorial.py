"""The tutorials' commands, run as a reader would paste them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.judges import by_words
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.slow

GUIDE = Path(__file__).parents[2] / "docs/guide"
# Each tutorial, and a word that its last command prints.
TUTORIALS = {
    "write-a-task.md": "validated",
    "write-a-code-task.md": "passed",
    "write-a-judged-task.md": "passed",
    "run-a-table.md": "passed",
}
# A line that is marked as failing must fail, and every other must succeed.
EXITS = re.compile(r"^(runner .*?) +# exits (\d)$", re.MULTILINE)


@pytest.fixture
def judge():
    with ModelServer(by_words) as server:
        yield server


@pytest.mark.parametrize("page", TUTORIALS)
def test_every_command_works_and_prints_what_is_shown(native, tmp_path, judge, page):
    env = {
        **os.environ,
        **judge.env(),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    printed = ""
    for kind, block in re.findall(
        r"^```(sh|text)\n(.*?)^```", (GUIDE / page).read_text(), re.MULTILINE | re.DOTALL
    ):
        if kind == "text":
            assert all(line in printed for line in block.splitlines()), f"{block}\nis not in\n{printed}"
            continue
        script = EXITS.sub(r"code=0; \1 || code=$?; [ $code = \2 ]", block)
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{block}\n{done.stdout}{done.stderr}"
        printed = done.stdout
    assert TUTORIALS[page] in printed
