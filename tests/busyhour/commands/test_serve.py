import signal
import subprocess

import httpx
import numpy as np
import polars as pl

from busyhour.simulator import Network
from tests.support.cli import run_cli
from tests.support.viewer import BUSYHOUR_COMMAND, get_validated_json, run_in_background

HOURS = 15 * 24


def test_file_is_served_without_a_broker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = Network(20, incident_day=12)
    times = pl.from_epoch(pl.Series("time", network.to_timestamp(np.arange(HOURS))))
    pl.DataFrame(network.generate_traffic(0, HOURS), network.names).with_columns(times).write_csv(
        "in.csv"
    )
    sites = [network.groups[name][0].removeprefix("site=") for name in network.names]
    cells = {"series_id": network.names, "site": sites, "capacity": network.capacity}
    pl.DataFrame(cells).write_csv("cells.csv")
    capacities, groups = ("--capacity-file", "cells.csv"), ("--groups", "cells.csv")
    command = *BUSYHOUR_COMMAND, "serve", "in.csv", *capacities, *groups, "--listen", "127.0.0.1:0"
    with run_in_background(*command, stderr=subprocess.PIPE, text=True) as serve:
        url = next(line for line in serve.stderr if "http://" in line).split()[-1]
        with httpx.Client(base_url=url) as client:
            complete, riskiest = (
                get_validated_json(client, "network"),
                get_validated_json(client, "series", order="risk")["series"][0],
            )
            cell = get_validated_json(client, "forecast", series_id=riskiest["series_id"])
            outage = get_validated_json(client, "incidents")["incidents"][0]
            site = get_validated_json(client, "totals", group="site=S003", past_hours=0)["hours"]
        serve.send_signal(signal.SIGTERM)
        assert serve.wait(30) == 0

    assert (complete["file"], complete["cells"], complete["loading"]) == ("in.csv", 20, False)
    assert (cell["series_id"], cell["at_risk"]) == (network.names[network.growing_cell], True)
    assert (outage["group"], outage["start"], outage["actual"]) == (
        "site=S003",
        "2025-04-19T17:00:00Z",
        0,
    )
    output = [hour["actual"] for hour in cell["hours"][:168]]
    np.testing.assert_allclose(output, network.generate_traffic(HOURS - 168, 168)[:, 0], rtol=1e-6)
    parts = cell["busy_parts"]
    np.testing.assert_allclose(sum(parts.values()), cell["busy_load"], rtol=1e-5)
    assert parts["recent_level"] > 0 == parts["calendar"]

    run_cli("totals", "in.csv", *groups, "--out", "totals.parquet")
    written = pl.read_parquet("totals.parquet").filter(group="site=S003")
    for field in "mean", "lower", "upper":
        np.testing.assert_allclose([hour[field] for hour in site], written[field], rtol=1e-4)
