"""Running means for `--min-mean` and a run's summary, which need neither the trials nor NumPy."""

import math
from collections import defaultdict
from collections.abc import Iterable

from runner.grading.scoring import reaches
from runner.records.plan import Slot


class Means:
    """Each agent's mean as a report takes it: attempts into seeds, seeds into tasks, then tasks."""

    def __init__(self) -> None:
        self._scores: dict[str, dict[str, dict[int | None, list[float]]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(list))
        )

    def add(self, slot: Slot, score: float) -> None:
        self._scores[slot.agent][slot.task][slot.seed].append(score)

    def by_agent(self) -> dict[str, float]:
        from statistics import fmean  # Every run loads this module, and few have a --min-mean.

        return {
            agent: fmean(fmean(map(fmean, seeds.values())) for seeds in tasks.values())
            for agent, tasks in self._scores.items()
        }


def gate_means(scores: Iterable[tuple[Slot, float | None]]) -> dict[str, float]:
    """The means that `--min-mean` tests. A trial with no score counts 0, so that no fault can pass a gate."""
    means = Means()
    for slot, score in scores:
        means.add(slot, score or 0.0)
    return means.by_agent()


def shortfalls(means: dict[str, float], least: float) -> list[str]:
    """A sentence for each agent whose mean is under `least`."""
    return [
        f"{agent} has a mean of {math.floor(mean * 1e4 + 1e-6) / 1e4:g}, under --min-mean {least:g}. "
        "Errors and unfinished trials count as 0."
        for agent, mean in means.items()
        if not reaches(mean, least)
    ]
