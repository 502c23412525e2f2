"""Nothing outlives its runner, and nothing piles up while it lives."""

import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from runner.sandbox.archive import Member
from runner.sandbox.native.leftovers import clean
from runner.sandbox.native.runtime import Runtime
from runner.sandbox.protocol import Command, Image, Resources, SandboxError, SandboxSpec
from tests.support.processes import descendants, processes
from tests.support.sandboxes import eventually, fetch, sh

RUNNER = """
import signal, sys
from runner.sandbox.native.runtime import Runtime
from runner.sandbox.protocol import *
runtime = Runtime()
sandbox = runtime.start(sys.argv[1:], SandboxSpec(Image("test"), resources=Resources(memory_mb=200)))
if sys.argv[1:]:
    sandbox.run(Command(["sh", "-c", "setsid sleep 1000 &"]))
signal.signal(signal.SIGINT, lambda *_: print(sandbox.busy(), flush=True))
print(runtime.store.folder / runtime.store.run_folder, *sandbox.parts.group.folders, sep="\t", flush=True)
sys.stdin.read()
"""


@contextmanager
def live_runner(layers=()):
    argv = [sys.executable, "-c", RUNNER, *layers]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, text=True, start_new_session=True, **pipes) as process:
        yield process, [Path(each) for each in process.stdout.readline().strip().split("\t")]


@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_mount_or_file_outlives_the_runner(native, image, blow):
    with live_runner(native.store.find(image.id).layers) as (process, (folder, *_)):
        family = descendants(process.pid)
        assert any(b"1000" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in family)
        assert folder.name not in Path("/proc/self/mountinfo").read_text()
        # Ctrl-C goes to the terminal's whole group, and must leave the runner able to wind down.
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "True\n"
        process.send_signal(blow)
        eventually(lambda: not set(family) & set(processes()))
        assert not folder.exists()


