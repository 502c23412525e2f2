import json
import random

import pytest
from markdown_it import MarkdownIt

from runner.common.errors import InputError
from runner.records.job import load_job
from runner.records.trial import Flag, StepResult, Usage
from runner.report.comparison import compare
from runner.report.comparison_tables import remarks, totals_table
from runner.report.markdown import comparison_markdown
from runner.report.statistics import FEWEST_FOR_A_VERDICT, more_needed, paired_difference, sample, verdict
from tests.support.cli import runner
from tests.support.made_jobs import harbor_result, made_trial, write_harbor_job, write_job


@pytest.fixture
def compared(tmp_path):
    def both(base, new, settings=(None, None), **options):
        jobs = [
            load_job(write_job(tmp_path / name, trials, settings=saved))
            for name, trials, saved in zip(("base", "new"), (base, new), settings, strict=True)
        ]
        return compare(*jobs, **options)

    return both


def scored(scores, agent="x"):
    return [made_trial(f"t{n:02}", agent, score) for n, score in enumerate(scores)]


def test_one_agent_is_compared_with_itself_and_the_largest_change_comes_first(compared):
    document = compared(scored([0.8, 0.5, 1, 0.5]), scored([0.1, 0.75, 1, 0.25])).to_json()
    assert [(one["task"], one["base"], one["new"], one["difference"]) for one in document["tasks"]] == [
        ("t00", 0.8, 0.1, -0.7), ("t03", 0.5, 0.25, -0.25), ("t01", 0.5, 0.75, 0.25), ("t02", 1, 1, 0),
    ]  # fmt: skip
    assert (document["verdict"], document["warnings"]) == ("unclear", [])
    assert document["pairs"][0]["gap"]["mean"] == pytest.approx(-0.175)
    assert document["pairs"][0]["setup"] == []


def test_agents_pair_by_name_and_one_that_is_worse_decides(compared):
    full, none = [1] * 10, [0] * 10
    found = compared(
        scored(full, "a") + scored(none, "b") + scored(full, "old"), scored(full, "b") + scored(none, "a")
    )
    assert [(pair.new.agent, pair.verdict) for pair in found.pairs] == [("a", "worse"), ("b", "better")]
    assert found.verdict == "worse"
    assert found.warnings == ["Left out, as agents of one job only: old."]


def test_agents_with_no_name_in_common_must_be_chosen(compared, tmp_path):
    with pytest.raises(InputError, match="--base-agent from a, b, and --new-agent from c"):
        compared(scored([1], "a") + scored([0], "b"), scored([1], "c"))
    jobs = load_job(tmp_path / "base"), load_job(tmp_path / "new")
    assert compare(*jobs, base_agent="b").pairs[0].gap.mean == 1
    with pytest.raises(InputError, match=r"no agent z\. Choose from: c"):
        compare(*jobs, new_agent="z")


def test_tasks_without_two_scores_are_listed_and_are_not_in_the_gap(compared):
    base = [made_trial("both"), made_trial("broke"), made_trial("gone", score=0.0)]
    (pair,) = compared(base, [made_trial("both"), made_trial("broke", score=None), made_trial("fresh")]).pairs
    assert (pair.only_base, pair.only_new, pair.gap.mean, pair.gap.n) == (["gone"], ["fresh"], 0, 1)
    assert [(one.task, one.base, one.new) for one in pair.unscored] == [("broke", 1, None)]
    assert "/new/broke__" in pair.unscored[0].trial


def test_errors_that_hide_a_fall_draw_a_warning(compared):
    found = compared(scored([1] * 20), scored([1] * 2 + [None] * 18))
    assert found.verdict == "unclear"
    assert "With each counted as 0, the verdict is worse" in found.warnings[0]


def test_new_errors_draw_a_warning_however_few(compared):
    (warning,) = compared(scored([1] * 10), scored([1] * 9 + [None])).warnings
    assert "1 error and the base 0" in warning and "the gap is -0.100" in warning


def test_the_fewest_tasks_that_give_a_verdict():
    def of_a_full_fall(tasks):
        new, base = (sample([(str(n), 0, score) for n in range(tasks)]) for score in (0, 1))
        return verdict(paired_difference(new, base))

    assert of_a_full_fall(FEWEST_FOR_A_VERDICT - 1) == "unclear"
    assert of_a_full_fall(FEWEST_FOR_A_VERDICT) == "worse"


def test_a_large_gap_with_no_interval_is_not_called_0(compared):
    (remark,) = remarks(compared(scored([7] * 8), scored([3] * 8)).pairs[0])
    assert "no interval" in remark


def test_the_trials_to_open_are_of_the_seed_that_moved(compared):
    base = [made_trial(seed=0, score=0.0), made_trial(seed=1), made_trial(seed=2)]
    new = [made_trial(seed=0, score=0.0), made_trial(seed=1), made_trial(seed=2, score=0.25)]
    (task,) = compared(base, new).pairs[0].tasks
    assert (task.base_trial, task.new_trial) == (str(base[2].dir), str(new[2].dir))


