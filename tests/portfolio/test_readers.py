"""An answer saved another way reads the same, or is refused with its reason. Nothing crashes a verifier."""

import json
import os

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.portfolio.trials import FLAGSHIP, Trial
from verifiers.portfolio.readers import MAX_BYTES, RefusedError, read_json, read_trades

HEADER = "ticker,side,quantity\n"
CLEAN = HEADER + "AAA,BUY,10\nBBB,SELL,20\n"
TICKERS = ["AAA", "BBB", "CCC"]


def saved(folder, content):
    path = folder / "answer"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def refusal(read, *arguments):
    with pytest.raises(RefusedError) as caught:
        read(*arguments)
    assert len(caught.value.fault.message) < 250
    return caught.value.fault


def short(value):
    return ascii(value[-30:])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.swapcase(),
        CLEAN.rstrip(),
        "\n,,\n" + CLEAN.replace("\n", "\n \n,,,,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("AAA,BUY,10", '"AAA" , "BUY","10"'),
        "quantity,ticker,side\n20,BBB,SELL\n10,AAA,BUY\n",
        ',ticker,side,quantity,why,\n0,AAA,BUY,10,"under,\nweight",\n1,BBB,SELL,20,,\n',
        f"ticker,side,quantity,why\nAAA,BUY,10,{'x' * 900_000}\nBBB,SELL,20,\n",
        *(
            CLEAN.replace("10", ten)
            for ten in ("10.0", "+10", "1e1", "010", "10.", ".1E+2", "10." + "0" * 900_000)
        ),
        *(f"{CLEAN}CCC,{rest}" for rest in ("HOLD,0", ",0.0", "SELL,-0", "BUY,0e999999999")),
        CLEAN.ljust(MAX_BYTES),
    ],
    ids=short,
)
def test_accepted_trade_lists(content, tmp_path):
    assert read_trades(saved(tmp_path, content), TICKERS) == {"AAA": 10, "BBB": -20}


def test_a_header_alone_is_an_empty_plan(tmp_path):
    assert read_trades(saved(tmp_path, HEADER), TICKERS) == {}


BAD_QUANTITIES = [
    "",
    "NaN",
    "inf",
    '"1,000"',
    "1_0",
    "true",
    "1000000001",
    "1e999999999",
    "1e" + "9" * 30,
    "١٠",
]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (CLEAN.ljust(MAX_BYTES + 1), "too_large"),
        (CLEAN.encode("utf-16"), "bad_encoding"),
        (CLEAN.encode("utf-16-le"), "bad_encoding"),
        ("", "empty_file"),
        ("\ufeff \r\n\t", "empty_file"),
        (",,\n", "bad_header"),
        (CLEAN.removeprefix(HEADER), "bad_header"),
        (CLEAN.replace(",", ";"), "bad_header"),
        ("ticker,side,quantity,Side\n", "bad_header"),
        (HEADER + "AAA,BUY\n", "bad_row"),
        (HEADER + "AAA,BUY,1,000\n", "bad_row"),
        ('ticker,side,quantity,why\nAAA,BUY,10,"open\nBBB,SELL,20,\n', "bad_row"),
        (HEADER + "ZZZ,BUY,0\n", "unknown_ticker"),
        (HEADER + "Z" * 900_000 + ",BUY,1\n", "unknown_ticker"),
        (CLEAN + "aaa,SELL,0\n", "duplicate_ticker"),
        (HEADER + "AAA,HOLD,1\n", "bad_side"),
        *((f"{HEADER}AAA,BUY,{cell}\n", "bad_quantity") for cell in BAD_QUANTITIES),
        (HEADER + "AAA,BUY," + "9" * 900_000, "bad_quantity"),
        (HEADER + "AAA,BUY," + "9" * 900_000 + "x", "bad_quantity"),
        (HEADER + "AAA,BUY,10.5\n", "fractional_shares"),
        (HEADER + "AAA,BUY,10." + "0" * 50 + "1\n", "fractional_shares"),
        (HEADER + "AAA,BUY,1e-999999999\n", "fractional_shares"),
        (HEADER + "AAA,SELL,-10\n", "negative_quantity"),
    ],
    ids=short,
)
def test_refused_trade_lists(content, reason, tmp_path):
    assert refusal(read_trades, saved(tmp_path, content), TICKERS).reason == reason


