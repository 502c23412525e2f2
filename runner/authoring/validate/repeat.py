"""The shell commands that show a problem again."""

import glob
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.agents.spec import parse_agent
from runner.bundle.task import Task
from runner.environment.settings import TrialSettings
from runner.records.trial import TrialResult


@dataclass(frozen=True)
class RepeatCommands:
    task: Task
    backend: str
    settings: TrialSettings

    def check(self, name: str, seeds: Sequence[int | None]) -> str:
        listed = ",".join(str(seed) for seed in seeds if seed is not None)
        return self._command("validate", "--only", name, *(("--seeds", listed) if listed else ()))

    def trial(self, trial: TrialResult) -> str:
        # `runner run` would wait for ever on a script that only our own deadline ended.
        if any(
            done.stop == "timeout" and not step.agent.timeout
            for step, done in zip(self.task.steps, trial.steps, strict=True)
        ):
            check = {"oracle": "oracle", "trap": "traps"}.get(parse_agent(trial.agent_name)[0], "cheats")
            return self.check(check, [trial.seed])
        row = ("-i", glob.escape(self.task.name)) if self.task.row else ()
        seed = () if trial.seed is None else ("--seed", str(trial.seed))
        return self._command(
            "run", "-a", trial.agent_name, *row, *seed, *(("--tampering", "report") if trial.flags else ())
        )

    def _command(self, name: str, *arguments: str) -> str:
        path = str(self.task.path).removeprefix(os.getcwd() + os.sep)
        path = f"./{path}" if path.startswith("-") else path
        return shlex.join(["runner", name, path, *arguments, *self._flags()])

    def _flags(self) -> Iterator[str]:
        settings = self.settings
        yield from ("-e", self.backend)
        for old, new in settings.replace_images.items():
            yield from ("--replace-image", f"{old}={new}")
        valued = {
            "--verifier-mode": settings.verifier_mode,
            "--reward-key": settings.reward_key,
            "--judge-model": bool(self.task.record.judge) and settings.judge_model,
            "--judge-base-url": bool(self.task.record.judge) and settings.judge_base_url,
            "--timeout-multiplier": settings.timeout_multiplier != 1 and repr(settings.timeout_multiplier),
        }
        yield from (word for flag, value in valued.items() if value for word in (flag, str(value)))
        switches = {
            "--host-network": settings.host_network,
            "--allow-privileged": settings.allow_privileged,
            "-y": settings.host_variable_names,
        }
        yield from (flag for flag, on in switches.items() if on)
