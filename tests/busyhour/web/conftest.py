from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from busyhour.web.app import create_app
from busyhour.web.server import serve_in_background
from tests.support.viewer import (
    add_cell_faults,
    launch_chromium,
    make_alarm,
    make_incident,
    make_updates,
    make_view,
)

expect.set_options(timeout=30_000)

SCREENS = {
    "desktop": {"viewport": {"width": 1440, "height": 900}},
    "phone": {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark", "has_touch": True},
}
GROUPS = {
    "roomy": ("site=A", "region=North"),
    "tight": ("site=A", "region=North"),
    "full": ("site=B", "region=North"),
    "gone": ("site=B", "region=North"),
}


@pytest.fixture
def view():
    """Hours 0 to 29. The forecast peaks at 153, and `gone` stopped after hour 25.

    `idle` has been down since hour 28, and site A was from hour 9 to 12.
    """
    names = ["roomy", "tight", "full", "idle", "gone"]
    capacity = [1000, 185, 140, float("nan"), 1000]
    batches = [make_updates(names, hour, capacity) for hour in range(26)]
    batches += [make_updates(names[:4], hour, capacity[:4]) for hour in range(26, 29)]
    batches += [make_updates(["roomy"], 20, anomaly=4, revision=1)]
    batches += [
        make_updates(names[:4], 29, capacity[:4], actual=[10, 10, 10, 0], anomaly=[0, 0, 0, -2])
    ]
    populated_view = make_view(*batches, groups=GROUPS)
    closed_alarms = [
        make_alarm("roomy", 10, 13, expected=400, actual=0),
        make_alarm("tight", 10, 13, actual=0),
    ]
    silence = make_alarm("gone", 27, kind="silent", expected=40, actual=0)
    add_cell_faults(populated_view, make_alarm("idle", 29), silence)
    populated_view.add_alarms(closed_alarms)
    populated_view.add_incidents(
        [make_incident("site=A", 10, 13, expected=500, actual=0, groups=GROUPS["roomy"])]
    )
    return populated_view


@pytest.fixture
def create_client():
    return lambda view, **options: TestClient(create_app(view, **options), "http://127.0.0.1:8050")


@pytest.fixture
def client(create_client, view):
    return create_client(view)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as launched:
        yield launched


@pytest.fixture(scope="module", params=SCREENS)
def screen(request, browser):
    """One tab serves all of a screen's tests, since opening it takes longer than most of them."""
    with browser.new_page(**SCREENS[request.param]) as page:
        yield page


@pytest.fixture
def open_page(screen):
    """Opens a view's page. Any error in the console, or a request elsewhere, fails the test."""
    errors = []

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    def serve_and_open(view, url_suffix="", timezone=None):
        url = stack.enter_context(serve_in_background(view, timezone))
        for event, listener in {
            "console": on_console,
            "pageerror": lambda error: errors.append(error),
            "dialog": lambda dialog: errors.append(dialog),
            "request": lambda http_request: (
                http_request.url.startswith(url) or errors.append(http_request.url)
            ),
        }.items():
            screen.on(event, listener)
            stack.callback(screen.remove_listener, event, listener)
        stack.callback(screen.goto, "about:blank")
        screen.goto(f"{url}/{url_suffix}")
        return screen

    with ExitStack() as stack:
        yield serve_and_open
    assert errors == []
