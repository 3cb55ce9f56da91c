"""An operator looks into `bad_day.py`. All cases share one log, one console and one page."""

import re
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from berth_model.api import events as e
from berth_model.api.queues import Queue
from berth_query.views.nodes import node_rows
from tests.browser.bad_day import UID, live_a_bad_day
from tests.browser.conftest import watched_page
from tests.cli.conftest import Installation
from tests.conftest import new_database
from tests.console.site import console_process, observe, set_reachable

LAPTOP = {"width": 1280, "height": 720}


@pytest.fixture(scope="module")
def world():
    return live_a_bad_day()


@pytest.fixture(scope="module")
def database(run_aside, postgres, world):
    with new_database(run_aside, postgres) as url:
        run_aside(Installation(url).record(world))
        yield url


@pytest.fixture(scope="module")
def opened(browser, database):
    with console_process(database) as url, watched_page(browser) as page:
        page.goto(url)
        yield page


@pytest.fixture
def page(opened):
    opened.set_viewport_size(LAPTOP)
    visit(opened, "")
    expect(opened.locator("main")).to_have_attribute("aria-busy", "false")
    opened.locator("#overview > *").evaluate_all("(all) => all.forEach((it) => it.scrollTo(0, 0))")
    return opened


def visit(page, query):
    """As the browser's Back does, without loading the page again."""
    page.evaluate(
        "(it) => { history.pushState(null, '', `?${it}`); dispatchEvent(new PopStateEvent('popstate')) }",
        query,
    )
    return page.locator("#subject")


def search(page, typed):
    page.get_by_label("Find").fill(typed)
    page.keyboard.press("Enter")
    return page.locator("#subject")


def hour_shown(page, world):
    [at] = parse_qs(urlsplit(page.url).query)["at"]
    return (datetime.fromisoformat(at).timestamp() * 1000 - world.log[0].header.now_ms) / 3_600_000


def test_suggestions_and_page_fit_each_width(page):
    for width in (390, 600, 768, 900, 901, 960, 1920):
        page.set_viewport_size({"width": width, "height": 800})
        page.get_by_label("Find").fill(f"model {width}")
        box = page.get_by_role("listbox").bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= width
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
    page.get_by_label("Find").fill("")


NAMES = {
    "model-0": ("shop/model-0", "Queue serving"),
    "pod/model-0": ("shop/model-0", "Queue serving"),
    "tuning": ("lab/tuning", "2 of 2 pods bound"),
    "vcjob/tuning": ("lab/tuning", "2 of 2 pods bound"),
    "deploy/web": ("shop/web", "1 of 1 pod bound"),
    "rush-7": ("eyes/rush-7", "It is gone."),
    "pretrain": ("lab/pretrain", "It is gone."),
    "nobody": ("nobody", "the log has nothing of this name"),
}


@pytest.mark.parametrize("typed", NAMES)
def test_a_name_needs_no_namespace(page, typed):
    title, said = NAMES[typed]
    subject = search(page, typed)
    expect(subject.locator("h2")).to_have_text(title)
    expect(subject).to_contain_text(said)


def test_a_name_in_two_namespaces_is_a_choice(page):
    subject = visit(page, "name=twin")
    expect(subject.locator("li a")).to_have_text(["lab/twin", "shop/twin"])
    subject.get_by_role("link", name="shop/twin").click()
    expect(subject).to_contain_text("Queue default")


def test_a_vcjob_is_listed_by_its_own_name(page):
    page.locator("#waiting").get_by_role("link", name="lab/sweep", exact=True).click()
    assert f"name=lab/sweep-{UID}" in page.url
    page.get_by_label("Find").fill("tun")
    expect(page.get_by_role("listbox").get_by_role("option").first).to_have_text("lab/tuninggroup")
    page.get_by_label("Find").fill("")


def test_the_replica_sets_of_a_rollout_are_told_apart(page):
    page.get_by_label("Find").fill("deploy/api")
    options = page.get_by_role("listbox").locator(".name")
    expect(options).to_have_text(["shop/api-77c9", "shop/api-66b4", "deploy/api"])
    page.get_by_label("Find").fill("")


FAULTS = {
    "kind=pod&name=lab/tuning-1": "on node bad-card is unhealthy",
    f"kind=group&name=lab/tuning-{UID}": "on node bad-card is unhealthy",
    "kind=pod&name=default/cut-off": "Node not-ready is not ready",
}


