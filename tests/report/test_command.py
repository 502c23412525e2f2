import csv
import io
import json

import pytest
from markdown_it import MarkdownIt

from runner.records.job import load_job
from runner.report import spreadsheet
from runner.report.merge import merge
from runner.report.model import build_report
from tests.support.cli import runner
from tests.support.made_jobs import made_trial, write_job

pytestmark = pytest.mark.slow

NAME = "=1+1 | <b>x</b> [red]*y*[/red] ![i](x.png) \x1b[2J\nz"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    trials = [made_trial(f"t{n}", "good") for n in range(12)]
    trials += [made_trial(f"t{n}", "poor", score=0.25 if n else None) for n in range(12)]
    trials += [made_trial(NAME, NAME, metrics={NAME: 1})]
    folder = write_job(tmp_path_factory.mktemp("report") / "job", trials)
    (folder / "torn__1234567").mkdir()
    (folder / "torn__1234567/result.json").write_text('{"runner": {"ta')
    return folder


def test_the_terminal_shows_the_comparison_names_a_torn_file_and_passes_no_escape(job):
    done = runner("report", job, "--baseline", "poor", "--by", "task", expect=0)
    assert "39 trials planned: 24 graded, 1 error, 14 unfinished" in done.stdout
    assert any(
        {"good", "better", "+0.750", "11/0/0"} <= set(line.split()) for line in done.stdout.splitlines()
    )
    assert "torn__1234567/result.json is torn" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr and "[red]*y*[/red]" in done.stdout


def test_only_json_names_every_damaged_file(tmp_path):
    trials = [made_trial(attempt=n) for n in range(1, 32)]
    job = write_job(tmp_path / "job", trials)
    for trial in trials[1:]:
        (trial.dir / "result.json").write_text("{")
    for command in (["report", job], ["compare", job, job]):
        done = runner(*command, "--markdown", expect=0)
        for text in (done.stdout, done.stderr):
            assert text.count("is torn") == 10 and "Left out 20 more files" in text
        assert runner(*command, "--json", expect=0).stdout.count("is torn") == 30


def test_json_is_one_document(job):
    document = json.loads(runner("report", job, "--json", expect=0).stdout)
    assert document["format"] == 1
    assert document["agents"][0]["score"] == {
        "mean": 1, "low": pytest.approx(0.025 ** (1 / 12)), "high": 1, "n": 12, "unit": "task",
    }  # fmt: skip


def test_markdown_keeps_a_name_as_text_in_one_cell(job):
    text = runner("report", job, "--markdown", "--by", "trial", expect=0).stdout
    html = MarkdownIt().enable("table").render(text)
    assert r"<td>=1+1 | &lt;b&gt;x&lt;/b&gt; [red]*y*[/red] ![i](x.png) \x1b[2J z</td>" in html
    assert not any(tag in html for tag in ("<b>", "<em>", "<img"))


def test_csv_holds_no_formula_and_keeps_negative_numbers(job, tmp_path):
    runner("report", job, "--csv", "--baseline", "good", "-o", tmp_path / "out.csv", expect=0)
    merged = merge([load_job(job)])
    agents = (tmp_path / "out.csv").read_text()
    poor = list(csv.DictReader(io.StringIO(agents)))[1]
    assert (poor["difference"], poor["n.difference"], poor["errors"]) == ("-0.75", "11", "1")
    for text in (agents, spreadsheet.tasks_csv(build_report(merged)), spreadsheet.trials_csv(merged.trials)):
        cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
        assert any(cell.startswith("'=1+1") for cell in cells)
        assert not any(cell.startswith("=") or "\x1b" in cell for cell in cells)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--csv", "--json"], "Choose one"),
        (["--html", "out.html"], "use -o out.html"),
        (["-o", "out"], "needs a format"),
        (["nowhere"], "nowhere is not a job folder"),
        (["--json", "-o", "no/such/folder"], "cannot be written"),
    ],
)
def test_bad_usage_says_what_to_do(job, tmp_path, arguments, message):
    assert message in runner("report", job, *arguments, cwd=tmp_path, expect=2).stderr
