"""Each test runs on a light desktop and on a dark phone."""

import numpy as np
from playwright.sync_api import expect

from tests.support.viewer import (
    SPECIAL_CHARACTER_IDS,
    add_cell_faults,
    make_alarm,
    make_incident,
    make_shard_report,
    make_updates,
    make_view,
)


def select_tab(page, name):
    page.locator("#tabs").get_by_role("button", name=name).click()


def count_points(page, curve):
    """Return the number of points in `curve` of the main chart."""
    return page.locator(f"#cell-chart [data-name='{curve}']").get_attribute("d").count(",")


def test_search_opens_a_series_and_follows_updates(open_page, view):
    page = open_page(view, "#list=risk", timezone="Asia/Tokyo")
    expect(page.locator("#cell-name")).to_have_text("full")
    expect(page.locator("#clock")).to_contain_text("14:00 Asia/Tokyo")
    expect(page.locator("#clock")).to_contain_text(" ago")
    page.get_by_label("Search").fill("TIG")
    expect(page.locator(".row b")).to_have_text(["tight", "site A"])  # and its incident
    page.locator(".row").first.click()
    expect(page.locator("#cell-name")).to_have_text("tight")
    assert (count_points(page, "Actual"), count_points(page, "Forecast")) == (30, 24)
    page.locator("#cell-chart svg").dispatch_event("pointermove", {"clientX": 9999})
    expect(page.locator(".tip")).to_contain_text("Forecast 153 (138 to 168)")

    view.add_updates(make_updates(["tight"], 30, actual=77))
    expect(page.locator("#cell-facts")).to_contain_text("Last hour77")
    page.go_back()
    expect(page.locator("#cell-name")).to_have_text("full")
    expect(page.get_by_label("Search")).to_have_value("")


def test_copied_url_opens_the_same_series(open_page, view):
    page, links = open_page(view), {}
    for name, open_series in (
        ("gone", lambda: page.locator(".tile", has_text="Silent").click()),
        ("full", lambda: select_tab(page, "Capacity")),
        ("roomy", lambda: page.get_by_label("Search").fill("oom")),
    ):
        open_series()
        expect(page.locator("#cell-name")).to_have_text(name)
        links[name] = page.url
    view.add_updates(make_updates(["tight"], 30, capacity=1))
    for name, link in links.items():
        page.goto(link.replace("/#", f"/?{name}#"))  # as a new page
        expect(page.locator("#cell-name")).to_have_text(name)
        expect(page.locator("#cell-name")).to_be_in_viewport()
        expect(page.locator("#cell-chart")).to_be_in_viewport(ratio=1)


def test_incident_opens_its_alarms_with_descriptions_and_shading(open_page, view):
    page = open_page(view)
    expect(page.locator(".row .name")).to_have_text(
        ["idleminor", "goneminor", "site A2 cellscritical"]
    )
    expect(page.locator("#cell-flags")).to_have_text("Drop")
    expect(page.locator("#cell-verdict")).to_contain_text(
        "90% less than expected since Tue 04:00: it carried 10 against an expected 100."
    )
    page.locator(".row").last.click()
    expect(page.locator(".row b")).to_have_text(["site A", "roomy", "tight"])
    page.locator(".row", has_text="roomy").click()
    expect(page.locator("#cell-name")).to_have_text("roomy")
    expect(page.locator("#cell-verdict")).to_contain_text("No traffic for 4 hours from Mon 09:00")
    actual = page.locator("#cell-chart [data-name=Actual]").evaluate("n => n.getBBox().width")
    shaded = float(page.locator("#cell-chart .span.alarm rect").get_attribute("width"))
    assert round(29 * shaded / actual, 1) == 4


def test_chart_range_extends_to_the_selected_alarm(open_page):
    view = make_view(*(make_updates(["a"], hour) for hour in range(130)))
    add_cell_faults(view, make_alarm("a", 10, 13))
    page = open_page(view, "#list=alarms")
    expect(page.locator("#spans [aria-pressed=true]")).to_have_text("7 days")
    expect(page.locator("#cell-chart .span.alarm")).to_be_attached()


def test_group_opens_its_total_and_regime_lists_its_cells(open_page, view):
    page = open_page(view, "#list=groups")
    expect(page.locator(".row b")).to_have_text(["region North", "site A", "site B"])
    page.locator(".row", has_text="site B").click()
    expect(page.locator("#cell-verdict")).to_contain_text("with an estimate for 1 silent one")
    page.locator("#cell-facts").get_by_role("button", name="2 cells").click()
    expect(page.locator(".row b")).to_have_text(["full", "gone"])
    page.locator(".regime").click()
    expect(page.locator(".back")).to_have_text("regime 0")
    expect(page.locator(".row")).to_have_count(5)
    expect(page.locator(".row").first).to_be_in_viewport()


def test_peak_has_a_band_and_rounded_parts_sum_to_the_forecast(open_page):
    updates = make_updates(["a"], 0, forecast=100.2)
    updates.latest_fields["busy_parts"] = 80.4, 10.4, 5.4
    updates.latest_fields[["peak", "peak_lower", "peak_upper"]] = 120, 105, 140
    page = open_page(make_view(updates))
    expect(page.locator("#why dd")).to_have_text(["81", "+10", "+5", "+4", "100"])
    expect(page.locator("#cell-facts")).to_contain_text("Peak120 105 to 140")
    expect(page.locator("#cell-chart .range circle")).to_be_attached()


