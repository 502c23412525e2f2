"""Checks on the record against the rest of the bundle."""

from collections.abc import Iterator, Mapping

from runner.authoring.review.findings import Finding
from runner.authoring.review.grading import graders
from runner.authoring.review.subject import Subject
from runner.common.limits import TOLERANCE
from runner.common.strict import KeyPath

# A third cannot be written exactly.
ROUNDING = 1e-3


def traps(subject: Subject) -> Iterator[Finding]:
    task = subject.task
    listed = [trap.name for trap in task.record.traps]
    for index, name in enumerate(listed):
        if name not in task.traps:
            message = f"the trap {name} has no solution, so nothing shows that it costs credit."
            fix = f"Add traps/{name}/solve.sh: a solution that is right but for this trap."
            yield subject.in_record("trap-without-solution", ("traps", index), message, fix)
    for name, folder in task.traps.items():
        if name not in listed:
            message = f"the record does not list the trap {name}, so validation never runs it."
            fix = "Add it under traps in record.yaml."
            yield subject.finding("unlisted-trap", folder / "solve.sh", 1, message, fix)


def mean(subject: Subject) -> Iterator[Finding]:
    """Find steps whose metrics weigh more than Harbor would give them.

    Harbor knows no weights, and gives each step a fixed share, which must hold that step's metrics.

    A gate that must be 1 is a constant in every trial that passes it, so any step can carry its weight.
    """
    task, strategy = subject.task, subject.task.config.strategy
    if task.record.judge or abs(sum(metric.weight for metric in task.record.metrics) - 1) > TOLERANCE:
        return
    for step in task.steps:
        share = 1 / len(task.steps) if strategy == "mean" else float(step is task.steps[-1])
        weight = sum(each.weight for each in step.metrics if not (each.gate and each.gate.threshold == 1))
        if weight > share + ROUNDING:
            message = (
                f"the metrics of the step {step.name} weigh {weight:g}, gates aside, but the strategy "
                f"{strategy} gives it {share:g}. The weights win here, so Harbor would score it differently."
            )
            fix = "Move weight to other steps, or change multi_step_reward_strategy."
            yield subject.in_record("mean-mismatch", ("metrics",), message, fix)


def gates(subject: Subject) -> Iterator[Finding]:
    record = subject.task.record
    keys: list[KeyPath] = [("metrics", index) for index in range(len(record.metrics))]
    keys += [("judge", "criteria", index) for index in range(len(record.criteria))]
    for key, metric in zip(keys, record.all_metrics, strict=True):
        if not (gate := metric.gate):
            continue
        best_under_threshold = 1 - metric.weight * (1 - gate.threshold)
        if gate.threshold == 0 or gate.cap >= best_under_threshold - TOLERANCE:
            message = f"the gate on {metric.name} can never lower a score."
            fix = "Raise its threshold, lower its cap, or remove it."
            yield subject.in_record("idle-gate", (*key, "gate"), message, fix)


def metrics(subject: Subject) -> Iterator[Finding]:
    for step in subject.task.steps:
        if not step.metrics or not (sources := graders(subject, step)):
            continue
        for metric in step.metrics:
            if not any(metric.name in source.code for source in sources):
                key = ("metrics", subject.task.record.metrics.index(metric))
                message = f"the tests never mention {metric.name}, and a missing metric is a verifier error."
                yield subject.in_record("metric-not-reported", key, message, "Write it to reward.json.")


def thresholds(subject: Subject) -> Iterator[Finding]:
    """Find a `min_reward` that cannot be reached.

    The record's metrics lie from 0 to 1. Other rewards may be any number.
    """
    for index, step in enumerate(subject.task.steps):
        bounded = {"reward", *(metric.name for metric in step.all_metrics)} if step.all_metrics else set()
        least = step.min_reward if isinstance(step.min_reward, Mapping) else {"reward": step.min_reward or 0}
        for key, value in least.items():
            if key in bounded and value > 1 + TOLERANCE:
                message = f"the step {step.name} needs {key} to reach {value:g}, and it is at most 1."
                where = ("steps", index, "min_reward")
                yield subject.in_config("unreachable-min-reward", where, message, "Lower min_reward.")


CHECKS = (traps, mean, gates, metrics, thresholds)
