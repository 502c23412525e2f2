import codecs
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.bundle.dockerfile import parse_dockerfile, read_dockerfile
from runner.bundle.dockerfile_words import expand, expand_heredoc, split
from runner.bundle.load import load_task
from runner.common.errors import InputError
from tests.support.bundles import write_task


def steps(text):
    return parse_dockerfile(f"FROM base\n{text}", Path("Dockerfile")).stages[0].instructions


def test_stages_flags_and_lines():
    parsed = parse_dockerfile(
        "# note\nARG V=1\nfrom --platform=linux/amd64 a:$V as One\n\nRUN x \\\n  # aside\n\n  y \\ \n z\n"
        'FROM b\n  COPY --from=one --link ["a b", "/c"]\n',
        Path("Dockerfile"),
    )
    assert [each.pairs for each in parsed.arguments] == [[("V", "1")]]
    assert [(stage.base, stage.name) for stage in parsed.stages] == [("a:$V", "one"), ("b", None)]
    (run,), (copy,) = (stage.instructions for stage in parsed.stages)
    assert (run.line, run.end_line, run.script) == (5, 9, "x   y  z")
    assert (copy.flag("from"), copy.flag("link"), copy.words) == ("one", "true", ["a b", "/c"])


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.rstrip().encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, save):
    text = "# escape=`\nFROM base\nRUN a `\n b\\\nRUN <<EOF\nc\nEOF\n"
    path = tmp_path / "Dockerfile"
    path.write_bytes(save(text))
    assert [each.script for each in read_dockerfile(path).stages[0].instructions] == ["a  b\\", "c\n"]


def test_a_directive_after_a_comment_is_a_comment():
    assert parse_dockerfile("# note\n# escape=`\nFROM a", Path("Dockerfile")).escape == "\\"


def test_heredocs():
    run, copy, program = steps(
        "RUN cat <<A >a && cat <<-'B'\n# kept \\\n\nA\n\tb\n\tB\nCOPY <<\"F\" /f\n$x\nF\nRUN <<E\n#!/bin/x\nE"
    )
    assert run.script == "cat <<A >a && cat <<-'B'\n# kept \\\n\nA\nb\nB"
    assert (run.line, run.end_line, run.is_program) == (2, 7, False)
    assert [(each.name, each.text, each.expands) for each in copy.heredocs] == [("F", "$x\n", False)]
    assert program.is_program


@pytest.mark.parametrize("command", ['echo "a <<EOF"', "cat <<<word", "echo $((1<<4))", "echo $((1 << 4))"])
def test_what_only_looks_like_a_heredoc(command):
    assert [each.text for each in steps(f"RUN {command}\nUSER x")] == [command, "x"]


def test_a_space_may_come_before_a_heredocs_name():
    run, copy = steps("RUN cat > f << 'EOF'\n$a\nEOF\nCOPY <<- F /f\n\tb\nF")
    assert run.script == "cat > f << 'EOF'\n$a\nEOF"
    assert (copy.words, copy.heredocs[0].text) == ([copy.heredocs[0].marker, "/f"], "b\n")


def test_both_forms_of_env():
    old, new = steps('ENV A b  "c"\nENV A="b c" B= C=d\\ e=f')
    assert old.pairs == [("A", 'b  "c"')]
    assert new.pairs == [("A", '"b c"'), ("B", ""), ("C", "d\\ e=f")]


def test_a_list_that_is_not_json_is_the_shell_form():
    assert [each.json for each in steps("RUN [ -f x ] && y\nCMD ['a']\nCMD []")] == [None, None, ()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("FROM a\nRUN x\n  pip install y", ":3: pip is not a Dockerfile instruction"),
        ("FROM a\nCOPY --owner=x a b", ":2: COPY has no flag --owner"),
        ("FROM a\nCOPY a", ":2: COPY needs a source"),
        ("FROM a\n\nRUN <<EOF\nx", ":3: the heredoc EOF never ends"),
        ("FROM a\nENV A", ":2: write ENV NAME=VALUE"),
        ("FROM a\nENV A=b c", ":2: write ENV NAME=VALUE"),
        ('FROM a\nENV A="b', ':2: a " is never closed'),
        ("FROM a\nWORKDIR ${A", ":2: a ${ is never closed"),
        ("FROM a\nWORKDIR ${A^^}", ":2: this is not a form"),
        ("FROM a\nWORKDIR " + "${A:-" * 500, ":2: variables are nested"),
        ("FROM a\nSHELL bash -c", ":2: SHELL needs a JSON list"),
        ("FROM a\nRUN", ":2: RUN needs an argument"),
        ("FROM a # note", ":1: write FROM IMAGE"),
        ("FROM a AS x\nFROM b AS X", ":2: two stages are named x"),
        ("RUN x\nFROM a", ":1: only ARG"),
        ("# escape=!\nFROM a", ":1: the escape character"),
        ("# nothing\n", " has no FROM line"),
    ],
)
def test_refusals_name_the_line(text, message):
    with pytest.raises(InputError) as refusal:
        parse_dockerfile(text, Path("Dockerfile"))
    assert str(refusal.value).startswith(f"Dockerfile{message}")


@pytest.mark.parametrize(
    ("text", "declared"),
    [("arg A=1 SEED", True), ("ARG SEED=0", True), ("ARG SEEDS", False), ("RUN <<E\nARG SEED\nE", False)],
)
def test_only_a_declared_seed_makes_the_image_seeded(tmp_path, text, declared):
    task = load_task(write_task(tmp_path, {"environment/Dockerfile": f"FROM a\n{text}\n"}))
    assert task.environment.takes_seed is declared


def test_variable_forms_agree_with_bash():
    variables = {"A": "one.two.three", "EMPTY": ""}
    forms = [
        "${%s%s}" % (name, form)  # noqa: UP031
        for name in ("A", "EMPTY", "UNSET")
        for form in ("", ":-d", "-d", ":+d", "+d", "#*.", "##*.", "%.*", "%%.*", "/t/x", "//t?/x", ":-${A}x")
    ] + ["$A-$A", "'$A'", '"$A\\$A"', "\\$A", "a\\ b", "'a\\b'", '"a\\b"', "5$"]
    script = "printf '%s\\n' " + " ".join(f'""{form}' for form in forms)
    bash = subprocess.run(["/bin/bash", "-c", script], env=variables, capture_output=True, text=True)
    assert [expand(form, variables) for form in forms] == bash.stdout.splitlines()


def test_a_required_variable():
    with pytest.raises(ValueError, match="A has no value: say which"):
        expand("${A:?say which}", {"A": ""})


def test_quotes_in_a_heredoc_are_text():
    assert expand_heredoc("'$A' \"\\$A\" \\n", {"A": "1"}) == "'1' \"$A\" \\n"


@given(st.lists(st.text('ab $"\\{}', min_size=1), max_size=5))
def test_quoted_words_come_back(values):
    assert [expand(word, {}) for word in split(" ".join(f"'{value}'" for value in values))] == values


PIECES = ["FROM ", "RUN ", "COPY ", "ENV ", "ARG ", "<<", "E", "\n", *"\\\"'${}:-=[] #/`", "--from", "\x0c"]


@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_any_text_parses_or_is_refused_by_line(pieces):
    text = "FROM a\n" + "".join(pieces)
    try:
        lines = [each.line for each in parse_dockerfile(text, Path("Dockerfile")).instructions]
    except InputError as error:
        lines = [int(str(error).split(":")[1])]
    assert lines == sorted(set(lines))
    assert lines[-1] <= text.count("\n") + 1