def test_clean_removes_what_a_dead_runner_left_and_spares_a_live_one(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_HOME", str(tmp_path))
    with live_runner() as (_, live), live_runner() as (doomed, (dead, *cgroups)):
        family = descendants(doomed.pid)
        for pid in (family[0], doomed.pid):  # The file worker first, as a power cut would.
            os.kill(pid, signal.SIGKILL)
        doomed.wait()
        eventually(lambda: not set(family) & set(processes()))
        for dry_run in (True, False):
            assert [line for line in clean(dry_run) if line.startswith("folder")] == [f"folder {dead}"]
            assert dead.exists() == dry_run
        assert all(path.exists() for path in live)
        # Any other runner that starts may be removing these too.
        eventually(lambda: not any(path.exists() for path in cgroups))


def test_close_interrupts_and_refuses_further_work(native, image):
    runtime, started = Runtime(), threading.Event()
    sandbox = runtime.start(native.store.find(image.id).layers, SandboxSpec(image))
    with ThreadPoolExecutor() as pool:
        command = Command(["sh", "-c", "echo; sleep 1000"], output=lambda _: started.set())
        running = pool.submit(sandbox.run, command)
        assert started.wait(60)
        runtime.close()
        with pytest.raises(SandboxError):
            running.result()
    runtime.close()
    assert not (runtime.store.folder / runtime.store.run_folder).exists()
    with pytest.raises(SandboxError):
        runtime.start([], SandboxSpec(Image("bare")))


def test_trials_leave_nothing_behind(native, image):
    layers = native.store.find(image.id).layers
    resources = Resources(cpus=1, memory_mb=200, storage_mb=100)

    def trial():
        agent = runtime.start(
            layers, SandboxSpec(image, resources=resources, ports={7000: id}), [Member("/app/in", b"x")]
        )
        sh(agent, "cat > out; echo > /dev/tcp/127.0.0.1/7000", stdin=b"x")
        assert list(agent.changes())
        taken = agent.snapshot(keep_running=True)
        verifier = runtime.start(runtime.snapshot_layers(taken), SandboxSpec(taken, beside=agent))
        assert fetch(verifier, "/app/out")["out"][1] == b"x"
        verifier.end()
        agent.end()
        runtime.discard(taken)

    def held():
        ours = [pid for pid in descendants(os.getpid()) if pid not in others]
        files = os.listdir(runtime.store.folder / runtime.store.run_folder)
        file_worker = runtime.store._process.pid
        open_files = [
            len(os.listdir(f"/proc/{pid}/fd")) for pid in ("self", file_worker, descendants(file_worker)[0])
        ]
        return *open_files, threading.active_count(), len(ours), len(files)

    others = set(descendants(os.getpid()))
    with closing(Runtime()) as runtime:
        trial()
        before = held()
        for _ in range(20):
            trial()
        eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


def test_64_sandboxes_at_once(start):
    everyone = threading.Barrier(64, timeout=120)

    def live(number):
        sandbox = start()
        sh(sandbox, ["sh", "-c", f"echo {number} > mine"])
        everyone.wait()
        return int(fetch(sandbox, "/app/mine")["mine"][1])

    with ThreadPoolExecutor(64) as pool:
        assert list(pool.map(live, range(64))) == list(range(64))


@pytest.mark.slow
def test_200_steps_of_snapshots(native, start, image):
    chain = [image]
    for step in range(200):
        chain.append(start(chain[-1], [Member(f"/app/{step}", b"")]).snapshot(keep_running=False))
    last = start(chain[-1])
    assert sh(last, "ls | wc -l") == "200"
    last.end()
    for taken in chain[1:]:
        native.discard(taken)


def test_output_streams_in_flat_memory(sandbox):
    total = 0

    def count(data):
        nonlocal total
        total += len(data)

    tracemalloc.start()
    try:
        sandbox.run(Command(["head", "-c", "200000000", "/dev/zero"], output=count))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (total, peak < 4 << 20) == (200_000_000, True)


def test_an_output_callback_that_raises_ends_the_command(sandbox):
    with pytest.raises(ZeroDivisionError):
        sandbox.run(Command(["yes"], output=lambda _: 1 / 0))
    eventually(lambda: not sandbox.busy())


COMPOSED = """
import pathlib, sys
from runner.sandbox.backends import open_backend
from runner.sandbox.protocol import *
backend = open_backend("native")
spec = SandboxSpec(Image(sys.argv[1]), compose=Compose(pathlib.Path(sys.argv[2])))
try:
    sandbox = backend.start(spec)
except BuildError:
    sandbox = None
print(backend.runtime.store.folder / backend.runtime.store.run_folder, flush=True)
sys.stdin.readline()
sandbox.end()
sys.stdin.read()
"""


@pytest.mark.parametrize("ending", ["end", "kill", "failure"])
def test_no_service_or_volume_outlives_its_project(image, tmp_path, ending):
    file, job = tmp_path / "docker-compose.yaml", "false" if ending == "failure" else "true"
    file.write_text(f"""
        services:
          db:
            image: $MAIN_IMAGE_NAME
            command: sh -c 'setsid sleep 1000 & touch /data/up; wait'
            volumes: ["data:/data"]
            healthcheck: {{test: test -e /data/up, interval: 20ms, retries: 1000}}
          job: {{image: $MAIN_IMAGE_NAME, command: "{job}", depends_on: [db]}}
          main: {{depends_on: {{job: {{condition: service_completed_successfully}}}}}}
        volumes: {{data: }}
        """)

    def sleeping():
        with suppress(OSError):
            return any(
                b"1000\0" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in descendants(runner.pid)
            )
        return True

    argv = [sys.executable, "-c", COMPOSED, image.id, file]
    with subprocess.Popen(argv, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as runner:
        folder, family = Path(runner.stdout.readline().strip()), descendants(runner.pid)
        if ending != "failure":
            assert sleeping() and list(folder.glob("*/up"))
        if ending == "end":
            print(file=runner.stdin, flush=True)
        if ending != "kill":
            eventually(lambda: not sleeping() and not list(folder.glob("[0-9]*")))
        runner.kill()
        eventually(lambda: not set(family) & set(processes()) and not folder.exists())


def test_a_child_that_holds_the_runners_sockets_does_not_block_a_background_job(sandbox):
    """A trainer's data loader is such a child."""
    sh(sandbox, "true")
    files = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    sockets = [int(Path(file).name) for file in files if Path(file).is_socket()]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=sockets):
        sh(sandbox, "(sleep 0.1; head -c 1000000 /dev/zero; touch /tmp/done) &")
        eventually(lambda: sh(sandbox, "ls /tmp") == "done")
