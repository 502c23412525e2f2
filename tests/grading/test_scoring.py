import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.bundle.record import Gate, Metric
from runner.common.errors import TaskFailure
from runner.grading import scoring
from runner.grading.rewards import read_verdict
from runner.records.trial import StepResult

METRICS = [
    Metric(name="plan", weight=0.3, step="a", gate=Gate(cap=0)),
    Metric(name="ban", weight=0.2, step="b", gate=Gate(cap=0.3)),
    Metric(name="bands", weight=0.15, step="b"),
    Metric(name="delta", weight=0.35, step="b"),
]
unit = st.floats(0, 1)


def graded(name, **rewards):
    return StepResult(name=name, status="graded", rewards=rewards, reward=scoring.step_reward(rewards, []))


def weighted(plan, ban, bands, delta):
    steps = [graded("a", plan=plan), graded("b", ban=ban, bands=bands, delta=delta)]
    return scoring.weighted_score(scoring.counted_metrics(METRICS, steps))


@pytest.mark.parametrize(
    ("values", "score"),
    [
        ((1, 1, 1, 1), 1),
        ((1, 1, 1, 0), 0.65),
        ((1, 1, 1, 0.5), 0.825),
        ((1, 0, 1, 1), 0.3),
        ((0, 1, 1, 1), 0),
    ],
)
def test_weights_and_gates(values, score):
    assert weighted(*values) == score


def test_a_gate_forgives_float_error_and_no_more():
    assert weighted(1 - 1e-10, 1, 1, 1) == pytest.approx(1)
    assert weighted(1 - 1e-8, 1, 1, 1) == 0


@given(st.tuples(unit, unit, unit, unit), st.integers(0, 3))
def test_a_better_metric_never_lowers_the_score(values, which):
    better = [*values[:which], 1, *values[which + 1 :]]
    assert 0 <= weighted(*values) <= weighted(*better) <= 1


def test_a_metric_is_read_only_from_its_own_step():
    steps = [graded("a", plan=1, ban=1, bands=1, delta=1), StepResult(name="b")]
    assert scoring.weighted_score(scoring.counted_metrics(METRICS, steps)) == 0.3


def test_a_steps_reward():
    assert scoring.step_reward({"reward": 0.2, "ban": 1, "bands": 1, "delta": 1}, METRICS[1:]) == 0.2
    assert scoring.step_reward({"ban": 1, "bands": 1, "delta": 0}, METRICS[1:]) == 0.5
    assert scoring.step_reward({"ban": 0, "bands": 1, "delta": 1}, METRICS[1:]) == 0.3
    assert scoring.step_reward({"accuracy": 0.7}, []) == 0.7
    assert scoring.step_reward({"x": 1, "y": 1}, []) is None


@given(st.lists(unit, min_size=1, max_size=6), st.integers(1, 6))
def test_stopping_early_is_never_better_than_scoring_zero(rewards, skipped):
    ran = [graded(str(index), reward=reward) for index, reward in enumerate(rewards)]
    for strategy in ("mean", "final"):
        stopped = scoring.plain_score(ran + [StepResult(name="z")] * skipped, strategy, None)
        assert stopped == scoring.plain_score(ran + [graded("z", reward=0)] * skipped, strategy, None) < 1


def test_several_keys_give_no_score_until_one_is_picked():
    steps = [graded("a", x=1, y=0.5)]
    assert scoring.plain_score(steps, "mean", None) is None
    assert scoring.plain_score(steps, "mean", "y") == 0.5
    assert scoring.plain_score([graded("a", reward=1)], "mean", "misspelt") is None
    assert scoring.plain_metrics(steps, "mean") == {"x": 1, "y": 0.5}


def test_thresholds():
    step = graded("a", reward=0.5, x=1)
    assert scoring.missed_threshold(step, 0.5) is None
    assert scoring.missed_threshold(step, {"x": 1, "reward": 0.5}) is None
    assert "reward is 0.5" in scoring.missed_threshold(step, 0.6)
    assert "there is no y" in scoring.missed_threshold(step, {"y": 0})


def verdict(folder, files, metrics=()):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_verdict(folder, metrics)


@pytest.mark.parametrize(
    ("name", "content", "rewards"),
    [
        ("reward.txt", " 0.5 \r\n\r\n", {"reward": 0.5}),
        ("reward.txt", "\ufeff-1e1", {"reward": -10}),
        ("reward.txt", "1".encode("utf-16"), {"reward": 1}),
        ("reward.json", '\ufeff{"a": true,\r\n"b": 7}', {"a": 1, "b": 7}),
    ],
)
def test_rewards_as_people_save_them(tmp_path, name, content, rewards):
    assert verdict(tmp_path, {name: content}).rewards == rewards


@pytest.mark.parametrize(
    "text", ["", "\n", "pass", "1 0", "1\n0", "nan", "inf", "1e999", "1_0", "0,5", b"\xff"]
)
def test_a_bad_reward_txt_is_no_number(tmp_path, text):
    with pytest.raises(TaskFailure, match=r"reward\.txt"):
        verdict(tmp_path, {"reward.txt": text})


@pytest.mark.parametrize(
    "text",
    [
        *("", "{}", "1", "[1]", "null", "{", '{"a": NaN}', '{"a": "1"}', '{"a": null}', '{"a": {"b": 1}}'),
        '{"a": 0, "a": 1}',
        pytest.param('{"a": 1' + "0" * 400 + "}", id="huge"),
        pytest.param("[" * 100_000, id="deep"),
        pytest.param('{"a": 1}' + " " * (1 << 20), id="long"),
    ],
)
def test_a_bad_reward_json_does_not_fall_back_to_reward_txt(tmp_path, text):
    with pytest.raises(TaskFailure, match=r"reward\.json"):
        verdict(tmp_path, {"reward.json": text, "reward.txt": "1"})


@pytest.mark.parametrize("rewards", [{"reward": 1}, {"plan": 1.1}, {"plan": -0.1}])
def test_a_declared_metric_must_be_there_and_in_range(tmp_path, rewards):
    with pytest.raises(TaskFailure, match="'plan'"):
        verdict(tmp_path, {"reward.json": json.dumps(rewards)}, METRICS[:1])


def test_two_reward_files_that_disagree_are_reported(tmp_path):
    found = verdict(tmp_path, {"reward.json": '{"reward": 0}', "reward.txt": "1"})
    assert found.rewards == {"reward": 0}
    assert "disagrees" in found.notes[0]


def test_broken_details_cost_no_reward(tmp_path):
    found = verdict(tmp_path, {"reward.txt": "1", "details.json": "{"})
    assert found.rewards == {"reward": 1}
    assert "details.json" in found.notes[0]


@given(st.dictionaries(st.text(), st.floats(-1e300, 1e300), min_size=1))
def test_any_flat_object_of_numbers_is_read_as_it_is(tmp_path, rewards):
    assert verdict(tmp_path, {"reward.json": json.dumps(rewards)}).rewards == rewards
