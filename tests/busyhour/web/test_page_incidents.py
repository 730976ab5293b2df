"""Incidents, search, focus and notices. The tests share one page, on a phone's screen."""

import pytest
from playwright.sync_api import expect
from pydantic import SecretStr

from busyhour.web.server import serve_in_background
from tests.support.viewer import (
    add_cell_faults,
    make_alarm,
    make_incident,
    make_shard_report,
    make_updates,
    make_view,
)

pytestmark = pytest.mark.parametrize("screen", ["phone"], indirect=True)


def test_opened_incident_keeps_its_name_and_total(open_page, view):
    page = open_page(view)
    page.locator(".row", has_text="site A").click()
    expect(page.locator("#cell-name")).to_have_text("site A")
    expect(page.locator("#cell-chart .span.alarm")).to_be_attached()
    page.locator(".row", has_text="tight").click()
    expect(page.locator("#cell-name")).to_have_text("tight")
    page.reload()
    expect(page.locator(".row b")).to_have_text(["site A", "roomy", "tight"])
    expect(page.locator(".row .tag")).to_have_text(["\u2212500", "\u2212400", "\u2212100"])


def test_incidents_groups_and_cells_are_found_from_every_tab(open_page, view):
    page = open_page(view)
    for tab in "Alarms", "Capacity", "Silent", "Cells", "Groups":
        page.locator("#tabs").get_by_role("button", name=tab).click()
        expect(page.get_by_label("Search")).to_have_value("")
        page.get_by_label("Search").fill("O")
        for heading in "Incidents", "Groups", "Cells":
            expect(page.locator("#rows h3", has_text=heading)).to_be_attached()
        expect(page.locator("#tabs [aria-pressed=true]")).to_have_text(tab)
    page.get_by_label("Search").fill("site a")
    expect(page.locator("#rows h3")).to_have_text(["Groups", "Incidents"])
    page.locator(".row", has_text="critical").click()
    expect(page.locator(".row b")).to_have_text(["site A", "roomy", "tight"])


def test_search_pages_through_all_three_lists(open_page):
    names = [f"x{number:02}" for number in range(7)]
    view = make_view(make_updates(names, 9), groups={name: (f"site={name}",) for name in names})
    add_cell_faults(view, *(make_alarm(name, 1 + index) for index, name in enumerate(names)))
    page, found_rows = open_page(view, "#list=load&search=x0"), []
    while len(found_rows) < 21:
        if found_rows:
            page.get_by_label("Next rows").click()
        expect(page.locator("#range")).to_contain_text(f"{len(found_rows) + 1}\u2013")
        found_rows += page.locator(".row b").all_inner_texts()
    assert found_rows == [*names, *names, *(f"site {name}" for name in names)]


def test_long_ids_that_differ_anywhere_have_distinct_unclipped_labels(open_page):
    padding = "ManagedElement=Transport," * 3
    names = [
        f"Net={start},{padding}Site={middle},{padding}Cell=1" for start in "AB" for middle in "12"
    ]
    labels = open_page(make_view(make_updates(names, 0))).locator(".row b")
    expect(labels).to_have_count(4)
    for name, text in zip(names, labels.all_inner_texts(), strict=True):
        assert all(part in text for part in name.split(",") if part.startswith(("Net", "Site")))
        assert len(text) < len(name) / 2
    assert labels.evaluate_all("nodes => nodes.every(n => n.scrollWidth <= n.clientWidth)")


def test_arabic_id_is_in_reading_order(open_page):
    name = "12-الرياض-3"
    page = open_page(make_view(make_updates([name], 0), groups={name: (f"site={name}",)}))
    is_right_to_left = """(node, name) => {
        const text = node.firstChild, first = text.data.indexOf(name);
        const [start, word, end] = [0, 4, name.length - 1].map((index) => {
            const range = new Range();
            range.setStart(text, first + index), range.setEnd(text, first + index + 1);
            return range.getBoundingClientRect().left;
        });
        return start > word && word > end;
    }"""
    for selector in ".row b", "#cell-name":
        expect(page.locator(selector)).to_have_text(name)
        assert page.locator(selector).evaluate(is_right_to_left, name)
    page.locator("#tabs").get_by_role("button", name="Groups").click()
    expect(page.locator(".row b")).to_contain_text("site")
    assert page.locator(".row b").evaluate(is_right_to_left, name)


def test_enter_on_a_regime_or_the_last_next_button_focuses_the_list(open_page):
    page = open_page(make_view(make_updates([f"c{number:02}" for number in range(11)], 0)))
    page.locator(".regime").press("Enter")
    expect(page.locator(".back")).to_have_text("regime 0")
    expect(page.locator(".row").first).to_be_focused()
    page.get_by_label("Next rows").press("Enter")
    expect(page.get_by_label("Next rows")).to_be_disabled()
    expect(page.locator(".row").first).to_be_focused()


