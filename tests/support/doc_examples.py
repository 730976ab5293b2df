"""Extracts the shell, TOML and Python examples from a documentation page, and runs them."""

import json
import re
import shlex
import tomllib
from datetime import timedelta
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import typer

from busyhour.cli import app
from busyhour.settings import Settings
from tests.consumers.sources.samples import START, build_measurement_xml
from tests.support.cli import run_cli
from tests.support.datasets import simulate_frame

COMMANDS = typer.main.get_command(app).commands
# These run until stopped or connect to the example's broker, so their arguments are only parsed.
SERVICE_COMMANDS = ("demo", "publish", "run", "serve", "simulate")


def list_pages(root):
    """Return the paths of the README and the documentation pages of the source tree `root`."""
    return [root / "README.md", *sorted((root / "docs").glob("*.md"))]


def run_examples(page):
    """Run the examples of `page` in the working directory, and return how many there were.

    An example fails if it reads a file that neither INPUT_WRITERS nor an earlier example creates.
    """
    command_lines = _find_command_lines(page)
    toml_blocks, python_blocks = _find_code_blocks(page, "toml"), _find_code_blocks(page, "python")
    words = {word for line in command_lines for word in line}
    words.update(re.findall(r'"([\w./-]+)"', "".join(toml_blocks + python_blocks)))
    for name, write_input in INPUT_WRITERS.items():
        if name in words:
            write_input(Path(name))

    for command, *arguments in command_lines:
        if command in SERVICE_COMMANDS and "--help" not in arguments:
            COMMANDS[command].make_context(command, arguments)
        else:
            run_cli(command, *arguments)
    for block in toml_blocks:
        Settings.model_validate(tomllib.loads(block))
    namespace = {}
    for block in python_blocks:
        exec(compile(block, page.name, "exec"), namespace)
    return len(command_lines) + len(toml_blocks) + len(python_blocks)


def has_examples(page):
    """Return whether `page` has a `busyhour` command line, a TOML block or a Python block."""
    return bool(_find_command_lines(page) or _find_code_blocks(page, "python", "toml"))


def _find_code_blocks(page, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", page.read_text(), re.M | re.S)


def _find_command_lines(page):
    text = "".join(_find_code_blocks(page, "sh", "bash", "console")).replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ )?(?:\S*/)?busyhour ([a-z]+\b[^|&>\n]*)", text, re.M)
    return [shlex.split(line, comments=True) for line in lines]


@cache
def _simulate_traffic():
    return simulate_frame(cells=15, days=63)


def _list_cells():
    return _simulate_traffic().select("series_id").unique().sort("series_id")


def _write_traffic(path):
    traffic = _simulate_traffic()
    (traffic.write_parquet if path.suffix == ".parquet" else traffic.write_csv)(path)


def _write_capacities(path):
    _list_cells().with_columns(capacity=100).write_csv(path)


def _write_groups(path):
    site = pl.int_range(pl.len()) // 3
    region = pl.when(site < 2).then(pl.lit("North")).otherwise(pl.lit("South"))
    _list_cells().with_columns(site=site, region=region).write_csv(path)


def _write_state_directory(path):
    _write_traffic(source := Path("state-input.parquet"))
    run_cli("forecast", source, "--state", path, "--out", "state-output.parquet")


def _write_mortality_table(path):
    rates = np.random.default_rng(0).lognormal(np.linspace(-8, -2, 6), 0.3, (40, 6))
    table = pl.DataFrame(rates, [f"age {age}" for age in range(30, 90, 10)])
    table.with_columns(country=pl.format("country {}", pl.int_range(pl.len()))).write_excel(path)


def _write_prometheus_response(path):
    samples = [[int(START.timestamp()) + 3600 * hour, str(400 + hour % 24)] for hour in range(48)]
    result = [{"metric": {"instance": name}, "values": samples} for name in ("router1", "router2")]
    data = {"resultType": "matrix", "result": result}
    path.write_text(json.dumps({"status": "success", "data": data}))


def _write_line_protocol(path):
    lines = (
        f"interface,host=r1,ifName={port} ifHCInOctets={10**9 + 400 * hour + hour % 7}i "
        f"{(int(START.timestamp()) + 3600 * hour) * 10**9}\n"
        for hour in range(48)
        for port in ("eth0", "eth1")
    )
    path.write_text("".join(lines))


def _write_measurement_files(directory):
    directory.mkdir()
    for quarter in range(1, 9):
        end = START + timedelta(minutes=15 * quarter)
        results = {"A1": [400 - quarter], "A2": [900 - quarter]}
        text = build_measurement_xml(end, results, ["pmPdcpVolDlDrb"])
        (directory / f"{quarter}.xml").write_text(text)


# The input files that examples may name, with the function that creates each.
INPUT_WRITERS = {
    "traffic.csv": _write_traffic,
    "traffic.parquet": _write_traffic,
    "history.csv": _write_traffic,
    "my-traffic.csv": _write_traffic,
    "newer.csv": _write_traffic,
    "capacity.csv": _write_capacities,
    "sites.csv": _write_groups,
    "state/": _write_state_directory,
    "mortality.xlsx": _write_mortality_table,
    "links.json": _write_prometheus_response,
    "metrics.out": _write_line_protocol,
    "pm": _write_measurement_files,
}
