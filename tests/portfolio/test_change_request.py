"""What right and wrong solutions of the flagship score."""

import json
import shutil
from dataclasses import replace

import pytest

from oracles.portfolio import milp
from oracles.portfolio.account import BP, without_zeros
from oracles.portfolio.amendment import diff, least_amendment
from oracles.portfolio.by_hand import rounded_down, rounded_to_nearest
from oracles.portfolio.files import read_own_trades, write_json, write_trades
from oracles.portfolio.milp import NotSolvedError, least_drift, nearest_plan
from oracles.portfolio.rules import breaches, distance
from tests.portfolio.plans import greedy_amendment, moved, submit_amendment, submit_plan, valid_first_plans
from tests.portfolio.trials import FLAGSHIP, Trial
from verifiers.portfolio.readers import RefusedError

pytestmark = pytest.mark.usefixtures("remember_solves")
SEEDS = range(8)


def day_two(trial):
    return trial.account("ips_v2.yaml").pro_rata()


def starts(seeds, folder):
    """Trials that have passed step 1, from several valid plans for each seed."""
    for seed in seeds:
        trial = Trial(FLAGSHIP, seed, folder)
        for v1 in valid_first_plans(trial):
            submit_plan(trial, v1)
            yield trial, v1
        shutil.rmtree(trial.folder)


@pytest.fixture
def solved(tmp_path):
    trial = Trial(FLAGSHIP, 0, tmp_path)
    assert trial.run() == 1
    return trial


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 200, 50))
def test_the_oracle_amends_any_valid_plan(first, tmp_path):
    different = set()
    for trial, v1 in starts(range(first, first + 50), tmp_path):
        assert trial.run(steps=["amend"]) == 1, (trial.seed, v1, trial.reasons)
        different.add(tuple(v1.items()))
    assert len(different) >= 50 * 4


def test_the_least_drift_and_turnover_are_pinned(tmp_path):
    found = []
    for seed in range(5):
        trial = Trial(FLAGSHIP, seed, tmp_path)
        # Solvers break ties their own way, so step 2 starts from a plan that needs none.
        found.append(
            (least_drift(trial.account()).bp, nearest_plan(day_two(trial), rounded_down(trial.account())).bp)
        )
    assert found == [(7, 2181), (7, 2166), (7, 1838), (6, 2232), (5, 2174)]


def another_optimum(account, v1):
    return least_amendment(replace(account, etfs=account.etfs[::-1]), v1)


def equity_on_target(account, v1):
    equity = {etf.ticker for etf in account.members("equity")}
    exact = {ticker: shares for ticker, shares in rounded_down(account).items() if ticker in equity}
    return {ticker: shares for ticker, shares in v1.items() if ticker not in equity} | exact


def one_share_moved(account, v1):
    v2 = least_amendment(account, v1)
    nudged = (moved(v2, entry["ticker"], step) for entry in diff(v1, v2)["kept"] for step in (1, -1))
    return next(plan for plan in nudged if not breaches(account, plan))


def old_band(account, v1):
    equity, *others = account.sleeves
    return least_amendment(replace(account, sleeves=(replace(equity, band=600 * BP), *others)), v1)


def increments(account, v1):
    v2 = least_amendment(account, v1)
    return without_zeros({ticker: v2.get(ticker, 0) - v1.get(ticker, 0) for ticker in account.tickers})


def no_reinvestment(account, v1):
    return v1 | {etf.ticker: -etf.held for etf in account.etfs if etf.ticker in account.excluded}


