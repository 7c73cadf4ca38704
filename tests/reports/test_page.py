"""The step-through page, in headless Chromium."""

import datetime
import decimal
import enum
import http.server
import itertools
import shutil
import sqlite3
import threading
import urllib.request
from pathlib import Path

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import rule

from holdback import (
    advance,
    call,
    crash,
    eventually,
    heal,
    land_late,
    outage,
    partition,
    release,
    restart,
    skew,
)
from holdback.core.trace import Event
from holdback.engine.outcome import Outcome
from holdback.report import page as pages
from holdback.report.document import describe
from holdback.report.example import Snippet
from tests.helpers import get, machine, put
from tests.reports import stories

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
MARKUP = "</script><img src=x onerror='document.title=1'><!-- $js"


class Plan(enum.Enum):
    FREE = 1


class Right(enum.Flag):
    READ, WRITE = 1, 2


KEPT = [
    Plan.FREE,
    Right.READ | Right.WRITE,
    datetime.date(2026, 1, 2),
    {"datetime.date(": [Plan.FREE, decimal.Decimal("1.50")]},
    datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC),
    datetime.time(1, tzinfo=datetime.timezone(datetime.timedelta(hours=2))),
]


def fail(_):
    raise ValueError(MARKUP)


def markup():
    M = machine(write=lambda _: put(MARKUP, b"x" * 100_000) and None, fail=fail)
    return M, [call("write"), skew("n1", 60), outage(), call("fail")]


def long():
    def run(node):
        db = sqlite3.connect(node.disk / "long.db", isolation_level=None)
        db.execute("CREATE TABLE numbers (n)")
        db.execute("INSERT INTO numbers VALUES (0)")
        for number in range(1300):
            with threading.Lock():
                db.execute("UPDATE numbers SET n = ?", [number])
        db.execute("INSERT INTO numbers VALUES " + ", ".join(["(1)"] * 1100))
        raise ValueError

    return machine(run=run), [call("run")]


def kept():
    class Kept(machine(fail=fail)):
        @rule(value=st.sampled_from(KEPT))
        def take(self, value):
            pass

    return Kept, [*(call("take", value=value) for value in KEPT), call("fail")]


def late():
    def read(_):
        get("missing")

    M = machine(write=lambda _: put("k") and None, read=read)
    return M, [
        land_late("n1: PUT k"),
        call("write"),
        advance(90),
        release("n1: PUT k"),
        call("read"),
    ]


def rows():
    def run(node):
        db = sqlite3.connect(node.disk / "shop.db", isolation_level=None)
        db.execute("CREATE TABLE charges (invoice, state)")
        db.execute("INSERT INTO charges VALUES " + ", ".join(f"({n}, 'due')" for n in range(60)))
        db.execute("INSERT INTO charges SELECT * FROM charges WHERE invoice = 59")
        db.execute("UPDATE charges SET state = 'paid'")
        raise ValueError

    return machine(run=run), [call("run")]


def overdue():
    class Overdue(machine(run=lambda _: None)):
        @eventually(within=30)
        def is_done(self):
            raise AssertionError("it is not")

    return Overdue, [advance(200.2), call("run"), advance(0.2), call("run")]


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        put("charge")
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def network():
    def boot(node):
        if node.name == "web":
            server = http.server.HTTPServer(("", 8000), Handler)
            threading.Thread(target=server.serve_forever, args=(600,), daemon=True).start()

    def pay(_):
        return urllib.request.urlopen("http://web:8000/pay", b"", timeout=5).status

    def audit(_):
        get("receipt")

    post, PAY = "app: POST web/pay", call("pay")
    return machine(boot=boot, nodes=("app", "web"), pay=pay, audit=audit), [
        *(PAY, land_late(post), PAY, advance(10), release(post)),
        *(partition("app", "web"), PAY, advance(10), heal()),
        *(crash("web"), PAY, restart("web"), call("audit")),
    ]


def wide():
    def complain(_):
        raise ValueError("line\n" * 30)

    operations = {f"operation_{number}": lambda _: None for number in range(22)}
    return machine(**operations, complain=complain), [*map(call, operations), call("complain")]


def no_steps():
    return describe(Plan, Outcome([], ValueError("early")), {}, Snippet(), "")


def format_1():
    return pages.load(Path(__file__).parent / "golden" / "format-1.json")


def logged():
    trace = [
        Event("wait", "n1", "work", 1, "a lock"),
        Event("log", "n1", "work", 1, "exits"),
        Event("point", "n1", "work", 1, "wakes"),
        Event("log", "", "", 0, "checking"),
    ]
    document = describe(Plan, Outcome(trace, ValueError()), {}, Snippet(), "")
    for step in document["steps"]:
        step["folded"] = False
    return document


