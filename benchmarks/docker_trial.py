"""A whole trivial trial on Docker, against the bare SDK calls that the same trial needs.

Each round times one batch of each, clean-up included, so both meet the same load on the machine.
"""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import docker

from benchmarks.figures import Figure, seconds
from runner.agents.spec import AgentSpec
from runner.bundle.load import load_task
from runner.bundle.task import Task
from runner.common.errors import MachineError
from runner.environment.host import Host
from runner.environment.settings import TrialSettings
from runner.sandbox.archive import Member, packed
from runner.sandbox.backends import open_backend
from runner.trial.run import run_trial
from runner.trial.spec import TrialSpec
from tests.support.bundles import write_task

ROUNDS, BATCH = 5, 5


def _ours(task: Task, mode: str, scratch: str, trials: int = BATCH) -> str:
    """Returns the image that the trials ran on."""
    spec = TrialSpec(task, AgentSpec(), TrialSettings(verifier_mode=mode))
    with Host(open_backend("docker")) as host:
        for _ in range(trials):
            result = run_trial(host, spec, Path(tempfile.mkdtemp(dir=scratch)))
            assert result.score == 1, result.error
    return result.image


def _bare(task: Task, mode: str, image: str) -> None:
    with closing(docker.from_env().api) as api:
        for _ in range(BATCH):
            _bare_trial(api, task, mode, image)


def _bare_trial(api: docker.APIClient, task: Task, mode: str, image: str) -> None:
    def start(image: str) -> str:
        # The quickest kind of start that the engine has.
        container = api.create_container(image, ["sleep", "infinity"], network_disabled=True)["Id"]
        api.start(container)
        return container

    def step(container: str, script: str, logs: str) -> bytes:
        with packed([Member(script, task.path / script), Member(logs)]) as files:
            api.put_archive(container, "/", files.read())
        command = api.exec_create(container, ["bash", f"/{script}"])
        api.exec_start(command)
        assert api.exec_inspect(command)["ExitCode"] == 0
        return b"".join(api.get_archive(container, logs)[0])

    container, snapshot = start(image), None
    step(container, "solution/solve.sh", "/logs/agent")
    # Tampering is found in the list of changed files.
    api.diff(container)
    if mode == "snapshot":
        snapshot = api.commit(container)["Id"]
        api.remove_container(container, force=True)
        container = start(snapshot)
    assert b"\x001\n" in step(container, "tests/test.sh", "/logs/verifier")
    api.remove_container(container, force=True)
    if snapshot:
        api.remove_image(snapshot, noprune=True)


def measure() -> list[Figure]:
    figures = []
    with tempfile.TemporaryDirectory() as scratch:
        task = load_task(write_task(Path(scratch, "task")))
        try:
            image = _ours(task, "shared", scratch, trials=1)
        except MachineError as error:
            return [Figure("Trivial Docker trial over bare SDK calls", [], "x", note=str(error))]
        for mode in ("snapshot", "shared"):
            ours, bare = [], []
            for _ in range(ROUNDS):
                ours.append(seconds(partial(_ours, task, mode, scratch)) / BATCH)
                bare.append(seconds(partial(_bare, task, mode, image)) / BATCH)
            ratios = [one / other for one, other in zip(ours, bare, strict=True)]
            figures += [
                Figure(f"Trivial Docker trial, {mode} mode", ours, "s"),
                Figure(f"Its bare SDK calls, {mode} mode", bare, "s"),
                Figure(f"Trivial Docker trial over bare SDK calls, {mode} mode", ratios, "x", at_most=1.3),
            ]
    return figures
