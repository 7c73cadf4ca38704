"""The step-through page, in headless Chromium."""

import shutil
import threading

import pytest

from holdback import call, outage, skew
from tests.helpers import machine, put
from tests.reports import stories

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture
def show():
    """Records the failure first: Playwright runs a loop and greenlets of its own."""
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs a browser: apt-get install chromium")
    drivers, problems, requests = [], [], []

    def open_page(machine, steps, **options):
        path = stories.report_and_page(machine, steps)[1]
        drivers.append(playwright.sync_playwright().start())
        browser = drivers[0].chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(viewport={"width": 1280, "height": 800}, **options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for driver in drivers:
        driver.stop()
    assert (problems, requests[1:]) == ([], [])


def cells(page, table, change=""):
    return page.locator(f'[data-table="{table}"] tr{change} td').all_text_contents()


def step_through(page):
    page.keyboard.press("Home")
    seen = [page.text_content("#step .what")]
    while not page.locator("[aria-current] .breaks").count():
        assert page.locator("#checks .broken").count() == 0
        page.keyboard.press("ArrowRight")
        seen.append(page.text_content("#step .what"))
    return seen


def test_the_alarm_race(show):
    page = show(*stories.alarm_race(), permissions=["clipboard-read", "clipboard-write"])
    entry = "wake/2026-01-01T10:00/a"
    assert page.text_content("h1") == "Broken promise: acknowledged_alarm_has_wake_entry"
    assert f"n1/cleanup: DELETE {entry} → HELD" in step_through(page)
    assert cells(page, "bucket cells", ".removed") == [entry, ""]
    assert '"at": 1767261900.0' in cells(page, "SQLite n1/a.db: log")[-1]
    assert page.text_content("#checks .broken") == "acknowledged_alarm_has_wake_entry broken"
    assert "delete_object" in page.text_content("#step pre")
    assert page.locator("#lines .held").bounding_box()["height"] > 3 * 24
    page.click("#previous")
    page.keyboard.press("ArrowLeft")
    assert entry in cells(page, "bucket cells", ":not(.removed)")
    assert f"n1/cleanup: DELETE {entry} (held)" in page.text_content("#step")
    assert f"HELD at DELETE {entry}" in cells(page, "waiting tasks")
    page.click("#copy")
    assert 'hold("n1: DELETE wake/*"),' in page.evaluate("navigator.clipboard.readText()")
    page.click("#play")
    page.wait_for_selector("[aria-current] .breaks")
    folded = page.locator(".row").count()
    page.check("#unfold")
    assert page.locator(".row").count() > 2 * folded


def test_a_crash(show):
    page = show(*stories.crash(), color_scheme="dark")
    assert "restart n1: killed" in step_through(page)
    assert page.locator(".row.fault").count() == 1
    assert page.locator("#lines .failed path").count() > 0
    assert not any("/0001-" in cell for cell in cells(page, "bucket cells"))
    assert cells(page, "SQLite n1/a.db: log") == []
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(17, 21, 27)"
    page.click("#theme")
    assert page.evaluate(background) == "rgb(255, 255, 255)"


def test_the_deadlock(show):
    page = show(*stories.deadlock())
    step_through(page)
    parties = page.locator("#cycle .party").all_text_contents()
    assert sorted(parties) == [
        "ci/down_migration",
        "ci/invite_inside_lease",
        "ci/invite_then_lease",
    ]
    locks = cells(page, "PostgreSQL db1: locks")
    assert locks.count("waiting") == 3
    assert "ExclusiveLock on advisory lock 1" in locks
    assert cells(page, "PostgreSQL db1: consent") == ["1", "invite", "v1"]


def test_markup_stays_text_large_values_are_cut_and_faults_are_marked(show):
    key = "</script><img src=x onerror='document.title=1'><!-- $js"

    def fail(_):
        raise ValueError(key)

    M = machine(write=lambda _: put(key, b"x" * 100_000) and None, fail=fail)
    page = show(M, [call("write"), skew("n1", 60), outage(), call("fail")])
    shown_key, content = cells(page, "bucket test")
    assert (shown_key, page.text_content("#message")) == (key, key)
    assert "cut from 100,000 characters" in content
    assert page.locator("img").count() == 0
    assert (page.locator(".row.fault").count(), page.locator("#lines .outage").count()) == (2, 1)


def test_a_long_trace_draws_only_what_is_in_view(show):
    def run(_):
        for number in range(1100):
            with threading.Lock():
                put(f"k{number}")
        raise ValueError

    page = show(machine(run=run), [call("run")])
    page.check("#unfold")
    assert int(page.text_content("#position").split()[-1]) > 5000
    assert "… (cut at 1,000 rows)" in page.evaluate("JSON.stringify([...stateAfter(5400).tables])")
    page.keyboard.press("Home")
    page.keyboard.press("ArrowDown")
    assert page.text_content("#position").startswith("Step 2 of")
    assert page.evaluate("document.querySelectorAll('*').length") < 1000
