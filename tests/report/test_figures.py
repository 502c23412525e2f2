from datetime import timedelta

import pytest

from runner.common.errors import InputError
from runner.records.job import load_job
from runner.records.trial import Fault, MetricResult, StepResult, Usage
from runner.report.merge import merge
from runner.report.model import build_report
from runner.report.tables import figure
from tests.support.made_jobs import START, harbor_result, made_trial, write_harbor_job, write_job


def report(*jobs, baseline=None, **options):
    return build_report(merge([load_job(job) for job in jobs], **options), baseline)


def counts(row):
    return row.planned, row.graded, row.errors, row.unfinished


def test_errors_stand_apart_and_unfinished_trials_are_in_neither_mean(tmp_path):
    done = [made_trial("a"), made_trial("a", attempt=2), made_trial("b", score=0.5)]
    done += [made_trial("b", score=None, attempt=2), made_trial("c", score=None)]
    (row,) = report(write_job(tmp_path / "job", done)).agents
    assert counts(row) == (6, 3, 2, 1)
    assert (row.score.mean, row.score.n) == (0.75, 2)
    assert (row.score_with_errors_as_zero.mean, row.score_with_errors_as_zero.n) == (1.25 / 3, 3)
    assert row.error_kinds == {"VerifierTimeoutError": 2}


def test_a_job_with_no_results_has_counts_and_no_mean(tmp_path):
    (row,) = report(write_job(tmp_path / "job", [], planned=[made_trial()])).agents
    assert (counts(row), row.score) == ((1, 0, 0, 1), None)


def test_metrics_gates_and_passes_go_per_task_first(tmp_path):
    def trial(task, attempt, value):
        gate = MetricResult(name="safe", step="main", weight=1, value=value, cap=0, gate_passed=value == 1)
        return made_trial(task, score=value, attempt=attempt, metrics={"safe": value}, scoring=[gate])

    trials = [
        trial("a", 1, 1),
        trial("a", 2, 0),
        trial("a", 3, 0),
        trial("b", 1, 1),
        made_trial("c", score=0.9),
    ]
    (row,) = report(write_job(tmp_path / "job", trials)).agents
    assert (row.metrics["safe"].mean, row.metrics["safe"].n) == (pytest.approx(2 / 3), 2)
    assert row.gate_failure_rates["safe"].mean == pytest.approx(1 / 3)
    assert {k: round(found.mean, 3) for k, found in row.pass_at_k.items()} == {"1": 0.444, "2": 0.667, "3": 1}


def test_a_key_that_only_successes_have_counts_0_in_the_others(tmp_path):
    trials = [made_trial("a", metrics={"reward": 1, "exact": 1}), made_trial("a", score=0.0, attempt=2)]
    trials += [made_trial("a", "y", score=0.0), made_trial("b")]
    found = [row.metrics["exact"] for row in report(write_job(tmp_path / "job", trials)).agents]
    assert [one.mean for one in found] == [0.5, 0]


def test_an_unknown_cost_is_not_free(tmp_path):
    def trial(task, cost):
        return made_trial(task, steps=[StepResult(name="main", usage=Usage(input_tokens=5, cost_usd=cost))])

    (row,) = report(write_job(tmp_path / "job", [trial("a", 2.0), trial("b", None)])).agents
    assert (row.input_tokens, row.cost_usd, row.unpriced_trials, row.cost_per_trial_usd) == (10, 2, 1, None)


def test_shards_add_up_to_the_whole_job(tmp_path):
    trials = [made_trial(task, score=score) for task, score in zip("abcd", (1, 0, 0.5, 1), strict=True)]
    shards = [write_job(tmp_path / f"s{i}", trials[i::2], planned=trials, shard=(i + 1, 2)) for i in (0, 1)]
    merged, whole = report(*shards), report(write_job(tmp_path / "whole", trials))
    assert (merged.agents, merged.warnings) == (whole.agents, [])
    assert "1 of 2 shards" in report(shards[0]).warnings[0]


def test_a_trial_run_twice_counts_once_and_not_at_its_best(tmp_path):
    lost = Fault(phase="agent", kind="WorkerLost", cause="gone", retryable=True)
    runs = [made_trial(score=None, error=lost), made_trial(score=0.0), made_trial(score=1.0)]
    jobs = []
    for minute, trial in enumerate(runs):
        trial.finished_at = START + timedelta(minutes=minute)
        jobs.append(write_job(tmp_path / str(minute), [trial]))
    for order in (jobs, jobs[::-1], jobs * 2):
        found = report(*order)
        assert (counts(found), found.agents[0].score.mean) == ((1, 1, 0, 0), 0)
        assert "2 repeats" in found.warnings[0]


