"""`--ray`. Ray asks cloud metadata services who it is, so it runs only where there is just loopback."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from runner.bundle.load import load_task
from runner.environment.images import prepare
from tests.support.bundles import write_task
from tests.support.cli import runner
from tests.support.needs import missing

# The PID namespace ends every process of the cluster when the scenarios or this process end.
ISOLATED = ["setpriv", "--pdeathsig=KILL", "unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]


@pytest.mark.slow
def test_the_scenarios_on_a_cluster_of_two_nodes(native, tmp_path):
    if importlib.util.find_spec("ray") is None:
        missing("Ray is not installed. Install the extra `ray`.")
    if not shutil.which("setpriv") or subprocess.run([*ISOLATED, *WITH_LOOPBACK, "true"]).returncode:
        missing("Ray is tested in namespaces of its own, which takes root, util-linux and iproute2.")
    prepare(load_task(write_task(tmp_path / "task")), native, lambda line: None)
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    env = {
        **{name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "PYTEST_"))},
        "HOME": str(tmp_path),
        "RUNNER_TEST_HOME": os.environ["RUNNER_HOME"],
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    scenarios = [Path(__file__).with_name("cluster_scenarios.py"), f"--basetemp={tmp_path / 'inner'}"]
    pytest_ = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "--timeout=300",
        "--tb=short",
        "--maxfail=2",
    ]
    done = subprocess.run([*ISOLATED, *WITH_LOOPBACK, *pytest_, *scenarios], env=env)
    assert done.returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "address", ["local", "head", "ray://head:10001", "user:secret@head:6379", "head:99999"]
)
def test_what_is_not_an_address_is_refused(tmp_path, address):
    done = runner("run", write_task(tmp_path / "task"), "--ray", address, cwd=tmp_path, expect=2)
    assert "HOST:PORT" in done.stderr
    assert "secret" not in done.stderr
    assert not (tmp_path / "jobs").exists()


def test_a_missing_extra_says_how_to_install_it(tmp_path):
    without_ray = "import sys; sys.modules['ray'] = None; from runner.cli.main import main; main()"
    argv = [sys.executable, "-c", without_ray, "run", write_task(tmp_path / "task"), "--ray", "auto"]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3
    assert "pip install 'task-bundle-runner[ray]'" in done.stderr