STORIES = [
    *(stories.alarm_race, stories.crash, stories.deadlock, markup, long, kept, late, rows),
    *(overdue, network, wide, no_steps, format_1, logged),
]


def page_of(story, folder):
    """A story is a machine with its steps, or a document."""
    told = story()
    if isinstance(told, dict):
        return pages.save(told, folder)
    # Copied, because two stories with the same steps write the same file.
    return Path(shutil.copy(stories.report_and_page(*told)[1], folder))


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """Each story's page, or what kept it from being written."""
    found = {}
    for story in STORIES:
        name = story.__name__
        try:
            found[name] = page_of(story, tmp_path_factory.mktemp(name))
        except (Exception, pytest.skip.Exception, pytest.fail.Exception) as error:
            found[name] = error
    return found


@pytest.fixture(scope="module")
def tab(request):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs a browser: apt-get install chromium")
    request.getfixturevalue("paths")  # first: Playwright runs a loop and greenlets of its own
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        page.set_default_timeout(10_000)
        yield page


@pytest.fixture
def show(tab, paths):
    problems, requests, opened = [], [], []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "request": lambda request: requests.append(request.url),
    }

    def open_page(name, width=1280, color_scheme="light"):
        if isinstance(paths[name], BaseException):
            raise paths[name]
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=color_scheme)
        opened.append(paths[name].as_uri())
        tab.goto(opened[-1])
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (problems, requests) == ([], opened)


def row(page, text):
    return page.locator(".row", has_text=text)


def middle(locator):
    box = locator.bounding_box()
    return box["y"] + box["height"] / 2


def extent(locator):
    """Its top and its bottom, give or take half a row."""
    box = locator.bounding_box()
    return pytest.approx((box["y"], box["y"] + box["height"]), abs=11)


def choose(locator):
    locator.locator(".text").click()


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
    page = show("alarm_race")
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
    page = show("crash", color_scheme="dark")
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
    page = show("deadlock")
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
    assert page.text_content("#traceback").count("in lock: db.execute(") == 2


def test_markup_stays_text_large_values_are_cut_and_faults_are_marked(show):
    page = show("markup")
    shown_key, content = cells(page, "bucket test")
    assert (shown_key, page.text_content("#message")) == (MARKUP, MARKUP)
    assert "cut from 100,000 characters" in content
    assert page.locator("img").count() == 0
    assert (page.locator(".row.fault").count(), page.locator("#lines .outage").count()) == (2, 1)


def test_a_long_trace_draws_only_what_is_in_view(show):
    page = show("long")
    page.check("#unfold")
    assert int(page.text_content("#position").split()[-1]) > 5000
    page.click("text=Show all 1001 rows")
    assert cells(page, "SQLite n1/long.db: numbers", ":last-child") == ["… (cut at 1,000 rows)"]
    page.focus("#chart")
    page.keyboard.press("Home")
    page.keyboard.press("ArrowDown")
    assert page.text_content("#position").startswith("Step 2 of")
    assert page.evaluate("document.querySelectorAll('*').length") < 1000


def test_a_trace_of_format_1_opens_whole(show):
    page = show("format_1")
    assert any(text.endswith("→ HELD") for text in step_through(page))
    assert page.locator("#tables .removed").count() == 1
    assert page.locator("#lines .held").count() == 1


def test_copy_gives_python_for_any_kept_argument_and_says_when_it_is_refused(show):
    page = show("kept")
    page.click("#copy")
    page.wait_for_selector("#copied:has-text('Copied')")
    imports, _, steps = page.evaluate("navigator.clipboard.readText()").partition("@example")
    scope = {"Plan": Plan, "Right": Right}
    exec(imports, scope)
    assert [step.arguments["value"] for step in eval(steps, scope)[:-1]] == KEPT
    page.evaluate("() => { navigator.clipboard.writeText = () => Promise.reject(new Error()) }")
    page.click("#copy")
    page.wait_for_selector("#copied:has-text('refused')")


def test_folding_never_moves_the_reader(show):
    page = show("alarm_race")
    position, rows = page.text_content("#position"), page.evaluate("shown.length")
    button = page.locator(".fold").first
    label, place = button.text_content(), button.bounding_box()["y"]
    button.click()
    assert page.evaluate("shown.length") == rows + int(label)
    assert (page.text_content("#position"), button.bounding_box()["y"]) == (position, place)
    button.click()
    assert (page.evaluate("shown.length"), button.text_content()) == (rows, label)
    page.check("#unfold")
    page.keyboard.press("Home")
    page.keyboard.press("ArrowDown")
    assert page.evaluate("steps[current].folded")
    page.uncheck("#unfold")
    assert page.text_content("#position").startswith("Step 2 of")
    assert page.locator("[aria-current]").count() == 1


