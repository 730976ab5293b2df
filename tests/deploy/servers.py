"""Runs Prometheus and Alertmanager on loopback, with the shipped configurations."""

import subprocess
from pathlib import Path

import httpx
import yaml

from tests.support.viewer import require_program, run_in_background

DEPLOY = Path(__file__).parents[2] / "deploy"
TOKEN = "a-token-for-the-tests"


def run_prometheus(directory, address, worker, viewer, alertmanager=None):
    """Return a context that runs Prometheus at `address`, with its files in `directory`.

    It scrapes the addresses `viewer` and, unless None, `worker` every second, and notifies
    `alertmanager`.
    """
    text = (DEPLOY / "prometheus/prometheus.yml").read_text()
    text = text.replace("viewer:8050", viewer).replace("/run/secrets/viewer_token", "token")
    config = yaml.safe_load(text.replace("alertmanager:9093", alertmanager or ""))
    if not alertmanager:
        del config["alerting"]
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["global"]["external_labels"] = {"cluster": "north"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    del config["scrape_configs"][0]["dns_sd_configs"]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [worker] if worker else []}]
    (directory / "token").write_text(TOKEN)
    (path := directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    subprocess.run([require_program("promtool"), "check", "config", path], check=True)
    return run_in_background(
        require_program("prometheus"), f"--config.file={path}",
        f"--storage.tsdb.path={directory}/data", f"--web.listen-address={address}",
        "--log.level=warn",
    )  # fmt: skip


def run_alertmanager(directory, address, webhook_url):
    """Return a context that runs Alertmanager at `address`, with its files in `directory`.

    The receiver `pager` posts to `webhook_url`, and groups are flushed every second.
    """
    config = yaml.safe_load((DEPLOY / "alertmanager/alertmanager.yml").read_text())
    config["route"]["routes"][0] |= {"group_wait": "0s", "group_interval": "1s"}
    (pager,) = (receiver for receiver in config["receivers"] if receiver["name"] == "pager")
    pager["webhook_configs"] = [{"url": webhook_url, "send_resolved": True}]
    (path := directory / "alertmanager.yml").write_text(yaml.safe_dump(config))
    return run_in_background(
        require_program("prometheus-alertmanager"), f"--config.file={path}",
        f"--storage.path={directory}/silences", f"--web.listen-address={address}",
        "--cluster.listen-address=", "--log.level=warn",
    )  # fmt: skip


def is_url_ready(url):
    """Return whether a GET of `url` succeeds."""
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False
