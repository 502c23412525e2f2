"""The rules at their edges, on accounts small enough to check on paper or by trying every plan."""

import itertools
import math
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oracles.portfolio.account import Account, Etf, Sleeve
from oracles.portfolio.amendment import needless_changes
from oracles.portfolio.milp import NotSolvedError, nearest_plan
from oracles.portfolio.rules import ALLOWANCE, breaches, cash_after, distance, drift


def percent(number):
    return Fraction(number, 100)


# NAV is $1,000 and a share is one cent, so a trade moves a limit by exactly its number of cents.
ACCOUNT = Account(
    as_of="2026-03-10",
    cash=400_00,
    cash_floor=percent(0),
    min_trade=0,
    etf_tolerance=percent(100),
    sleeves=(Sleeve("equity", percent(60), percent(100)),),
    etfs=tuple(
        Etf(name, "equity", percent(n), 0, 1, n * 10_00) for name, n in [("A", 30), ("B", 20), ("C", 10)]
    ),
)
NARROW_BAND = (Sleeve("equity", percent(60), percent(4)),)


@pytest.mark.parametrize(
    ("changes", "limit", "further", "reason", "forgiven"),
    [
        ({}, -300_00, -1, "short_position", 0),
        ({"min_trade": 50_00}, 50_00, -1, "below_min_trade", 100),
        ({"min_trade": 50_00}, -50_00, 1, "below_min_trade", 100),
        ({"cash_floor": percent(30)}, 100_00, 1, "cash_floor", 100),
        ({"sleeves": NARROW_BAND}, 40_00, 1, "sleeve_band", 100),
        ({"sleeves": NARROW_BAND}, -40_00, -1, "sleeve_band", 100),
        ({"etf_tolerance": percent(1)}, 10_00, 1, "etf_tolerance", 100),
        ({"etf_tolerance": percent(1)}, -10_00, -1, "etf_tolerance", 100),
        ({"excluded": ("A",)}, -300_00, 1, "excluded_held", 0),
        ({"sell_only": True}, 0, 1, "buy_not_allowed", 0),
        ({"locked": ("A",)}, 0, -1, "locked_sold", 0),
    ],
)
def test_limits_are_inclusive_and_only_some_forgive_a_dollar(changes, limit, further, reason, forgiven):
    def reasons(cents_past, allowance):
        plan = {"A": limit + further * cents_past}
        return [fault.reason for fault in breaches(replace(ACCOUNT, **changes), plan, allowance)]

    assert (reasons(0, 0), reasons(1, 0)) == ([], [reason])
    assert (reasons(forgiven, ALLOWANCE), reasons(forgiven + 1, ALLOWANCE)) == ([], [reason])


def test_buys_and_sales_both_cost_and_costs_are_not_rounded():
    account = replace(ACCOUNT, etfs=tuple(replace(etf, cost_bps=3) for etf in ACCOUNT.etfs))
    assert cash_after(account, {"A": 1000, "B": -500}) == Fraction("39499.55")


def test_drift_is_summed_and_not_halved():
    assert drift(ACCOUNT, {"A": 10_00, "B": -10_00}) == 200


def test_pro_rata_is_by_target():
    account = replace(ACCOUNT, excluded=("C",)).priced_at({"A": 1, "B": 7, "C": 2})
    assert [etf.target for etf in account.pro_rata().etfs] == [percent(36), percent(24), 0]


def test_using_the_allowance_elsewhere_does_not_excuse_a_needless_change():
    account = replace(ACCOUNT, etf_tolerance=percent(1))
    assert needless_changes(account, {"A": 10_50}, {"A": 10_50, "B": 5}) == ["B"]
    assert needless_changes(account, {"A": 10_51}, {"A": 10_50}) == []


@st.composite
def small_accounts(draw):
    shapes = [("A", "equity", 35), ("B", "equity", 25), ("C", "bonds", 35)]
    etfs = tuple(
        Etf(name, sleeve, percent(target), *(draw(st.integers(*r)) for r in [(0, 200), (900, 1300), (1, 4)]))
        for name, sleeve, target in shapes
    )
    account = Account(
        as_of="2026-03-10",
        cash=draw(st.integers(0, 2000)),
        cash_floor=percent(5),
        min_trade=draw(st.sampled_from([0, 1100, 2000])),
        etf_tolerance=percent(draw(st.integers(10, 30))),
        sleeves=(Sleeve("equity", percent(60), percent(15)), Sleeve("bonds", percent(35), percent(20))),
        etfs=etfs,
    )
    return draw(
        st.sampled_from([account, replace(account, excluded=("B",)).pro_rata(), account.paying_out(900, "A")])
    )


@pytest.mark.slow
@settings(max_examples=60)
@given(small_accounts(), st.fixed_dictionaries({name: st.integers(-4, 4) for name in "ABC"}))
def test_the_solver_agrees_with_trying_every_plan(account, aim):
    ranges = [range(-etf.held, account.nav // etf.price - etf.held + 1) for etf in account.etfs]
    plans = (dict(zip("ABC", trades, strict=True)) for trades in itertools.product(*ranges))
    affordable = (
        plan for plan in plans if sum(etf.value(plan[etf.ticker]) for etf in account.etfs) <= account.nav
    )
    distances = [distance(account, plan, aim) for plan in affordable if not breaches(account, plan)]
    if distances:
        assert nearest_plan(account, aim).bp == math.ceil(min(distances))
    else:
        with pytest.raises(NotSolvedError):
            nearest_plan(account, aim)