def test_list_stays_on_alarms_when_the_last_incident_closes(open_page):
    view = make_view(make_updates(["a"], 5, capacity=1))
    add_cell_faults(view, make_alarm("a", 2))
    page = open_page(view)
    expect(page.locator("#rows h3")).to_have_text("Open")
    add_cell_faults(view, make_alarm("a", 2, 5))
    expect(page.locator("#rows h3")).to_have_text("Ended")
    expect(page.locator("#tabs [aria-pressed=true]")).to_have_text("Alarms")


def test_starting_viewer_reports_kafka_unreachable_only_after_a_failure(open_page):
    view = make_view()
    view.feed.connected, view.feed.loading = False, True
    notice = open_page(view).get_by_role("status")
    expect(notice).to_have_text("The viewer is connecting to Kafka…")
    view.feed.has_failed = True
    expect(notice).to_contain_text("cannot reach Kafka")


def test_viewer_that_returns_with_a_token_leaves_no_stale_notice(screen):
    view = make_view(make_updates(["a"], 0))
    with serve_in_background(view) as url:
        screen.goto(url)
        expect(screen.locator("#total-chart svg")).to_be_attached()
    screen.locator(".regime").click()
    expect(screen.get_by_role("status")).to_contain_text("did not answer")
    update = {"listen": url.removeprefix("http://"), "token": SecretStr("a-token-for-the-tests")}
    view.settings = view.settings.model_copy(update=update)
    with serve_in_background(view):
        expect(screen.get_by_label("Token")).to_be_visible()
        expect(screen.get_by_role("status")).to_be_hidden()
        screen.goto("about:blank")


def test_groups_file_has_no_warning_before_a_shard_names_its_measures(open_page):
    view = make_view(make_updates(["a/dl"], 0), groups={"a": ("site=A",)})
    view.reports.clear()
    page = open_page(view)
    expect(page.locator("#cell-name")).to_have_text("a/dl")
    expect(page.get_by_role("status")).to_be_hidden()
    view.set_report("traffic/0", make_shard_report(measures=("other",)))
    expect(page.get_by_role("status")).to_have_text("None of these cells is in the groups file.")


def test_incident_names_its_neighbours_its_parent_and_its_members(open_page, view):
    view.add_incidents([
        make_incident("idle", 29, neighbour_count=2),
        make_incident("region=North", 26, severity="major"),
        make_incident("site=B", 25, 26, parent="drop-26"),
    ])  # fmt: skip
    page = open_page(view)
    expect(page.locator(".row", has_text="idle")).to_contain_text("moved to 2 neighbours.")
    page.locator(".row", has_text="site B").click()
    expect(page.locator("#cell-verdict")).to_contain_text("A wider incident took it over.")
    page.get_by_role("button", name="Show it").click()
    expect(page.locator("#cell-name")).to_have_text("region North")
    expect(page.locator("#rows")).to_contain_text("No cell has an alarm of its own.")
    page.get_by_label("Search").fill("full")
    page.locator(".row", has_text="full").click()
    expect(page.locator("#cell-verdict")).to_contain_text("Part of a major incident: region North")


@pytest.fixture
def measures_view():
    view = make_view(make_updates(["a/dl", "b/dl", "c/success", "d/loss"], 9))
    types = {"dl": "volume", "success": "quality", "loss": "error"}
    view.set_report("traffic/0", make_shard_report(measures=tuple(types), measure_types=types))
    for name, raised, kind, expected, actual in (
        ("a/dl", 1, "stuck", 500, 400),
        ("b/dl", 2, "rescaled", 5e8, 500),
        ("c/success", 3, "drop", 99.6, 88),
        ("d/loss", 4, "rise", 2, 9),
    ):
        cell, measure = name.split("/")
        figures = {"kind": kind, "expected": expected, "actual": actual}
        view.add_alarms([make_alarm(name, raised, **figures)])
        view.add_incidents([make_incident(cell, raised, measure=measure, **figures)])
    return view


def test_feed_quality_and_error_alarms_are_not_shown_as_traffic(open_page, measures_view):
    page = open_page(measures_view)
    for text, figure in {
        "The same value in each record": "Stuck",
        "A change of unit (÷1M)": "Rescaled",
        "success 12% below the expected level": "Drop",
        "loss 4.5 times the expected level": "Rise",
    }.items():
        row = page.locator(".row", has_text=text)
        expect(row.locator(".tag")).to_have_text(figure)
        row.click()
        expect(page.locator("#cell-verdict")).to_contain_text(text)
        expect(page.locator("#cell-verdict")).not_to_contain_text("carried")
    expect(page.locator("#cell-verdict")).to_contain_text("it averaged 9 against an expected 2.")
