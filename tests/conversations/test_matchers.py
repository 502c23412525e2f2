import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runner.conversations import matchers
from runner.conversations.matchers import Expectation, Matcher, check_calls, same_tool
from runner.records.test_report import ToolInvocation

MATRIX = [
    ("206588", [{"a": 206588}], True),
    ("206588", [{"a": 206588.0}], True),
    ("206588", [{"a": 206000}], False),
    ("206588.0", [{"a": 206588}], True),
    ('{fuzzy: "206588"}', [{"a": "206,588"}], True),
    ('{fuzzy: "206588"}', [{"a": "206 588"}], True),
    ('{fuzzy: "206588"}', [{"a": 206588.0}], True),
    ('{fuzzy: "206588"}', [{"a": 205000}], False),
    ('{fuzzy: "14.14%"}', [{"a": 0.1414}], True),
    ('{fuzzy: "YES"}', [{"a": "yes"}], True),
    ('{fuzzy: "YES"}', [{"a": " yes "}], True),
    ("{regex: '^2009.*$'}", [{"a": "2009 cash flow"}], True),
    ("{regex: '^2009.*$'}", [{"a": "report 2009 cash flow"}], False),
    (r"{regex: '^181001(\.0+)?$'}", [{"a": "181001.0"}], True),
    (r"{regex: '^181001(\.0+)?$'}", [{"a": "181001.5"}], False),
    ("206588", [{}], False),
    ("206588", [{"a": 206588, "b": "x", "c": "y"}], True),
    ("true", [{"a": True}], True),
    ("true", [{"a": 1}], False),
    ("[1, 2]", [{"a": [1, 2]}], True),
    ("[1, 2]", [{"a": [1.0, 2.0]}], True),
    ('{mode: "fast"}', [{"a": {"mode": "fast"}}], True),
    ('{fuzzy: "206588"}', [{"a": 1}, {"a": 206588}], True),
]
EDGES = [
    ("206588", [{"a": "206588"}], False),
    ("[1]", [{"a": [True]}], False),
    ("null", [{"a": None}], True),
    ("null", [{}], False),
    ("{x: {fuzzy: A}}", [{"a": {"x": "a"}}], False),
    ("{fuzzy: none}", [{"a": None}], True),
    ("{regex: None}", [{"a": None}], True),
    ("{regex: '20'}", [{"a": "2009"}], False),
    ("{fuzzy: cash}", [{"a": "cash flow"}], False),
    ('{fuzzy: "12345678901234567890"}', [{"a": "12345678901234567891"}], False),
]


def judge(matcher, calls, count=1):
    entry = Expectation("t", {"a": Matcher.read(yaml.safe_load(matcher))}, count)
    return check_calls([entry], [ToolInvocation(name="t", args=args) for args in calls])


@pytest.mark.parametrize(("matcher", "calls", "holds"), MATRIX + EDGES)
def test_the_matrix(matcher, calls, holds):
    verdict = judge(matcher, calls)
    assert (not verdict.errors) == holds
    assert verdict.details[0].matched_call_index == (len(calls) - 1 if holds else -1)


@pytest.mark.parametrize(
    ("matcher", "calls", "count", "error"),
    [
        ("1", [], 1, "expected t(a=1): no call to 't' found"),
        ("{fuzzy: '1'}", [{}], 1, "expected t(a≈1): arg 'a' missing"),
        ("{regex: x}", [{"a": 2}], 1, "expected t(a~/x/): arg 'a' mismatch: expected ~/x/, got 2"),
        ("1", [{"a": 1}, {"a": 2}], 2, "expected t(a=1): expected 2 matching call(s), got 1"),
    ],
)
def test_reasons(matcher, calls, count, error):
    assert judge(matcher, calls, count).errors == [error]


def test_count_is_a_minimum_and_one_call_serves_two_entries():
    calls = [ToolInvocation(name="t")] * 3
    assert not check_calls([Expectation("t", count=2), Expectation("t", count=3)], calls).errors
    verdict = check_calls([Expectation("x"), Expectation("t"), Expectation("y")], calls)
    assert (verdict.errors, verdict.details) == (["expected tool(s) not called in this turn: x, y"], [])


def test_names():
    assert all(
        same_tool("add", name) for name in ("add", "mcp__calc__add", "a.add", "a-add", "a/add", "a:add")
    )
    assert not any(same_tool("add", name) for name in ("Add", "address", "re_add", "add_days"))
    assert same_tool("add", "address", substring=True)


def test_a_regex_that_never_ends_is_a_failure(monkeypatch):
    monkeypatch.setattr(matchers, "REGEX_SECONDS", 0.05)
    assert "did not finish" in judge("{regex: '(a|aa)+'}", [{"a": "a" * 200 + "!"}]).errors[0]


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)


@pytest.mark.slow
@given(st.recursive(SCALARS, st.lists, max_leaves=5))
def test_every_value_matches_itself_and_not_a_list_of_itself(value):
    assert Matcher("literal", value).accepts(value)
    assert Matcher("fuzzy", str(value)).accepts(value)
    assert not Matcher("literal", value).accepts([value])
