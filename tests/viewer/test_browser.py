"""The pages in headless Chromium, against the real command."""

import shutil

import pytest

from runner.records import store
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
    return " ".join(page.inner_text(selector).split())


def test_a_job_shows_scores_the_heat_map_and_cost(page, address):
    page.goto(address)
    page.get_by_role("link", name="jobs/night").click()
    assert "model 0.250 - 1 trial 1/2 1 0.125" in text(page, "#scores")
    assert "oracle 1.000 0.158 to 1.000 2 tasks 2/2" in text(page, "#scores")
    assert "sum 0.250 1.000" in text(page, "#heat") and "<script>window.ran=1</script>" in text(page, "#heat")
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
    assert text(page, ".prose strong") == "42" and not page.locator(".prose a[href^=javascript]").count()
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


def test_ticked_jobs_are_compared(page, address):
    page.goto(address)
    for name in ("jobs/night", "jobs/harbor"):
        page.get_by_label(f"Compare {name}").check()
    page.get_by_role("button", name="Compare").click()
    assert "terminus-2 p/m" in text(page, "#scores") and "more than one version" in text(page, "main")


def test_a_running_job_is_followed_to_its_end(page, address, shown):
    first, second = made_trial("a"), made_trial("b", score=0.0)
    job = write_job(shown / "jobs/live", [first], planned=[first, second])
    with store.writing(job):
        page.goto(f"{address}/job?at=jobs/live")
        assert "running" in text(page, "main > header")
        add_trials(job, [second])
        page.wait_for_selector("#scores :text('0.500')")
    page.wait_for_selector("main:not([data-live])")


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
    assert "sum 0.250 1.000" in text(page, "#heat") and "off by one" in text(page, "#trials")
    assert not page.locator("[href], [src], script").count()
    assert page.evaluate("getComputedStyle(document.querySelector('.card')).borderRadius") == "12px"
