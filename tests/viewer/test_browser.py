"""The pages in headless Chromium, against the real command."""

import shutil

import pytest

from runner.records import store
from tests.support.bundles import write_files
from tests.support.cli import runner
from tests.support.made_jobs import add_trials, made_trial, write_job
from tests.support.needs import missing

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        missing("Playwright is not installed. Install the dependency group `browser`.")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        missing("Chromium is not installed.")
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own background traffic goes nowhere.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[offline, "--no-proxy-server"])


@pytest.fixture
def page(browser):
    """Afterwards, checks that no page complained, asked another host, or took anyone's text for markup."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    local = ("http://127.0.0.1:", "file:")
    page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
    yield page
    assert not page.evaluate("window.ran") and not page.locator("body :is(img, script)").count()
    assert not faults
    page.close()


def text(page, selector):
    # After a click, an element may be there before the browser has read what is in it.
    page.wait_for_selector(selector, state="attached")
    page.wait_for_load_state()
    return " ".join(page.inner_text(selector).split())


def test_a_job_shows_scores_the_heat_map_and_cost(page, address):
    page.goto(address)
    page.get_by_role("link", name="jobs/night").click()
    assert "model 0.250 - 1 trial 1/2 1 0.125" in text(page, "#scores")
    assert "oracle 1.000 0.158 to 1.000 2 tasks 2/2" in text(page, "#scores")
    assert "sum 1.000 0.250" in text(page, "#heat") and "<script>window.ran=1</script>" in text(page, "#heat")
    assert page.locator("#cost circle").count() == 1


def test_filters_narrow_the_page_but_an_outcome_never_changes_a_mean(page, address):
    page.goto(f"{address}/job?at=jobs/night")
    scores = text(page, "#scores")
    with page.expect_navigation():
        page.get_by_label("Any outcome").select_option("errors")
    assert page.locator("#trials td a").count() == 1 and text(page, "#scores") == scores
    with page.expect_navigation():
        page.get_by_label("No baseline").select_option("oracle")
    assert "-0.750" in text(page, "#baseline")
    with page.expect_navigation():
        page.get_by_label("Filter tasks").fill("SUM")
        page.keyboard.press("Enter")
    assert page.locator("#heat .cell").count() == 2


def test_a_cell_leads_to_a_trial_with_all_its_evidence(page, address):
    page.goto(f"{address}/job?at=jobs/night")
    with page.expect_navigation():
        page.locator("#heat").get_by_role("link", name="0.250").click()
    page.locator("#trials td a").click()
    assert "exact main failed caps the score at 0.250" in text(page, "#metrics")
    assert "off by one" in text(page, ".reasons") and "cat terms.csv" in text(page, ".trajectory")
    assert "clear 1.000 It shows the terms." in text(page, ".verdicts") and "$0.0040" in text(page, ".stats")
    assert "polite 0.000 It is curt." in text(page, ".verdicts") and text(page, ".step").count("curt") == 1
    assert page.locator(".timing i").count() == 2
    page.get_by_text("verifier/test-stdout.txt").click()
    assert "expected 42" in text(page, ".step") and r"\x1b[2J" in text(page, ".step")
    assert not page.locator("body :is(img, script)").count()
    page.locator("summary", has_text="app/page.html").get_by_role("link").click()
    page.wait_for_url("**/file?*")
    assert "<script>" in text(page, "body")


def test_a_task_shows_its_record_validation_and_review(page, address):
    page.goto(f"{address}/job?at=jobs/night")
    page.locator("#heat").get_by_role("link", name="sum").click()
    assert "Write **42**" in text(page, ".instruction") and not page.locator(".instruction *").count()
    assert "Edit /app/__init__.py, so that it prints 2*3*4." in text(page, ".instruction")
    for words in (
        "validated",
        "The sum is right.",
        "Drops the last term.",
        "/app/terms.csv",
        "Terms are secret.",
    ):
        assert words in text(page, "main")
    assert "Plain addition." in text(page, "main") and "no-timeout" in text(page, "#reviews")
    assert "off-by-one lost at least 0.750" in text(page, "#validation")


def test_a_case_expands_into_its_turns(page, address):
    page.goto(address)
    page.get_by_role("link", name="run.json").click()
    assert "came from a script" in text(page, "main") and "Double it" not in text(page, "main")
    page.get_by_text("two turns").click()
    assert "Turn 2 failed" in text(page, "#cases") and "41 is not 84" in text(page, "#cases")
    assert text(page, "#cases").count("timeout") == 1 and "[turn 1]" not in text(page, "#cases")


def test_ticked_jobs_are_pooled(page, address):
    page.goto(address)
    for name in ("jobs/night", "jobs/harbor"):
        page.get_by_label(f"Compare {name}").check()
    page.get_by_role("button", name="Pool").click()
    assert "terminus-2 p/m" in text(page, "#scores") and "more than one version" in text(page, "main")


def test_a_running_job_is_followed_to_its_end(page, address, shown):
    first, second = made_trial("b"), made_trial("a", score=0.0)
    job = write_job(shown / "jobs/live", [first], planned=[first, second])
    with store.writing(job):
        page.goto(f"{address}/job?at=jobs/live")
        assert "running" in text(page, "main > header")
        page.get_by_label("Filter tasks").fill("half typed")
        page.locator("#trials td a").focus()
        add_trials(job, [second])
        page.wait_for_selector("#scores :text('0.500')")
        assert page.evaluate("document.activeElement.textContent") == "b"
        assert page.get_by_label("Filter tasks").input_value() == "half typed"
    page.wait_for_selector("main:not([data-live])")


def test_a_growing_log_is_followed_unless_the_reader_has_scrolled_back(page, address, shown):
    job = write_job(shown / "jobs/logging", [], planned=[trial := made_trial()])
    folder = store.new_trial_folder(job, "a")

    def grow(lines):
        write_files(folder, {"agent/out.txt": "".join(f"line {number}\n" for number in range(lines + 1))})

    grow(100)
    with store.writing(job):
        page.goto(f"{address}/trial?at={folder.relative_to(shown)}")
        page.get_by_text("agent/out.txt").click()
        log = page.locator("pre")
        page.wait_for_function("() => document.querySelector('pre').scrollTop > 0")
        grow(200)
        page.wait_for_selector("pre:has-text('line 200')")
        assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 4
        log.evaluate("log => log.scrollTop = 300")
        grow(300)
        store.write_trial(folder, trial)
        page.wait_for_selector("main:not([data-live]) pre:has-text('line 300')")
    assert page.locator(".step pre").evaluate("log => log.scrollTop") == 300
    assert page.evaluate("document.activeElement.textContent").strip().startswith("agent/out.txt")


def test_two_ticked_jobs_are_compared_with_the_largest_change_first(page, address):
    page.goto(address)
    for name in ("jobs/tuesday", "jobs/monday"):
        page.get_by_label(f"Compare {name}").check()
    page.get_by_role("button", name="Compare").click()
    assert "task-007 0.800 0.000 -0.800 a-suite-with-a-long-name/task-110 0.800 0.100 -0.700" in text(
        page, "#pair0"
    )
    assert "2 fell, 0 rose and 118 stayed" in text(page, "#pair0") and "Flag: tampering 0 1 +1" in text(
        page, "main"
    )
    for side, job, score in (("base", "monday", "0.800"), ("new", "tuesday", "0.100")):
        page.locator("tr", has_text="task-110").get_by_title(f"Open the {side} trial").click()
        assert f"Score {score}" in text(page, ".stats") and job in text(page, "nav")
        page.go_back()
    page.get_by_role("link", name="Swap").click()
    page.wait_for_selector("td:has-text('+0.700')")


def test_the_first_page_tells_what_failed_or_was_stopped_and_a_validation_says_why(page, address):
    page.goto(address)
    stopped = text(page, "tr:has-text('jobs/stopped')")
    assert "unfinished 3 cancelled" in stopped and "0/3" in stopped
    assert "validation failed" in text(page, "tr:has-text('jobs/validate')")
    page.get_by_role("link", name="jobs/validate").click()
    checks = text(page, "main > section")
    assert "1 of 2 tasks passed failed lax nop nop: Doing nothing scores 1." in checks
    assert "Fix Check the answer. Repeat runner run lax -a nop" in checks and checks.endswith("passed firm")
    page.locator("#checks dd a").click()
    assert "Score 1.000" in text(page, ".stats")


def test_a_flagged_trial_shows_both_gradings_and_its_diff(page, address):
    page.goto(f"{address}/job?at=jobs/tuesday")
    with page.expect_navigation():
        page.get_by_label("Flagged or not").select_option("tampering")
    assert not page.locator("#trials .badge.good").count()
    page.locator("#trials td a").click()
    assert "Score 0.000 As first graded 1.000" in text(page, ".stats") and "earns 0" in text(page, "#flags")
    assert "reward 1.000 same bytes" in text(page, ".gradings") and "0.000 byte 2 differs" in text(
        page, ".gradings"
    )
    changed = text(page, ".changed")
    assert "a = 40 -print(a + 1) +print(a + 2)" in changed and "before was not stored" in changed
    assert "30 files of installed libraries" in changed and "six" not in changed
    assert not page.locator(".badge.good").count()


def test_filters_add_up_and_back_restores_them(page, address):
    page.goto(f"{address}/job?at=jobs/tuesday")
    for label, value in [
        ("Any outcome", "below full score"),
        ("Scan for", "looked_for_tests"),
        ("All agents", "x"),
    ]:
        with page.expect_navigation():
            page.get_by_label(label).select_option(value)
    page.wait_for_selector("main:not([data-live])")
    assert page.get_by_label("Any outcome").input_value() == "below full score"
    assert "FAILED test_sum.py::test_total - assert 41 == 42 looked_for_tests cat /tests" in text(
        page, "#trials"
    )
    page.go_back()
    page.wait_for_function("() => !document.querySelector('[name=agent]').value")
    assert page.get_by_label("Scan for").input_value() == "looked_for_tests"
    page.locator("#trials td a").click()
    assert "assert 41 == 42" in text(page, ".failing") and "looked_for_tests" in text(page, "#findings")
    page.locator("#tries a").click()
    page.wait_for_selector(":text('This is an earlier try')")
    assert "This one counts" in text(page, "#tries")


def test_a_phone_shows_each_score_without_scrolling_sideways(page, address, shown):
    page.set_viewport_size({"width": 390, "height": 800})
    trial = next(shown.glob("jobs/tuesday/task-007*")).relative_to(shown)
    for place, score in [
        ("", "#jobs .figure"),
        ("job?at=jobs/night", "#scores td b, #trials td b"),
        ("job?at=jobs/tuesday", "#heat .cell, #trials td b"),
        ("job?at=jobs/validate", "#checks dd"),
        ("compare?at=jobs/monday&at=jobs/tuesday", "#pair0 td b"),
        (f"trial?at={trial}", ".stats b"),
        ("task?at=tasks/sum", ".stats b"),
    ]:
        page.goto(f"{address}/{place}")
        edges = page.locator(score).evaluate_all("all => all.map(one => one.getBoundingClientRect().right)")
        assert max(edges) <= 390 and page.evaluate("document.documentElement.scrollWidth") == 390, place


def test_the_theme_is_switched_and_kept(page, address):
    background = "getComputedStyle(document.body).backgroundColor"
    page.goto(address)
    light = page.evaluate(background)
    assert page.locator("#offline").is_hidden()
    page.get_by_role("button", name="Theme").click()
    page.reload()
    assert page.evaluate(background) != light


def test_the_html_report_is_one_file_that_needs_nothing(page, shown, tmp_path):
    runner("report", shown / "jobs/night", "--html", cwd=tmp_path, expect=0)
    page.goto((tmp_path / "report.html").as_uri())
    assert "sum 1.000 0.250" in text(page, "#heat") and "off by one" in text(page, "#trials")
    assert not page.locator("[href], [src], script").count()
    assert page.evaluate("getComputedStyle(document.querySelector('.card')).borderRadius") == "12px"
