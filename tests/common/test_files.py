import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.bundle.read_config import parse_config
from runner.common.errors import InputError
from runner.common.files import parse_json, read_text, write_json
from runner.common.logs import Log
from runner.common.text import printable
from runner.common.yaml_files import parse_yaml

BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 70))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\nb: 2\na: 3", "f:3: the key 'a' appears twice"),
        ("a: [1\nb: 2", "f:2: this is not valid YAML"),
        ("a: !!timestamp 2026-13-01", "not valid YAML"),
        ("a: !!python/name:os.system", "not valid YAML"),
        ("a: &a [*a]", "alias"),
        pytest.param("[" * 200 + "]" * 200, "RUNNER_MAX_DEPTH", id="deep"),
        pytest.param(TOWER, "RUNNER_MAX_DEPTH", id="deep-aliases"),
        pytest.param(BOMB, "aliases", id="bomb"),
    ],
)
def test_bad_yaml_is_refused_by_name(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_yaml(text, "f")


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_yaml, "\na:\xa01\nb: 2"), (parse_json, '{\n"a":\xa01}'), (parse_config, "\na =\xa01")],
)
def test_a_no_break_space_is_named(parse, text):
    with pytest.raises(InputError, match="Line 2 has a no-break space"):
        parse(text, Path("f"))


def test_aliases_and_merges_work():
    assert parse_yaml("a: &a {x: 1, y: 1}\nb: {<<: *a, y: 2}", "f")["b"] == {"x": 1, "y": 2}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_is_the_same_however_it_was_saved(tmp_path, encoding, ending):
    (tmp_path / "f").write_bytes(f"é{ending}b{ending}".encode(encoding))
    assert read_text(tmp_path / "f") == "é\nb\n"


def test_a_limit_names_the_variable_that_raises_it(tmp_path, monkeypatch):
    (tmp_path / "f").write_text("x" * ((1 << 20) + 1))
    with pytest.raises(InputError, match="RUNNER_MAX_FILE_BYTES"):
        read_text(tmp_path / "f")
    monkeypatch.setenv("RUNNER_MAX_FILE_BYTES", str(2 << 20))
    assert read_text(tmp_path / "f").startswith("x")


TEXT = st.text(st.characters(exclude_categories=())) | st.sampled_from(["NaN", "\udcff"])
SCALAR = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT


@given(st.recursive(SCALAR, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=5))
def test_json_is_written_in_ascii_and_reads_back(tmp_path, document):
    write_json(tmp_path / "f", document)
    assert json.loads((tmp_path / "f").read_text("ascii")) == json.loads(json.dumps(document))


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
def test_a_number_that_json_lacks_is_never_written(tmp_path, number):
    with pytest.raises(ValueError, match="JSON"):
        write_json(tmp_path / "f", {"score": number})
    assert not list(tmp_path.iterdir())


def logged(path, chunks, secrets=()):
    path.unlink(missing_ok=True)
    with Log(path, secrets) as log:
        for chunk in chunks:
            log.write(chunk)
    return path.read_bytes()


@given(st.lists(st.binary(max_size=30), max_size=8))
def test_a_log_keeps_both_ends(tmp_path, monkeypatch, chunks):
    monkeypatch.setenv("RUNNER_MAX_OUTPUT_BYTES", "20")
    whole = b"".join(chunks)
    cut = whole[:10] + f"\n[{len(whole) - 20} bytes left out here]\n".encode() + whole[-10:]
    assert logged(tmp_path / "log", chunks) == (whole if len(whole) <= 20 else cut)


@given(st.integers(1, 30))
def test_a_secret_is_masked_wherever_the_stream_is_split(tmp_path, size):
    whole = b"key sk/12345, in a URL sk%2F12345"
    chunks = [whole[start : start + size] for start in range(0, len(whole), size)]
    assert logged(tmp_path / "log", chunks, ["sk/12345"]) == b"key [masked], in a URL [masked]"


def test_terminal_escapes_are_spelt_out():
    assert printable("a\x1b[2J\x9b\rb\n") == "a\\x1b[2J\\x9b\\rb\n"
