"""The command line. Exit codes: 0 done, 2 bad input or settings, 1 anything else."""

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

from busyhour.commands.alarms import run_alarms
from busyhour.commands.backtest import run_backtest
from busyhour.commands.cluster import run_cluster
from busyhour.commands.compile import run_compile
from busyhour.commands.demo import run_demo
from busyhour.commands.forecast import run_forecast
from busyhour.commands.incidents import run_incidents
from busyhour.commands.peaks import run_peaks
from busyhour.commands.plan import run_plan
from busyhour.commands.publish import run_publish
from busyhour.commands.run import start_worker
from busyhour.commands.serve import run_serve
from busyhour.commands.shared.flags import SettingsCommand
from busyhour.commands.shared.repeated_flags import UniqueFlagGroup
from busyhour.commands.shared.terminal import print_status
from busyhour.commands.simulate import run_simulate
from busyhour.commands.totals import run_totals
from busyhour.stream.errors import InputError

# Plain help: importing rich would double the start-up time.
app = typer.Typer(
    cls=UniqueFlagGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("demo", cls=SettingsCommand)(run_demo)
app.command("forecast", cls=SettingsCommand)(run_forecast)
app.command("plan", cls=SettingsCommand)(run_plan)
app.command("peaks", cls=SettingsCommand)(run_peaks)
app.command("totals", cls=SettingsCommand)(run_totals)
app.command("incidents", cls=SettingsCommand)(run_incidents)
app.command("alarms", cls=SettingsCommand)(run_alarms)
app.command("backtest", cls=SettingsCommand)(run_backtest)
app.command("cluster", cls=SettingsCommand)(run_cluster)
app.command("publish", cls=SettingsCommand)(run_publish)
app.command("run", cls=SettingsCommand)(start_worker)
app.command("serve", cls=SettingsCommand)(run_serve)
app.command("simulate", cls=SettingsCommand)(run_simulate)
app.command("compile")(run_compile)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"busyhour {version('busyhour')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Forecast hourly telecom traffic, from Kafka or from files."""


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    # Imports create many long-lived objects. Scanning them, also at exit, costs half a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # As an exception, a stop also removes half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except InputError as error:
        print_status(t"busyhour: {error}")
        sys.exit(2)
    except OSError as error:
        print_status(f"busyhour: {error}")
        sys.exit(1)
