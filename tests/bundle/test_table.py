"""Reading a table, and making tasks of its rows."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.bundle import contents, load
from runner.bundle.load import load_task
from runner.bundle.record import TableConfig
from runner.bundle.table import read_table
from runner.common.errors import InputError
from runner.job.guards import EditWatch, signature
from runner.job.planning import TaskLoader, plan_job
from runner.job.selection import select_tasks
from runner.job.settings import job_settings
from tests.support.tables import CASES, write_table_task

CLEAN = list(csv.reader(io.StringIO(CASES)))


def rows_of(tmp_path, content, name="t.csv", **keys):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return dict(read_table(tmp_path / name, TableConfig(file=name, **keys)).rows)


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "\ufeff" + saved(CLEAN, delimiter=";")),
        ("t.CSV", "sep=;\r\n" + saved(CLEAN, delimiter=";", quoting=csv.QUOTE_ALL)),
        ("t.txt", saved(CLEAN, delimiter="\t").encode("utf-16")),
        ("t.csv", saved([[], ["", ""], [" ID", "Question ", "ANSWER", "Topic"], [""] * 4, *CLEAN[1:], []])),
        ("t.csv", saved([["", *row, "", ""] for row in CLEAN], lineterminator="\r")),
        ("t.jsonl", "\r\n\r\n".join(json.dumps(dict(zip(CLEAN[0], row, strict=True))) for row in CLEAN[1:])),
    ],
)
def test_a_table_as_people_save_it_is_the_same_table(tmp_path, name, content):
    rows = rows_of(tmp_path, content, name)
    assert rows == rows_of(tmp_path, CASES, "clean.csv")
    assert (rows["cube"].answer, rows["cube"].metadata) == ("1000", {"topic": "arithmetic"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", 'id,question,answer\na,"x\ny",1\n\na,z,2', "t.csv:5: the id 'a' is also on line 2"),
        ("t.csv", "\nquestion;reply\nx;1", "t.csv:2: there is no column 'answer', only 'question', 'reply'"),
        ("t.csv", "question,answer,Answer\nx,1,2", "t.csv:1: the column 'answer' appears twice"),
        ("t.csv", "question,answer\nx,1,000", "t.csv:2: this row has more values"),
        ("t.csv", "question,answer\nx,1\ny", "t.csv:3: this row's answer is empty"),
        ("t.csv", 'question,answer\n"x,1\ny,2', "t.csv:2: this is not valid CSV"),
        ("t.csv", "question;answer\nx;3,5", "t.csv:2: the answer 3,5 may have a decimal comma"),
        ("t.csv", "question,answer\n", "t.csv has no rows"),
        ("t.csv", "", "t.csv:1: there is no column 'question'"),
        ("t.jsonl", '{"question": "x", "answer": 0}\n{"question": "y"}', "t.jsonl:2: there is no column"),
        ("t.jsonl", '{"question": "x", "answer": NaN}', "t.jsonl:1: this row's answer is empty"),
        ("t.jsonl", '\n\n{"question": ', "t.jsonl:3: this is not valid JSON"),
        ("t.jsonl", '{"question": "\\ud800", "answer": 1}', "t.jsonl:1: this row has a NUL or half"),
        ("t.json", "[]", "t.json:1: this is not a JSON object"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError) as refusal:
        rows_of(tmp_path, content, name)
    assert message in str(refusal.value)


def test_other_columns_can_be_named_and_rows_are_numbered(tmp_path):
    content = "Aufgabe;Lösung\nx;1.234,5\n\ny;1.000\nz;a,b"
    rows = rows_of(tmp_path, content, question="aufgabe", answer="Lösung", decimal=",")
    assert {key: row.answer for key, row in rows.items()} == {"1": "1234.5", "2": "1000", "3": "a,b"}


@settings(max_examples=50)
@given(st.text('a {}\\"\n,;\t$%', min_size=1).map(str.strip).filter(bool), st.sampled_from(",;\t"))
def test_any_question_reaches_the_prompt_as_it_is(tmp_path, question, separator):
    (row,) = rows_of(tmp_path, saved([["question", "answer"], [question, "x"]], delimiter=separator)).values()
    assert row.fill(r"<{{ Question }}> \{{ answer }}") == f"<{question}> {{{{ answer }}}}"


def test_a_row_is_a_task_with_its_own_prompt_and_metadata(tmp_path):
    (tmp_path / "CONVENTIONS.md").write_text("Keep {{ answer }} as it is.\n")
    tasks = load_task(write_table_task(tmp_path / "quiz")).rows()
    assert [task.name for task in tasks] == ["local/quiz/france", "local/quiz/cube", "local/quiz/a/b"]
    prompt = tasks[2].steps[0].prompt
    assert "Who wrote {{ answer }} and $(id)?" in prompt and "Zola" not in prompt
    assert prompt.endswith("Keep {{ answer }} as it is.\n")
    assert tasks[2].config.metadata == {"topic": "books"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{ question }}\n{{Answer}}", "instruction.md:2: .* would show the agent the answer"),
        ("{{ question.upper() }}", "instruction.md:1: .* is no column of cases.csv"),
        ("Guess.", "all rows would ask the same"),
    ],
)
def test_a_bad_template_is_refused(tmp_path, text, message):
    (write_table_task(tmp_path / "quiz") / "instruction.md").write_text(text)
    with pytest.raises(InputError, match=message):
        load_task(tmp_path / "quiz")


def test_no_build_or_copy_gets_the_table(tmp_path):
    task = write_table_task(tmp_path / "quiz")
    (task / "environment/Dockerfile").rename(task / "Dockerfile")
    (task / "environment").rmdir()
    assert "cases.csv" in load_task(task).environment.hidden
    (task / "record.yaml").write_text("table: {file: environment/cases.csv}")
    with pytest.raises(InputError, match="Keep the table beside record"):
        load_task(task)


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({"include": ["c*"]}, ["cube"]),
        ({"include": ["quiz"], "exclude": ["local/quiz/cube"]}, ["france", "a/b"]),
        ({"include": ["quiz/a/*"]}, ["a/b"]),
        ({"most_tasks": 2}, ["france", "cube"]),
    ],
)
def test_filters_choose_rows(tmp_path, filters, ids):
    tasks = select_tasks(job_settings({"paths": [write_table_task(tmp_path / "quiz")], **filters}))
    assert [task.row.id for task in tasks.values()] == ids


def test_a_job_reads_and_hashes_the_table_once_for_all_rows(tmp_path, monkeypatch):
    task, reads, hashes = write_table_task(tmp_path / "quiz"), [], []
    hash_file = contents.hash_file
    monkeypatch.setattr(load, "read_table", lambda *given: reads.append(1) or read_table(*given))
    monkeypatch.setattr(contents, "hash_file", lambda path: hashes.append(str(path)) or hash_file(path))
    planned = plan_job(job_settings({"paths": [task]}), lambda names: True)
    loader, watch = TaskLoader(), EditWatch()
    for entry in planned.plan.tasks:
        row = loader.load(entry)
        assert (row.name, row.digest) == (entry.name, entry.digest)
        assert not watch.edited(row, signature(row))
    # To plan and to reopen; and one more hash to watch for edits.
    assert (len(reads), hashes.count(str(task / "cases.csv"))) == (2, 3)