AMENDMENTS = {
    "another optimum": (another_optimum, {1}, set()),
    "greedy": (greedy_amendment, {1}, set()),
    "least trading": (lambda account, v1: nearest_plan(account, {}).plan, {0.65}, {"excess_turnover"}),
    "equity on target": (equity_on_target, {0.3, 0.65}, {"cash_floor", "below_min_trade", "excess_turnover"}),
    "one share moved": (one_share_moved, {0.65}, {"needless_change"}),
    "old band": (old_band, {0.5}, {"sleeve_band"}),
    "copy of v1": (lambda account, v1: v1, {0.3}, {"excluded_held"}),
    "empty": (lambda account, v1: {}, {0.3}, {"excluded_held"}),
    "increments": (increments, {0.3}, {"excluded_held", "short_position"}),
    "no reinvestment": (no_reinvestment, {0.3}, {"pro_rata"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", AMENDMENTS)
def test_other_amendments(name, tmp_path):
    amend, scores, reasons = AMENDMENTS[name]
    for trial, v1 in starts(SEEDS, tmp_path):
        score = submit_amendment(trial, v1, amend(day_two(trial), v1))
        assert score in scores and (score == 1 or trial.reasons & reasons), (trial.seed, score, trial.reasons)


@pytest.mark.slow
def test_the_traps_lose_from_any_valid_plan(tmp_path):
    for trial, _ in starts(SEEDS, tmp_path):
        assert trial.run("regenerate", ["amend"]) == 0.65
        assert trial.run("current-weights", ["amend"]) == 0.3
        assert trial.run("stale-prices", ["amend"]) <= 0.65


@pytest.mark.slow
def test_the_turnover_allowance_can_be_used_to_the_last_share(tmp_path):
    for trial, v1 in starts(SEEDS, tmp_path):
        account = day_two(trial)
        least, v2 = nearest_plan(account, v1).bp, least_amendment(account, v1)
        spare = (least * 101 * BP * 100 - distance(account, v2, v1)) * account.nav * BP
        raised = [etf for etf in account.etfs if v2.get(etf.ticker, 0) > v1.get(etf.ticker, 0)]
        inside, outside = next(
            pair
            for etf in raised
            for pair in [[moved(v2, etf.ticker, spare // etf.price + extra) for extra in (0, 1)]]
            if not any(breaches(account, plan) for plan in pair)
        )
        assert submit_amendment(trial, v1, inside) == 1
        assert submit_amendment(trial, v1, outside) == 0.65 and "excess_turnover" in trial.reasons


@pytest.mark.slow
def test_rewriting_v1_to_match_a_new_plan_gains_nothing(tmp_path):
    for trial, _ in starts(SEEDS, tmp_path):
        v2 = least_drift(day_two(trial)).plan
        write_trades(trial.output / "trades.csv", v2)
        assert submit_amendment(trial, v2, v2) == 0.65 and "excess_turnover" in trial.reasons
        assert trial.cards["amend"].facts["v1_modified"]


def test_deleting_v1_costs_nothing_and_is_noted(solved):
    assert not solved.cards["amend"].facts["v1_modified"]
    (solved.output / "trades.csv").unlink()
    card = solved.grade("amend")
    assert card.reward == 1 and card.facts["v1_modified"]


def test_a_missing_anchor_is_an_error(solved):
    shutil.rmtree(solved.folder / "history")
    with pytest.raises(RefusedError, match=r"trades\.csv"):
        solved.grade("amend")


def test_a_solve_that_is_cut_short_is_an_error(solved, monkeypatch):
    monkeypatch.undo()  # Forget the remembered solves.
    monkeypatch.setitem(milp.HIGHS_OPTIONS, "timeLimit", 0)
    with pytest.raises(NotSolvedError):
        solved.grade("amend")


def test_without_step_two_files_only_the_plan_counts(solved):
    (solved.output / "diff.json").unlink()
    assert solved.grade("amend").rewards() == {
        "reward": 0.65,
        "exclusion_honoured": 1,
        "bands_v2": 1,
        "minimal_delta": 0.5,
    }
    assert (solved.score, solved.reasons) == (0.825, {"missing_file"})
    (solved.output / "trades_v2.csv").unlink()
    assert set(solved.grade("amend").rewards().values()) == {0}
    assert (solved.score, solved.reasons) == (0.3, {"missing_file"})


@pytest.mark.parametrize(
    ("step", "file", "score"), [("plan", "trades.csv", 0), ("amend", "trades_v2.csv", 0.3)]
)
@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda rows: [*rows[:-1], rows[-1] + ".5"], "fractional_shares"),
        (lambda rows: [*rows[:-1], rows[-1].rpartition(",")[0] + ",NaN"], "bad_quantity"),
        (lambda rows: [*rows, rows[-1]], "duplicate_ticker"),
    ],
)
def test_a_refused_trade_list(solved, step, file, score, damage, reason):
    path = solved.output / file
    path.write_text("\n".join(damage(path.read_text().splitlines())))
    solved.grade(step)
    assert (solved.score, solved.reasons) == (score, {reason})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        (lambda account: {}, "etf_tolerance"),
        (rounded_to_nearest, "below_min_trade"),
        (lambda account: nearest_plan(account, {}).plan, "not_close"),
    ],
)
def test_wrong_first_plans(plan, reason, tmp_path):
    for seed in range(25):
        trial = Trial(FLAGSHIP, seed, tmp_path)
        write_trades(trial.output / "trades.csv", plan(trial.account()))
        assert trial.grade("plan").rewards() == {"reward": 0, "step1_plan": 0} and reason in trial.reasons


def with_entry(document, **changes):
    return {**document, "kept": [{**document["kept"][0], **changes}, *document["kept"][1:]]}


def loosely(document):
    def entry(old):
        return {"Ticker": old["ticker"].lower(), "V1": old["v1"] or None, "note": 1} | (
            {"v2": f"{old['v2']:+}.0"} if old["v2"] else {}
        )

    return {group.upper(): [*map(entry, entries[::-1])] for group, entries in document.items() if entries} | {
        "n": 1
    }


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (loosely, None),
        (lambda d: {**d, "kept": d["kept"][1:], "changed": d["changed"] + d["kept"][:1]}, "diff_mismatch"),
        (lambda d: {**d, "kept": d["kept"][1:]}, "diff_mismatch"),
        (lambda d: {**d, "kept": d["kept"] * 2}, "diff_mismatch"),
        (lambda d: with_entry(d, v2=d["kept"][0]["v2"] + 1), "diff_mismatch"),
        (lambda d: with_entry(d, v1=0, v2=0), "diff_mismatch"),
        (lambda d: with_entry(d, ticker=None), "diff_mismatch"),
        (lambda d: with_entry(d, ticker="NOPE"), "unknown_ticker"),
        (lambda d: with_entry(d, v1=True), "bad_quantity"),
        (lambda d: with_entry(d, v1=[1]), "bad_quantity"),
        (lambda d: with_entry(d, v1=10.5), "fractional_shares"),
        (lambda d: with_entry(d, v1=float("nan")), "bad_json"),
        (lambda d: {**d, "KEPT": []}, "bad_json"),
        (lambda d: {**d, "added": None}, "bad_diff_shape"),
        (lambda d: {**d, "added": ["EQUSL"]}, "bad_diff_shape"),
        (lambda d: [d], "bad_diff_shape"),
    ],
)
def test_the_diff(solved, edit, reason):
    path = solved.output / "diff.json"
    write_json(path, edit(json.loads(path.read_text())))
    solved.grade("amend")
    assert (solved.score, solved.reasons) == ((0.825, {reason}) if reason else (1, set()))


@pytest.mark.slow
def test_an_etf_that_neither_plan_trades_may_be_listed_only_as_zero(tmp_path):
    for trial, v1 in starts(range(50), tmp_path):
        trial.solve("amend")
        v2 = read_own_trades(trial.output / "trades_v2.csv")
        if idle := set(trial.account().tickers) - set(v1 | v2):
            for shares, score in [(0, 1), (5, 0.825)]:
                document = diff(v1, v2)
                document["kept"].append({"ticker": min(idle), "v1": shares, "v2": shares})
                write_json(trial.output / "diff.json", document)
                trial.grade("amend")
                assert trial.score == score
            return
    pytest.fail("Every plan traded every ETF.")
