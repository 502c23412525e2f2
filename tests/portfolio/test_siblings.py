"""What each single-step task grades that the others do not."""

import json
from fractions import Fraction

import pytest

from oracles.portfolio.account import BP
from oracles.portfolio.files import read_own_trades, write_json, write_trades
from oracles.portfolio.rules import drift
from oracles.portfolio.standing import sleeves_in_breach
from oracles.portfolio.withdrawal import read_net_account, sell_overweights
from tests.portfolio.plans import moved
from tests.portfolio.trials import Trial


def solved(task, folder, seed=0):
    trial = Trial(task, seed, folder)
    assert trial.run() == 1
    return trial


def submit(trial, plan):
    write_trades(trial.output / "trades.csv", plan)
    return trial.grade("main")


def test_closeness_falls_in_a_straight_line(tmp_path):
    trial = solved("pf-basic-rebalance", tmp_path)
    account, plan = trial.account(), read_own_trades(trial.output / "trades.csv")
    least, seen = trial.cards["main"].facts["least_drift_bp"], []
    for etf in sorted(account.etfs, key=lambda etf: -abs(plan.get(etf.ticker, 0)) * etf.price)[:7]:
        plan = moved(plan, etf.ticker, -int(20 * BP * account.nav / etf.price))
        expected = min(max((least + 125 - drift(account, plan)) / 100, 0), 1)
        card = submit(trial, plan)
        assert card.metrics == {"feasible": 1, "closeness": expected}
        assert card.reward == (1 + expected) / Fraction(2)
        seen.append(expected)
    assert (seen[0], seen[-1]) == (1, 0) and 0 < seen[3] < 1


@pytest.mark.slow
def test_a_withdrawal_can_be_funded_without_a_solver(tmp_path):
    for seed in range(25):
        trial = Trial("pf-cash-raise", seed, tmp_path)
        account, net = trial.account(), read_net_account(trial.app)
        assert Fraction(4, 100) <= Fraction(account.nav - net.nav, account.nav) <= Fraction(10, 100)
        assert submit(trial, sell_overweights(net)).reward == 1


def test_a_withdrawal_allows_no_buy_and_no_sale_of_the_locked_etf(tmp_path):
    trial = solved("pf-cash-raise", tmp_path)
    plan, (locked,) = read_own_trades(trial.output / "trades.csv"), read_net_account(trial.app).locked
    assert submit(trial, {**plan, locked: -100}).reward == 0 and "locked_sold" in trial.reasons
    assert submit(trial, {**plan, "RAGLD": 100}).reward == 0 and "buy_not_allowed" in trial.reasons


def test_raising_far_too_much_is_not_close(tmp_path):
    trial = solved("pf-cash-raise", tmp_path)
    account = read_net_account(trial.app)
    card = submit(trial, {etf.ticker: -etf.held for etf in account.etfs if etf.ticker not in account.locked})
    assert card.rewards() == {"reward": 0.4, "cash_raised": 1, "bands": 0, "closeness": 0}


def shift(key, name, field, by):
    return lambda r: r | {key: r[key] | {name: r[key][name] | {field: r[key][name][field] + by}}}


@pytest.mark.parametrize(
    ("edit", "score", "reason"),
    [
        (lambda r: json.loads(json.dumps(r).swapcase()) | {"note": None}, 1, None),
        (lambda r: r | {"nav": f"{r['nav'] + 1:.2f}", "breaches": r["breaches"][::-1]}, 1, None),
        (lambda r: r | {"nav": f"{r['nav'] + 1.01:.2f}"}, 0, "wrong_value"),
        (lambda r: r | {"nav": f"{r['nav']:,}"}, 0, "bad_number"),
        (lambda r: [r], 0, "bad_shape"),
        (shift("etfs", "EQUSL", "drift_bp", 0.49), 1, None),
        (shift("etfs", "EQUSL", "drift_bp", 0.51), 0.7, "wrong_value"),
        (shift("sleeves", "equity", "weight", -0.000049), 1, None),
        (shift("sleeves", "equity", "weight", -0.000051), 0.8, "wrong_value"),
        (lambda r: r | {"etfs": dict(list(r["etfs"].items())[1:])}, 0.7, "missing_entry"),
        (lambda r: r | {"sleeves": r["sleeves"] | {"cash": {}}}, 0.8, "unknown_entry"),
        (lambda r: r | {"sleeves": []}, 0.8, "bad_shape"),
        (lambda r: r | {"breaches": []}, 0.7, "wrong_breaches"),
        (lambda r: r | {"breaches": r["breaches"] * 2}, 0.7, "wrong_breaches"),
        (lambda r: r | {"breaches": list(r["sleeves"])}, 0.7, "wrong_breaches"),
        (lambda r: r | {"breaches": r["breaches"][0]}, 0.7, "bad_shape"),
    ],
)
def test_the_drift_report(edit, score, reason, tmp_path):
    trial = solved("pf-drift-report", tmp_path)
    path = trial.output / "drift.json"
    write_json(path, edit(json.loads(path.read_text())))
    trial.grade("main")
    assert (trial.score, trial.reasons) == (score, {reason} - {None})


def test_the_breaches_cannot_be_guessed(tmp_path):
    answers = [tuple(sleeves_in_breach(Trial("pf-drift-report", n, tmp_path).account())) for n in range(100)]
    assert max(map(answers.count, answers)) < 50
