"""`runner test`: its overhead on a slow model, and how long a large case file takes to load."""

import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import yaml

from benchmarks.figures import Figure, seconds
from runner.conversations.suite import load_suite
from runner.conversations.suite_run import run_suite
from tests.support.model_server import ModelServer

LATENCY, CASES, TURNS, PARALLEL, REPEATS = 0.2, 100, 4, 20, 3


def write_agent(folder: Path, provider: str, cases: int, *, asserting: bool) -> Path:
    expected = {"expected_tools": [{"name": "subtract", "args": {"a": {"fuzzy": "7"}, "b": 2}}]}
    turns = [{"input": f"What is figure {index}?", "ground_truth": 5} for index in range(TURNS)]
    turns[-1] |= expected if asserting else {}
    # Through JSON, so that the cases share no object and the file has no aliases.
    entries = json.loads(json.dumps([{"name": f"case-{index}", "turns": turns} for index in range(cases)]))
    (folder / "cases.yaml").write_text(yaml.safe_dump(entries))
    agent = {
        "name": "bench",
        "model": {"provider": provider, "name": "m", "api_key": "no-key-needed"},
        "instructions": "Answer.",
        "tools": [{"name": "subtract"}],
        "evaluations": {"metrics": [{"metric": "numeric"}]},
        "execution": {"parallel_test_cases": PARALLEL},
        "test_cases_file": "cases.yaml",
    }
    (folder / "agent.yaml").write_text(yaml.safe_dump(agent))
    return folder / "agent.yaml"


def serve(pipe: Connection) -> None:
    with ModelServer(lambda asked: time.sleep(LATENCY) or "5") as server:
        pipe.send(server.env())
        pipe.recv()


@contextmanager
def slow_server() -> Iterator[None]:
    """In a process of its own, as a real one would be."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    try:
        with mock.patch.dict(os.environ, ours.recv()):
            yield
    finally:
        ours.send(None)
        process.join()


def overhead(folder: Path, provider: str) -> Figure:
    suite = load_suite(write_agent(folder, provider, CASES, asserting=False))
    run_suite(replace(suite, cases=suite.cases[:1]))  # Imports the vendor's SDK, which is start-up.

    def run() -> None:
        assert run_suite(suite).summary.turns_passed == CASES * TURNS

    ideal = CASES / PARALLEL * TURNS * LATENCY
    return Figure(
        f"100 four-turn cases, 20 at once, 200 ms replies ({provider})",
        [seconds(run) / ideal for _ in range(REPEATS)],
        "× ideal",
        at_most=1.25,
        note="scripted server on loopback",
    )


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as name, slow_server():
        figures = [overhead(Path(name), provider) for provider in ("anthropic", "openai")]
        path = write_agent(Path(name), "openai", 5000, asserting=True)
        loads = [seconds(lambda: load_suite(path)) for _ in range(REPEATS)]
    return [*figures, Figure("Load 5,000 four-turn cases", loads, "s", at_most=5)]
