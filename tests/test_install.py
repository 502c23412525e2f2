"""The main job runs from an installed copy, far from the checkout."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from runner.bundle.load import load_task
from tests.support.needs import missing, need_program

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FLAGSHIP = "tasks/pf-e2e-change-request"


def call(*argv, cwd=None):
    done = subprocess.run(list(map(str, argv)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.usefixtures("native")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_flagship_scores_one(tmp_path, source):
    pip = [sys.executable, "-m", "pip"]
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        need_program("git")
        package = f"git+{ROOT.as_uri()}"
    else:
        missing("This is not a git checkout.")
    venv = tmp_path / "venv"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(*pip, "--python", venv / "bin/python", "install", "--no-deps", package)
    # Borrows the libraries, and not the link to the checkout: .pth files in that folder are not read.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    (trial,) = json.loads(call(venv / "bin/runner", "run", FLAGSHIP, "--json", cwd=tmp_path))["trials"]
    assert (trial["score"], list(trial["metrics"].values())) == (1, [1, 1, 1, 1])
    stored = json.loads(Path(trial["dir"], "result.json").read_text())["runner"]
    assert Path(stored["task_path"]).is_relative_to(site)
    if source == "wheel":
        assert stored["digest"] == load_task(ROOT / FLAGSHIP).digest
