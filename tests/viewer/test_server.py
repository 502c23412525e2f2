import os
import shutil
import threading

import httpx
import pytest

from runner.bundle.load import load_task
from runner.bundle.origin import Origin
from runner.records import store
from runner.records.trial import StepResult, Usage
from runner.viewer.render import url
from runner.viewer.server import host_allowed, open_viewer
from tests.support.bundles import write_files, write_task
from tests.support.cli import runner, viewing
from tests.support.made_jobs import made_trial, write_job
from tests.support.shown_folder import store_changes
from tests.support.tables import write_table_task

PRIVATE = "not-for-the-viewer"


@pytest.fixture(scope="module")
def get(address):
    with httpx.Client(base_url=address, trust_env=False, timeout=120) as client:
        yield lambda route, headers=None, **query: client.get(url(route, **query), headers=headers)


@pytest.fixture
def job(shown, tmp_path):
    return shown / "jobs" / tmp_path.name


@pytest.mark.slow
def test_the_host_header_is_checked(get):
    assert get("/", headers={"Host": "other.example"}).status_code == 403
    assert get("/", headers={"Host": "localhost:9000"}).status_code == 200


@pytest.mark.parametrize(
    ("header", "on_loopback", "elsewhere"),
    [
        ("[::1]:80", True, True),
        ("192.0.2.7:8080", False, True),
        ("localhost.other.example", False, False),
        ("127.0.0.1.other.example", False, False),
        ("", False, False),
        ("[", False, False),
    ],
)
def test_which_names_are_ours(header, on_loopback, elsewhere):
    assert host_allowed(header, "127.0.0.1", local=True) is on_loopback
    assert host_allowed(header, "0.0.0.0", local=False) is elsewhere


@pytest.mark.slow
def test_only_regular_files_inside_jobs_are_served(get, shown, job, tmp_path):
    trial = made_trial()
    write_job(job, [trial])
    write_files(tmp_path, {"private.txt": PRIVATE, "trajectory.json": PRIVATE})
    write_files(shown, {".env": PRIVATE})
    write_files(trial.dir, {"artifacts/plain.txt": "fine"})
    (trial.dir / "artifacts/link.txt").symlink_to(tmp_path / "private.txt")
    (trial.dir / "agent").symlink_to(tmp_path)
    os.mkfifo(trial.dir / "artifacts/pipe")
    at = trial.dir.relative_to(shown)

    assert get("/file", at=f"{at}/artifacts/plain.txt").text == "fine"
    inside = ["artifacts/link.txt", "agent/private.txt", "artifacts/pipe", "artifacts", "\0", "x" * 5000]
    outside = [".env", "", tmp_path / "private.txt", os.path.relpath(tmp_path / "private.txt", shown)]
    for name in [*(f"{at}/{name}" for name in inside), *outside]:
        for route in ("/file", "/job", "/compare", "/trial", "/task", "/test"):
            assert get(route, at=str(name)).status_code == 404, (route, name)
    page = get("/trial", at=at).text
    assert "link.txt" in page and PRIVATE not in page and "private.txt" not in page


def test_a_linked_job_or_trial_is_not_shown(get, shown, job, tmp_path):
    trials = [made_trial("a"), made_trial("b", metrics={PRIVATE: 1})]
    write_job(job, trials)
    trials[1].dir.symlink_to(shutil.move(trials[1].dir, tmp_path))
    page = get("/job", at=job.relative_to(shown)).text
    assert PRIVATE not in page and "through a link" in page
    (shown / "jobs/linked").symlink_to(write_job(tmp_path / "job", trials))
    assert get("/job", at="jobs/linked").status_code == 404 and "jobs/linked" not in get("/").text


def test_a_bundle_elsewhere_is_shown_only_as_it_ran(get, shown, job, tmp_path):
    task = load_task(write_task(tmp_path / "task"))
    write_job(job, [made_trial(task_path=str(task.path), digest=task.digest)])
    assert "Write 42" in get("/task", job=job.relative_to(shown), name="a").text
    write_files(task.path, {"instruction.md": PRIVATE})
    assert get("/task", job=job.relative_to(shown), name="a").status_code == 404


def test_torn_files_are_named_and_the_rest_is_shown(get, shown, job):
    whole, torn = made_trial("a", steps=[StepResult(name="main", reasons=["well done"])]), made_trial("b")
    write_job(job, [whole, torn])
    write_files(
        whole.dir, {"agent/trajectory.json": '{"steps": [1]}', "verifier/long.txt": "x" * 10**6 + "end"}
    )
    (whole.dir / os.fsdecode(b"\xff.log")).write_text("odd name")
    (torn.dir / "result.json").write_text("{")
    page = get("/job", at=job.relative_to(shown)).text
    assert f"{torn.dir.name}/result.json is torn" in page and "1.000" in page
    page = get("/trial", at=whole.dir.relative_to(shown)).text
    assert "is not ATIF" in page and "well done" in page and "xend" in page and len(page) < 100_000
    assert get("/file", at=f"{whole.dir.relative_to(shown)}/\udcff.log").text == "odd name"
    assert get("/trial", at=torn.dir.relative_to(shown)).status_code == 422