def test_a_refusal_names_the_line_and_the_value(tmp_path):
    path = saved(tmp_path, CLEAN + "\nCCC,BUY,\x1b[2J\n")
    assert refusal(read_trades, path, TICKERS).message.startswith(r'answer line 5: "\u001b[2J" is not')


def test_only_a_plain_file_is_opened(tmp_path):
    (tmp_path / "link").symlink_to(saved(tmp_path, CLEAN))
    (tmp_path / "linked").symlink_to(tmp_path)
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for name in ("link", "linked/answer", "folder", "pipe"):
        assert refusal(read_trades, tmp_path / name, TICKERS).reason == "not_a_file"
    for name in ("absent", "answer/inside"):
        assert refusal(read_trades, tmp_path / name, TICKERS).reason == "missing_file"


@pytest.mark.parametrize(
    "content",
    ["{", "[NaN]", "[-Infinity]", '{"a": 1, "A": 1}', "{} {}", "[" * 500_000, '{"a":' * 100_000],
    ids=short,
)
def test_refused_json(content, tmp_path):
    assert refusal(read_json, saved(tmp_path, content)).reason == "bad_json"


OUTPUTS = [
    ("pf-basic-rebalance", "main", "trades.csv"),
    ("pf-cash-raise", "main", "trades.csv"),
    ("pf-drift-report", "main", "drift.json"),
    (FLAGSHIP, "plan", "trades.csv"),
    (FLAGSHIP, "amend", "trades_v2.csv"),
    (FLAGSHIP, "amend", "diff.json"),
]
EXTREMES = [
    "1e999999999",
    "1e-999999999",
    "1e-999999999999999999",
    "1000000000",
    "-1e9",
    "9" * 5000,
    "\ud800",
]
PIECES = st.sampled_from([*'",\n\r\0[]{}:-.e ', "null", "NaN", *EXTREMES]) | st.text(max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*EXTREMES, "EQUSL", "equity"]),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["ticker", "v1", "weight", "\ud800"]), inner)
    ),
    max_leaves=4,
)


@st.composite
def replaced_somewhere(draw, node):
    if not node or not isinstance(node, dict | list) or draw(st.integers(0, 5)) == 5:
        return draw(VALUES)
    key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    copy = node.copy()
    copy[key] = draw(replaced_somewhere(node[key]))
    return copy


@st.composite
def damaged(draw, text):
    if text.startswith("{") and draw(st.booleans()):
        text = json.dumps(draw(replaced_somewhere(json.loads(text))))
    else:
        for _ in range(draw(st.integers(1, 2))):
            at = draw(st.integers(0, len(text)))
            text = text[:at] + draw(PIECES) + text[at + draw(st.integers(0, 8)) :]
    return text.encode(errors="surrogatepass")


@st.composite
def any_trades(draw, tickers):
    rows = st.tuples(st.sampled_from(["BUY", "SELL"]), st.integers(0, 3000) | st.just(10**9))
    trades = draw(st.dictionaries(st.sampled_from(tickers), rows))
    return (HEADER + "".join(f"{name},{side},{shares}\n" for name, (side, shares) in trades.items())).encode()


@pytest.mark.slow
@pytest.mark.parametrize(("task", "step", "file"), OUTPUTS)
def test_no_output_crashes_a_verifier_or_loses_a_point_unexplained(
    task, step, file, tmp_path, remember_solves
):
    trial = Trial(task, 0, tmp_path)
    trial.run()
    path = trial.output / file
    right = damaged(path.read_text())

    @settings(max_examples=200)
    @example(b"[" * 500_000)
    @example(b'{"nav": 1e-999999999999999999, "etfs": {"EQUSL": {"weight": 1e-999999999}}}')
    @given(st.one_of(right, st.binary(), any_trades(trial.account().tickers)) if ".csv" in file else right)
    def check(content):
        path.write_bytes(content)
        card = trial.grade(step)
        assert all(0 <= value <= 1 for value in card.rewards().values())
        lost = {name for name, value in card.metrics.items() if value < 1}
        assert {reason["metric"] for reason in card.reasons} == lost
        assert all(reason["message"].isascii() and len(reason["message"]) < 400 for reason in card.reasons)

    check()
