from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.coverage import WORLDS, simulate
from runner.report import statistics
from runner.report.statistics import estimate, interval, paired_difference, pass_at_k


def sample(*rows):
    return statistics.sample(list(rows))


@pytest.mark.parametrize(
    ("passes", "tasks", "expected"),
    [(5, 10, (0.1871, 0.8129)), (0, 10, (0, 0.3085)), (19, 20, (0.7513, 0.9987))],
)
def test_zeros_and_ones_give_the_clopper_pearson_interval(passes, tasks, expected):
    values = np.array([1.0] * passes + [0.0] * (tasks - passes))
    assert interval(values, (0, 1)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("world", [name for name, (_, _, bounds) in WORLDS.items() if bounds])
@pytest.mark.parametrize("tasks", [3, 30])
def test_the_interval_covers_the_true_mean(world, tasks):
    assert simulate(world, tasks, 2000)["coverage"] >= 0.94


@given(st.lists(st.floats(0, 1), min_size=2, max_size=40))
def test_an_interval_holds_its_mean_and_never_has_no_width(values):
    low, high = interval(np.array(values), (0, 1))
    assert 0 <= low <= np.mean(values) <= high <= 1
    assert high - low > 0.01


def test_attempts_average_into_seeds_and_seeds_into_tasks():
    found = estimate(sample(*[("a", 0, 1.0)] * 9, ("a", 1, 0.0), ("b", 0, 0.0)))
    assert (found.mean, found.n, found.unit) == (0.25, 2, "task")


def test_more_attempts_at_the_same_tasks_do_not_narrow_the_interval():
    rows = [("a", 0, 1.0), ("b", 0, 0.0), ("c", 0, 1.0)]
    assert estimate(sample(*rows * 50)) == estimate(sample(*rows))


def test_one_task_falls_back_to_seeds_then_trials_and_says_so():
    seeds = estimate(sample(*[("a", seed, 1.0) for seed in range(5)] * 2))
    assert (seeds.n, seeds.unit, seeds.low) == (5, "seed", pytest.approx(0.025**0.2))
    assert estimate(sample(("a", 0, 1.0), ("a", 0, 0.0))).unit == "trial"
    lone = estimate(sample(("a", 0, 1.0)))
    assert (lone.mean, lone.low, lone.high) == (1, None, None)


def test_scores_outside_0_to_1_get_a_t_interval_or_none():
    found = estimate(sample(("a", 0, 2.0), ("b", 0, 4.0), ("c", 0, 6.0)))
    assert (found.low, found.high) == pytest.approx((4 - 4.9683, 4 + 4.9683), abs=1e-3)
    assert estimate(sample(("a", 0, 7.0), ("b", 0, 7.0))).low is None
    assert estimate(sample(("a", 0, 1e308), ("b", 0, 1.7e308))).mean == 1.35e308
    assert estimate(sample(("a", 0, 1e308), ("a", 0, 1.7e308), ("b", 0, 1.35e308))).mean == 1.35e308


def test_a_difference_is_paired_on_common_tasks():
    ours = sample(("a", 0, 1.0), ("b", 0, 0.5), ("c", 0, 0.0), ("only ours", 0, 1.0))
    theirs = sample(("a", 0, 0.0), ("b", 0, 0.5), ("c", 0, 0.25), ("only theirs", 0, 1.0))
    gap, back = paired_difference(ours, theirs), paired_difference(theirs, ours)
    assert (gap.mean, gap.n, gap.wins, gap.ties, gap.losses) == (0.25, 3, 1, 1, 1)
    assert (gap.low, gap.high) == pytest.approx((-back.high, -back.low))
    assert paired_difference(ours, sample(("z", 0, 1.0))) is None


@pytest.mark.parametrize(
    ("wins", "losses", "chance"), [(8, 0, 2 / 256), (1, 9, 22 / 1024), (3, 3, 1), (0, 0, 1)]
)
def test_the_sign_test_is_exact_and_ignores_ties(wins, losses, chance):
    ours = sample(
        *((str(task), 0, value) for task, value in enumerate([1] * wins + [0] * losses + [0.5] * 3))
    )
    theirs = sample(*((task, 0, 0.5) for task in ours.by_task))
    assert paired_difference(ours, theirs).sign_test_p == pytest.approx(chance)


def test_one_common_task_is_paired_on_its_common_seeds():
    ours = sample(("a", 0, 1.0), ("a", 1, 1.0), ("a", 2, 0.0))
    gap = paired_difference(ours, sample(("a", 0, 0.0), ("a", 1, 0.5)))
    assert (gap.mean, gap.n, gap.unit) == (0.75, 2, "seed")


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(1, 8))
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(attempts, k):
    k = min(k, len(attempts))
    subsets = [any(subset) for subset in combinations(attempts, k)]
    assert pass_at_k(len(attempts), sum(attempts), k) == pytest.approx(np.mean(subsets))