def test_a_trial_in_progress_shows_its_logs_so_far(get, shown, job):
    write_job(job, [], planned=[made_trial()])
    folder = write_files(store.new_trial_folder(job, "a"), {"steps/one/agent/out.txt": "half way"})
    with store.writing(job):
        assert folder.name in get("/job", at=job.relative_to(shown)).text
        page = get("/trial", at=folder.relative_to(shown)).text
    assert "half way" in page and "data-live" in page


def test_the_logs_of_a_second_run_of_the_verifier_are_shown(get, shown, job):
    trial = made_trial()
    write_job(job, [trial])
    write_files(trial.dir, {"verifier-again/test-stdout.txt": "once more"})
    assert "once more" in get("/trial", at=trial.dir.relative_to(shown)).text


def test_long_lists_come_in_pages(get, shown, job):
    write_job(job, [made_trial(f"t{number:03}") for number in range(101)])
    at = job.relative_to(shown)
    assert "t100" not in get("/job", at=at, page="x").text
    assert "t099" not in get("/job", at=at, page=99, rows=2).text


@pytest.mark.slow
def test_a_job_folder_opens_on_its_own_page(shown):
    with viewing(shown / "jobs/night") as address:
        assert (
            "Tasks × agents" in httpx.get(address, follow_redirects=True, trust_env=False, timeout=120).text
        )


@pytest.mark.slow
def test_a_taken_port_and_a_missing_folder_are_explained(address, shown):
    assert "is in use" in runner("view", shown, "--port", address.rpartition(":")[2], expect=3).stderr
    assert "is not a folder" in runner("view", shown / "nowhere", expect=2).stderr


def test_a_row_has_its_own_page_and_a_job_shows_its_commit(get, shown, job, tmp_path):
    task = load_task(write_table_task(tmp_path / "quiz"))
    write_job(job, [made_trial(task_path=str(task.path), digest=task.digest)])
    plan = store.read_plan(job)
    plan.tasks[0].row, plan.tasks[0].origin = "cube", Origin(url="https://example.org/<b>", commit="c0" * 20)
    store.write_plan(job, plan)
    page = get("/task", job=job.relative_to(shown), name="a").text
    assert "What is 10 cubed" in page and "France" not in page
    page = get("/job", at=job.relative_to(shown)).text
    assert "c0" * 20 in page and "example.org/&lt;b&gt;" in page


@pytest.mark.parametrize("alone", [False, True])
def test_a_trial_folder_opens_on_its_own_page(shown, tmp_path, alone):
    trial = next(shown.glob("jobs/tuesday/task-007*"))
    with open_viewer(
        shutil.copytree(trial, tmp_path / "copy") if alone else trial, None, "127.0.0.1", 0
    ) as viewer:
        threading.Thread(target=viewer.serve_forever, args=(0.01,), daemon=True).start()
        page = httpx.get(viewer.url, follow_redirects=True, trust_env=False, timeout=120).text
        viewer.shutdown()
    assert "+print(a + 2)" in page and ("/job?at=." in page) is not alone


def test_linked_changes_and_output_are_neither_shown_nor_scanned(get, shown, job, tmp_path):
    write_job(job, [trial := made_trial(score=0.0)])
    write_files(tmp_path, {"test-stdout.txt": f"FAILED {PRIVATE}", "script.sh": f"cat /tests/{PRIVATE}"})
    store_changes(tmp_path, {f"/app/{PRIVATE}": ("added", None, PRIVATE)})
    for name, target in (("verifier", ""), ("agent", ""), ("changes.json",) * 2, ("changes.tar",) * 2):
        (trial.dir / name).symlink_to(tmp_path / target)
    pages = (
        get("/trial", at=trial.dir.relative_to(shown)),
        get("/job", at=job.relative_to(shown), finding="any"),
    )
    assert all(page.status_code == 200 and PRIVATE not in page.text for page in pages)
    assert "was not scanned" in pages[1].text


def test_a_regrade_adds_no_cost_and_our_report_is_no_foreign_file(get, shown, job):
    step = StepResult(name="main", status="graded", usage=Usage(input_tokens=5, cost_usd=3))
    first = write_job(job / "first", [made_trial(steps=[step])])
    again = write_job(job / "again", [made_trial(steps=[step], digest="sha256:edited")])
    store.write_plan(again, store.read_plan(again).model_copy(update={"regrade_of": "/moved/first"}))
    write_files(first, {"report.html": "<p>"})
    page = get("/job", at=[again.relative_to(shown), first.relative_to(shown)]).text
    assert "$3.00" in page and "$6.00" not in page and "no part of the job" not in page
    assert "$3.00" in get("/job", at=again.relative_to(shown)).text


def test_shards_are_pooled_and_unlike_agents_are_offered_for_comparison(get, shown, job):
    trials = [made_trial("a"), made_trial("b")]
    shards = [write_job(job / str(n), [trials[n - 1]], planned=trials, shard=(n, 2)) for n in (1, 2)]
    assert "Tasks × agents" in get("/compare", at=[shard.relative_to(shown) for shard in shards]).text
    both = {"at": ["jobs/night", "jobs/harbor"], "base": "jobs/night"}
    assert "Choose which two" in get("/compare", **both).text
    assert "oracle -&gt; terminus-2" in get("/compare", **both, base_agent="oracle").text