def test_what_differs_in_the_set_up_is_named(compared):
    def saved(temperature, multiplier):
        return {
            "agents": [{"name": "x", "model": None, "options": {"temperature": temperature}}],
            "trial": {"timeout": multiplier},
        }

    base = [made_trial("a", seed=0), made_trial("b", seed=0)]
    new = [made_trial("a", score=0.0, seed=0, digest="sha256:22")]
    new += [made_trial("b", seed=1, replaced_images={"python:3.11": "stand-in"})]
    found = compared(base, new, settings=(saved(0, 1), saved(1, 1)))
    assert {(one.setting, one.base, one.new) for one in found.pairs[0].setup} == {
        ("agent.options.temperature", "0", "1"),
        ("replacement for python:3.11", "not set", "stand-in"),
        ("seeds of b", "0", "1"),
        ("task files", "1 task", "edited: a"),
    }
    assert "1 task that changed between the jobs (a)" in found.warnings[-1]
    assert "On the others the gap is +0.000" in found.warnings[-1]


def test_changes_in_errors_flags_and_cost(compared):
    def costing(task, cost, **fields):
        return made_trial(task, steps=[StepResult(name="main", usage=Usage(cost_usd=cost))], **fields)

    flag = Flag(kind="tampering", step="main", detail="It cheated.")
    new = [costing("a", 1.5, flags=[flag]), made_trial("b", score=None)]
    rows = totals_table(compared([costing("a", 2), costing("b", 2)], new).pairs[0]).rows
    changes = {row[0]: row[-1] for row in rows}
    assert [changes[name] for name in ("Errors", "Flag: tampering", "Cost")] == ["+1", "+1", "-$2.50"]


def test_a_job_of_harbors_pairs_with_ours_and_no_task_is_called_edited(tmp_path):
    theirs = write_harbor_job(tmp_path / "theirs", [harbor_result("a", {"reward": 1})], planned=1)
    found = compare(load_job(theirs), load_job(write_job(tmp_path / "ours", [made_trial(score=0.0)])))
    assert [(one.difference, one.edited) for one in found.pairs[0].tasks] == [(-1, False)]


@pytest.mark.parametrize("scale", [1, 100])
def test_as_many_more_tasks_as_it_asks_for_do_settle_the_gap(scale):
    def sides(pairs):
        return [
            sample([(str(n), None, pair[side] * scale) for n, pair in enumerate(pairs)]) for side in (0, 1)
        ]

    chance, checked = random.Random(0), 0
    for _ in range(12):
        pairs = [(chance.random() * 0.7, chance.random()) for _ in range(6)]
        if (more := more_needed(*sides(pairs))) and more < 600:
            enough, too_few = 2 + more // 6, max(1, int(0.8 * more) // 6)
            assert verdict(paired_difference(*sides(pairs * enough))) != "unclear"
            assert verdict(paired_difference(*sides(pairs * too_few))) == "unclear"
            checked += 1
    assert checked >= 6
    assert more_needed(*sides([(1, 0), (0, 1)])) is None


def test_markdown_keeps_names_as_text(compared):
    name = "<b>|*x*"
    text = comparison_markdown(compared([made_trial(name, name)], [made_trial(name, name, 0.0)]), None)
    html = MarkdownIt().enable("table").render(text)
    assert "<td>&lt;b&gt;|*x*</td>" in html and "<b>" not in html and "<em>" not in html


@pytest.mark.slow
def test_the_gate_fails_on_worse_and_on_nothing_to_compare(tmp_path):
    for name, score in (("good", 1), ("bad", 0.0), ("broken", None)):
        write_job(tmp_path / name, scored([score] * 12))
    gate = ("--fail-if", "worse")
    done = runner("compare", "good", "bad", *gate, cwd=tmp_path, expect=1)
    assert "worse: the gap is -1.000" in done.stdout and "New trial: bad/t00__" in done.stdout
    assert "And 2 more. --all lists them." in done.stdout
    done = runner("compare", "bad", "good", "--json", *gate, cwd=tmp_path, expect=0)
    assert json.loads(done.stdout)["verdict"] == "better"
    assert "nothing could be" in runner("compare", "good", "broken", *gate, cwd=tmp_path, expect=1).stderr


@pytest.mark.slow
def test_a_gate_that_passes_says_what_it_has_not_checked(tmp_path):
    write_job(tmp_path / "good", scored([1] * 12))
    write_job(tmp_path / "new", scored([0.0] * 2 + [None] * 10))
    done = runner("compare", "good", "new", "--markdown", "--fail-if", "worse", cwd=tmp_path, expect=0)
    assert "Warning: The new job has 10 errors and the base 0" in done.stdout
    assert "passed, but it does not count errors, and the new job has 10 more errors" in done.stderr
    assert "passed, but it compared only 2 tasks" in done.stderr
    assert not runner("compare", "good", "good", "--fail-if", "worse", cwd=tmp_path, expect=0).stderr
