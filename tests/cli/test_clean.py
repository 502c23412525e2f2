"""`runner clean`, after a runner that was really killed."""

import socket
import subprocess
import sys
import uuid
from contextlib import contextmanager

import pytest

from runner.sandbox.docker.ownership.owner import HOST, LOCK, OWNER
from tests.support.bundles import write_files
from tests.support.cli import runner
from tests.support.engines import (
    TINY,
    load_tiny,
    need_root_and,
    opened,
    short_folder,
    small_engine,
    things_of,
    tiny_image,
)
from tests.support.sandboxes import eventually

# Holds a sandbox on a snapshot, and says what it has made.
HOLDER = """
import sys
from pathlib import Path
from runner.sandbox.backends import open_backend
from runner.sandbox.protocol import *
name, reference, *compose = sys.argv[1:]
backend = open_backend(name)
first = backend.start(SandboxSpec(backend.build(ImageSource(reference), lambda _: None)))
second = backend.start(SandboxSpec(first.snapshot(keep_running=True)))
for file in compose:
    backend.start(SandboxSpec(first.spec.image, compose=Compose(Path(file))))
print(getattr(second, "name", "ready"), flush=True)
for _ in sys.stdin:
    print(second.run(Command(["true"])).code, flush=True)
backend.close()
"""


@contextmanager
def holder(*arguments):
    argv = [sys.executable, "-c", HOLDER, *map(str, arguments)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.name = process.stdout.readline().strip()
        assert process.name
        yield process


def still_works(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline() == "0\n"


def kill(process):
    process.kill()
    process.wait()


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """So that no other test's `clean` finds what this one leaves."""
    monkeypatch.setenv("RUNNER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine.sock")


@pytest.mark.slow
def test_docker_leftovers_go_and_all_else_stays(own_home, tmp_path, monkeypatch):
    need_root_and("docker")
    compose = (
        f"services: {{db: {{image: '{TINY}', command: sleep 999, restart: always, volumes: [dd:/d]}}}}\n"
        "volumes: {dd: }"
    )
    file = write_files(tmp_path, {"compose.yaml": compose}) / "compose.yaml"
    with small_engine(megabytes=100) as folder:
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/docker.sock")
        load_tiny(tmp_path)
        with opened() as backend, holder("docker", TINY) as live, holder("docker", TINY, file) as dead:
            engine, owner, other = backend.engine, dead.name.split("-")[1], uuid.uuid4().hex
            elsewhere = {OWNER: other, HOST: "another-machine", LOCK: str(tmp_path / "no-lock")}
            inherited = {OWNER: other, HOST: socket.gethostname(), LOCK: str(tmp_path / "no-lock")}
            spared = {"plain": {}, f"runner-{other}-1": elsewhere, "from-our-snapshot": inherited}
            for name, labels in spared.items():
                config = {"Image": TINY, "Cmd": ["true"], "Labels": labels}
                engine.call("POST", "/containers/create", "create", params={"name": name}, json=config)
            kill(dead)
            # All stop by themselves, the compose services too.
            eventually(lambda: engine.labelled("containers", f"{OWNER}={owner}") == [])
            left = things_of(engine, owner)
            assert sorted(thing.split()[0] for thing in left) == [
                *["container"] * 4,
                "network",
                "snapshot",
                "volume",
            ]

            for flags, said in ((["--dry-run"], "Would remove"), ([], "Removed")):
                assert things_of(engine, owner) == left
                done = runner("clean", *flags, expect=0)
                assert {line for line in done.stdout.splitlines() if line.startswith("docker: ")} == {
                    f"docker: {thing}" for thing in left
                }
                assert said in done.stderr
            assert things_of(engine, owner) == []
            assert still_works(live)
            assert all(engine.find(f"/containers/{name}/json", "inspect") for name in spared)


@pytest.mark.slow
def test_native_leftovers_go_and_a_live_run_stays(native, own_home, tmp_path):
    load = tmp_path / "tiny.tar"
    load.write_bytes(tiny_image().saved(TINY))
    runner("image", "load", load, "-e", "native", expect=0)
    with holder("native", TINY) as live, holder("native", TINY) as dead:
        kill(dead)
        # A killed runner's launcher may clear up after it. After a power cut, nothing would have.
        (runs,) = (tmp_path / "home").glob("native/*/runs")
        stale = runs / "runner-run-0123456789ab"
        stale.mkdir()
        assert f"native: folder {stale}" in runner("clean", "--dry-run", expect=0).stdout
        assert stale.exists()
        eventually(lambda: runner("clean", expect=0) and len(list(runs.iterdir())) == 1)
        assert not stale.exists()
        assert still_works(live)


def test_an_engine_that_does_not_answer_is_a_warning(own_home, monkeypatch):
    with short_folder() as folder, socket.socket(socket.AF_UNIX) as dead:
        dead.bind(f"{folder}/docker.sock")
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/docker.sock")
        assert "warning: Docker was not cleaned" in runner("clean", "--dry-run", expect=0).stderr
