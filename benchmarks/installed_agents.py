"""What an installed agent adds to a trial once it is cached, beyond the program's own running time."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.figures import Figure, seconds
from runner.agents.protocol import Assignment
from runner.agents.spec import AgentSpec
from runner.bundle.load import load_task
from runner.common.errors import MachineError
from runner.environment.host import Host
from runner.environment.settings import TrialSettings
from runner.sandbox.backends import NAMES, open_backend
from runner.sandbox.protocol import Exit
from runner.trial.run import run_trial
from runner.trial.spec import TrialSpec
from tests.support.bundles import write_task
from tests.support.installed import CLAUDE, CODEX, Vendor, playing
from tests.support.model_server import KEY

REPEATS = 5


def _trial(host: Host, spec: TrialSpec) -> tuple[float, float]:
    """The seconds of a whole trial, and of the agent's program in it."""
    inside, run = [], Assignment.run

    def timed(assignment: Assignment, argv: Sequence[str], **options: Any) -> Exit:
        ended = []
        inside.append(seconds(lambda: ended.append(run(assignment, argv, **options))))
        return ended[0]

    with tempfile.TemporaryDirectory() as folder, patch.object(Assignment, "run", timed):
        results = []
        whole = seconds(lambda: results.append(run_trial(host, spec, Path(folder))))
    if results[0].status != "graded":
        raise RuntimeError(f"The trial was not graded: {results[0].error}")
    return whole, sum(inside)


def _figures(host: Host, idle: TrialSpec, vendor: Vendor) -> list[Figure]:
    with (
        vendor.server(playing()) as server,
        patch.dict(os.environ, ANTHROPIC_API_KEY=KEY, OPENAI_API_KEY=KEY),
    ):
        spec = replace(
            idle, agent=AgentSpec(name=vendor.agent, model=vendor.model, base_url=f"{server.url}/v1")
        )
        _trial(host, spec)
        pairs = [(_trial(host, spec), _trial(host, idle)[0]) for _ in range(REPEATS)]
    name = f"{vendor.agent} on {host.backend.name}"
    added = [whole - own - baseline for (whole, own), baseline in pairs]
    return [
        Figure(f"{name}: added to a nop trial", added, "s", at_most=0.5),
        Figure(f"{name}: the program itself, with one reply", [own for (_, own), _ in pairs], "s"),
    ]


def measure() -> list[Figure]:
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        idle = TrialSpec(load_task(write_task(Path(folder, "task"))), AgentSpec(name="nop"), TrialSettings())
        for name in NAMES:
            try:
                backend = open_backend(name)
            except MachineError as error:
                figures.append(Figure(f"installed agents on {name}", [], "s", note=str(error)))
                continue
            with Host(backend) as host:
                for vendor in (CLAUDE, CODEX):
                    figures += _figures(host, idle, vendor)
    return figures
