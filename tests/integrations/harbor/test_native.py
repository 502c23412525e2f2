"""The real `harbor run` on our sandbox."""

import signal
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.harbor.gallery import GALLERY, HOST_VARIABLES, checks
from tests.support import harbor
from tests.support.bundles import write_task
from tests.support.hosts import check_nothing_is_left, long_command

pytest.importorskip("harbor.agents")
pytestmark = pytest.mark.usefixtures("native")
# It waits for 20 s, and its short twin below shows the same.
BUNDLES = {name: bundle for name, bundle in GALLERY.items() if name != "agent-timeout"}


class Answering(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()


def own_bundles(port):
    fetch = f"""python3 -c "import urllib.request as u; u.urlopen('http://127.0.0.1:{port}')\""""
    script, rewards = checks(agent_reached="test -f reached", tests_cannot=f"! {fetch}")
    phases = {
        "task.toml": '[environment]\nnetwork_mode = "no-network"\n'
        '[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["127.0.0.1"]\n',
        "solution/solve.sh": f"#!/bin/bash\n{fetch} && touch reached\n",
        "tests/test.sh": script,
    }
    files, earned = GALLERY["agent-timeout"]
    return {
        "phases": (phases, [rewards]),
        "short-timeout": ({**files, "task.toml": "[agent]\ntimeout_sec = 6\n"}, earned),
    }


def test_the_gallery_earns_what_it_does_on_docker(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Answering) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bundles = {**BUNDLES, **own_bundles(server.server_port)}
        for name, (files, _) in bundles.items():
            write_task(tmp_path / "gallery" / name, {"task.toml": "", **files})
        job = harbor.run_harbor(tmp_path / "gallery", tmp_path / "job", *harbor.NATIVE, env=HOST_VARIABLES)
        server.shutdown()
    results = {result["task_name"]: result for result in harbor.results(job)}
    earned = {name: harbor.step_rewards(result) for name, result in results.items()}
    assert earned == {name: rewards for name, (_, rewards) in bundles.items()}
    collected = job / results["compose"]["trial_name"] / "artifacts/srv/note"
    assert collected.read_text() == "42\n"


def test_what_it_cannot_do_is_refused(tmp_path):
    from harbor.models.task.config import EnvironmentConfig
    from harbor.models.trial.paths import TrialPaths

    from runner.integrations.harbor import NativeEnvironment

    folder = write_task(tmp_path / "task") / "environment"

    def make(config=None, **options):
        return NativeEnvironment(
            folder, "task", "id", TrialPaths(tmp_path), EnvironmentConfig(**config or {}), **options
        )

    assert not make().capabilities.mounted
    with pytest.raises(RuntimeError, match="GPU"):
        make({"gpus": 1})
    with pytest.raises(RuntimeError, match="Windows"):
        make({"os": "windows"})
    with pytest.raises(ValueError, match="--mounts"):
        make(mounts=[{"type": "bind", "source": str(tmp_path), "target": "/data"}])
    with pytest.raises(ValueError, match="--extra-docker-compose"):
        make(extra_docker_compose=[folder / "Dockerfile"])
    with pytest.raises(ValueError, match="Unknown option"):
        make(keep_containers=True)


@pytest.mark.parametrize("number", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGKILL])
def test_nothing_is_left_when_harbor_is_stopped(tmp_path, number):
    command = long_command()
    task = write_task(tmp_path / "task", {"solution/solve.sh": f"#!/bin/bash\n{command}\n"})
    argv = [harbor.BIN / "harbor", "run", "-p", task, "-y", "-q", *harbor.NATIVE]
    check_nothing_is_left(argv, command, number, tmp_path)
