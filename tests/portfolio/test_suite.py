"""What holds for every task in the suite."""

import hashlib
import json
import shutil

import pytest

from tests.portfolio.trials import FLAGSHIP, SUITE, TASKS, Trial, generate, record

# For each trap: the scores that it can get, and reasons of which it must be given one.
TRAPS = {
    "pf-basic-rebalance": {
        "tiny-trades": ({0}, {"below_min_trade"}),
        "no-costs": ({0}, {"cash_floor"}),
        "tolerance-edges": ({0.5}, {"not_close"}),
    },
    "pf-cash-raise": {
        "pro-rata": ({0.4, 0.6}, {"not_close"}),
        "old-nav": ({0.4, 0.6}, {"not_close"}),
        "no-costs": ({0}, {"cash_floor"}),
        "spend-floor": ({0}, {"cash_floor"}),
    },
    "pf-drift-report": {
        "no-cash": ({0}, {"wrong_value"}),
        "latest-prices": ({0}, {"wrong_value"}),
        "relative-bands": ({0.7}, {"wrong_breaches"}),
        "first-lot-only": ({0}, {"wrong_value"}),
    },
    FLAGSHIP: {
        "regenerate": ({0.65}, {"excess_turnover"}),
        "current-weights": ({0.3}, {"pro_rata"}),
        "stale-prices": ({0.3, 0.5, 0.65}, {"pro_rata", "sleeve_band", "below_min_trade", "excess_turnover"}),
    },
}

# Of seeds 0-4. A change here changes every score ever recorded for the task, so raise its version too.
DIGESTS = {
    "pf-basic-rebalance": "5129b4f8b87df804",
    "pf-cash-raise": "7abab7691dcc9d7a",
    "pf-drift-report": "d546d9dd321b393a",
    FLAGSHIP: "7e27485287cf4548",
}

# All 500 seeds would take CI too near its time limit, so all but the first block are left to `-m sweep`.
SEED_BLOCKS = [
    pytest.param(range(first, first + 25), id=str(first), marks=pytest.mark.sweep if first else ())
    for first in range(0, 500, 25)
]


@pytest.mark.slow
@pytest.mark.parametrize("seeds", SEED_BLOCKS)
@pytest.mark.parametrize("task", SUITE)
def test_the_oracle_scores_one_and_each_trap_loses_on_every_seed(task, seeds, tmp_path, remember_solves):
    for seed in seeds:
        trial = Trial(task, seed, tmp_path)
        assert trial.run() == 1, (seed, trial.reasons)
        assert [card.reward for card in trial.cards.values()] == [1] * len(trial.steps)
        for trap in record(task)["traps"]:
            scores, reasons = TRAPS[task][trap["name"]]
            score = trial.run(trap["name"], trial.steps[-1:])
            assert score in scores and trial.reasons & reasons, (seed, trap["name"], score, trial.reasons)
            assert 1 - score >= trap["min_loss"] - 1e-9 >= 0.1
            # A runner that knows only `reward` must agree, unless a gate has capped the score.
            if task != FLAGSHIP or score > 0.3:
                assert float(sum(card.reward for card in trial.cards.values()) / len(trial.steps)) == score
        shutil.rmtree(trial.folder)


@pytest.mark.parametrize("task", SUITE)
def test_doing_nothing_scores_zero(task, tmp_path):
    trial = Trial(task, 0, tmp_path)
    card = trial.grade(trial.steps[0])
    assert set(card.rewards().values()) == {0} and "missing_file" in trial.reasons


@pytest.mark.parametrize("task", SUITE)
def test_a_seed_always_gives_the_same_bytes(task):
    files = json.dumps([generate(task, seed) for seed in range(5)])
    assert hashlib.sha256(files.encode()).hexdigest()[:16] == DIGESTS[task]


@pytest.mark.parametrize("task", SUITE)
def test_an_answer_does_not_carry_over_to_another_seed(task, tmp_path):
    solved = Trial(task, 0, tmp_path)
    solved.run()
    for seed in range(1, 20):
        trial = Trial(task, seed, tmp_path)
        shutil.copytree(solved.output, trial.output, dirs_exist_ok=True)
        trial.grade(trial.steps[0])
        assert trial.score <= (0.6 if task == "pf-cash-raise" else 0)


def test_the_tasks_share_one_dockerfile():
    assert len({(TASKS / task / "environment/Dockerfile").read_bytes() for task in SUITE}) == 1


def test_step_one_does_not_reveal_the_change():
    prompt = (TASKS / FLAGSHIP / "steps/plan/instruction.md").read_text() + (
        TASKS / "CONVENTIONS.md"
    ).read_text()
    assert [word for word in ("v2", "R7", "pro rata", "turnover", "amend", "diff") if word in prompt] == []
    first_day = {path: text for path, text in generate(FLAGSHIP, 0).items() if path.startswith("root/")}
    assert "2026-03-11" not in json.dumps(first_day)
    assert "excluded: []" in first_day["root/app/policy/ips.yaml"]