def test_timezone_and_horizon_come_from_the_workers(open_page):
    view = make_view(make_updates(["a"], 0, horizon=48))
    view.set_report("traffic/0", make_shard_report(timezone="Asia/Kolkata"))
    page = open_page(view)
    expect(page.locator("#clock")).to_contain_text("05:30 Asia/Kolkata")
    total = page.locator("#total-chart [data-name=Forecast]")
    assert total.get_attribute("d").count(",") == count_points(page, "Forecast") == 48


def test_page_recovers_from_a_failed_download_and_a_proxy_error(open_page, view, screen):
    screen.route("**/charts.js", lambda route: route.abort(), times=1)
    page = open_page(view)
    expect(page.locator("#cell-chart .trace").first).to_be_attached()
    page.route("**/api/**", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    page.locator(".regime").click()
    notice = page.get_by_role("status")
    expect(notice).to_have_text("The viewer did not answer (status 502). The page keeps trying.")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(notice).to_be_in_viewport(ratio=1)
    page.unroute("**/api/**")
    expect(notice).to_be_hidden()


def test_cleared_view_shows_no_old_series_or_alarms(open_page, view):
    page = open_page(view)
    expect(page.locator("#cell-name")).to_have_text("idle")
    view.clear_state()
    view.add_updates(make_updates(["new"], 0))
    expect(page.locator("#cell-name")).to_have_text("new")
    expect(page.locator("#rows")).to_contain_text("No incident is open")
    expect(page.locator(".tile", has_text="incidents").locator("strong")).to_have_text("0")


def test_focus_follows_its_row_when_the_ranking_changes(open_page):
    view = make_view(make_updates(["a", "b"], 0, forecast=np.array([[9], [5]])))
    page = open_page(view)
    page.locator(".row").first.focus()
    view.add_updates(make_updates(["a", "b"], 1, forecast=np.array([[5], [9]])))
    expect(page.locator(".row b")).to_have_text(["b", "a"])
    expect(page.locator(".row:focus b")).to_have_text("a")


def test_silent_series_shows_the_age_of_its_last_value(open_page):
    view = make_view(make_updates(["a", "b", "quiet"], 0), make_updates(["a", "b"], 62))
    view.add_alarms([make_alarm("quiet", 3, kind="silent")])
    page = open_page(view, "#series=quiet")
    expect(page.locator("#cell-facts dt").first).to_have_text("Last report, 62 hours ago")
    expect(page.locator("#why")).to_be_hidden()


def test_empty_regimes_and_zero_weight_features_are_hidden(open_page, view):
    view.set_report("traffic/0", make_shard_report(feature_weights={"noise": 0.5, "skew": 0.0}))
    page = open_page(view)
    expect(page.locator(".regime b")).to_have_text(["regime 0"])
    expect(page.locator("#weights span")).to_have_text(["noise", "0.50"])


def test_ids_are_escaped_and_long_ids_show_their_suffix(open_page):
    long_id = "SubNetwork=Europe,ManagedElement=" * 7 + "Cell=17"
    names = [long_id, *SPECIAL_CHARACTER_IDS[:5]]
    page = open_page(make_view(make_updates(names, 0)))
    for index, name in reversed(list(enumerate(names))):
        page.locator(".row").nth(index).dispatch_event("click")
        expect(page.locator("#cell-name")).to_have_js_property("textContent", name)
    assert page.locator(".row b").first.inner_text().endswith("Cell=17")
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def test_page_requests_the_token_then_waits_for_forecasts(open_page):
    view = make_view(token="a-token-for-the-tests")
    page = open_page(view)
    for token, message in ("wrong", "not accepted"), ("a-token-for-the-tests", "No forecasts"):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Open").click()
        expect(page.get_by_text(message)).to_be_visible()
    view.add_updates(make_updates(["first"], 0))
    expect(page.locator("#cell-name")).to_have_text("first")


def test_cell_with_two_measures_is_listed_and_named_once(open_page):
    updates = make_updates(["a/dl", "a/ul", "b/dl", "b/ul"], 1, capacity=1)
    view = make_view(updates, groups=dict.fromkeys("ab", ("site=A",)))
    view.set_report("traffic/0", make_shard_report(measures=("dl", "ul")))
    view.add_alarms([make_alarm("a/dl", 1), make_alarm("b/dl", 1)])
    view.add_incidents([make_incident("site=A", 1, measure="dl")])
    page = open_page(view)
    expect(page.locator(".row b")).to_have_text(["site A"])
    expect(page.locator("#cell-name")).to_have_text("site A (dl)")
    expect(page.locator(".regime")).to_contain_text("2 cells")
    page.locator(".tile", has_text="At risk").click()
    expect(page.locator(".row b")).to_have_text(["a/dl", "b/dl"])
    page.locator("#cell-facts").get_by_role("button", name="ul", exact=True).click()
    expect(page.locator("#cell-name")).to_have_text("a/ul")