@pytest.mark.parametrize("query", FAULTS)
def test_work_on_failed_hardware_says_so(page, query):
    subject = visit(page, query)
    expect(subject.locator(".alert")).to_contain_text(FAULTS[query])
    expect(subject.locator(".tag", has_text="on faulty hardware")).to_have_count(1)


def test_a_deleted_node_and_its_gang_leave_a_sign(page):
    loss = re.compile(r"Node doomed was deleted.*It ran 2 pods of lab/pretrain\.")
    expect(page.locator("#evictions")).to_contain_text(loss)
    page.locator("#deleted").get_by_role("link", name="doomed").click()
    subject = page.locator("#subject")
    subject.get_by_role("link", name="lab/pretrain", exact=True).click()
    expect(subject).to_contain_text(re.compile(f"^lab/pretrain.*It is gone.*{loss.pattern}"))


def test_a_restart_is_not_an_eviction_by_the_job_itself(page):
    row = page.locator("#evictions li", has_text="lab/sturdy-1")
    expect(row).to_contain_text(
        re.compile("^lab/sturdy-1 (was|is to be) deleted to restart lab/sturdy.*unhealthy")
    )


def test_pods_of_a_missing_queue_count_as_waiting(page):
    expect(page.locator("#summary > :last-child")).to_have_text("Waiting pods10in 3 queues")
    page.locator("#queues tr", has_text="There is no such queue").get_by_role("link", name="nowhere").click()
    expect(page.locator("#waiting li .name")).to_have_text(["default/lost-0", "default/lost-1"])


def test_a_node_calls_idle_what_the_summary_does_and_says_why_not(page, world):
    summary = int(page.locator("#summary a", has_text="Idle devices").locator("strong").inner_text())
    idle = {}
    for node in world.state.ledger.nodes.keys() - {"rare"}:  # Its one device is only counted, and idle.
        subject = visit(page, f"kind=node&name={node}")
        subject.get_by_role("heading", name="Devices").wait_for()
        idle[node] = subject.get_by_text("idle", exact=True).count()
    assert (sum(idle.values()) + 1, idle["crowded"], idle["not-ready"], idle["shared"]) == (summary, 0, 0, 1)
    listed = {row.name: row.available_devices for row in node_rows(world.state)}
    assert idle | {"rare": 0} == listed
    stranded = visit(page, "kind=node&name=crowded").locator("li", has_text="stranded")
    expect(stranded).to_contain_text("The node has 0 cpu free, and nine in ten pods take 100m or more")


def test_a_shared_card_names_its_pods(page):
    card = visit(page, "kind=node&name=shared").locator("li", has_text="2 pods")
    expect(card.locator(".detail a")).to_have_text(["shop/model-0", "shop/model-1"])
    expect(card).to_contain_text("20% of it is free, and nine in ten pods take 40% or more")


def test_a_dra_node_is_not_said_to_have_no_devices(page):
    timeline = visit(page, "kind=node&name=dra").locator(".timeline")
    expect(timeline.locator("li", has_text="Node observed").locator("p.detail")).to_have_text(
        "64 cpu, 256Gi memory"
    )


def test_a_laptop_shows_three_waiting_jobs_and_the_commonest_device(page):
    expect(page.locator("#waiting li").nth(2)).to_be_in_viewport(ratio=0.99)
    for panel in ("queues tbody tr", "evictions li"):
        expect(page.locator(f"#{panel}").first).to_be_in_viewport(ratio=0.9)
    expect(page.get_by_label("Resource")).to_have_value("nvidia.com/gpu")


