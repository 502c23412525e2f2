"""What a trainer's commands, forks and open episodes cost on the native back end.

BENCH_SMALL=1 takes a twentieth of each size, to try the benchmark itself.
"""

import asyncio
import gc
import os
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

import runner
from benchmarks.figures import Figure, seconds
from tests.support.bundles import write_task

SHARE = 20 if os.environ.get("BENCH_SMALL") else 1
COMMAND = "echo 42"


def measure() -> list[Figure]:
    async def all_figures(task: Path) -> list[Figure]:
        figures = []
        for part in (_commands, _forks, _depth, _many_open, _long_run):
            async with runner.Session(backend="native") as session:
                await (await session.episode(task)).close()
                figures += await part(session, task)
        return figures

    with tempfile.TemporaryDirectory() as folder:
        # With Harbor's default network, so that each episode has a relay.
        return asyncio.run(all_figures(write_task(Path(folder, "task"), {"task.toml": ""})))


async def _timed(work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def _commands(session: runner.Session, task: Path) -> list[Figure]:
    episode, ours, hosts = await session.episode(task), [], []
    for _ in range(2000 // SHARE):
        ours.append(await _timed(episode.exec(COMMAND)))
        hosts.append(
            seconds(lambda: subprocess.run(["bash", "-c", COMMAND], capture_output=True, check=True))
        )
    ratio = statistics.median(ours) / statistics.median(hosts)
    return [
        Figure("A command", [1000 * one for one in ours], "ms"),
        Figure("The same, against subprocess.run on the host", [ratio], "×", at_most=3),
    ]


async def _forks(session: runner.Session, task: Path) -> list[Figure]:
    """A container starts at its first command, so both sides of each ratio include one."""

    async def used(making: Awaitable[runner.Episode]) -> float:
        started = time.perf_counter()
        async with await making as episode:
            await episode.exec(":")
            return time.perf_counter() - started

    figures, opening = [], []
    for what, megabytes, rounds in (
        ("", 0, 20),
        (f", after writing {1024 // SHARE:,} MiB", 1024 // SHARE, 5),
    ):
        ratios = []
        for _ in range(rounds):
            async with await session.episode(task) as parent:
                await parent.exec(f"head -c {megabytes}M /dev/zero > data")
                opening.append(await used(session.episode(task)))
                ratios.append(await used(parent.fork()) / opening[-1])
        figures.append(Figure(f"A fork, against opening an episode{what}", ratios, "×", at_most=1))
    return [
        Figure("Opening an episode, and its first command", [1000 * one for one in opening], "ms"),
        *figures,
    ]


async def _depth(session: runner.Session, task: Path) -> list[Figure]:
    episode, depth, times = await session.episode(task), 1000 // SHARE, []
    for number in range(depth):
        started = time.perf_counter()
        async with episode:
            await episode.exec(f"echo {number} >> log; touch file-{number}")
            episode = await episode.fork()
        times.append(1000 * (time.perf_counter() - started))
    assert (await episode.exec("wc -l < log; ls file-* | wc -l")).output.split() == [str(depth)] * 2
    return [Figure(f"A command and a fork, in a line {depth:,} deep", times, "ms")]


async def _many_open(session: runner.Session, task: Path) -> list[Figure]:
    count, memory, threads = 256 // SHARE, _memory_mb(), threading.active_count()
    episodes = await asyncio.gather(*(session.episode(task) for _ in range(count)))
    done = await asyncio.gather(*(episode.exec(COMMAND) for episode in episodes))
    assert [one.output for one in done] == ["42\n"] * count
    await asyncio.sleep(1)
    each, added = (_memory_mb() - memory) / count, threading.active_count() - threads
    return [
        Figure(f"Memory of each of {count} open episodes", [each], "MB", note="PSS, without the kernel's"),
        Figure("Threads that they add in all", [added], "", at_most=4),
    ]


async def _long_run(session: runner.Session, task: Path) -> list[Figure]:
    async def rollouts(count: int) -> None:
        for _ in range(count):
            async with await session.episode(task) as episode, await episode.fork() as branch:
                await branch.exec("echo 42 > answer.txt")
                assert (await branch.submit()).reward == 1

    async def held(count: int) -> tuple[float, int, int]:
        await asyncio.gather(*(rollouts(count // 4) for _ in range(4)))
        await asyncio.sleep(1)
        gc.collect()
        host = next(iter(session._hosts.values()))
        store = host.backend.runtime.store
        files = sum(len(os.listdir(folder)) for folder in (host.scratch, store.folder / store.run_folder))
        return _memory_mb(), len(os.listdir("/proc/self/fd")), files

    count, before = 10_000 // SHARE, await held(400 // SHARE)
    memory, descriptors, files = (now - then for now, then in zip(await held(count), before, strict=True))
    return [
        Figure(f"Memory added by {count:,} episodes, each forked and graded", [memory], "MB", at_most=20),
        Figure("Descriptors added by them", [descriptors], "", at_most=8),
        Figure("Folders left by them", [files], "", at_most=0),
    ]


def _memory_mb(pid: int | str = "self") -> float:
    """The proportional set size of a process and all its descendants."""
    total = 0.0
    with suppress(OSError, TypeError):
        total += (
            int(re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[1]) / 1000
        )
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(map(_memory_mb, children.read_text().split()))
    return total