def test_two_versions_of_a_task_are_never_pooled_or_paired_unasked(tmp_path):
    old = write_job(tmp_path / "old", [made_trial(score=0.0, digest="sha256:11111111aa")])
    new = write_job(tmp_path / "new", [made_trial(score=1.0, digest="sha256:22222222bb")])
    found = report(old, new, baseline="x (old)")
    assert [(cell.task, cell.agent) for cell in found.tasks] == [
        ("a@11111111", "x (old)"),
        ("a@22222222", "x (new)"),
    ]
    assert found.agents[1].versus_baseline is None
    mixed = report(old, new, baseline="x (old)", mix_versions=True)
    assert mixed.agents[1].versus_baseline.mean == 1
    assert all("more than one version" in each.warnings[0] for each in (found, mixed))


def test_one_agent_under_other_settings_is_shown_by_job(tmp_path):
    jobs = [write_job(tmp_path / name, [made_trial(identity=name)]) for name in ("cold", "hot")]
    assert [(row.agent, row.planned) for row in report(*jobs).agents] == [("x (cold)", 1), ("x (hot)", 1)]


@pytest.mark.parametrize(
    ("task", "change", "pooled"),
    [
        ("a", {}, True),
        ("b", {"agents": [{"name": "x", "model": None, "options": {"temperature": 1}}]}, False),
        ("b", {"agents": [{"name": "x", "model": None, "base_url": "http://127.0.0.1", "new": 1}]}, True),
        ("a", {"trial": {"timeout_multiplier": 2}}, False),
        ("b", {"trial": {"timeout_multiplier": 2}}, True),
    ],
)
def test_jobs_that_share_no_trial_are_pooled_only_under_equal_settings(tmp_path, task, change, pooled):
    agent = {"name": "x", "model": None, "base_url": None, "options": {}}
    settings = {"agents": [agent], "trial": {"timeout_multiplier": 1}}
    one = write_job(tmp_path / "one", [made_trial("a", seed=0)], settings=settings)
    two = write_job(tmp_path / "two", [made_trial(task, seed=1)], settings=settings | change)
    assert [row.agent for row in report(one, two).agents] == (["x"] if pooled else ["x (one)", "x (two)"])


def test_one_agents_shard_does_not_stand_in_for_anothers(tmp_path):
    jobs = []
    for agent, part in (("x", 1), ("x", 2), ("y", 1)):
        trials = [made_trial("a", agent, seed=seed) for seed in (1, 2)]
        jobs.append(
            write_job(tmp_path / f"{agent}{part}", [trials[part - 1]], planned=trials, shard=(part, 2))
        )
    assert "1 of 2 shards" in report(*jobs).warnings[0]


def test_a_harbor_job_is_counted_like_ours(tmp_path):
    results = [harbor_result("a", {"reward": reward}) for reward in (1, 0)]
    results += [harbor_result("b", {"reward": 1}), harbor_result("b", {"reward": 0}, "ApiRateLimitError")]
    found = report(write_harbor_job(tmp_path / "job", results, planned=6))
    assert counts(found) == (6, 3, 1, 2)
    assert (found.agents[0].score.mean, found.agents[0].pass_at_k["2"].mean) == (0.75, 1)


def test_unlike_task_sets_draw_a_warning_and_an_unknown_baseline_lists_the_agents(tmp_path):
    job = write_job(tmp_path / "job", [made_trial("a", "x"), made_trial("b", "y")])
    assert "not comparable" in report(job).warnings[0]
    with pytest.raises(InputError, match="Choose from: x, y"):
        report(job, baseline="z")


def test_a_near_miss_is_not_printed_as_a_full_score():
    assert [figure(value) for value in (0.9999, 1.0, -1e-9, None)] == ["0.999", "1.000", "0.000", "-"]


def test_pass_at_k_of_a_lone_problem_is_over_its_task(tmp_path):
    job = write_job(tmp_path / "job", [made_trial(attempt=n) for n in (1, 2, 3)])
    found = build_report(merge([load_job(job)])).agents[0].pass_at_k["3"]
    assert (found.n, found.unit) == (1, "task")