def test_an_exception_has_its_own_line_and_its_traceback(show):
    page = show("late")
    assert "get_object" in page.text_content("#step pre")
    traceback = page.text_content("#traceback")
    assert 'get("missing")' in traceback
    assert "NoSuchKey" in traceback
    assert "core/scheduler.py" not in traceback
    assert "ValueError: early" in show("no_steps").text_content("#traceback")


def test_a_late_request_ends_where_it_lands_and_has_the_line_that_sent_it(show):
    page = show("late")
    sent, landing = row(page, "delayed on its way"), row(page, "PUT k lands")
    assert (middle(sent), middle(landing)) == extent(page.locator("#lines .held line"))
    choose(landing)
    assert "put_object" in page.text_content("#step pre")


@pytest.mark.parametrize("width", [1280, 800])
def test_changed_rows_are_told_apart_and_in_view(show, width):
    page, table = show("rows", width), "SQLite n1/shop.db: charges"
    for statement, tally, first in [
        ("SELECT * FROM charges WHERE", "1 added", ["59", "due"]),
        ("UPDATE charges", "61 changed", ["0", "due → paid"]),
    ]:
        page.evaluate("text => go(steps.findIndex((step) => step.text.includes(text)))", statement)
        changed = page.locator(f'[data-table="{table}"] :is(.added, .changed, .removed)').first
        assert page.text_content(f'[data-table="{table}"] .tally') == tally
        assert changed.locator("td").all_text_contents() == first
        pane = page.locator("#state").bounding_box()
        assert pane["y"] < middle(changed) < min(800, pane["y"] + pane["height"])


def test_a_broken_eventually_has_a_row_of_its_own_and_close_times_differ(show):
    page = show("overdue")
    assert page.text_content("[aria-current] .text") == "is_done has not come true within 30 s"
    assert page.text_content("#checks .broken") == "is_done broken"
    assert {"200.2 s", "200.4 s"} <= {*page.locator(".time").all_text_contents()}
    page.keyboard.press("ArrowUp")
    assert page.locator("#checks .broken, [aria-current] .breaks").count() == 0


def test_messages_between_nodes_a_partition_and_a_node_that_is_down(show):
    page = show("network")
    nodes = page.evaluate("[...xOf.keys()].map((lane) => lanes[lane].node).filter(Boolean)")
    assert (nodes, {*nodes}) == (sorted(nodes), {"app", "web"})
    web = page.evaluate("xOf.get(lanes.findIndex((lane) => lane.label === 'web'))")
    assert page.locator(f'#lines .request line[x2="{web}"]').count() > 0
    assert page.locator(f'#lines .reply line[x1="{web}"]').count() > 0
    cut, healed = row(page, "partition app"), row(page, "heal").first
    assert (middle(cut), middle(healed)) == extent(page.locator("#lines .partition"))
    crashed, started = row(page, "crash web"), row(page, "restart web")
    assert (middle(crashed), middle(started)) == extent(page.locator("#lines .down rect"))
    for step, text in [
        (cut, "Nothing passes between app and web"),
        (healed, ""),
        (started, ""),
        (crashed, "web is down"),
    ]:
        choose(step)
        assert page.text_content("#conditions") == text
    assert page.locator("#heads .down").count() == nodes.count("web")


def test_the_keyboard_reaches_everything_and_many_labels_keep_apart(show):
    page = show("wide", 800)
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    page.wait_for_function("() => document.getElementById('message').scrollTop > 0")
    page.focus("#chart")
    page.keyboard.press("Shift+ArrowRight")
    assert page.evaluate("byId('chart').scrollLeft") > 0
    page.keyboard.press("Tab")
    rows = page.evaluate("shown.length")
    for is_open in (True, False):
        page.keyboard.press("Enter")
        assert (page.evaluate("shown.length") > rows) == is_open
    page.keyboard.press("f")
    assert page.evaluate("shown.length") > rows
    labels = page.evaluate(
        "[...document.querySelectorAll('#heads text')].map((t) => [t.getCTM().e, t.getCTM().b])"
    )
    assert len(labels) >= 18
    assert all((b[0] - a[0]) * -a[1] >= 15 for a, b in itertools.pairwise(labels))


def test_a_logged_line_is_quiet_text(show):
    page = show("logged")
    assert page.locator(".row.log .text").all_text_contents() == ["exits", "checking"]
    assert page.locator("#lines g:is(.failed, .down, .request, .reply)").count() == 0
    assert page.locator("#lines circle").count() == 2
    waits, wakes = row(page, "waits for"), row(page, "wakes")
    assert (middle(waits), middle(wakes)) == extent(page.locator("#lines .waits line"))
    assert page.text_content("[aria-current] .text") == "wakes"
