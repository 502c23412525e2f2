"""How trials are run, whichever task and agent they have. It is plain data, saved with a job."""

import os
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from runner.bundle.task import Environment, VerifierMode
from runner.common.strict import Positive
from runner.sandbox.protocol import BackendOptions, Resources


class TrialSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    verifier_mode: VerifierMode | None = None
    reward_key: str | None = None
    # With "report", suspect changes and forged rewards are flagged, and still paid.
    tampering: Literal["undo", "report"] = "undo"
    # Globs of further paths that the agent must not change.
    protect: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    keep_work: bool = True
    install_cache: bool = True
    # For tasks whose record has a judge, as provider/model.
    judge_model: str | None = None
    judge_base_url: str | None = None
    # For `validate`: tests that give no reward are the task's fault, even if they give one for the oracle.
    blame_verifier: bool = False
    timeout_multiplier: Positive = 1
    # For a task that sets its agent no deadline.
    fallback_agent_timeout: Positive | None = None
    override_cpus: Positive | None = None
    override_memory_mb: Annotated[int, Field(gt=0)] | None = None
    override_storage_mb: Annotated[int, Field(gt=0)] | None = None
    replace_images: dict[str, str] = {}
    host_network: bool = False
    allow_privileged: bool = False
    # Those that the user agreed to pass on. Their values are read when needed, and never saved.
    host_variable_names: tuple[str, ...] = ()

    def host_variables(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.host_variable_names if name in os.environ}

    def backend_options(self) -> BackendOptions:
        return BackendOptions(self.replace_images, self.allow_privileged)

    def resources(self, environment: Environment) -> Resources:
        return Resources(
            cpus=self.override_cpus or environment.cpus,
            memory_mb=self.override_memory_mb or environment.memory_mb,
            storage_mb=self.override_storage_mb or environment.storage_mb,
            gpus=environment.gpus,
        )

    def scaled(self, seconds: float) -> float:
        return seconds * self.timeout_multiplier