@pytest.mark.parametrize("is_typed", [True, False])
def test_a_time_outside_the_log_leads_to_its_nearest_end(page, is_typed):
    def ask_for(time):
        page.get_by_label("Moment").fill(time) if is_typed else visit(page, f"at={time}:00Z")

    ask_for("1960-01-01T00:00")
    expect(page.get_by_role("status")).to_contain_text("That time is before the log, so this is its start")
    expect(page.get_by_role("slider")).to_have_value("0")
    ask_for("2999-01-01T00:00")
    expect(page.get_by_role("status")).to_contain_text("That time is in the future, so this is the present.")
    expect(page.get_by_role("button", name="Live")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#waiting")).to_contain_text("default/lost-0")
    expect(page.locator("body")).not_to_have_class(re.compile("stale"))
    page.get_by_label("Moment").blur()
    expect(page.get_by_label("Moment")).to_have_value(re.compile(f"^{datetime.now(UTC).year}"))


def test_escape_returns_to_where_the_keyboard_was(page):
    link = page.locator("#waiting").get_by_role("link", name="default/large-4")
    link.press("Enter")
    page.locator("#subject .why").wait_for()
    page.keyboard.press("Escape")
    expect(link).to_be_focused()

    page.locator("#map").focus()
    for key in ("Home", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    page.locator("#subject .timeline li").first.wait_for()
    node = page.locator("#subject h2").inner_text()
    page.keyboard.press("Escape")
    expect(page.get_by_role("tooltip").locator(".name")).to_have_text(node)


def test_the_chart_shows_where_to_look_and_leads_there(page, world):
    chart, tooltip = page.locator("#chart"), page.get_by_role("tooltip")
    expect(page.locator("#waiting-scale")).to_have_text("peak 40")
    width = chart.bounding_box()["width"]
    chart.click(position={"x": width * 2.5 / 6, "y": 40})
    assert hour_shown(page, world) == pytest.approx(2.5, abs=0.2)
    expect(tooltip.locator("tr")).to_contain_text(["Queue", "research6", "serving0.8", "vision–40"])  # noqa: RUF001
    expect(page.locator("#summary > :last-child")).to_have_text("Waiting pods40in 1 queue")
    assert int(page.get_by_role("slider").input_value()) == pytest.approx(1000 * 2.5 / 6, abs=5)

    for key in ("Home", "PageDown", "ArrowRight", "Enter"):
        chart.press(key)
    assert hour_shown(page, world) == pytest.approx(21 * 64 / 3600, abs=64 / 3600)
    expect(tooltip).not_to_contain_text("vision")
    expect(page.locator("#summary > :last-child")).to_have_text("Waiting pods0in 0 queues")

    chart.press("End")
    expect(tooltip).to_contain_text("nowhere")
    assert tooltip.evaluate("(it) => it.scrollWidth <= it.clientWidth")

    page.locator("#queues").get_by_role("link", name="serving").click()
    expect(page.locator("#chart path")).to_have_count(1)
    swatch, fills = page.locator("#queues tr[aria-current] .swatch"), set()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("html")).to_have_attribute("data-theme", scheme)
        fills.add(colour := swatch.evaluate("(it) => getComputedStyle(it).backgroundColor"))
        expect(page.locator("#chart path")).to_have_css("fill", colour)
    assert len(fills) == 2


def test_queues_keep_their_colours_as_others_come_and_go(page, database, run_aside):
    def colours():
        pairs = "(all) => all.map((it) => [it.parentNode.textContent, it.style.background])"
        return dict(page.locator("#queues .swatch").evaluate_all(pairs))

    before = colours()
    run_aside(observe(database, e.FactObserved(Queue("aardvark")), e.FactRemoved("Queue", "robotics")))
    page.get_by_role("link", name="aardvark").wait_for()
    after = colours()
    assert len(set(after.values())) == len(after)
    del before["robotics"], after["aardvark"]
    assert after == before


def test_an_explanation_ends_when_its_pod_has_moved(page, database, run_aside, world):
    subject = visit(page, "kind=pod&name=shop/mover")
    explain = subject.get_by_role("button", name="Explain its placement")
    explain.click()
    expect(subject.locator(".why")).to_contain_text("node rare")
    pod, charge = world.state.pods["mover"], world.state.ledger.allocations["mover"]
    moved = replace(pod, uid="moved", status=replace(pod.status, node="shared"))
    gone = e.PodRemoved(pod.uid), e.AllocationReleased(pod.uid, e.Release.GONE)
    adopted = e.AllocationAdopted(replace(charge, pod="moved", node="shared", group="shop/podgroup-moved"))
    run_aside(observe(database, *gone, e.PodObserved(moved), adopted))
    explain.click()
    expect(subject.locator(".why")).to_contain_text("node shared")


def test_an_outage_is_told_in_plain_words(page, database, postgres, run_aside):
    run_aside(set_reachable(postgres, database, False))
    try:
        expect(page.get_by_role("status")).to_have_text(
            "Cannot reach Postgres. This is the last view that arrived. The page keeps trying."
        )
    finally:
        run_aside(set_reachable(postgres, database, True))
    expect(page.get_by_role("status")).not_to_contain_text("Postgres")
