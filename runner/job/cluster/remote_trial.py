"""One trial on a node, as the driver sees it."""

from pathlib import Path

from runner.common.errors import MachineError
from runner.job.cluster.remote_worker import RemoteWorker
from runner.job.cluster.transfer import IncomingTar
from runner.job.cluster.worker import StopJob
from runner.records.trial import Fault, StepResult, TrialResult, Usage, now, total_usage
from runner.sandbox.protocol import Progress
from runner.trial.episode import Hooks
from runner.trial.spec import TrialSpec

# The job writes these itself, once all else is there.
DRIVERS_FILES = ("result.json", "config.json", "reward.json", "exception.txt")
# A node knows the task and the agent only by its own copies.
DRIVERS_FIELDS = ("identity", "job_id", "task", "task_path", "agent", "agent_name")


class RemoteTrial:
    def __init__(self, spec: TrialSpec, folder: Path, hooks: Hooks, progress: Progress) -> None:
        self._folder, self._hooks, self._progress = folder, hooks, progress
        # The result so far, which is all that is left if the node is lost.
        self._partial = spec.blank_result("cancelled")
        self._step = 0

    def follow(self, worker: RemoteWorker, name: str) -> TrialResult:
        """Pass on the trial's events, and save its folder. Raises MachineError if the node fails."""
        hooks, files = self._hooks, IncomingTar(self._folder)
        self._partial.started_at = now()
        try:
            while True:
                event, said = worker.ask("poll", name, hooks.cancel.requested)
                for line in said:
                    self._progress(f"{worker.node.name}: {line}")
                match event:
                    case Usage():
                        self._spent(event)
                    case StepResult():
                        self._partial.steps[self._step] = event
                        self._step = min(self._step + 1, len(self._partial.steps) - 1)
                        hooks.on_step(event)
                    case StopJob():
                        hooks.cancel.request(event.reason)
                    case bytes():
                        files.add(event)
                    case TrialResult():
                        files.extract(links=False, reserved=DRIVERS_FILES)
                        return event.model_copy(
                            update={key: getattr(self._partial, key) for key in DRIVERS_FIELDS}
                        )
                    case MachineError():
                        raise event
        finally:
            files.close()
            worker.tell("forget", name)
            with (self._folder / "trial.log").open("a", encoding="utf-8") as log:
                log.write(f"{now():%H:%M:%S} This ran on the Ray node {worker.node.name}.\n")

    def _spent(self, usage: Usage) -> None:
        step = self._partial.steps[self._step]
        step.usage = total_usage((step.usage, usage))
        self._hooks.on_spend(usage)

    def without_result(self, error: Exception | None) -> TrialResult:
        """An error that is worth another try, or with no `error` a cancelled trial."""
        result = self._partial
        result.finished_at = now()
        if error:
            phase = "agent" if result.started_at else "setup"
            result.status = "error"
            result.error = Fault(phase=phase, cause=str(error), kind=type(error).__name__, retryable=True)
        return result
