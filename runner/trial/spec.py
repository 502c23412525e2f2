"""One trial to run, and what makes it the same as another."""

import hashlib
import json
from dataclasses import dataclass

from runner.agents.spec import AgentSpec
from runner.bundle.task import Task
from runner.environment.settings import TrialSettings
from runner.records.plan import NO_PART_OF_A_RESULT
from runner.records.trial import Status, StepResult, TrialResult


@dataclass(frozen=True)
class TrialSpec:
    task: Task
    agent: AgentSpec
    settings: TrialSettings
    seed: int | None = None
    attempt: int = 1
    # The names under which a job lists them, where it needs others than their own to tell two apart.
    task_label: str = ""
    agent_label: str = ""
    # See `Agent.fingerprint`.
    agent_fingerprint: str = ""
    job_id: str | None = None

    @property
    def identity(self) -> str:
        """A hash of all that can change the result, and of nothing that only says where things are."""
        unused = NO_PART_OF_A_RESULT | (set() if self.task.record.judge else {"judge_model"})
        parts = [
            self.task.digest,
            self.task_label or self.task.name,
            self.agent_label or self.agent.label,
            self.agent_fingerprint,
            # Without the defaults, so that a setting added later leaves every identity as it was.
            self.agent.model_dump(mode="json", exclude=NO_PART_OF_A_RESULT, exclude_defaults=True),
            self.settings.model_dump(mode="json", exclude=unused, exclude_defaults=True),
            self.seed,
            self.attempt,
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]

    def blank_result(self, status: Status) -> TrialResult:
        return TrialResult(
            identity=self.identity,
            job_id=self.job_id,
            task=self.task_label or self.task.name,
            task_path=str(self.task.path),
            digest=self.task.digest,
            seed=self.seed,
            attempt=self.attempt,
            agent=self.agent_label or self.agent.label,
            agent_name=self.agent.name,
            model=self.agent.model,
            status=status,
            strategy=self.task.config.strategy,
            steps=[StepResult(name=step.name) for step in self.task.steps],
        )


def default_seed(task: Task) -> int | None:
    return task.record.seeds[0] if task.seeded else None
