"""Reading what a verifier left in /logs/verifier, once it has been copied to the host."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner.bundle.record import Metric
from runner.common.errors import InputError, TaskFailure
from runner.common.files import parse_json, read_json, read_text
from runner.common.limits import TOLERANCE
from runner.grading.scoring import step_reward

# The first wins over the second.
REWARD_FILES = ("reward.json", "reward.txt")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# Leaves room to add rewards up. NaN fails the comparison too.
LARGEST = 1e300
MOST_REASONS = 50
LONGEST_REASON = 500


@dataclass(frozen=True)
class Verdict:
    rewards: dict[str, float]
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # There is a reward.txt too, which does not say the same.
    disputed: bool = False


def read_verdict(
    folder: Path, metrics: Sequence[Metric], not_files: Collection[str] = (), ignoring: Collection[str] = ()
) -> Verdict:
    """`reward.json` wins over `reward.txt`, even when broken. `not_files` names links and the like."""
    names = [name for name in REWARD_FILES if name not in ignoring]
    present = [name for name in names if name in not_files or (folder / name).exists()]
    if not present:
        cause = "The verifier wrote neither reward.json nor reward.txt in /logs/verifier."
        raise TaskFailure("RewardFileNotFoundError", cause)
    rewards = _read_rewards(folder / present[0])
    _check_metrics(rewards, metrics)
    notes = _disagreement(folder, step_reward(rewards, metrics)) if len(present) == 2 else []
    try:
        return Verdict(rewards, _read_reasons(folder / "details.json"), notes, bool(notes))
    except InputError as error:
        return Verdict(rewards, [], [*notes, str(error)], bool(notes))


def _read_rewards(path: Path) -> dict[str, float]:
    if not path.is_file():
        raise _unreadable(f"{path.name} is not a regular file.")
    try:
        text = read_text(path).strip()
        if not text:
            raise TaskFailure("RewardFileEmptyError", f"The verifier's {path.name} is empty.")
        if path.suffix == ".txt":
            return {"reward": _finite(float(text) if NUMBER.fullmatch(text) else text, "reward.txt")}
        document = parse_json(text, path.name)
    except InputError as error:
        raise _unreadable(str(error)) from None
    if not isinstance(document, dict) or not document:
        raise _unreadable('reward.json must be an object with at least one number, such as {"reward": 1}.')
    return {key: _finite(value, f"{key!r} in reward.json") for key, value in document.items()}


def _finite(value: object, where: str) -> float:
    if isinstance(value, int | float) and abs(value) <= LARGEST:
        return float(value)
    raise _unreadable(f"{where} is {repr(value)[:60]}, and must be one finite number.")


def _check_metrics(rewards: dict[str, float], metrics: Sequence[Metric]) -> None:
    for metric in metrics:
        if metric.name not in rewards:
            raise _unreadable(f"record.yaml declares the metric {metric.name!r}, and reward.json lacks it.")
        value = rewards[metric.name]
        if not -TOLERANCE <= value <= 1 + TOLERANCE:
            raise _unreadable(f"the metric {metric.name!r} is {value:g}, and must be from 0 to 1.")
        rewards[metric.name] = min(1.0, max(0.0, value))


def _unreadable(cause: str) -> TaskFailure:
    return TaskFailure("VerifierOutputParseError", f"The verifier's reward cannot be used: {cause}")


def _disagreement(folder: Path, reward: float | None) -> list[str]:
    try:
        other = _read_rewards(folder / "reward.txt")["reward"]
    except TaskFailure:
        return ["reward.txt is unreadable. reward.json was used."]
    if reward is not None and abs(other - reward) <= TOLERANCE:
        return []
    return [f"reward.txt says {other:g}, which disagrees with reward.json. reward.json was used."]


def _read_reasons(path: Path) -> list[str]:
    """The list `reasons` where there is one. Any other document is shown a line for each key."""
    if not path.exists():
        return []
    details = read_json(path)
    if isinstance(details, dict):
        details = details.get("reasons", [f"{key}: {_as_text(value)}" for key, value in details.items()])
    entries = details if isinstance(details, list) else [details]
    return [_reason(entry)[:LONGEST_REASON] for entry in entries[:MOST_REASONS] if entry]


def _reason(entry: object) -> str:
    if isinstance(entry, dict) and "message" in entry:
        return ": ".join(_as_text(entry[key]) for key in ("metric", "reason", "message") if entry.get(key))
    return _as_text(entry)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
