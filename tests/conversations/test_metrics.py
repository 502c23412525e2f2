import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.common.deadline import Deadline
from runner.conversations.answers import NoAnswer, find_answer
from runner.conversations.cases import MetricConfig
from runner.conversations.grader import GraderContext, GraderResult
from runner.conversations.metrics import equality, evaluate, numeric
from runner.conversations.suite_run import run_suite

metric = MetricConfig.model_construct
LENIENT = metric(accept_percent=True, accept_thousands_separators=True)


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        (" **`25587`**. ", "25587"),
        ("(1,234)", "-1234"),
        ("$(1,234)", "-1234"),
        ("It was (1,234) in all", "1234"),
        ("−$5.5", "-5.5"),
        ("It fell: $-5", "-5"),
        ("It moved by –5 units", "-5"),
        ("It moved by _-5_ units", "-5"),
        ("It moved by -US$5", "-5"),
        ("about .5 of it", "0.5"),
        ("1.5e-3", "0.0015"),
        ("14.14 %", "0.1414"),
        ("206\u202f588", "206588"),
        ("In 2008 it was $181,001.", "181001"),
        ("206588 - 181001 = 25587", "25587"),
        ("Answer: 3. No, the ANSWER is 4, as 2 + 3 = 5", "4"),
        ("1 / 3 ≈ 0.33 or so, in 4 places", "0.33"),
        ("From 5 to **7**, yes **7.0**", "7"),
        ("Q4 of FY_2009, the 2nd, gave 12 million", "12e6"),
        ("It was **$1.2** Billion", "1.2e9"),
        (r"\boxed{2 \text{ hundred thousand}}", "2e5"),
        ("The answer is negative 7", "-7"),
        ("Answer: 3 X 10<sup>8</sup>", "3e8"),
        ("The answer is 0.14 or 14.1%", "0.14"),
        ("Over 2008-2009 it rose 7", "7"),
        ("That was in 2009", "2009"),
        ("The answer is $7{,}250$.", "7250"),
        (r"The answer is $7\,250$.", "7250"),
        (r"The answer is \$1,\!000.50", "1000.5"),
        ("The answer is 7'250", "7250"),
        (r"With 3 boxes at x = 4 each, the total is \boxed{12}.", "12"),
        (r"The answer is 3? No: $\boxed{x = -\dfrac{1}{4}}$, as 2 = 2", "-0.25"),
        (r"\boxed{1} is wrong. \boxed{\text{12 cm}^2}", "12"),
        (r"\boxed{45^\circ}", "45"),
        (r"\boxed{12.5\%}", "0.125"),
        (r"\boxed{- 5}", "-5"),
        ("答案是42。", "42"),
        ("第3步，答案是-４２个", "-42"),
        ("结果为负5", "-5"),
        ("合計は1，250円です", "1250"),
        ("The answer is 3/4", "0.75"),
        ("The answer is -1 1/2 cups", "-1.5"),
        ("The answer is 1½", "1.5"),
        (r"The answer is 2\frac{1}{2}", "2.5"),
        (r"The answer is \frac12", "0.5"),
        (r"The answer is 3 \times 10^8", "3e8"),
        (r"The answer is $1.5\cdot10^{-3}$ m", "0.0015"),
        ("It is 3×10⁸ m/s", "3e8"),
        ("The answer is 10**3", "1000"),
        ("The answer is 12 - 5 = 7, up from 5", "7"),
        ("The answer is 5!", "5"),
        ("The answer is 5 m²", "5"),
        ("The answer is 7 (12 less 5)", "7"),
        ("The answer is $5/share", "5"),
        ("The answer is **7** - 2 more than before", "7"),
        ("The answer is 7\n- 3 came from sales", "7"),
        ("Result:\n- 7 units", "7"),
        ("The answer is: - 7", "-7"),
        ("The 3D shape has 6 faces", "6"),
        ("In 2008 250 were sold", "250"),
    ],
)
def test_finding_the_answer(reply, value):
    assert find_answer(reply).value == Decimal(value)


