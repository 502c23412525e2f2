"""What needs an engine to itself: a full disk, a broken runtime, a registry, pruning and a hang."""

import json
import os
import signal
import subprocess

import pytest

from runner.common.errors import InputError, MachineError
from runner.sandbox.archive import Member
from runner.sandbox.docker.images import store
from runner.sandbox.protocol import BuildError, ImageSource, Resources, SandboxError, SandboxSpec
from tests.support.advice import raises_advised
from tests.support.engines import (
    TINY,
    broken_runtime,
    load_tiny,
    need_root_and,
    opened,
    owner_of,
    small_engine,
    things_of,
)
from tests.support.images import build, output
from tests.support.sandboxes import eventually, run, sh

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder():
    with small_engine(megabytes=40) as folder:
        yield folder


@pytest.fixture(autouse=True)
def own_engine(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/docker.sock")
    monkeypatch.setenv("RUNNER_HOME", str(tmp_path / "home"))
    assert load_tiny(tmp_path) == [TINY]


def test_a_full_disk_is_the_machines_fault_and_leaves_nothing(tmp_path):
    with opened() as backend:
        with raises_advised(SandboxError, match="disk is full"):
            build(backend, tmp_path / "a", f"FROM {TINY}\nRUN dd if=/dev/zero of=/big bs=1M count=50\n")
        sandbox = backend.start(SandboxSpec(backend.build(ImageSource(TINY), print)))
        with raises_advised(SandboxError, match="disk is full"):
            sandbox.put([Member("/big", bytes(50 << 20))])
    with opened() as other:
        assert things_of(other.engine, owner_of(backend)) == []
        assert other.engine.call("GET", "/containers/json", "list", params={"all": 1}) == []


def test_a_command_that_meets_a_full_disk_gets_no_score():
    with opened() as backend:
        sandbox = backend.start(SandboxSpec(backend.build(ImageSource(TINY), print)))
        with raises_advised(SandboxError, match="disk is full"):
            run(sandbox, ["sh", "-c", "head -c 50000000 /dev/zero >/big"])
            sandbox.snapshot(keep_running=False)


@pytest.mark.parametrize("damage", ["true", "rm /bin/sh"])
def test_a_runtime_that_cannot_start_a_command_gives_no_exit_code(damage):
    with opened() as backend:
        sandbox = backend.start(SandboxSpec(backend.build(ImageSource(TINY), print)))
        sh(sandbox, ["sh", "-c", damage])
        with broken_runtime(), pytest.raises(SandboxError, match="could not start a command: OCI runtime"):
            run(sandbox, ["true"])
        assert run(sandbox, ["true"]).code == 0


@pytest.mark.parametrize("greed", ["for _ in $(seq 50); do sleep 1000 & done", "fallocate -l 52M /dev/shm/a"])
def test_a_command_with_no_room_to_start_is_the_containers_doing(monkeypatch, greed):
    monkeypatch.setenv("RUNNER_MAX_PROCESSES", "64")
    with opened() as backend:
        image = backend.build(ImageSource(TINY), print)
        sandbox = backend.start(SandboxSpec(image, resources=Resources(memory_mb=64)))
        sh(sandbox, ["sh", "-c", greed])
        # At a real limit the runtime fails only now and then, and in many words.
        with broken_runtime():
            assert run(sandbox, ["true"]).code == 126


def test_prune_removes_builds_and_spares_bases_and_live_runs(tmp_path):
    with opened() as backend:
        build(backend, tmp_path / "a", f"FROM {TINY}\nRUN touch /a\n")
        with pytest.raises(MachineError, match="A run is using"):
            store.prune()
    (built,) = [image.name for image in store.list_images() if image.name.startswith("runner-build:")]
    assert built in store.prune()
    assert [image.name for image in store.list_images() if "/" not in image.name] == [TINY]


@pytest.mark.parametrize("content", [b"", b"not a tar" * 100, None])
def test_a_bad_archive_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "bad.tar").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.tar"):
        store.load(tmp_path / "bad.tar")


def test_pulling_from_a_registry(folder, tmp_path, monkeypatch):
    need_root_and("docker-registry")
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(tmp_path)}},
        "http": {"addr": "127.0.0.1:5000"},
    }
    (tmp_path / "registry.yaml").write_text(json.dumps(settings))
    inside = ["nsenter", "--net", "--target", (folder / "dockerd.pid").read_text().strip()]
    registry = subprocess.Popen([*inside, "docker-registry", "serve", tmp_path / "registry.yaml"])
    monkeypatch.setenv("RUNNER_PULL", "missing")
    name = "127.0.0.1:5000/task:1"
    try:
        with opened() as backend:
            image = build(backend, tmp_path / "a", f"FROM {TINY}\nRUN echo pulled >/word\n")
            subprocess.run(["docker", "tag", image.id, name], check=True)
            eventually(lambda: subprocess.run(["docker", "push", name]).returncode == 0)
            subprocess.run(["docker", "rmi", "--force", image.id], check=True)

            with raises_advised(BuildError, match=r"(?s)task:2.*manifest unknown.*--replace-image"):
                backend.build(ImageSource("127.0.0.1:5000/task:2"), print)
            assert output(backend, backend.build(ImageSource(name), print), "cat /word") == "pulled\n"
        subprocess.run(["docker", "rmi", name], check=True)

        for blob in tmp_path.glob("docker/registry/v2/blobs/*/*/*/data"):
            if (data := blob.read_bytes()).startswith(b"\x1f\x8b"):
                blob.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
        with opened() as backend, pytest.raises(BuildError, match="is damaged"):
            backend.build(ImageSource(name), print)
    finally:
        registry.kill()
        registry.wait()


def test_an_engine_that_is_stopped_and_resumed(folder):
    pid = int((folder / "dockerd.pid").read_text())
    with opened() as backend:
        sandbox = backend.start(SandboxSpec(backend.build(ImageSource(TINY), print)))
        backend.engine.timeout = 1
        os.kill(pid, signal.SIGSTOP)
        try:
            with pytest.raises(SandboxError, match="did not answer within 1 s"):
                run(sandbox, ["true"])
        finally:
            os.kill(pid, signal.SIGCONT)
            backend.engine.timeout = 60
        assert run(sandbox, ["true"]).code == 0
