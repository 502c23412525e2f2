"""Checks on `task.toml`."""

from collections.abc import Iterator

from runner.authoring.review.findings import Finding
from runner.authoring.review.subject import Subject
from runner.bundle.config import VerifierConfig
from runner.common.strict import KeyPath

_SETTINGS = (
    "network_mode",
    "allow_internet",
    "allowed_hosts",
    "environment_mode",
    "multi_step_reward_strategy",
)


def _has_timeout(verifier: VerifierConfig) -> bool:
    return "timeout_sec" in verifier.model_fields_set


def timeouts(subject: Subject) -> Iterator[Finding]:
    config = subject.task.config
    if any(step.agent.timeout is None for step in subject.task.steps):
        message = "the agent has no timeout, so one that hangs holds its trial for ever."
        yield subject.in_config("no-timeout", ("agent",), message, "Set timeout_sec under [agent].")
    silent = [index for index, step in enumerate(config.steps) if not _has_timeout(step.verifier)]
    if not _has_timeout(config.verifier):
        if silent or not config.steps:
            table = "[steps.verifier] in each step" if silent else "[verifier]"
            message = "the verifier has no timeout of its own, and gets 600 seconds."
            yield subject.in_config("no-timeout", ("verifier",), message, f"Set timeout_sec under {table}.")
    elif config.verifier.timeout_sec != VerifierConfig().timeout_sec:
        for index in silent:
            name, seconds = config.steps[index].name, config.verifier.timeout_sec
            message = (
                f"the verifier of the step {name} gets 600 seconds, not the {seconds:g} under [verifier]."
            )
            fix = "Repeat timeout_sec under this step's [steps.verifier]."
            yield subject.in_config("step-timeout", ("steps", index), message, fix)


def resources(subject: Subject) -> Iterator[Finding]:
    environment = subject.task.environment
    if absent := " and ".join(key for key in ("cpus", "memory_mb") if getattr(environment, key) is None):
        message = f"{absent} should be set, or a score can depend on the machine."
        yield subject.in_config("no-resources", ("environment",), message, "Add that under [environment].")


def misplaced(subject: Subject) -> Iterator[Finding]:
    for key in _SETTINGS:
        if key in subject.task.config.metadata:
            message = f"{key} has no effect under [metadata]."
            yield subject.in_config(
                "setting-in-metadata", ("metadata", key), message, "Move it to its table."
            )


def isolation(subject: Subject) -> Iterator[Finding]:
    task = subject.task
    if task.generator and any(step.verifier.mode == "shared" for step in task.steps):
        message = "the verifier shares the agent's container, which is refused for a bundle with seed/."
        fix = 'Set environment_mode = "separate" under [verifier].'
        yield subject.in_config("seed-in-shared-mode", ("verifier", "environment_mode"), message, fix)
    verifiers: dict[KeyPath, VerifierConfig] = {("verifier",): task.config.verifier}
    verifiers |= {("steps", index, "verifier"): step.verifier for index, step in enumerate(task.config.steps)}
    for key, verifier in verifiers.items():
        own = verifier.environment
        if not own or task.environment.network.mode == "public":
            continue
        chosen = own.network_mode or verifier.network_mode or task.config.verifier.network_mode
        if not chosen and own.allow_internet is None:
            message = "the task's network is restricted, but a verifier's own environment defaults to public."
            yield subject.in_config(
                "verifier-online", (*key, "environment"), message, "Set network_mode there."
            )


CHECKS = (timeouts, resources, misplaced, isolation)
