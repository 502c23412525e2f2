"""An engine that fails is an error that names the cause, and never a command's result."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from threading import Event

import pytest

from runner.common.errors import MachineError
from runner.sandbox.archive import emptied
from runner.sandbox.protocol import (
    BuildError,
    Command,
    Image,
    ImageSource,
    Resources,
    SandboxError,
    SandboxSpec,
    SandboxWrecked,
)
from tests.support.churn import ROUNDS, churn
from tests.support.engines import opened, owner_of, switchboard, things_of
from tests.support.sandboxes import eventually, run, sh


def running_command(pool, sandbox):
    started = Event()
    future = pool.submit(
        sandbox.run, Command(["sh", "-c", "echo; sleep 1000"], output=lambda _: started.set())
    )
    assert started.wait(60)
    return future


@pytest.mark.parametrize(
    ("fault", "message"), [("hang", "did not answer within 1 s"), ("die", "connection.*broke")]
)
def test_an_engine_that_fails_during_a_command(docker, tiny, monkeypatch, fault, message):
    with switchboard() as board:
        monkeypatch.setenv("DOCKER_HOST", board.address)
        with opened() as backend:
            sandbox = backend.start(SandboxSpec(tiny))
            begin = sandbox._begin

            def begin_then_fail(command):
                begun = begin(command)
                # Only now, since on a busy machine a healthy call takes longer than this.
                backend.engine.timeout = 1
                getattr(board, fault)()
                return begun

            monkeypatch.setattr(sandbox, "_begin", begin_then_fail)
            command = partial(run, sandbox, ["sleep", "1000"])
            for call in (command, sandbox.busy, lambda: backend.start(SandboxSpec(tiny))):
                with pytest.raises(SandboxError, match=message):
                    call()
    # Cut off from its runner, the container stops by itself.
    eventually(lambda: docker.engine.labelled("containers", f"runner.owner={owner_of(backend)}") == [])
    docker.engine.remove("containers", sandbox.name)


def test_a_container_killed_from_outside_is_nobodys_zero(docker, start, tiny):
    sandbox = start(tiny)
    with ThreadPoolExecutor() as pool:
        command = running_command(pool, sandbox)
        docker.engine.call("POST", f"{sandbox.path}/kill", "kill")
        with pytest.raises(SandboxError, match="stopped from outside"):
            command.result()
    with pytest.raises(SandboxError, match="stopped from outside"):
        run(sandbox, ["true"])


def test_an_earlier_lack_of_memory_does_not_explain_a_kill_from_outside(docker, start):
    sandbox = start(resources=Resources(memory_mb=64))
    assert run(sandbox, ["python3", "-c", "b'x' * 2**30"]).out_of_memory
    docker.engine.call("POST", f"{sandbox.path}/kill", "kill")
    with pytest.raises(SandboxError, match="stopped from outside"):
        run(sandbox, ["true"])


def test_a_command_that_kills_all_it_can_leaves_the_sandbox_usable(start):
    sandbox = start()
    assert run(sandbox, "kill -9 1; kill -INT 1; kill -9 -1; kill -9 $$").code == 137
    assert sh(sandbox, "echo alive") == "alive"
    assert not sandbox.busy()


@pytest.mark.parametrize(
    "damage",
    [
        "rm /bin/sh",
        "cp --remove-destination /bin/true /bin/sh",
        "rm /etc/passwd",
        "rm /etc/group; ln -s group /etc/group",
        "touch /opt/.wh. /opt/.wh...",
        "for _ in {1..50}; do mkdir $(printf %0100d); cd $(printf %0100d); done",
    ],
)
def test_files_that_defeat_the_engine_are_the_agents_doing(image, damage):
    with opened() as backend:
        sandbox = backend.start(SandboxSpec(Image(image.id, image.env, workdir="/app", user="nobody")))
        sh(sandbox, damage, user="0")
        with pytest.raises(SandboxWrecked):
            sandbox.changes()
            broken = backend.start(SandboxSpec(sandbox.snapshot(keep_running=False)))
            # A shell that exits at once takes a moment to be missed.
            eventually(lambda: run(broken, ["true"]) is None)


@pytest.mark.parametrize(
    "damage",
    [
        "rmdir /app",
        "rm /dev/null",
        "rm /bin/sh /bin/true",
        "chmod 0 /bin/busybox",
        "rm /etc/passwd; mkdir /etc/passwd",
        r"printf 'root:x:0:0::/a\0b:/bin/sh' >/etc/passwd",
    ],
)
def test_files_that_keep_a_command_from_starting_give_an_exit_code(start, tiny, damage):
    sandbox = start(tiny, workdir="/app")
    sh(sandbox, ["sh", "-c", damage], cwd="/")
    assert run(sandbox, ["true"], cwd="/app").code in (126, 127)


def test_a_writer_that_cannot_be_frozen_is_the_agents_doing(start, monkeypatch):
    monkeypatch.setattr("runner.sandbox.docker.containers.sandbox.frozen", lambda *_: nullcontext())
    sandbox = churn(start())
    for _ in range(ROUNDS):
        # It may win the race. What it must not do is raise SandboxError.
        with suppress(SandboxWrecked):
            sandbox.put([emptied("/app/busy")])
    assert sh(sandbox, "cat /app/still") == "kept"


def test_a_base_given_by_id_is_never_pulled(docker, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_PULL", "missing")
    monkeypatch.setattr(
        docker.engine, "stream_json", lambda path, *_, **__: pytest.fail(f"It called {path}.")
    )
    (tmp_path / "Dockerfile").write_text(f"FROM sha256:{'0' * 64}\nRUN true\n")
    with pytest.raises(BuildError, match="no longer in the Docker engine"):
        docker.build(ImageSource(dockerfile=tmp_path / "Dockerfile", context=tmp_path), print)


def test_an_image_that_has_gone_is_named_and_leaves_nothing(docker):
    with pytest.raises(BuildError, match="no longer in the Docker engine"):
        docker.build(ImageSource("sha256:" + "0" * 64), print)
    with opened() as backend, pytest.raises(SandboxError, match="No such image"):
        backend.start(SandboxSpec(Image("sha256:" + "0" * 64)))
    assert things_of(docker.engine, owner_of(backend)) == []


def test_a_gpu_is_asked_for_and_its_absence_named(docker, tiny):
    if docker.abilities.gpus:
        pytest.skip("this engine has a GPU")
    with opened() as backend, pytest.raises(MachineError, match="NVIDIA Container Toolkit"):
        backend.start(SandboxSpec(tiny, resources=Resources(gpus=1)))
    assert things_of(docker.engine, owner_of(backend)) == []


def test_close_ends_commands_and_leaves_no_container_or_snapshot(docker, tiny):
    with ThreadPoolExecutor() as pool, opened() as backend:
        first = backend.start(SandboxSpec(tiny))
        second = backend.start(SandboxSpec(first.snapshot(keep_running=True), beside=first))
        second.snapshot(keep_running=True)
        command = running_command(pool, second)
        assert len(things_of(docker.engine, owner_of(backend))) == 4
    with pytest.raises(SandboxError):
        command.result()
    with pytest.raises(SandboxError, match="closed"):
        backend.start(SandboxSpec(tiny))
    assert things_of(docker.engine, owner_of(backend)) == []


def test_a_discarded_snapshot_goes_without_waiting_for_close(docker, tiny):
    with opened() as backend:
        snapshot = backend.start(SandboxSpec(tiny)).snapshot(keep_running=False)
        backend.start(SandboxSpec(snapshot)).end()
        backend.discard(snapshot)
        eventually(lambda: things_of(docker.engine, owner_of(backend)) == [])