@pytest.mark.parametrize(
    ("reply", "truth", "settings", "reason"),
    [
        ("either 5 or 7", "5", {}, "ambiguous answer: 5, 7"),
        ("The answer is 5 or 7", "5", {}, "ambiguous answer: 5, 7"),
        ("7 million", "7", {"ignore_scale_words": False}, "expected 7, got 7"),
        ("7 million", "7e6", {}, "got 7 "),
        ("Answer: 1 million 200 thousand", "1e6", {"ignore_scale_words": False}, "read whole"),
        ("Answer: 2 dozen", "2", {}, "read whole"),
        ("Answer: the square root of 2", "2", {}, "read whole"),
        ("**5** or **7**", "5", {}, "ambiguous answer"),
        ("", "0", {}, "no number found"),
        ("NaN", "0", {}, "no number found"),
        ("25.5m", "25", {}, "25.5m is not a number"),
        ("It is 5", "5", {"extract": "strict"}, "no number found"),
        ("1,5", "15", {"accept_thousands_separators": True}, "1,5 is not a number"),
        ("1.234,56", "1.234", {}, "not a number"),
        ("1e99999999999999999999", "1", {}, "not a number"),
        ("14.14%", "0.1414", {}, "accept_percent"),
        ("1000", "1,000", {}, "accept_thousands_separators"),
        ("14.14", "0.1414", {"accept_percent": True}, "outside"),
        ("5", "five", {}, "ground_truth 'five' is not a number"),
        (
            "0.15",
            "0.14136",
            {"absolute_tolerance": 0.005},
            "expected 0.14136, got 0.15 (outside absolute_tolerance=0.005)",
        ),
        ("101.01", "100", {"relative_tolerance": 0.01}, "outside relative_tolerance=0.01"),
    ],
)
def test_numeric_failures_say_why(reply, truth, settings, reason):
    result = numeric(metric(**settings), reply, truth)
    assert result.score == 0 and reason in result.reason


@pytest.mark.parametrize(
    "written",
    [
        *(
            "2^3",
            "2³",
            r"2\sqrt{3}",
            r"\sqrt{2}",
            r"\sqrt[3]{2}",
            "2√3",
            r"2\pi",
            r"\frac{\pi}{2}",
            r"\frac{2}{x}",
        ),
        *("2 + 3", "2 x 3", "2-3", "2–3", "2:30", "2/3/2020", "2/0", "2 300", "2万", "3分之2", "2k", "x + 2"),
        *(
            r"2.\overline{3}",
            "2 and a half",
            "2 out of 3",
            r"2 \pm 3",
            "2,3",
            "2{,}3",
            r"\frac{2+1}{3}",
            "e^{2.5}",
        ),
    ],
)
@pytest.mark.parametrize("reply", ["{}", "The answer is {}, unlike 7.", r"7 = 7, so \boxed{{{}}}"])
def test_a_piece_of_a_longer_number_is_never_the_answer(reply, written):
    for piece in ("2", "3", "7", "2.5", "-3"):
        result = numeric(LENIENT, reply.format(written), piece)
        assert result.score == 0 and "outside" not in result.reason


def test_a_box_without_one_number_is_not_passed_over():
    for reply in (r"The answer is 3: \boxed{none}", r"\boxed{3, 4}", r"\boxed{3"):
        assert numeric(LENIENT, reply, "3").score == 0


def test_the_ground_truth_and_a_strict_reply_may_be_fractions():
    assert numeric(metric(extract="strict"), r"$\frac{1}{3}$", "2/6").score == 1


