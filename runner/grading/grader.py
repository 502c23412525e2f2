"""From work to a verdict. Where the tests give none, an experiment decides whose fault that is."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner.common.errors import TaskFailure
from runner.environment.fetch import CopyLimit, Fetched, fetch
from runner.grading.artifacts import ArtifactEntry, Collected
from runner.grading.rewards import Verdict
from runner.grading.scoring import reaches, step_reward
from runner.grading.verifier import Verifier
from runner.grading.work import Work
from runner.sandbox.protocol import SandboxWrecked

AGENT_BROKE_TESTS = "The tests work on a clean image, but not on what the agent left."
MAY_NEED_SHARED = (
    "The tests could not see: {unseen}. If they look there, the task needs --verifier-mode shared."
)


def grade(verifier: Verifier, work: Work, *, tampered: bool) -> Verdict:
    """Raises SandboxWrecked if the agent kept the tests from working, and TaskFailure if the task did."""
    folder = verifier.scope.folder_of(work.step) / "verifier"
    try:
        verdict = verifier.run(work, folder)
    except TaskFailure as failure:
        suspected = tampered or any(change.type == "special" for change in work.changes)
        # Tests that failed by chance, say on a download, would work on the clean image too.
        if (
            work.mode != "separate"
            and suspected
            and _work_on_clean_image(verifier, work)
            and not _give_a_reward(verifier, work, folder.with_name("verifier-again"))
        ):
            raise SandboxWrecked(f"{AGENT_BROKE_TESTS} {failure}") from None
        raise
    except SandboxWrecked as wreck:
        if work.mode == "separate":
            raise TaskFailure("SandboxWrecked", str(wreck)) from None
        if _work_on_clean_image(verifier, work):
            raise SandboxWrecked(f"{AGENT_BROKE_TESTS} {wreck}") from None
        raise TaskFailure("VerifierError", f"The verifier's container failed: {wreck}") from None
    if work.unseen and not reaches(step_reward(verdict.rewards, work.step.metrics), 1):
        verdict.notes.append(MAY_NEED_SHARED.format(unseen=", ".join(work.unseen)))
    return verdict


def _work_on_clean_image(verifier: Verifier, work: Work) -> bool:
    """Whether the tests give a reward on the clean image.

    The plain files of the working directory go along, so that tests which crash or hang on any real answer
    are still the task's fault.
    """
    scope, workdir = verifier.scope, verifier.workdir
    with tempfile.TemporaryDirectory() as folder:
        fetched = Fetched()
        with suppress(SandboxWrecked):
            if workdir != "/":
                offline = scope.start_offline(work.snapshot) if work.snapshot else work.sandbox
                assert offline
                fetched = fetch(offline, workdir, Path(folder, "work").joinpath, CopyLimit())
        outputs = Collected(
            Path(folder), [ArtifactEntry(workdir, "work")] if fetched.kind == "directory" else []
        )
        logs = scope.folder_of(work.step) / "verifier-on-clean-image"
        return _give_a_reward(verifier, replace(work, mode="separate", outputs=outputs), logs)


def _give_a_reward(verifier: Verifier, work: Work, logs: Path) -> bool:
    try:
        verifier.run(work, logs)
    except (TaskFailure, SandboxWrecked):
        return False
    return True
