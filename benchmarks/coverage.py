"""How often the 95% intervals hold the true mean, on simulated task sets. The figures are seeded."""

import numpy as np
from scipy import special

from benchmarks.figures import Figure
from runner.report.statistics import interval

SIZES = (2, 5, 10, 30, 100)

# Each gives the means of n tasks drawn at random, and comes with the true mean and the bounds.
WORLDS = {
    "Pass or fail, 50%": (lambda r, n: r.binomial(1, 0.5, n), 0.5, (0, 1)),
    "Pass or fail, 5%": (lambda r, n: r.binomial(1, 0.05, n), 0.05, (0, 1)),
    "5 attempts; tasks are easy or hard": (lambda r, n: r.binomial(5, r.beta(0.3, 0.7, n)) / 5, 0.3, (0, 1)),
    "Partial credit": (lambda r, n: r.beta(4, 2, n), 4 / 6, (0, 1)),
    "Near 0.9; a gate zeroes 10%": (lambda r, n: r.beta(45, 5, n) * r.binomial(1, 0.9, n), 0.81, (0, 1)),
    "Paired, no real difference": (
        lambda r, n: np.subtract(*r.binomial(3, r.random(n), (2, n))) / 3,
        0,
        (-1, 1),
    ),
    "Paired, 15% wins and 5% losses": (
        lambda r, n: r.choice([1, 0, -1], n, p=[0.15, 0.8, 0.05]),
        0.1,
        (-1, 1),
    ),
    "Unbounded, normal": (lambda r, n: r.normal(7, 3, n), 7, None),
    "Unbounded, exponential": (lambda r, n: r.exponential(7, n), 7, None),
}


def simulate(world: str, tasks: int, rounds: int) -> dict[str, float]:
    """The coverage and mean width of our interval, and of the textbook t interval."""
    draw, truth, bounds = WORLDS[world]
    chance = np.random.default_rng(tasks)
    sets = np.array([draw(chance, tasks) for _ in range(rounds)], dtype=float)
    low, high = np.array([interval(values, bounds) or (-np.inf, np.inf) for values in sets]).T
    margin = special.stdtrit(tasks - 1, 0.975) * sets.std(axis=1, ddof=1) / np.sqrt(tasks)
    return {
        "coverage": np.mean((low <= truth) & (truth <= high)),
        "width": np.mean(high - low),
        "t coverage": np.mean(abs(sets.mean(axis=1) - truth) <= margin + 1e-12),
        "t width": np.mean(2 * margin),
    }


def measure() -> list[Figure]:
    figures = []
    for world, (_, _, bounds) in WORLDS.items():
        for tasks in SIZES:
            found = simulate(world, tasks, 10_000)
            note = "width {width:.2f}; t covers {t coverage:.1%} at width {t width:.2f}".format_map(found)
            target = 95 if bounds else None
            figures.append(
                Figure(f"{world}, {tasks} tasks", [100 * found["coverage"]], "%", at_least=target, note=note)
            )
    return figures
