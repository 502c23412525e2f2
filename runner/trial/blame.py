"""Whose fault a failure is. An agent must not turn a zero into an error, nor get a zero for a broken task.

Each answer comes from an experiment: the part that failed is run again on the clean image.
"""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from runner.bundle.task import Step
from runner.common.errors import TaskFailure
from runner.sandbox.protocol import SandboxWrecked
from runner.trial.artifacts import Collected, Entry
from runner.trial.fetch import Budget, Fetched, fetch
from runner.trial.verifier import Verifier
from runner.trial.workspace import SetupWrecked, Workspace


def agent_broke_setup(workspace: Workspace, step: Step, wreck: SandboxWrecked, logs: Path) -> bool:
    """Whether an earlier step's agent is why the container was wrecked while `step` was being set up."""
    try:
        workspace.rehearse(step, logs)
    except SandboxWrecked:
        return False
    except TaskFailure:
        # The setup needs the agent's work, so the experiment says nothing.
        return not isinstance(wreck, SetupWrecked)
    return True


def agent_broke_tests(verifier: Verifier, step: Step, *, suspected: bool) -> bool:
    """Whether tests that have just failed on the agent's files work on the clean image.

    The plain files of its working directory go along, so that tests which crash or hang on any real
    answer are still the task's fault. With no pipe there, nothing is tried unless the agent is `suspected`.
    """
    workdir, logs = verifier.workdir, verifier.scope.folder_of(step) / "verifier-on-clean-image"
    with tempfile.TemporaryDirectory() as folder:
        fetched = Fetched()
        with suppress(SandboxWrecked):
            if verifier.sandbox and workdir != "/":
                fetched = fetch(verifier.sandbox, workdir, Path(folder, "work").joinpath, Budget())
        if not suspected and "a pipe" not in fetched.dropped.values():
            return False
        work = Collected(Path(folder), [Entry(workdir, "work")] if fetched.kind == "directory" else [])
        return not fails(lambda: verifier.separate(step, work, logs))


def fails(tests: Callable[[], object]) -> bool:
    try:
        tests()
    except (TaskFailure, SandboxWrecked):
        return True
    return False