@given(st.decimals(-(10**12), 10**12, places=5), st.integers(1, 10**6))
def test_the_boundary_is_inclusive_and_exact(truth, size):
    gap = Decimal(size) / 10**5
    settings = metric(absolute_tolerance=float(gap), accept_thousands_separators=True)
    assert numeric(settings, f"The answer is {truth - gap:,f}.", f"{truth:f}").score == 1
    assert numeric(settings, f"{truth + gap + Decimal('1e-12'):f}", f"{truth:f}").score == 0


@given(st.text("0123456789.,-+eE%$()*_= aQ≈\n/^{}×½²是", max_size=25))
def test_any_text_is_scored(reply):
    try:
        value = find_answer(reply).value
    except NoAnswer:
        value = None
    assert numeric(LENIENT, reply, "7").score == (value is not None and abs(value - 7) <= Decimal("1e-6"))


def test_equality_flags():
    assert equality(metric(case_insensitive=True, strip_punctuation=True), "yes.", "Yes").score == 1
    assert equality(metric(case_insensitive=True), "yes.", "Yes").score == 0
    assert equality(metric(strip_punctuation=True), "yes.", "Yes").score == 0
    assert equality(metric(), "a  b ", "a b").score == 0
    assert equality(metric(strip_whitespace=True), "a  b ", "a b").score == 1


@pytest.mark.parametrize(
    ("returned", "threshold", "score", "passed", "error"),
    [
        (True, None, 1, True, None),
        (False, 0, 0, False, None),
        (0.5, None, 0.5, True, None),
        (0.6, 0.7, 0.6, False, None),
        (GraderResult(0.1, True), 0.9, 0.1, True, None),
        (GraderResult(1, False), None, 1, False, None),
        (None, 0, 0, False, "returned NoneType"),
        ("1", None, 0, False, "returned str"),
        (1.5, None, 0, False, "from 0 to 1"),
        (float("nan"), None, 0, False, "from 0 to 1"),
        (GraderResult(1, "no"), None, 0, False, "'passed' must be"),
        (GraderResult(1, details={"x": {1}}), None, 0, False, "JSON cannot hold"),
    ],
)
def test_what_a_grader_may_return(returned, threshold, score, passed, error):
    grader = metric(type="code", name="g", function=lambda context: returned, threshold=threshold)
    result, _ = evaluate(grader, GraderContext("in", "out"), Deadline())
    assert (result.score, result.passed) == (score, passed)
    assert error in result.error if error else result.error is None


@pytest.mark.parametrize("minus", "\u2010\u2011\u2012\uff0d")
def test_a_typeset_hyphen_is_a_minus_but_not_inside_a_range(minus):
    assert find_answer(f"In 2008{minus}2009 it was {minus}7.").value == -7


@pytest.mark.parametrize(
    ("reply", "passed"),
    [
        ("<think>The answer is 5</think>\n7", True),
        ("The answer is 5</think>7", True),
        ("<THINK>The answer is 7</THINK>5", False),
        ("<think>The answer is 7", False),
    ],
)
def test_no_metric_sees_thinking(project, reply, passed):
    project.file("exact.py", "def is_seven(context):\n    return context.agent_response == '7'\n")
    project.file("script.yaml", json.dumps({"replies": [{"reply": reply}]}))
    metrics = [{"metric": "numeric"}, {"metric": "equality"}, {"type": "code", "grader": "exact:is_seven"}]
    cases = [{"input": "hi", "ground_truth": "7"}]
    suite = project.load(
        script=project.folder / "script.yaml", evaluations={"metrics": metrics}, test_cases=cases
    )
    (case,) = run_suite(suite).results
    assert ([one.passed for one in case.metric_results], case.agent_response) == ([passed] * 3, reply)


def test_lookup_with_no_document_is_a_warning_at_load(project):
    cases = [{"name": "has", "input": "a", "document": {"table": []}}, {"name": "lacks", "input": "b"}]
    warnings = project.load(tools=[{"name": "lookup"}, {"name": "add"}], test_cases=cases).warnings
    assert warnings == ["lacks: the case has no document, so the tool 'lookup' has nothing to read"]
