"""Means for `--min-mean` and a run's summary, which need neither the trials nor NumPy."""

import math
from collections.abc import Iterable

from runner.grading.scoring import reaches
from runner.records.plan import Slot


def gate_means(scores: Iterable[tuple[Slot, float | None]]) -> dict[str, float]:
    """Each agent's mean as a report takes it: attempts into seeds, seeds into tasks, then tasks.

    A trial with no score counts 0, so that no fault can pass a gate.
    """
    from statistics import fmean  # Every run loads this module, and few have a --min-mean.

    agents: dict[str, dict[str, dict[int | None, list[float]]]] = {}
    for slot, score in scores:
        seeds = agents.setdefault(slot.agent, {}).setdefault(slot.task, {})
        seeds.setdefault(slot.seed, []).append(score or 0)
    return {
        agent: fmean(fmean(map(fmean, seeds.values())) for seeds in tasks.values())
        for agent, tasks in agents.items()
    }


def shortfalls(means: dict[str, float], least: float) -> list[str]:
    """A sentence for each agent whose mean is under `least`."""
    return [
        f"{agent} has a mean of {math.floor(mean * 1e4 + 1e-6) / 1e4:g}, under --min-mean {least:g}. "
        "Errors and unfinished trials count as 0."
        for agent, mean in means.items()
        if not reaches(mean, least)
    ]
