"""Browser tests of the HTML reports in desktop, mobile and print layouts."""

from contextlib import redirect_stdout
from io import StringIO

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_iris

from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame
from tests.support.viewer import launch_chromium

MARKUP = '=1</script><img src=x onerror="document.title=1"><a href="x">&amp;\x1b[2J'
LONG_ID = MARKUP + "W" * 30
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}
PRINT_WIDTH = 688  # of A4 within its margins, in CSS pixels
RIGHT_EDGE = """() => Math.max(...[...document.querySelectorAll('td, th, dd, p, .main-svg')]
    .map(element => element.getBoundingClientRect().right))"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def report(request, tmp_path_factory):
    directory, command = tmp_path_factory.mktemp("report"), request.param.split()
    if "--table" in command:
        rows = pl.DataFrame(load_iris().data, [f"{MARKUP} {n}" for n in range(4)], orient="row")
    else:
        rows = simulate_frame(10, 98 if "plan" in command else 14)
        rows = rows.with_columns(series_id=LONG_ID + pl.col("series_id"))
    if "plan" in command:
        cells = rows.group_by("series_id").agg(capacity=pl.col("value").max(), site=pl.lit(MARKUP))
        cells.write_parquet(inventory_path := directory / "cells.parquet")
        command += [
            "--capacity-file",
            inventory_path,
            "--groups",
            inventory_path,
            "--grade-of-service",
            0.02,
        ]
    rows.write_parquet(source := directory / "<b>.parquet")
    path, out = directory / "report.html", directory / "out.csv"
    with redirect_stdout(StringIO()) as printed:
        stderr = run_cli(*command, source, "--report", path, "--out", out)
    assert "\x1b" not in stderr + printed.getvalue()
    assert not pl.read_csv(out).to_series().cast(pl.String).str.starts_with("=").any()
    return path


def open_and_check_report(page, report):
    """Open `report`, and assert that charts render without requests and names are escaped."""
    errors, requests = [], []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    assert page.locator("figure:has(.trace, .hm)").count() == page.locator("figure").count() > 9
    assert not errors
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {page.url}
    assert page.title().endswith("<b>.parquet")
    assert page.locator("img, a, b").count() == 0
    assert "</script><img" in " ".join(page.locator("td").all_inner_texts())


@pytest.mark.parametrize("report", ["backtest", "cluster --table", "plan"], indirect=True)
def test_report_fits_desktop_and_print_layouts(report, browser):
    with browser.new_page(color_scheme="dark") as page:
        open_and_check_report(page, report)
        assert PRINT_WIDTH < page.evaluate(RIGHT_EDGE) <= page.viewport_size["width"]
        assert (
            get_brightness(page, "p", "color")
            > 150
            > 50
            > get_brightness(page, "section", "background")
        )

        # Print layout happens after the listeners return, so measure in the last listener.
        page.evaluate(f"""() => {{
            const edges = [], measure = () => edges.push(({RIGHT_EDGE})());
            addEventListener('beforeprint', measure);
            matchMedia('print').addEventListener('change', measure);
            window.printed = new Promise(end => onafterprint = () => end([...edges]));
        }}""")
        page.pdf(format="A4", page_ranges="1")
        assert max(page.evaluate("printed")) <= (1280 + PRINT_WIDTH) / 2
        page.wait_for_function(f"() => ({RIGHT_EDGE})() > 1100")


@pytest.mark.parametrize("report", ["backtest", "cluster", "plan"], indirect=True)
def test_report_fits_mobile_layout_and_scrolls_over_charts(report, browser):
    with browser.new_page(**PHONE) as page:
        open_and_check_report(page, report)
        assert page.evaluate(RIGHT_EDGE) <= PHONE["viewport"]["width"]
        assert (
            get_brightness(page, "p", "color")
            < 100
            < 240
            < get_brightness(page, "section", "background")
        )

        plot = page.locator(".plot").last
        plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
        state = "plot => [scrollY, [...plot.layout.xaxis.range, ...plot.layout.yaxis.range]]"
        (top, ranges), box = plot.evaluate(state), plot.locator(".nsewdrag").bounding_box()
        cdp_session = page.context.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 6]):
            touch_point = {"x": box["x"] + 60 + 4 * step, "y": box["y"] + 10 + 20 * step}
            cdp_session.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [touch_point]}
            )
        cdp_session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function(f"() => scrollY < {top - 50}", timeout=10_000)
        assert plot.evaluate(state)[1] == ranges


def get_brightness(page, selector, css_property):
    name = "color" if css_property == "color" else "backgroundColor"
    colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{name}")
    return np.mean([int(level) for level in colour[4:-1].split(",")])
