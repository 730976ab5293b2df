"""`busyhour demo`."""

import itertools
import time
from typing import TYPE_CHECKING, Annotated

import typer

from busyhour.commands.shared.flags import VIEWER_FLAGS, Cells, Days, add_settings_flags
from busyhour.commands.shared.signals import exit_on_signal
from busyhour.commands.shared.terminal import print_status, show_progress

if TYPE_CHECKING:
    from busyhour.settings import Settings


@add_settings_flags(VIEWER_FLAGS)
def run_demo(
    settings: Settings,
    cells: Cells = 500,
    days: Days = 28,
    pace: Annotated[
        float, typer.Option(min=0, max=3600, metavar="SECONDS", help="Time for each hour.")
    ] = 4,
    hours: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Exit after this many hours.")
    ] = None,
) -> None:
    """Forecast a simulated network, with no broker, and serve the page."""
    with exit_on_signal():
        print_status(
            f"This network is simulated: business, residential and venue cells, {cells:,} in all."
        )
        from busyhour.consumers.viewer.view import View
        from busyhour.demo import Demo
        from busyhour.web.server import serve_in_background

        view = View(settings.viewer)
        with serve_in_background(view, simulated=True) as address:
            print_status(f"The page is at {address}")
            demo = Demo(view, cells, days)
            with show_progress(f"Learning {days} days of traffic", demo.hour) as advance:
                demo.learn_history(advance)
            if pace:
                print_status(f"An hour now passes every {pace:g} s. Ctrl-C stops.")
            for _ in itertools.count() if hours is None else range(hours):
                for line in demo.report_new_faults():
                    print_status(line)
                time.sleep(pace)
                demo.simulate_hour()
            for line in [*demo.report_new_faults(), demo.format_summary()]:
                print_status(line)
