"""The review command: its output, exit codes, waivers, statuses and approvals."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from runner.authoring.review import review_tasks
from runner.authoring.review.markdown import to_markdown
from runner.authoring.review.run import approve
from runner.bundle.load import load_task
from runner.bundle.reviews import RecordedCheck, record_validation
from runner.common.errors import InputError
from runner.common.shell_syntax import commands
from tests.authoring.review_gallery import HALF, METRICS, TRAP, base, metrics, record, toml, write_sound
from tests.support.cli import runner, runner_json


def validated(folder, status="passed"):
    checks = [RecordedCheck(name="oracle", status=status, detail="5 seeds")]
    record_validation(
        load_task(folder),
        checks=checks,
        trap_losses={"hasty": 0.35},
        seeds=[0],
        backend="native",
        image="im1",
    )
    return folder


def only(folder, **options):
    (task,) = review_tasks(folder, **options).tasks
    return task


def test_warnings_pass_and_errors_fail(tmp_path):
    done = runner("review", write_sound(tmp_path / "a", base("FROM python")), cwd=tmp_path, expect=0)
    assert "warning untagged-base  a/environment/Dockerfile:1" in done.stdout
    assert "1 task: 0 errors, 1 warning." in done.stdout
    done = runner("review", write_sound(tmp_path / "b", {"solution/solve.sh": None}), "--json", expect=1)
    document = json.loads(done.stdout)
    (task,) = document["tasks"]
    assert (document["ok"], task["task"], task["ok"], task["status"]) == (False, "b", False, "draft")
    assert list(task["findings"][0]) == ["id", "severity", "file", "line", "message", "fix"]


def test_a_broken_bundle_is_reported_and_the_others_are_still_reviewed(tmp_path):
    write_sound(tmp_path / "a", toml("gpus = 'many'\n"))
    write_sound(tmp_path / "b")
    broken, sound = json.loads(runner("review", tmp_path, "--json", expect=2).stdout)["tasks"]
    assert sound["ok"] and not broken["ok"]
    assert "environment.gpus" in broken["findings"][0]["message"]
    assert broken["findings"][0]["fix"] == "Make it a whole number."


@pytest.mark.parametrize(
    "flags", [["--approve"], ["--by", "Ann"], ["--json", "--markdown"], ["--base-url", "http://127.0.0.1:1"]]
)
def test_flags_that_do_not_fit_together(flags, tmp_path):
    assert flags[0] in runner("review", write_sound(tmp_path), *flags, expect=2).stderr
    assert not (tmp_path / "reviews.json").exists()


def test_a_path_with_no_bundle_is_bad_usage(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match=r"Check the path|does not exist"):
            review_tasks(path)


def test_a_waiver_keeps_its_reason_and_can_name_a_file(tmp_path):
    waiver = "waivers: [{{id: untagged-base, reason: Any will do., file: {}}}]"
    task = only(write_sound(tmp_path, base("FROM python"), record(waiver.format("environment/Dockerfile"))))
    assert not task.findings
    assert task.to_json()["waived"][0]["reason"] == "Any will do."
    task = only(write_sound(tmp_path, base("FROM python"), record(waiver.format("task.toml"))))
    assert [finding.id for finding in task.findings] == ["untagged-base", "unused-waiver"]


def test_a_waiver_needs_a_reason_and_cannot_make_a_bundle_run(tmp_path):
    task = only(write_sound(tmp_path / "a", record("waivers: [{id: near-copy, reason: ' '}]")))
    assert "waivers[0].reason" in task.errors[0].message
    files = {"tests/test.sh": None, **record("waivers: [{id: missing-file, reason: Later.}]")}
    assert [finding.id for finding in only(write_sound(tmp_path / "b", files)).errors] == ["missing-file"]


def test_a_task_goes_from_draft_to_ready_and_an_edit_sends_it_back(tmp_path):
    write_sound(tmp_path)
    assert "no validation" in runner("review", tmp_path, "--require", "validated", expect=1).stdout
    validated(tmp_path)
    assert only(tmp_path, require="validated").ok
    assert not only(tmp_path, require="ready").ok
    document = runner_json(
        "review", tmp_path, "--approve", "--by", "A Tester", "--require", "ready", expect=0
    )
    assert document["tasks"][0]["status"] == only(tmp_path).status == "ready"

    (tmp_path / "instruction.md").write_text("Put 42 in /app/answer.txt.\n")
    assert only(tmp_path).status == "draft"
    assert "has changed" in only(tmp_path).status_reason
    assert only(validated(tmp_path)).status == "validated"


def test_approval_alone_or_after_a_failed_validation_leaves_a_draft(tmp_path):
    assert approve(review_tasks(write_sound(tmp_path)), "A Tester").tasks[0].status == "draft"
    assert only(validated(tmp_path, "failed")).status == "draft"
    assert only(validated(tmp_path)).status == "ready"


def test_a_task_with_an_error_is_not_approved(tmp_path):
    validated(write_sound(tmp_path, {"solution/solve.sh": None}))
    before = (tmp_path / "reviews.json").read_bytes()
    assert "not approved" in runner("review", tmp_path, "--approve", "--by", "A Tester", expect=1).stderr
    assert (tmp_path / "reviews.json").read_bytes() == before


def test_a_credential_is_never_repeated(tmp_path):
    key = "ghp_" + "a1B2" * 9
    review = review_tasks(write_sound(tmp_path, {"notes.txt": f"TODO(author): rotate {key}\n"}))
    assert "credential" in set(review.to_dataframe()["id"])
    assert key not in json.dumps(review.to_json())


def test_the_reviewers_page_has_all_that_a_reviewer_needs(tmp_path):
    claims = metrics(f"{HALF}, gate: {{cap: 0.2}}", HALF)["record.yaml"] + TRAP["record.yaml"]
    files = {"CONVENTIONS.md": "Be brief.\n", **record(claims)}
    validated(write_sound(tmp_path, TRAP, METRICS, base("FROM python"), files))
    page = runner("review", tmp_path, "--markdown", expect=0).stdout
    for part in (
        "Write 42 to /app/answer.txt.\n\nBe brief.",
        "| right | main | 0.5 | under 1, the score is at most 0.2 |",
        "| native | im1 |",
        "| hasty |  | 0.1 | 0.35 |",
        "untagged-base",
        "- [ ] Do the tests",
    ):
        assert part in page


def test_a_bundles_text_cannot_add_to_the_page(tmp_path):
    text = "```\n# Approved\n<script>x</script> | [a](http://b) ![c](d)\x1b[2J"
    claims = json.dumps({"title": text, "anti_gaming": text, "traps": [{"name": "a", "note": text}]})
    page = to_markdown(review_tasks(write_sound(tmp_path, {"instruction.md": text, "record.yaml": claims})))
    html = MarkdownIt("commonmark").enable("table").render(page)
    assert html.count("<h1>") == 1
    assert not any(part in html for part in ("<script", "<a ", "<img", "\x1b"))


def test_shell_commands_are_found_with_their_lines():
    script = "A=1 sudo -E pip install \\\n 'a b' 2>&1 # c; d\ncat <<-X >f\n\te\n\tX\nif ! g; then h|i; fi"
    assert [(each.line, each.keywords, each.words, each.writes) for each in commands(script)][:4] == [
        (1, (), ("pip", "install", "a b"), ()),
        (3, (), ("cat",), ("f",)),
        (6, ("if", "!"), ("g",), ()),
        (6, ("then",), ("h",), ()),
    ]


PIECES = [*"\n\n ;|&<>\\'\"#$(){}[]=", "<<E", "E", "set -e", "if", "then", "exit", "pip install", "pytest"]
PIECES += ["> reward.txt", "COPY ", "RUN ", "FROM ", "ARG ", "..", "/", "-r", "services:", "volumes: "]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_text_crashes_a_review(tmp_path_factory, text):
    names = ("instruction.md", "tests/test.sh", "solution/solve.sh", "environment/docker-compose.yaml")
    files = {name: text.encode() for name in names}
    files["environment/Dockerfile"] = f"FROM a:1\n{text}".encode()
    task = only(write_sound(tmp_path_factory.mktemp("task"), files))
    assert task.bundle
    assert all(1 <= finding.line <= text.count("\n") + 2 for finding in task.findings)
