"""From rewards to a score."""

import math
from collections.abc import Mapping, Sequence

from runner.bundle.record import Metric
from runner.bundle.task import Step
from runner.common.limits import TOLERANCE
from runner.records.trial import MetricResult, StepResult, TrialResult


def reaches(value: float | None, threshold: float) -> bool:
    return value is not None and value >= threshold - TOLERANCE


def step_reward(rewards: Mapping[str, float], metrics: Sequence[Metric]) -> float | None:
    """The key `reward`; else the step's metrics, weighted and gated; else the only key."""
    if "reward" in rewards:
        return rewards["reward"]
    if metrics:
        weights = [metric.weight for metric in metrics]
        if not any(weights):
            weights = [1] * len(metrics)
        weighted = math.fsum(
            weight * rewards[metric.name] for weight, metric in zip(weights, metrics, strict=True)
        )
        return _capped(weighted / math.fsum(weights), [_counted(metric, rewards) for metric in metrics])
    return next(iter(rewards.values())) if len(rewards) == 1 else None


def credit(rewards: Mapping[str, float], metrics: Sequence[Metric], reward_key: str | None) -> float:
    """What a step's rewards are worth towards the score, as one number. Keys with no score count alike."""
    if metrics:
        return step_reward({metric.name: rewards[metric.name] for metric in metrics}, metrics) or 0
    return rewards.get(reward_key or "reward", _mean(list(rewards.values())))


def tests_credit(rewards: Mapping[str, float], step: Step, reward_key: str | None) -> float:
    """The `credit` for the tests' part of a step, which is 1 if it has none.

    Beside a judge, any metric that has a weight or a gate can move the score, so all of those count alike.
    """
    if not step.criteria:
        return credit(rewards, step.metrics, reward_key)
    counting = [one for one in step.metrics if one.weight or one.gate] or step.metrics
    return _mean([rewards.get(metric.name, 0.0) for metric in counting] or [1.0])


def zero_rewards(metrics: Sequence[Metric]) -> dict[str, float]:
    """The rewards of a step whose agent left nothing that could be graded."""
    return {"reward": 0.0, **{metric.name: 0.0 for metric in metrics}}


def score_trial(result: TrialResult, metrics: Sequence[Metric], reward_key: str | None) -> None:
    """Fill in the score and the metrics from the steps' rewards."""
    if metrics:
        result.scoring = counted_metrics(metrics, result.steps)
        result.metrics = {metric.name: metric.value for metric in result.scoring}
        result.score = weighted_score(result.scoring)
    else:
        result.metrics = plain_metrics(result.steps, result.strategy)
        result.score = plain_score(result.steps, result.strategy, reward_key)
    result.score_as_graded = result.score
    if any(step.rewards_as_graded is not None for step in result.steps):
        first = result.model_copy(update={"steps": [_as_graded(step) for step in result.steps]})
        score_trial(first, metrics, reward_key)
        gave_nothing = any(step.rewards_as_graded == {} for step in result.steps)
        result.score_as_graded = None if gave_nothing else first.score


def _as_graded(step: StepResult) -> StepResult:
    if step.rewards_as_graded is None:
        return step
    rewards = step.rewards_as_graded
    return step.model_copy(
        update={"rewards": rewards, "reward": step_reward(rewards, ()), "rewards_as_graded": None}
    )


def missed_threshold(step: StepResult, min_reward: float | Mapping[str, float] | None) -> str | None:
    """Why the trial stops after this step, if it does."""
    if min_reward is None:
        return None
    values = {**step.rewards, "reward": step.reward}
    for key, least in (min_reward if isinstance(min_reward, Mapping) else {"reward": min_reward}).items():
        if not reaches(value := values.get(key), least):
            found = f"there is no {key}" if value is None else f"{key} is {value:g}"
            return f"min_reward asks for {least:g} and {found}, so later steps are skipped."
    return None


def counted_metrics(metrics: Sequence[Metric], steps: Sequence[StepResult]) -> list[MetricResult]:
    """Each of the record's metrics, read from its own step."""
    rewards: dict[str | None, Mapping[str, float]] = {step.name: step.rewards for step in steps}
    return [_counted(metric, rewards[metric.step]) for metric in metrics]


def weighted_score(counted: Sequence[MetricResult]) -> float:
    return _capped(math.fsum(metric.weight * metric.value for metric in counted), counted)


def plain_score(steps: Sequence[StepResult], strategy: str, reward_key: str | None) -> float | None:
    """The score of a task with no metrics in its record. A planned step that never ran counts 0."""
    rewards = [_picked(step, reward_key) for step in _counting(steps, strategy)]
    known = [reward for reward in rewards if reward is not None]
    return _mean(known) if len(known) == len(rewards) else None


def plain_metrics(steps: Sequence[StepResult], strategy: str) -> dict[str, float]:
    counting = _counting(steps, strategy)
    keys = dict.fromkeys(key for step in counting for key in step.rewards if key != "reward")
    return {key: _mean([step.rewards.get(key, 0.0) for step in counting]) for key in keys}


def _counting(steps: Sequence[StepResult], strategy: str) -> Sequence[StepResult]:
    return steps[-1:] if strategy == "final" else steps


def _counted(metric: Metric, rewards: Mapping[str, float]) -> MetricResult:
    value = rewards.get(metric.name, 0.0)
    counted = MetricResult(name=metric.name, step=metric.step or "", weight=metric.weight, value=value)
    if metric.gate:
        counted.cap, counted.gate_passed = metric.gate.cap, reaches(value, metric.gate.threshold)
    return counted


def _capped(score: float, counted: Sequence[MetricResult]) -> float:
    caps = [metric.cap for metric in counted if metric.cap is not None and not metric.gate_passed]
    # Rounded so that 0.3 + 0.35 is 0.65, as the author meant.
    return float(min([round(score, 12), *caps]))


def _picked(step: StepResult, key: str | None) -> float | None:
    if step.status != "graded" or step.stop == "wrecked":
        return 0.0
    return step.rewards.get(key) if key else step.reward


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)
