"""The native back end alone: what a sandbox, a command and a snapshot cost, and whether anything leaks."""

import os
import resource
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.figures import Figure, seconds
from runner.sandbox.archive import Member
from runner.sandbox.backends import open_backend
from runner.sandbox.protocol import Backend, Command, Image, ImageSource, Sandbox, SandboxSpec

SOAK_TRIALS = int(os.environ.get("BENCH_SOAK_TRIALS", "1000"))


def _step(backend: Backend, image: Image, script: str, output: str) -> Sandbox:
    sandbox = backend.start(SandboxSpec(image), [Member("/job/run.sh", script.encode())])
    _shell(sandbox, ". /job/run.sh")
    with sandbox.get(output) as files:
        assert b"42\n" in b"".join(content.read() for _, content in files)
    return sandbox


def _shell(sandbox: Sandbox, script: str) -> None:
    assert sandbox.run(Command(["sh", "-c", script])).code == 0


def trial(backend: Backend, image: Image) -> None:
    agent = _step(backend, image, "echo 42 > /app/answer", "/app/answer")
    assert list(agent.changes())
    snapshot = agent.snapshot(keep_running=False)
    _step(backend, snapshot, "cat /app/answer > /job/reward", "/job/reward").end()
    backend.discard(snapshot)


def _snapshot_ms(backend: Backend, image: Image, script: str) -> float:
    time.sleep(3)  # The last one's files are being deleted.
    sandbox, taken = backend.start(SandboxSpec(image)), []
    _shell(sandbox, script)
    elapsed = seconds(lambda: taken.append(sandbox.snapshot(keep_running=False)))
    backend.discard(taken[0])
    return elapsed * 1000


def _snapshots(backend: Backend, image: Image) -> list[Figure]:
    scripts = {
        "one file": "touch file",
        "1 GiB": "head -c 1G /dev/zero > file",
        "100,000 files": "seq 100000 | xargs touch",
    }
    return [
        Figure(f"snapshot after {name}", [_snapshot_ms(backend, image, script) for _ in range(5)], "ms")
        for name, script in scripts.items()
    ]


def _commands(backend: Backend, image: Image) -> list[Figure]:
    sandbox = backend.start(SandboxSpec(image))
    times = [seconds(lambda: sandbox.run(Command(["true"]))) * 1000 for _ in range(100)]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabyte = seconds(lambda: sandbox.run(Command(["head", "-c", "1G", "/dev/zero"], output=len)))
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    sandbox.end()
    return [
        Figure("a command", times, "ms"),
        Figure("1 GiB of output", [gigabyte], "s"),
        Figure("peak memory added by 1 GiB of output", [growth], "MiB", at_most=5),
    ]


def _soak(backend: Backend, image: Image) -> list[Figure]:
    def held() -> int:
        return len(os.listdir("/proc/self/fd")) + threading.active_count()

    def many() -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: trial(backend, image), range(SOAK_TRIALS)))

    # The back end keeps a process for each sandbox that ran at once, and a channel for each request that did.
    # So have four of each before counting: `zip` opens all four listings before any ends.
    sandboxes = [_step(backend, image, "echo 42 > /app/answer", "/app/answer") for _ in range(4)]
    assert list(zip(*(sandbox.changes() for sandbox in sandboxes), strict=True))
    for sandbox in sandboxes:
        sandbox.end()
    before, elapsed = held(), seconds(many)
    return [
        Figure("two sandboxes and a snapshot, 4 at a time", [elapsed / SOAK_TRIALS * 1000], "ms each"),
        Figure(f"descriptors and threads left by {SOAK_TRIALS:,} of them", [held() - before], "", at_most=0),
    ]


def measure() -> list[Figure]:
    opening = [seconds(lambda: open_backend("native").close()) * 1000 for _ in range(5)]
    with closing(open_backend("native")) as backend, tempfile.TemporaryDirectory() as folder:
        dockerfile = Path(folder, "Dockerfile")
        dockerfile.write_text("FROM python:3.11-slim-bookworm\nWORKDIR /app\n")
        image = backend.build(ImageSource(dockerfile=dockerfile, context=Path(folder)), lambda line: None)
        alone = [seconds(lambda: trial(backend, image)) * 1000 for _ in range(40)]
        figures = [
            Figure("opening and closing the back end", opening, "ms"),
            Figure("two sandboxes and a snapshot", alone, "ms"),
            *_commands(backend, image),
            *_soak(backend, image),
        ]
        return [*figures, *_snapshots(backend, image)]
