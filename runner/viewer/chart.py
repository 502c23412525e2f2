"""Where things go in the chart of score against cost."""

import math
from dataclasses import dataclass

from runner.report.model import Report

LEFT, RIGHT, TOP, BOTTOM = 44, 540, 14, 226


@dataclass(frozen=True)
class ChartPoint:
    # The agent's place in the report, which picks its colour.
    index: int
    x: float
    y: float
    y_low: float
    y_high: float


@dataclass(frozen=True)
class Chart:
    points: list[ChartPoint]
    # Each is a position and its label.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    logarithmic: bool


def score_range(report: Report) -> tuple[float, float]:
    """0 to 1, widened for scores that lie outside it."""
    scores = [row.score for row in report.agents if row.score]
    ends = [end for score in scores for end in (score.mean, score.low, score.high) if end is not None]
    return min([0, *ends]), max([1, *ends])


def cost_chart(report: Report) -> Chart | None:
    """The chart's points and ticks. None unless some agent has both a score and a known cost."""
    priced = [
        (index, row.score, row.cost_per_trial_usd)
        for index, row in enumerate(report.agents)
        if row.score and row.cost_per_trial_usd is not None
    ]
    costs = [cost for _, _, cost in priced]
    if not costs or not 0 < max(costs) < math.inf:
        return None
    logarithmic = min(costs) > 0 and max(costs) / min(costs) > 20
    ticks = _powers(min(costs), max(costs)) if logarithmic else _steps(max(costs))
    low, high = score_range(report)

    def x(cost: float) -> float:
        part = math.log(cost / ticks[0], ticks[-1] / ticks[0]) if logarithmic else cost / ticks[-1]
        return round(LEFT + part * (RIGHT - LEFT), 1)

    def y(score: float) -> float:
        return round(BOTTOM - (score - low) / (high - low) * (BOTTOM - TOP), 1)

    points = []
    for index, score, cost in priced:
        ends = (y(score.mean if end is None else end) for end in (score.low, score.high))
        points.append(ChartPoint(index, x(cost), y(score.mean), *ends))
    levels = [low + (high - low) * quarter / 4 for quarter in range(5)]
    x_ticks = [(x(cost), f"${cost:g}") for cost in ticks]
    return Chart(points, x_ticks, [(y(level), f"{level:.3g}") for level in levels], logarithmic)


def _powers(least: float, most: float) -> list[float]:
    return [10.0**power for power in range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)]


def _steps(most: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(most))
    step = next(power * factor for factor in (0.2, 0.5, 1, 2, 5) if power * factor * 5 > most)
    return [step * number for number in range(math.floor(most / step) + 2)]
