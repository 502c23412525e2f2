"""Means and their 95% intervals. `docs/reference/reports.md` gives the method and its simulated coverage."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import numpy.typing as npt
from scipy import special

from runner.common.limits import TOLERANCE

TAIL = 0.025
# A gap that this many tasks would not settle is taken for none.
MOST_NEEDED = 10_000_000
# With fewer pairs of scores from 0 to 1, the interval holds 0 even if every one fell from 1 to 0.
FEWEST_FOR_A_VERDICT = 6

Values = npt.NDArray[np.float64]
Unit = Literal["task", "seed", "trial"]
Verdict = Literal["better", "worse", "unclear"]
# A task, one of its seeds, and a value from a trial of those.
Observation = tuple[str, int | None, float]


@dataclass(frozen=True)
class Estimate:
    mean: float
    # Both are None where the data cannot bound the mean.
    low: float | None
    high: float | None
    # The denominator: tasks, or with a single task its seeds, or with a single seed its trials.
    n: int
    unit: Unit


@dataclass(frozen=True)
class Sample:
    """One figure at each level of averaging. Attempts average into seeds, and seeds into tasks."""

    by_task: dict[str, float]
    by_seed: dict[tuple[str, int | None], float]
    trials: Values

    @property
    def bounded(self) -> bool:
        return bool(self.trials.min() >= -TOLERANCE and self.trials.max() <= 1 + TOLERANCE)


def sample(observations: list[Observation]) -> Sample:
    attempts: dict[tuple[str, int | None], list[float]] = defaultdict(list)
    for task, seed, value in observations:
        attempts[task, seed].append(value)
    by_seed = {key: _mean(values) for key, values in attempts.items()}
    seeds: dict[str, list[float]] = defaultdict(list)
    for (task, _), mean in by_seed.items():
        seeds[task].append(mean)
    by_task = {task: _mean(means) for task, means in seeds.items()}
    return Sample(by_task, by_seed, np.array([value for _, _, value in observations], dtype=float))


def _mean(values: list[float]) -> float:
    """The sum is exact, so the order of the values makes no difference."""
    try:
        return math.fsum(values) / len(values)
    except OverflowError:
        return sum(value / len(values) for value in values)


def estimate(sample: Sample) -> Estimate | None:
    """None for an empty sample."""
    if not sample.by_task:
        return None
    bounds = (0.0, 1.0) if sample.bounded else None
    if len(sample.by_task) > 1:
        return _estimate(sample.by_task.values(), "task", bounds)
    if len(sample.by_seed) > 1:
        return _estimate(sample.by_seed.values(), "seed", bounds)
    return _estimate(sample.trials, "trial", bounds)


@dataclass(frozen=True)
class Difference(Estimate):
    wins: int
    ties: int
    losses: int
    # The chance of so uneven a count, were a win as likely as a loss.
    sign_test_p: float


def paired_difference(agent: Sample, baseline: Sample) -> Difference | None:
    """Agent minus baseline on the tasks that both have. With one such task, on the seeds that both have."""
    unit, gaps = _gaps(agent, baseline)
    if not gaps:
        return None
    found = _estimate(gaps, unit, (-1.0, 1.0) if agent.bounded and baseline.bounded else None)
    wins, losses = sum(gap > TOLERANCE for gap in gaps), sum(gap < -TOLERANCE for gap in gaps)
    chance = min(1.0, 2 * float(special.bdtr(min(wins, losses), wins + losses, 0.5)))
    ties = len(gaps) - wins - losses
    return Difference(**vars(found), wins=wins, ties=ties, losses=losses, sign_test_p=chance)


def _gaps(agent: Sample, baseline: Sample) -> tuple[Unit, list[float]]:
    gaps = [mean - baseline.by_task[task] for task, mean in agent.by_task.items() if task in baseline.by_task]
    if len(gaps) != 1:
        return "task", gaps
    seeds = [mean - baseline.by_seed[key] for key, mean in agent.by_seed.items() if key in baseline.by_seed]
    return ("seed", seeds) if len(seeds) > 1 else ("task", gaps)


def verdict(gap: Difference | None) -> Verdict:
    if gap is None or gap.low is None or gap.high is None or gap.low <= 0 <= gap.high:
        return "unclear"
    return "better" if gap.low > 0 else "worse"


def more_needed(agent: Sample, baseline: Sample) -> int | None:
    """How many more pairs would take the interval clear of 0, if the gaps kept their mean and spread.

    It is rounded up to two digits. None if the verdict is clear already, or if no number would make it so.
    """
    gaps = np.array(_gaps(agent, baseline)[1])
    if not len(gaps) or (size := abs(float(gaps.mean()))) <= TOLERANCE:
        return None
    variance, bounded = float(gaps.var()), agent.bounded and baseline.bounded

    def settled(n: int) -> bool:
        if bounded:
            return _lower_bound((size + 1) / 2, variance / 4, n) > 0.5
        return n > 1 and TOLERANCE < _student_margin(variance, n) < size

    more = bisect.bisect_left(range(len(gaps), MOST_NEEDED), True, key=settled)
    if not more or len(gaps) + more >= MOST_NEEDED:
        return None
    step: int = 10 ** max(0, len(str(more)) - 2)
    return math.ceil(more / step) * step


def _estimate(means: Iterable[float], unit: Unit, bounds: tuple[float, float] | None) -> Estimate:
    values = np.fromiter(means, dtype=float)
    low, high = interval(values, bounds) or (None, None)
    return Estimate(_mean(values.tolist()), low, high, len(values), unit)


def interval(values: Values, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
    """A 95% interval for the mean of independent values that cannot lie outside `bounds`."""
    if len(values) < 2:
        return None
    if bounds is None:
        return _student_interval(values)
    floor, width = bounds[0], bounds[1] - bounds[0]
    scaled = np.clip((values - floor) / width, 0, 1)
    mean, variance, n = float(scaled.mean()), float(scaled.var()), len(scaled)
    low, high = _lower_bound(mean, variance, n), 1 - _lower_bound(1 - mean, variance, n)
    return floor + width * low, floor + width * high


def _lower_bound(mean: float, variance: float, n: int) -> float:
    """A low quantile of the mean of n values under random (Dirichlet) weights, after adding an unseen 0.

    The added value is what keeps the interval wide when a few tasks happen to agree. The quantile is that
    of the Beta distribution with the same mean and variance, so for 0s and 1s this is Clopper-Pearson.
    """
    share = n / (n + 1)
    mean, variance = share * mean, share * (variance + mean**2 / (n + 1)) / (n + 2)
    if mean < TOLERANCE:
        return 0.0
    size = mean * (1 - mean) / variance - 1
    return float(special.betaincinv(mean * size, (1 - mean) * size, TAIL))


def _student_interval(values: Values) -> tuple[float, float] | None:
    with np.errstate(all="ignore"):
        mean = float(values.mean())
        margin = _student_margin(float(values.var()), len(values))
    # With no bounds and no spread, nothing says how far off the mean may be.
    return (mean - margin, mean + margin) if TOLERANCE < margin < math.inf else None


def _student_margin(variance: float, n: int) -> float:
    return float(special.stdtrit(n - 1, 1 - TAIL)) * math.sqrt(variance / (n - 1))


def pass_at_k(attempts: int, passes: int, k: int) -> float:
    """The chance that k of the attempts, drawn without replacement, include one that passed."""
    return 1 - math.comb(attempts - passes, k) / math.comb(attempts, k)
